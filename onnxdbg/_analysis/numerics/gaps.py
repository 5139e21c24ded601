"""The elements in which two tensors differ by more than the allowances applied so far."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxdbg._analysis.numerics.tolerance import MASK_BELOW
from onnxdbg._model.values import Array, Value, as_native, describe, number, place

# As many elements as keep the intermediate arrays in the processor's cache.
_BLOCK = 1 << 15
_SHORTEST_AXIS = 4
_ADJACENT, _NEARBY = np.array([-1, 1]), np.array([*range(-7, 0), *range(1, 8)])


@dataclass(frozen=True)
class Difference:
    """How two values differ. `text` reads after a value's name and before the two sides."""

    text: str
    ours: str
    theirs: str
    # How far the worst element is beyond the relative tolerance.
    excess: float = np.inf

    def told(self, our_name: str, their_name: str) -> str:
        return f"{self.text} {self.ours} in {our_name} and {self.theirs} in {their_name}"


def tensor_pairs(
    ours: Value, theirs: Value, where: str = ""
) -> Iterator[tuple[str, Array, Array] | Difference]:
    """The tensors of two values, side by side, or how their structure, shape or type differs."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for position, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from tensor_pairs(*pair, f"{where}has an element {position} that ")
    elif isinstance(ours, dict) and isinstance(theirs, dict):
        if ours.keys() == theirs.keys():
            yield from tensor_pairs(_items(ours, ours), _items(theirs, ours), where)
        else:
            yield Difference(f"{where}has the keys", repr(list(ours)[:8]), repr(list(theirs)[:8]))
    elif (
        isinstance(ours, np.ndarray)
        and isinstance(theirs, np.ndarray)
        and (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    ):
        yield where, ours, theirs
    elif not (ours is None and theirs is None):
        yield Difference(f"{where}is", describe(ours), describe(theirs))


def _items(mapping: dict[Any, Any], order: dict[Any, Any]) -> Array:
    items = np.array([mapping[key] for key in order])
    return items.astype(np.float32) if items.dtype.kind == "f" else items


@dataclass(frozen=True)
class Gaps:
    """The elements that still differ.

    `places` are their flat indices. `excess` is how far each is beyond its allowance, and is
    infinite for a NaN.
    """

    ours: Array
    theirs: Array
    places: Array
    excess: Array

    @classmethod
    def beyond(cls, ours: Array, theirs: Array, rtol: float = 0, atol: float = 0) -> Gaps:
        x, y = as_native(ours).reshape(-1), as_native(theirs).reshape(-1)
        if x.dtype.kind not in "fc":
            places = np.flatnonzero(x != y)
            return cls(ours, theirs, places, np.maximum(apart(x[places], y[places]), 1))
        found, sizes = [np.empty(0, np.intp)], [np.empty(0, np.float32)]
        with np.errstate(all="ignore"):
            for start in range(0, x.size, _BLOCK):
                a, b = x[start : start + _BLOCK], y[start : start + _BLOCK]
                excess = np.abs(a - b)
                excess -= np.abs(b) * rtol
                at = np.flatnonzero(~(excess <= atol))
                found.append(at + start)
                sizes.append(excess[at])
        gaps = cls(ours, theirs, np.concatenate(found), np.concatenate(sizes) - atol)
        if np.isfinite(gaps.excess).all():
            return gaps
        a, b = x[gaps.places], y[gaps.places]
        gaps = replace(gaps, excess=np.nan_to_num(gaps.excess, nan=np.inf, posinf=np.inf))
        return gaps.without((a == b) | (np.isnan(a) & np.isnan(b)))

    def __len__(self) -> int:
        return len(self.places)

    def without(self, excused: Array) -> Gaps:
        return replace(self, places=self.places[~excused], excess=self.excess[~excused])

    def at_places(self, tensor: Array) -> Array:
        """The elements of `tensor`, which has the same shape, at these places."""
        return as_native(np.asarray(tensor.reshape(-1)[self.places]))

    def allowing_for_neighbours(self, rtol: float) -> Gaps:
        """Excuses gaps within `rtol` times the size of the neighbouring elements.

        A small result among large neighbours is probably a sum of large terms that cancel. The
        neighbours along every axis must be that large, so a large row or channel excuses nothing in
        a small one. The work stops at the first block that has an unexcused element.
        """
        if len(axes := self._long_axes) < 2:
            return self
        tensor = np.ascontiguousarray(self.theirs)
        excused, end = np.zeros(len(self), bool), 0
        while end < len(self):
            start, end = end, min(4 * end + 256, end + _BLOCK // 8, len(self))
            left = np.arange(start, end)
            for offsets in (_ADJACENT, _NEARBY):
                allowed = rtol * _size_around(tensor, self.places[left], axes, offsets)
                excused[left] = self.excess[left] <= allowed
                if not len(left := left[~excused[left]]):
                    break
            else:
                break
        return self.without(excused)

    def beyond_neighbours(self, rtol: float) -> Gaps:
        """Keeps the gaps that exceed `rtol` times the size of their non-zero neighbours."""
        tensor = np.ascontiguousarray(self.theirs)
        sizes = _size_around(tensor, self.places, self._long_axes, _NEARBY)
        return self.without((sizes == 0) | (self.excess <= rtol * sizes))

    @property
    def _long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.theirs.shape) if size >= _SHORTEST_AXIS]

    def difference(self, where: str = "") -> Difference:
        worst = np.unravel_index(self.places[np.argmax(self.excess)], self.ours.shape)
        text = "is"
        if self.ours.ndim:
            count = f"{len(self):,} of {self.ours.size:,} elements"
            text = f"differs in {count}. The worst, at {place(worst)}, is"
        sides = number(self.ours[worst]), number(self.theirs[worst])
        return Difference(where + text, *sides, float(self.excess.max()))


def apart(x: Array, y: Array) -> Array:
    """The distance between elements of any type. It is 1 for strings that differ."""
    if x.dtype.kind == "O":
        return np.asarray(x != y, np.float64)
    wide = np.complex128 if x.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(x.astype(wide) - y.astype(wide)))


def _size_around(tensor: Array, places: Array, axes: Sequence[int], offsets: Array) -> Array:
    """The neighbours' lower median along the axis where it is least, without zeros and masks."""
    least = np.full(len(places), np.inf)
    for axis in axes:
        stride, length = tensor.strides[axis] // tensor.itemsize, tensor.shape[axis]
        at = (places // stride % length)[:, None]
        values = as_native(
            tensor.reshape(-1)[places[:, None] + ((at + offsets) % length - at) * stride]
        )
        sizes = np.where(np.isfinite(values) & (values.real > MASK_BELOW), np.abs(values), 0)
        if len(offsets) == 2:
            middle = np.minimum(*sizes.T)
        else:
            counted = np.count_nonzero(sizes, axis=1)
            rank = len(offsets) - 1 - counted // 2
            middle = np.take_along_axis(np.sort(sizes), rank[:, None], 1)[:, 0]
        least = np.minimum(least, middle)
    return least
