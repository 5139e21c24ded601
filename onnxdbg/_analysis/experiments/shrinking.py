"""Finds a small part of something that still shows a fault, in few trials."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

from onnxdbg._model.extract import ancestors
from onnxdbg._model.graph import Op

T = TypeVar("T")
_FEW = 32


def shortest_prefix(items: Sequence[T], suffices: Callable[[Sequence[T]], bool]) -> Sequence[T]:
    """All of `items` is known to suffice."""
    return items[: 1 + bisect_left(range(1, len(items)), True, key=lambda n: suffices(items[:n]))]


def fewest(
    items: Sequence[T], suffices: Callable[[Sequence[T]], bool], searches: int | None = None
) -> list[T]:
    """A subset from which none can be spared, in the order of `items`, which is known to suffice.

    Each member takes a bisection. After that many `searches`, all that is still in doubt is kept.
    """
    rest, needed = list(items), list[T]()
    while rest and len(needed) != searches:
        *rest, last = shortest_prefix(rest, lambda more: suffices([*more, *needed]))
        needed.insert(0, last)
        if rest and suffices(needed):
            return needed
    return [*rest, *needed]


def smallest_group(ops: Sequence[Op], fails: Callable[[Sequence[Op]], bool]) -> Sequence[Op]:
    """Cuts from the end, then from the start, then one by one. `ops` is known to fail."""
    group = shortest_prefix(ops, fails)
    related = ancestors(group[-1], set(group).__contains__)
    if len(related) < len(group) and fails(related):
        group = related
    group = shortest_prefix(group[::-1], lambda tail: fails(tail[::-1]))[::-1]
    for op in group[1:-1] if len(group) <= _FEW else ():
        rest = [other for other in group if other is not op]
        if fails(rest):
            group = rest
    return group
