"""Operators that rearrange a tensor without computing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.axes import checked_axes, checked_axis, integers
from onnxdbg._runtimes.corrections.registry import Call, corrects

IntList = Array | Sequence[int]


@corrects("Unsqueeze", before=13)
def unsqueeze(x: Array, *, axes: IntList) -> Array:
    """The axes are those of the output, in any order. Upstream inserts them one by one."""
    return np.expand_dims(x, checked_axes(axes, x.ndim + len(axes)))


@corrects("Squeeze")
def squeeze(x: Array, axes: IntList | None = None) -> Array:
    """The axes are those of the input, in any order. Upstream removes them one by one."""
    if axes is None or not np.size(axes):
        return x.squeeze()
    chosen = checked_axes(integers(axes), x.ndim)
    for axis in chosen:
        if x.shape[axis] != 1:
            raise ValueError(f"axis {axis} of {list(x.shape)} has size {x.shape[axis]}, not 1")
    return x.squeeze(chosen)


@corrects("Flatten")
def flatten(x: Array, *, axis: int) -> Array:
    """The input may be empty, and `axis` is in [-rank, rank]. Upstream takes any axis."""
    if axis != x.ndim:
        axis = checked_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@corrects("Reshape", since=5)
def reshape(x: Array, shape: Array, *, call: Call, allowzero: int = 0) -> tuple[Any, ...]:
    """Only -1 stands for the remaining size. Upstream takes any negative number for it."""
    if (shape < -1).any():
        raise ValueError(f"the shape {shape.tolist()} has a size below -1")
    return call.upstream(x, shape)


@corrects("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    """There is one count for each axis. Upstream broadcasts the counts or the input."""
    if repeats.shape != (x.ndim,):
        raise ValueError(f"repeats is {repeats.tolist()}, but the input has {x.ndim} axes")
    return np.tile(x, repeats)


@corrects("Slice", since=10)
def slice_(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    """Going backwards, a start before the first element is clamped to it.

    Upstream then selects nothing. It also drops the surplus where the lists differ in length.
    """
    chosen = checked_axes(range(starts.size) if axes is None else integers(axes), x.ndim)
    strides = [1] * starts.size if steps is None else integers(steps)
    if not starts.size == ends.size == len(chosen) == len(strides):
        raise ValueError("starts, ends, axes and steps must have the same length")
    selection: list[Any] = [slice(None)] * x.ndim
    bounds = zip(chosen, integers(starts), integers(ends), strides, strict=True)
    for axis, start, end, step in bounds:
        selection[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[*selection, ...]


@corrects("Pad", since=13)
def pad(
    x: Array, pads: Array, value: Array | None = None, *axes: Array | None, call: Call, mode: str
) -> tuple[Any, ...]:
    """Strings are padded with the empty string. Upstream puts the number 0 among them."""
    if value is None and x.dtype == object:
        value = np.array("", object)
    return call.upstream(x, pads, value, *axes)


@corrects("Split", since=2)
def split_(
    x: Array, split: IntList | None = None, *, call: Call, axis: int, num_outputs: int | None = None
) -> tuple[Array, ...]:
    """The sizes add up to the axis, one for each output. Upstream cuts whatever it is given."""
    size, count = x.shape[checked_axis(axis, x.ndim)], len(call.node.output)
    if split is not None and np.size(split):
        sizes = integers(split)
    elif num_outputs is None and size % count:
        raise ValueError(f"axis {axis} has size {size}, which is not {count} equal parts")
    else:
        parts = num_outputs or count
        chunk = -(-size // parts)
        sizes = [chunk] * (parts - 1) + [size - chunk * (parts - 1)]
    if len(sizes) != count:
        raise ValueError(f"the node has {count} outputs, but the sizes are {sizes}")
    return tuple(cut(x, sizes, axis))


def cut(x: Array, sizes: list[int], axis: int) -> list[Array]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"the sizes {sizes} do not fit axis {axis}, of size {x.shape[axis]}")
    return np.split(x, np.cumsum(sizes, dtype=np.int64), axis)[:-1]
