"""Labels each NaN and Inf with its origins, so that one pass can follow any number of them.

A value has an array of labels, with 0 for a finite element. Where two origins meet in one element,
it gets a new label that stands for both.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from onnxdbg._model.values import Array

Origin = TypeVar("Origin", bound=Hashable)


class Labels(Generic[Origin]):
    """The table of labels.

    One is `deliberate` if all its origins are inputs, constants or masks.
    """

    def __init__(self) -> None:
        self._origins: list[Origin | None] = [None]
        self._parts: list[frozenset[int]] = [frozenset()]
        self._deliberate = bytearray(1)
        self._known: dict[Hashable, int] = {}

    def of(self, origin: Origin | None, *, deliberate: bool) -> int:
        return self._label((origin, deliberate), origin, frozenset(), deliberate)

    def joined(self, labels: Iterable[int]) -> int:
        parts = frozenset(labels) - {0}
        if len(parts) <= 1:
            return next(iter(parts), 0)
        return self._label(parts, None, parts, all(self._deliberate[part] for part in parts))

    def merged(self, a: Array, b: Array) -> Array:
        """Joins two arrays of labels, element by element."""
        merged, both = np.array(np.maximum(a, b), np.int32), (a != b) & (a != 0) & (b != 0)
        if both.any():
            pairs, inverse = np.unique(
                a[both].astype(np.int64) << 32 | b[both], return_inverse=True
            )
            merged[both] = np.array([self.joined(divmod(p, 1 << 32)) for p in pairs.tolist()])[
                inverse
            ]
        return merged

    def deliberate(self, labels: Array) -> Array:
        return np.asarray(np.frombuffer(self._deliberate, bool)[labels])

    def origins(self, labels: Iterable[int], seen: set[int] | None = None) -> Iterator[Origin]:
        """The origins that the labels stand for.

        Labels in `seen` are skipped, and new ones added.
        """
        pending, seen = list(labels), set() if seen is None else seen
        while pending:
            if (label := pending.pop()) not in seen:
                seen.add(label)
                pending += self._parts[label]
                if (origin := self._origins[label]) is not None:
                    yield origin

    def standing_for(self, origin: Origin) -> Array:
        """For each label, whether it includes this origin."""
        found: list[bool] = []
        for own, parts in zip(self._origins, self._parts, strict=True):
            found.append(own is origin or any(found[part] for part in parts))
        return np.array(found)

    def _label(
        self, key: Hashable, origin: Origin | None, parts: frozenset[int], flag: bool
    ) -> int:
        if key not in self._known:
            self._known[key] = len(self._parts)
            self._origins.append(origin)
            self._parts.append(parts)
            self._deliberate.append(flag)
        return self._known[key]


def present(*arrays: Array) -> list[int]:
    return list({label for array in arrays for label in np.unique(array).tolist() if label})
