"""Finds the entry of a Reshape's target shape that was fixed at export.

At the export's size, the data's axes and the target's entries split into groups with equal numbers
of elements. If a group no longer matches, one of its entries was fixed.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from onnxdbg._analysis.remedies.baked.patches import Quotient

Shape = Sequence[int]


class Group(NamedTuple):
    axes: tuple[int, ...]
    entries: tuple[int, ...]


class Reshaping(NamedTuple):
    """One execution: the data's shape, and the shape that is asked for."""

    data: Shape
    target: Shape

    def sizes(self, copies: bool) -> list[int]:
        """The target shape, with each 0 replaced by the size that it copies."""
        pairs = enumerate(self.target)
        return [self.data[n] if copies and not s and n < len(self.data) else s for n, s in pairs]


def groups(data: Shape, result: Shape) -> Iterator[Group]:
    """Splits two shapes into groups of equal size. Both must hold the same, non-zero, total."""
    a = b = 0
    while a < len(data) and b < len(result):
        first = a, b
        if result[b] == 1 and data[a] != 1:
            b += 1
        # A leading axis of 1 is a batch, which goes into the first entry.
        elif data[a] == 1 and result[b] != 1 and a:
            a += 1
        else:
            have, need, a, b = data[a], result[b], a + 1, b + 1
            while have != need:
                if have < need:
                    have, a = have * data[a], a + 1
                else:
                    need, b = need * result[b], b + 1
        yield Group(tuple(range(first[0], a)), tuple(range(first[1], b)))


def spans(data: Shape, result: Shape) -> list[Group]:
    """The groups of a Reshape. A leading entry of 1 may be a batch, so it joins the next group."""
    found = list(groups(data, result))
    if found[1:] and not found[0].axes:
        return [Group(found[1].axes, found[0].entries + found[1].entries), *found[2:]]
    return found


def with_ones_joined(then: Shape, result: Shape, now: Shape) -> list[Group]:
    """The groups, where a batch of 1 is merged with or split from an axis behind the first.

    A size of 1 forms a group of its own, so the shapes do not say which neighbour it belongs to.
    This takes it to go in front of heads, as [T, B, C] into [T, B * heads, size], and behind the
    length, as [T, B, C] into [T * B, C].
    """
    found = spans(then, result)
    for n, (axes, entries) in enumerate(found):
        moved = [m for m, one in enumerate(found) if any(then[a] != now[a] for a in one.axes)]
        if not entries and n in moved:
            inner = found[n + 1 :] and any(e < len(result) - 1 for e in found[n + 1].entries[:1])
            first = n if inner else n - 1
        elif not axes and (beside := [m for m in (n - 1, n + 1) if m in moved]):
            if any(result[e] == 1 for e in found[beside[0]].entries):
                continue
            first = min(n, beside[0])
        else:
            continue
        if first >= 0:
            a, b = found[first : first + 2]
            joined = Group(a.axes + b.axes, a.entries + b.entries)
            return [*found[:first], joined, *found[first + 2 :]]
    return found


def is_plain(data: Shape, result: Shape) -> bool:
    """Whether a Reshape only splits axes and merges axes, as nearly all that people write do."""
    sides = ([size for size in shape if size != 1] for shape in (data, result))
    return all(data) and all(1 in (len(axes), len(entries)) for axes, entries in groups(*sides))


def fixed_entries(
    then: Reshaping,
    result: Shape,
    now: Reshaping,
    exported: Collection[int],
    copies: bool,
    settled: Collection[int],
    joins_ones: bool,
) -> dict[int, tuple[Quotient, int]]:
    """The entries that were fixed, each with its formula and its correct size now.

    `exported` are the sizes that the dimensions had at export. A group with an entry that is
    already `settled` is left alone.
    """
    sizes = now.sizes(copies)
    same_form = (len(then.data), len(then.target)) == (len(now.data), len(now.target))
    if not (same_form and all(then.data) and all(now.data)):
        return {}
    if list(now.target) != list(then.target) and math.prod(sizes) == math.prod(now.data):
        return {}
    found = {}
    parts = (spans if 1 in exported else groups)(then.data, result)
    for axes, entries in with_ones_joined(then.data, result, now.data) if joins_ones else parts:
        total, asked = math.prod(now.data[n] for n in axes), [sizes[n] for n in entries]
        if (
            not axes
            or -1 in asked
            or any(n in settled for n in entries)
            or total == math.prod(asked)
        ):
            continue
        stale = [n for n in entries if now.target[n] == then.target[n] > 0]
        entry = _choice(stale, then, axes, exported)
        if entry is None and _first_counts_blocks(stale, entries, then, now, axes):
            entry = stale[0]
        if entry is None and joins_ones and stale[:1] == [entries[0]]:
            entry = stale[0]
        if entry is None:
            continue
        others = tuple(n for n in entries if n != entry)
        rest = math.prod(now.target[n] for n in others)
        if rest and not total % rest:
            found[entry] = Quotient(axes, others), total // rest
    return found


def _choice(
    stale: Sequence[int], then: Reshaping, axes: Sequence[int], exported: Collection[int]
) -> int | None:
    equal = [n for n in stale if then.target[n] in exported]
    multiples = [n for n in stale if any(s > 1 and not then.target[n] % s for s in exported)]
    leading = stale[:1] if axes[0] == 0 and then.data[0] == 1 and 1 in exported else []
    likeliest = equal or multiples or leading or stale
    return likeliest[0] if len(likeliest) == 1 else None


def _first_counts_blocks(
    stale: Sequence[int],
    entries: Sequence[int],
    then: Reshaping,
    now: Reshaping,
    axes: Sequence[int],
) -> bool:
    """Whether a group's first entry is the one that follows, and the others are a block's size.

    So it is where rows and heads are merged, as [B, C] into [B * heads, size]. Where one axis is
    split, as [H] into [windows, size], the first entry must no longer fit it.
    """
    moved = [n for n in axes if now.data[n] != then.data[n]]
    if not stale or stale[0] != entries[0] or moved != [axes[0]]:
        return False
    return len(axes) > 1 or now.data[axes[0]] % then.target[stale[0]] > 0
