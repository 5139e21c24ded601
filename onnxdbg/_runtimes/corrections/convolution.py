"""Convolution and its transpose, as matrix products."""

import math
from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.axes import along, integers
from onnxdbg._runtimes.corrections.registry import corrects
from onnxdbg._runtimes.corrections.windows import (
    Ints,
    band_of,
    padding_before,
    per_axis,
    slides,
    taps,
)

_COLUMN_ELEMENTS = 1 << 19


@corrects("Conv")
def conv(
    x: Array, w: Array, bias: Array | None = None, *, group: int, kernel_shape: Ints, **window: Any
) -> Array:
    """The bias has one value for each output channel. Upstream broadcasts a single one."""
    _check_kernel(x, w, kernel_shape)
    batch, channels, maps = x.shape[0], x.shape[1], w.shape[0]
    if channels != w.shape[1] * group or maps % group:
        raise ValueError(
            f"the input has {channels} channels, "
            f"which do not fit the weights {list(w.shape)} with group = {group}"
        )
    geometry = slides(x.shape, w.shape[2:], **window)
    counts = [slide.count for slide in geometry]
    if not all(counts) and all(x.shape[2:]):
        raise ValueError(f"the kernel {list(w.shape[2:])} does not fit the input {list(x.shape)}")
    depth, row = math.prod(w.shape[1:]), math.prod(counts[1:])
    weights = w.reshape(group, maps // group, depth)
    y = np.empty((batch, group, maps // group, counts[0] * row), np.result_type(x, w))
    # A band of rows at a time: the columns hold the input once for each element of the kernel.
    rows = math.ceil(max(_COLUMN_ELEMENTS / max(batch * group * depth, 1), 512) / max(row, 1))
    kernel = math.prod(w.shape[2:])
    # All bands share this memory, since fresh pages cost more than the copy.
    scratch = np.empty((batch, channels, kernel, min(rows, counts[0]), *counts[1:]), x.dtype)
    for start in range(0, counts[0], rows):
        band = list(taps(*band_of(x, geometry, start, rows), 0))
        target = y[..., start * row : (start + rows) * row]
        columns = np.stack(band, 2, scratch[:, :, :, : band[0].shape[2]]) if band[1:] else band[0]
        np.matmul(weights, columns.reshape(batch, group, depth, target.shape[-1]), out=target)
    return _add_bias(y.reshape(batch, maps, *counts), bias).astype(x.dtype, copy=False)


@corrects("ConvTranspose")
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    output_padding: Ints,
    output_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> Array:
    """Each output channel gets its own bias, and `output_shape` decides the padding.

    With groups, upstream applies the wrong bias.
    """
    _check_kernel(x, w, kernel_shape)
    if x.shape[1] != w.shape[0] or w.shape[0] % group:
        raise ValueError(
            f"the input has {x.shape[1]} channels, "
            f"which do not fit the weights {list(w.shape)} with group = {group}"
        )
    rank = x.ndim - 2
    strides = per_axis(strides, "strides", rank, 1)
    pads = per_axis(pads, "pads", 2 * rank, 0)
    extra = per_axis(output_padding, "output_padding", rank, 0)
    y = _spread(x, w, group, strides, per_axis(dilations, "dilations", rank, 1))

    for axis in range(rank):
        full = y.shape[axis + 2] + extra[axis]
        if output_shape:
            # Some exporters put the batch and the channels in front.
            size = output_shape[axis - rank]
            before = padding_before(max(full - size, 0), auto_pad)
        elif auto_pad.startswith("SAME"):
            size = x.shape[axis + 2] * strides[axis]
            before = padding_before(max(full - size, 0), auto_pad)
        elif auto_pad == "VALID":
            size, before = full, 0
        else:
            size, before = full - pads[axis] - pads[axis + rank], pads[axis]
        if size < 0:
            raise ValueError(f"the pads {pads} are more than the {full} of axis {axis + 2}")
        y = _crop(y, axis + 2, before, size)
    return _add_bias(np.ascontiguousarray(y), bias)


def _spread(x: Array, w: Array, group: int, strides: list[int], dilations: list[int]) -> Array:
    """Add a copy of the kernel for each input element, before any padding is cut off."""
    batch, sizes, kernel = x.shape[0], x.shape[2:], w.shape[2:]
    maps, depth = w.shape[1] * group, w.shape[0] // group
    weights = w.reshape(group, depth, math.prod(w.shape[1:])).transpose(0, 2, 1)
    products = weights @ x.reshape(batch, group, depth, math.prod(sizes))
    products = products.reshape(batch, maps, *kernel, *sizes)
    axes = list(zip(sizes, kernel, strides, dilations, strict=True))
    full = [(size - 1) * stride + (k - 1) * dilation + 1 for size, k, stride, dilation in axes]
    return _overlap_add(products, full, strides, dilations)


@corrects("Col2Im")
def col2im(x: Array, image_shape: Array, block_shape: Array, **window: Any) -> Array:
    """All blocks at once. Upstream loops over the elements in Python."""
    sizes, kernel = integers(image_shape), integers(block_shape)
    geometry = slides((1, 1, *sizes), kernel, **window)
    counts = [slide.count for slide in geometry]
    if x.ndim != 3 or x.shape[1] % math.prod(kernel) or x.shape[2] != math.prod(counts):
        raise ValueError(f"the input {list(x.shape)} does not hold {counts} blocks of {kernel}")
    y = _overlap_add(
        x.reshape(len(x), x.shape[1] // math.prod(kernel), *kernel, *counts),
        [slide.pad_before + slide.size + slide.pad_after for slide in geometry],
        [slide.stride for slide in geometry],
        [slide.dilation for slide in geometry],
    )
    for axis, slide in enumerate(geometry, start=2):
        y = _crop(y, axis, slide.pad_before, slide.size)
    return y


def _overlap_add(
    blocks: Array, sizes: list[int], strides: list[int], dilations: list[int]
) -> Array:
    """Sums [batch, channel, *kernel, *positions] into [batch, channel, *sizes]."""
    kernel, counts = blocks.shape[2 : -len(sizes)], blocks.shape[-len(sizes) :]
    y = np.zeros((*blocks.shape[:2], *sizes), blocks.dtype)
    for tap in np.ndindex(*kernel):
        targets = [
            slice(i * dilation, i * dilation + count * stride, stride)
            for i, count, stride, dilation in zip(tap, counts, strides, dilations, strict=True)
        ]
        y[:, :, *targets] += blocks[:, :, *tap]
    return y


def _crop(y: Array, axis: int, start: int, size: int) -> Array:
    """`size` elements from `start`, with zeros where the axis ends too early."""
    if (missing := start + size - y.shape[axis]) > 0:
        y = np.pad(y, [(0, missing if i == axis else 0) for i in range(y.ndim)])
    return y[(slice(None),) * axis + (slice(start, start + size),)]


def _check_kernel(x: Array, w: Array, kernel_shape: Ints) -> None:
    if x.ndim != w.ndim or x.ndim < 3:
        raise ValueError(
            f"the input {list(x.shape)} and the weights {list(w.shape)} "
            "must have the same rank, of at least 3"
        )
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weights are {list(w.shape)}")


def _add_bias(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        if bias.shape != y.shape[1:2]:
            raise ValueError(f"the bias is {list(bias.shape)} for {y.shape[1]} output channels")
        y += along(bias, 1, y.ndim)
    return y
