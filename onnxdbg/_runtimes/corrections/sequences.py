"""Sequences of tensors."""

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.axes import checked_axis, integers
from onnxdbg._runtimes.corrections.registry import corrects
from onnxdbg._runtimes.corrections.shapes import cut


@corrects("SequenceInsert")
def sequence_insert(
    sequence: list[Array], tensor: Array, position: Array | None = None
) -> list[Array]:
    """The position is in [-n, n], and n appends. Upstream takes it modulo n."""
    if sequence and sequence[0].dtype != tensor.dtype:
        raise ValueError(f"a sequence of {sequence[0].dtype} cannot hold a {tensor.dtype} tensor")
    count = len(sequence)
    index = count if position is None else _position(position, count, last=count)
    return [*sequence[:index], tensor, *sequence[index:]]


@corrects("SequenceAt")
def sequence_at(sequence: list[Array], position: Array) -> Array:
    """onnxruntime also takes the position as a vector of one element. Upstream raises."""
    return sequence[_position(position, len(sequence), last=len(sequence) - 1)]


@corrects("SequenceErase")
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    """The position may be a vector of one element, as for SequenceAt."""
    position = np.array(-1) if position is None else position
    index = _position(position, len(sequence), last=len(sequence) - 1)
    return [*sequence[:index], *sequence[index + 1 :]]


@corrects("SplitToSequence")
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int, keepdims: int
) -> list[Array]:
    """The sizes add up to the axis. Upstream cuts whatever it is given."""
    size = x.shape[checked_axis(axis, x.ndim)]
    if split is not None and split.ndim:
        sizes = integers(split)
    else:
        chunk = 1 if split is None else int(split)
        if chunk < 1:
            raise ValueError(f"the size of the parts must be positive, not {chunk}")
        sizes = [min(chunk, size - start) for start in range(0, size, chunk)]
    parts = cut(x, sizes, axis)
    if split is None and not keepdims:
        parts = [part.squeeze(axis) for part in parts]
    return parts


def _position(position: Array, count: int, *, last: int) -> int:
    index = int(position.item())
    if not -count <= index <= last:
        raise IndexError(f"position {index} is out of range for a sequence of {count}")
    return index + count if index < 0 else index
