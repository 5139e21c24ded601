"""Pooling over sliding windows, one array operation for each element of the kernel."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.axes import along
from onnxdbg._runtimes.corrections.registry import Call, corrects
from onnxdbg._runtimes.corrections.windows import Slide, slides, taps


@corrects("MaxPool")
def max_pool(
    x: Array, *, call: Call, storage_order: int = 0, **window: Any
) -> Array | tuple[Array, Array]:
    """The maximum of each window without its padding, and its index in the whole flat input.

    Upstream skips a NaN, and with some attributes gets the padding or the indices wrong.
    """
    geometry = slides(x.shape, **window)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    maxima = _combine(np.maximum, taps(x, geometry, lowest))
    if not call.wants(1):
        return maxima
    indices = np.full(maxima.shape, -1, np.int64)
    places = taps(_flat_indices(x.shape, column_major=bool(storage_order)), geometry, -1)
    for values, place in zip(taps(x, geometry, lowest), places, strict=True):
        is_maximum = (values == maxima) | (values != values)
        np.copyto(indices, place, where=is_maximum & (indices < 0))
    return maxima, indices


@corrects("AveragePool")
def average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Array:
    """The mean of each window. Upstream skips a NaN, and counts what `ceil_mode` adds as padding.

    The specification points to PyTorch, where only `pads` count. PyTorch has no dilated average,
    and for that onnx's node tests count the whole window, so a dilated axis follows them.
    """
    geometry = slides(x.shape, **window)
    total = _combine(np.add, taps(x, geometry, 0))
    counts = np.ones((), np.int64)
    for axis, slide in enumerate(geometry, start=2):
        counts = counts * along(_counted(slide, bool(count_include_pad)), axis, x.ndim)
    mean: Array = total / np.maximum(counts, 1).astype(x.dtype)
    return mean


@corrects("LpPool", since=2)
def lp_pool(x: Array, *, p: int, **window: Any) -> Array:
    """The p-norm of each window. Upstream skips a NaN, and scales up what `ceil_mode` adds."""
    powers = np.abs(x.astype(np.float64)) ** p
    total = _combine(np.add, taps(powers, slides(x.shape, **window), 0))
    return (total ** (1 / p)).astype(x.dtype)


def _combine(operation: np.ufunc, parts: Iterator[Array]) -> Array:
    result = next(parts).copy()
    for part in parts:
        operation(result, part, out=result)
    return result


def _counted(slide: Slide, with_padding: bool) -> Array:
    first, end = 0, slide.size
    if with_padding:
        first = -slide.pad_before
        end += slide.reach_after if slide.dilation > 1 else slide.pad_after
    positions = slide.positions()
    counts: Array = ((positions >= first) & (positions < end)).sum(axis=1)
    return counts


def _flat_indices(shape: Sequence[int], *, column_major: bool) -> Array:
    """Only the spatial axes change their order: each channel stays in one piece."""
    indices = np.arange(math.prod(shape), dtype=np.int64)
    if not column_major:
        return indices.reshape(shape)
    return indices.reshape(*shape[:2], *shape[:1:-1]).transpose(0, 1, *range(len(shape) - 1, 1, -1))
