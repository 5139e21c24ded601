"""Gathering, scattering and selecting by index."""

from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.axes import along, checked_axis, checked_indices
from onnxdbg._runtimes.corrections.registry import Call, corrects

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@corrects("Gather")
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    """An index out of range is an error. Upstream misses it where the result is empty."""
    axis = checked_axis(axis, x.ndim)
    return np.asarray(x.take(checked_indices(indices, x.shape[axis], axis), axis), x.dtype)


@corrects("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    """The result has the shape of the indices. Upstream broadcasts the data to fit them."""
    return x[_element_coordinates(x, indices, axis)]


@corrects("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    """In one indexing operation. Upstream loops over the indices in Python."""
    if x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError(
            f"the data {list(x.shape)} and the indices {list(indices.shape)} "
            f"differ in their first {batch_dims} axes"
        )
    batch = [along(np.arange(x.shape[i]), i, indices.ndim - 1) for i in range(batch_dims)]
    coordinates: tuple[Any, ...] = (*batch, *_tuple_coordinates(x, indices, batch_dims))
    shape = indices.shape[:-1] + x.shape[len(coordinates) :]
    return np.broadcast_to(x[*coordinates, ...], shape).copy()


@corrects("Scatter")
@corrects("ScatterElements")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, call: Call, axis: int, reduction: str = "none"
) -> Any:
    """Scatter is the older name of ScatterElements, and upstream lacks it."""
    _check_updates(x, updates, indices.shape)
    coordinates = _element_coordinates(x, indices, axis)
    if reduction == "mean":
        return call.upstream(x, indices, updates)
    return _scattered(x, coordinates, updates, reduction)


@corrects("ScatterND")
def scatter_nd(
    x: Array, indices: Array, updates: Array, *, call: Call, reduction: str = "none"
) -> Any:
    """There is one slice of updates for each index. Upstream broadcasts, or drops a surplus."""
    coordinates = _tuple_coordinates(x, indices, 0)
    _check_updates(x, updates, indices.shape[:-1] + x.shape[len(coordinates) :])
    if reduction == "mean" or not coordinates:
        return call.upstream(x, indices, updates)
    return _scattered(x, (*coordinates, ...), updates, reduction)


@corrects("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    """Indices and depth are cast to int64 first. Upstream compares them as they are."""
    classes = int(depth.item())
    axis = checked_axis(axis, indices.ndim + 1)
    chosen = np.expand_dims(indices.astype(np.int64), axis)
    hot = np.where(chosen < 0, chosen + classes, chosen) == along(
        np.arange(classes), axis, chosen.ndim
    )
    return np.asarray(values.take(hot.astype(np.intp)))


@corrects("TopK", since=10)
def top_k(
    x: Array, k: Array, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """A computed k can be 0, as when a detector finds nothing. Upstream raises."""
    axis = checked_axis(axis, x.ndim)
    count, size = int(k.item()), x.shape[axis]
    if not 0 <= count <= size:
        raise ValueError(f"k is {count}, but axis {axis} has size {size}")
    if largest:
        # Sorted from the back, so that of equal values the lower index comes first.
        order = size - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    indices = order.take(np.arange(count), axis).astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices


@corrects("Unique")
def unique(x: Array, *, call: Call, **_: Any) -> tuple[Any, ...]:
    """Strings may have an axis too. Upstream raises."""
    if x.dtype != object:
        return call.upstream(x)
    words, codes = np.unique(x, return_inverse=True)
    found, *rest = call.upstream(codes.reshape(x.shape))
    return words[found], *rest


@corrects("ReverseSequence")
def reverse_sequence(
    x: Array, lengths: Array, *, call: Call, batch_axis: int, time_axis: int
) -> tuple[Any, ...]:
    """Each row has one length, within the time axis. Upstream takes any."""
    check_sequence_lengths(lengths, x.shape[batch_axis], x.shape[time_axis])
    return call.upstream(x, lengths)


def check_sequence_lengths(lengths: Array, batch: int, steps: int) -> None:
    if lengths.shape != (batch,):
        raise ValueError(f"sequence_lens is {list(lengths.shape)} for a batch of {batch}")
    if (outside := (lengths < 0) | (lengths > steps)).any():
        raise ValueError(
            f"a sequence has length {lengths[outside][0]}, but there are {steps} steps"
        )


def _element_coordinates(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    axis = checked_axis(axis, x.ndim)
    if indices.ndim != x.ndim or any(
        indices.shape[i] > x.shape[i] for i in range(x.ndim) if i != axis
    ):
        raise ValueError(f"the indices {list(indices.shape)} do not fit the data {list(x.shape)}")
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = checked_indices(indices, x.shape[axis], axis)
    return tuple(coordinates)


def _tuple_coordinates(x: Array, indices: Array, first_axis: int) -> tuple[Array, ...]:
    if not indices.ndim or first_axis + indices.shape[-1] > x.ndim:
        raise ValueError(f"the indices {list(indices.shape)} do not fit the data {list(x.shape)}")
    return tuple(
        checked_indices(indices[..., i], x.shape[first_axis + i], first_axis + i)
        for i in range(indices.shape[-1])
    )


def _check_updates(x: Array, updates: Array, shape: tuple[int, ...]) -> None:
    if updates.shape != shape:
        raise ValueError(f"the updates are {list(updates.shape)}, but must be {list(shape)}")


def _scattered(x: Array, coordinates: tuple[Any, ...], updates: Array, reduction: str) -> Array:
    result = x.copy()
    if reduction == "none":
        result[coordinates] = updates
    elif reduction in _REDUCTIONS:
        _REDUCTIONS[reduction].at(result, coordinates, updates)
    else:
        raise ValueError(f"unknown reduction {reduction!r}")
    return result
