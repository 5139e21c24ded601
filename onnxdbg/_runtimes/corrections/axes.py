"""Checks of axes and indices, and the reshaping that lines a vector up with an axis."""

from collections.abc import Iterable, Sequence

import numpy as np

from onnxdbg._model.values import Array


def checked_axis(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def checked_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    given = [int(axis) for axis in axes]
    result = tuple(checked_axis(axis, rank) for axis in given)
    if len(set(result)) < len(result):
        raise ValueError(f"the axes {given} name one axis twice")
    return result


def checked_indices(indices: Array, size: int, axis: int) -> Array:
    """The indices counted from the front."""
    if indices.dtype.kind not in "iu":
        raise ValueError(f"indices must be integers, not {indices.dtype}")
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        index = indices[outside].flat[0]
        raise IndexError(f"index {index} is out of range for axis {axis}, which has size {size}")
    return np.where(indices < 0, indices + size, indices)


def integers(values: Array | Sequence[int]) -> list[int]:
    """A list of integers that is an attribute in some opsets and an input in others."""
    return [int(value) for value in np.ravel(values)]


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector shaped to broadcast along one axis of a tensor of this rank."""
    return vector.reshape([vector.size if i == axis else 1 for i in range(rank)])


def check_broadcasts_to(tensor: Array, name: str, shape: tuple[int, ...]) -> None:
    """Unidirectional broadcasting, which may not enlarge the result."""
    pairs = zip(tensor.shape[::-1], shape[::-1], strict=False)
    if tensor.ndim > len(shape) or any(size not in (1, target) for size, target in pairs):
        raise ValueError(
            f"{name} has the shape {list(tensor.shape)}, which does not broadcast to {list(shape)}"
        )
