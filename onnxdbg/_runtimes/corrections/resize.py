"""Resize and Upsample, one axis after the other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.axes import along, checked_axes, integers
from onnxdbg._runtimes.corrections.interpolation import cubic_weights, linear_weights, working_type
from onnxdbg._runtimes.corrections.registry import corrects

# A position this close to halfway is halfway: 2 / (4 / 7) is 3.4999998 in float32.
_TIE = 1e-6


@dataclass(frozen=True)
class _Stretch:
    """What happens to one axis.

    Positions are computed in float32, the type of `scales`. In float64 a scale such as 0.6 would
    show its rounding error, and move a position that is a whole number to the pixel before.
    """

    axis: int
    size: int
    new_size: int
    scale: np.float32
    region: tuple[float, float] = (0, 1)

    def positions(self, transformation: str) -> Array:
        """Where in the input each element of the output lies."""
        index = np.arange(self.new_size, dtype=np.float32)
        last, new_last = self.size - 1, self.new_size - 1
        centered: Array = (index + 0.5) / self.scale
        match transformation:
            case "half_pixel":
                return centered - 0.5
            case "half_pixel_symmetric":
                adjustment = self.new_size / (self.scale * self.size)
                offset = self.size / 2 * (1 - adjustment)
                # Rounded once, since the offset is small beside the position.
                exact = offset + (index.astype(np.float64) + 0.5) / self.scale - 0.5
                return exact.astype(np.float32)
            case "pytorch_half_pixel":
                return centered - 0.5 if new_last else index
            case "tf_half_pixel_for_nn":
                return centered
            case "align_corners":
                return index * last / max(new_last, 1)
            case "asymmetric":
                return index / self.scale
            case "tf_crop_and_resize":
                start, end = np.array(self.region, np.float32)
                if not new_last:
                    return np.array([0.5 * (start + end) * last])
                return np.asarray(start * last + index * (end - start) * last / new_last)
        raise ValueError(f"unknown coordinate_transformation_mode {transformation!r}")


@corrects("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: str,
    nearest_mode: str,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    """Nearest copies elements, of any type.

    Upstream takes a weighted sum, which spreads NaN and Inf to the neighbours and rounds large
    integers. It also lacks `tf_half_pixel_for_nn`.
    """
    transformation = coordinate_transformation_mode
    crops = transformation == "tf_crop_and_resize"
    chosen = checked_axes(axes or range(x.ndim), x.ndim)
    regions = _regions(roi, len(chosen)) if crops else [(0.0, 1.0)] * len(chosen)
    targets = _targets([x.shape[i] for i in chosen], scales, sizes, keep_aspect_ratio_policy)
    y, outside = x, np.array(False)
    for axis, (new_size, scale), region in zip(chosen, targets, regions, strict=True):
        stretch = _Stretch(axis, x.shape[axis], new_size, scale, region)
        if new_size == stretch.size and (scale == 1 or not new_size) and region == (0, 1):
            continue
        positions = stretch.positions(transformation)
        if mode == "nearest":
            y = _nearest(y, stretch, positions, nearest_mode)
        else:
            shrink = min(float(scale), 1) if antialias and new_size else 1
            taps = _taps(stretch, positions, mode, shrink, cubic_coeff_a, bool(exclude_outside))
            y = _weighted_sum(y.astype(working_type(x), copy=False), axis, *taps)
        if crops:
            outside = outside | along(
                (positions < 0) | (positions > stretch.size - 1), axis, x.ndim
            )
    if outside.any():
        y = np.where(outside, np.asarray(extrapolation_value).astype(y.dtype), y)
    return _with_type_of(x, y)


@corrects("Upsample", since=7)
@corrects("Resize", before=11)
def resize_from_origin(x: Array, scales: Array | Sequence[float], *, mode: str) -> Array:
    """Before opset 11 an output index is `scale` times its input's, with no half-pixel shift.

    Upstream raises for Resize, and for Upsample unless it repeats whole pixels.
    """
    y = x
    for axis, (new_size, scale) in enumerate(_targets(x.shape, np.asarray(scales), None)):
        if scale == 1:
            continue
        stretch = _Stretch(axis, x.shape[axis], new_size, scale)
        positions = stretch.positions("asymmetric")
        if mode == "nearest":
            y = _nearest(y, stretch, positions, "floor" if scale > 1 else "ceil")
        else:
            taps = _taps(stretch, positions, "linear" if mode == "bilinear" else mode)
            y = _weighted_sum(y.astype(working_type(x), copy=False), axis, *taps)
    return _with_type_of(x, y)


def _regions(roi: Array | None, count: int) -> list[tuple[float, float]]:
    if roi is None or roi.size != 2 * count:
        raise ValueError(f"tf_crop_and_resize needs a roi of {2 * count} values")
    return list(zip(roi[:count].tolist(), roi[count:].tolist(), strict=True))


def _targets(
    shape: Sequence[int], scales: Array | None, sizes: Array | None, policy: str = "stretch"
) -> list[tuple[int, np.float32]]:
    """The new size and the scale of each axis."""
    # At opset 11 `scales` cannot be omitted, so an empty tensor stands for that.
    given = [values for values in (scales, sizes) if values is not None and values.size]
    if len(given) != 1:
        raise ValueError("exactly one of scales and sizes must be given")
    (values,) = given
    if values.size != len(shape):
        raise ValueError(f"{values.tolist()} does not have one value for each of {len(shape)} axes")
    old = np.array(shape, np.float32)
    if values is scales:
        if not (values > 0).all():
            raise ValueError(f"the scales {values.tolist()} must be positive")
        factors = values.astype(np.float32)
        return list(zip(integers(np.floor(old * factors)), factors, strict=True))
    if (values < 0).any():
        raise ValueError(f"the sizes {values.tolist()} must not be negative")
    factors = values.astype(np.float32) / old
    if policy == "stretch":
        return list(zip(integers(values), factors, strict=True))
    if policy not in ("not_larger", "not_smaller"):
        raise ValueError(f"unknown keep_aspect_ratio_policy {policy!r}")
    common = factors.min() if policy == "not_larger" else factors.max()
    return [(size, common) for size in integers(np.floor(old * common + 0.5))]


def _nearest(x: Array, stretch: _Stretch, positions: Array, rounding: str) -> Array:
    match rounding:
        case "round_prefer_floor":
            index = np.floor(positions) + (positions % 1 - 0.5 > _TIE)
        case "round_prefer_ceil":
            index = np.floor(positions) + (positions % 1 - 0.5 >= -_TIE)
        case "floor":
            index = np.floor(positions)
        case "ceil":
            index = np.ceil(positions)
        case _:
            raise ValueError(f"unknown nearest_mode {rounding!r}")
    return np.asarray(x.take(index.astype(np.intp), stretch.axis, mode="clip"))


def _taps(
    stretch: _Stretch,
    positions: Array,
    mode: str,
    shrink: float = 1,
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
) -> tuple[Array, Array]:
    """Indices and weights, both [tap, output element]. Antialiasing widens by `1 / shrink`."""
    if mode not in ("linear", "cubic"):
        raise ValueError(f"unknown mode {mode!r}")
    radius = math.ceil((1 if mode == "linear" else 2) / shrink)
    indices = np.floor(positions).astype(np.intp) + np.arange(1 - radius, radius + 1)[:, None]
    distance = (indices - positions.astype(np.float64)) * shrink
    weights = (
        linear_weights(distance) if mode == "linear" else cubic_weights(distance, cubic_coeff_a)
    )
    if exclude_outside:
        weights = np.where((indices >= 0) & (indices < stretch.size), weights, 0)
    total = weights.sum(axis=0)
    return indices, weights / np.where(total == 0, 1, total)


def _weighted_sum(x: Array, axis: int, indices: Array, weights: Array) -> Array:
    terms = (
        x.take(index, axis, mode="clip") * along(weight.astype(x.dtype), axis, x.ndim)
        for index, weight in zip(indices, weights, strict=True)
    )
    total: Array = next(terms)
    for term in terms:
        total += term
    return total


def _with_type_of(x: Array, y: Array) -> Array:
    if y.dtype != x.dtype and x.dtype.kind in "iu":
        return onnx.numpy_helper.saturate_cast(y, x.dtype)
    return y.astype(x.dtype, copy=False)
