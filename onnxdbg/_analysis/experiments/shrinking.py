"""Finds a small part of something that still shows a fault, in few trials."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

from onnxdbg._model.extract import ancestors
from onnxdbg._model.graph import Op

T = TypeVar("T")
_FEW = 32


def shortest_prefix(items: Sequence[T], suffices: Callable[[Sequence[T]], bool]) -> Sequence[T]:
    """The shortest prefix that suffices, by bisection. The whole of `items` must suffice."""
    return items[: 1 + bisect_left(range(1, len(items)), True, key=lambda n: suffices(items[:n]))]


def fewest(
    items: Sequence[T], suffices: Callable[[Sequence[T]], bool], searches: int | None = None
) -> list[T]:
    """A minimal subset that suffices, in the order of `items`. The whole of `items` must suffice.

    Finding each member takes one bisection. After `searches` of them, all remaining candidates are
    kept.
    """
    rest, needed = list(items), list[T]()
    while rest and len(needed) != searches:
        *rest, last = shortest_prefix(rest, lambda more: suffices([*more, *needed]))
        needed.insert(0, last)
        if rest and suffices(needed):
            return needed
    return [*rest, *needed]


def smallest_group(ops: Sequence[Op], fails: Callable[[Sequence[Op]], bool]) -> Sequence[Op]:
    """Shrinks a failing group of nodes: from the end, from the start, and then one by one."""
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
