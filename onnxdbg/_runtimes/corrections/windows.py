"""The geometry of sliding windows, shared by pooling and convolution."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxdbg._model.values import Array

Ints = Sequence[int] | None


@dataclass(frozen=True)
class Slide:
    """How a window moves along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int
    count: int

    def positions(self) -> Array:
        """The input index of each tap of each window. Padding is outside `range(size)`."""
        starts = np.arange(self.count) * self.stride - self.pad_before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    @property
    def reach_after(self) -> int:
        """How far the last window ends beyond the input: with `ceil_mode`, beyond the padding."""
        last = (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation
        return max(0, last + 1 - self.pad_before - self.size)


def per_axis(values: Ints, name: str, length: int, default: int) -> list[int]:
    if not values:
        return [default] * length
    if len(values) != length:
        raise ValueError(f"{name} has {len(values)} values, but the input's rank needs {length}")
    if min(values) < default:
        raise ValueError(f"{name} is {list(values)}, but no value may be less than {default}")
    return list(values)


def padding_before(total: int, auto_pad: str) -> int:
    """An odd total has its extra element at the end for SAME_UPPER, otherwise at the start."""
    return total // 2 if auto_pad == "SAME_UPPER" else total - total // 2


def slides(
    shape: tuple[int, ...],
    kernel_shape: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    pads: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    ceil_mode: int = 0,
) -> list[Slide]:
    """One `Slide` for each spatial axis of an input of this shape."""
    rank = len(shape) - 2
    if rank < 1:
        raise ValueError(f"the input needs batch, channel and spatial axes, but is {list(shape)}")
    kernel_shape = per_axis(kernel_shape, "the kernel's shape", rank, 1)
    strides = per_axis(strides, "strides", rank, 1)
    dilations = per_axis(dilations, "dilations", rank, 1)
    pads = per_axis(pads, "pads", 2 * rank, 0)
    result = []
    for axis, size in enumerate(shape[2:]):
        kernel, stride, dilation = kernel_shape[axis], strides[axis], dilations[axis]
        span = (kernel - 1) * dilation + 1
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            count = -(-size // stride)
            total = max(0, (count - 1) * stride + span - size)
            before = padding_before(total, auto_pad)
            after = total - before
        elif auto_pad == "VALID":
            before, after, count = 0, 0, (size - span) // stride + 1
        elif auto_pad in ("NOTSET", ""):
            before, after = pads[axis], pads[axis + rank]
            room = size + before + after - span
            count = (-(-room // stride) if ceil_mode else room // stride) + 1
            if ceil_mode and (count - 1) * stride >= size + before:
                count -= 1  # It would start in the padding.
        else:
            raise ValueError(f"unknown auto_pad {auto_pad!r}")
        if count < 0:
            raise ValueError(
                f"a window of {span} does not fit axis {axis + 2}, "
                f"which has size {size + before + after} with its padding"
            )
        result.append(Slide(size, kernel, stride, dilation, before, after, count))
    return result


def band_of(
    x: Array, geometry: Sequence[Slide], start: int, rows: int
) -> tuple[Array, list[Slide]]:
    """The input and the geometry of some rows of windows, so that only this part need be padded."""
    slide, *others = geometry
    count = min(rows, slide.count - start)
    first = start * slide.stride - slide.pad_before
    last = first + (count - 1) * slide.stride + (slide.kernel - 1) * slide.dilation
    part = x[:, :, max(first, 0) : max(last + 1, 0)]
    return part, [
        replace(slide, size=part.shape[2], pad_before=max(-first, 0), count=count),
        *others,
    ]


def taps(x: Array, geometry: Sequence[Slide], fill: Any) -> Iterator[Array]:
    """For each element of the kernel, in row-major order, what it meets in every window."""
    widths = [(slide.pad_before, slide.reach_after) for slide in geometry]
    if any(map(any, widths)):
        x = np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)
    choices = [
        [
            slice(start, start + slide.count * slide.stride, slide.stride)
            for start in range(0, slide.kernel * slide.dilation, slide.dilation)
        ]
        for slide in geometry
    ]
    for selection in itertools.product(*choices):
        yield x[:, :, *selection]
