"""Sampling at the points of a grid."""

import itertools
import math

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.interpolation import cubic_weights, linear_weights, working_type
from onnxdbg._runtimes.corrections.registry import corrects


@corrects("GridSample")
def grid_sample(
    x: Array, grid: Array, *, align_corners: int, mode: str, padding_mode: str
) -> Array:
    """Padding applies to each element that is read, as in PyTorch, which the specification cites.

    For cubic with border padding, upstream moves the point itself.
    """
    sizes = x.shape[2:]
    if grid.ndim != x.ndim or grid.shape[-1] != len(sizes) or len(grid) != len(x):
        raise ValueError(f"the grid {list(grid.shape)} does not fit the input {list(x.shape)}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"unknown padding_mode {padding_mode!r}")
    mode = mode.removeprefix("bi")  # As the modes are called at opset 16.
    batch, channels, count = *x.shape[:2], math.prod(grid.shape[1:-1])
    points = grid.reshape(batch, count, len(sizes)).astype(working_type(grid))
    # The grid lists the innermost axis first.
    neighbours = [
        _neighbours(points[..., -1 - axis], size, mode, padding_mode, bool(align_corners))
        for axis, size in enumerate(sizes)
    ]
    # Channels go last, so that each point is one contiguous read. Index -1 reads a zero.
    blank = np.array("" if x.dtype == object else 0, x.dtype)
    widths = [(0, 0), *[(0, 1)] * len(sizes), (0, 0)]
    source = np.pad(np.moveaxis(x, 1, -1), widths, constant_values=blank)
    rows = np.arange(batch)[:, None]
    y: Array
    if mode == "nearest":
        y = source[rows, *(choices[0][0] for choices in neighbours)]
    else:
        y = np.zeros((batch, count, channels), working_type(x))
        for corner in itertools.product(*neighbours):
            indices, weights = zip(*corner, strict=True)
            y += source[rows, *indices] * np.prod(weights, axis=0)[..., None]
        if x.dtype.kind in "iu":
            y = y.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return np.moveaxis(y, -1, 1).astype(x.dtype, order="C").reshape(*x.shape[:2], *grid.shape[1:-1])


def _neighbours(
    normalized: Array, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Array, Array]]:
    """The index and the weight of each element that contributes along one axis."""
    if align_corners:
        position = (normalized + 1) / 2 * (size - 1)
    else:
        position = ((normalized + 1) * size - 1) / 2

    def padded(place: Array) -> Array:
        if padding_mode == "reflection":
            place = _reflected(place, *((0, size - 1) if align_corners else (-0.5, size - 0.5)))
        return place if padding_mode == "zeros" else place.clip(0, size - 1)

    def index(place: Array) -> Array:
        return np.where((place >= 0) & (place < size), place, -1).astype(np.intp)

    if mode == "nearest":
        return [(index(padded(np.rint(position))), np.ones_like(position))]
    if mode == "linear":
        position = padded(position)
        places = [np.floor(position) + offset for offset in (0, 1)]
        return [(index(place), linear_weights(place - position)) for place in places]
    if mode == "cubic":
        # Each of the four elements is padded, and the point itself stays where it is.
        places = [np.floor(position) + offset for offset in (-1, 0, 1, 2)]
        return [(index(padded(place)), cubic_weights(place - position)) for place in places]
    raise ValueError(f"unknown mode {mode!r}")


def _reflected(place: Array, low: float, high: float) -> Array:
    span = high - low
    if not span:
        return np.zeros_like(place)
    folded = np.abs(place - low) % (2 * span)
    mirrored = low + np.minimum(folded, 2 * span - folded)
    return np.where((place < low) | (place > high), mirrored, place)
