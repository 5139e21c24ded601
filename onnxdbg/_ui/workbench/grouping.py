"""Arranges a graph's drawn nodes in nested groups: by module if known, or else by position."""

from __future__ import annotations

import heapq
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from onnxdbg._model.graph import Op
from onnxdbg._model.source import module_path

# A level with more boxes than this is slow to lay out and hard to read, so it is cut into parts.
MOST_CHILDREN = 60
_PART_SIZE = 30
_LONGEST_LOOSE_RUN = 3
# `layer.2` is one module, and not a module `2` inside a module `layer`.
_MODULE_SEPARATOR = re.compile(r"\.(?![0-9]+(?:\.|$))")

Scope = tuple[str, ...]


@dataclass
class Group:
    """A group of nodes and subgroups that can be folded into one box.

    `depth` is the length of its module path. `folded` counts its nodes that have no box of their
    own.
    """

    label: str
    children: list[Group | Op]
    depth: int | None = None
    folded: int = 0


def ops_in(item: Group | Op) -> Iterator[Op]:
    if isinstance(item, Op):
        yield item
    else:
        for child in item.children:
            yield from ops_in(child)


def group_ops(ops: Sequence[Op], hosts: Mapping[Op, Op]) -> Group:
    """The tree of groups. No group both feeds and is fed by another, so edges point down."""
    scopes = dict(zip(ops, _scopes(ops), strict=True))
    root = Group("", _level(ops, scopes, 0), 0)
    _count_folded(root, _folded_beside(scopes, hosts), 0)
    return root


def _folded_beside(scopes: Mapping[Op, Scope], hosts: Mapping[Op, Op]) -> dict[Op, list[int]]:
    """Decides in which group each folded node is counted.

    It counts in its own module, which need not be the module of its host. The result maps a drawn
    node of that module to the module depths of the folded nodes counted with it.
    """
    members = {scope[:n]: op for op, scope in scopes.items() for n in range(len(scope) + 1)}
    beside: dict[Op, list[int]] = {}
    for op, host in hosts.items():
        scope = _scope(op) or ()
        while scope not in members:
            scope = scope[:-1]
        neighbour = host if _shared(scopes[host], scope) == scope else members[scope]
        beside.setdefault(neighbour, []).append(len(scope))
    return beside


def _count_folded(group: Group, beside: Mapping[Op, list[int]], outer_depth: int) -> None:
    depth = outer_depth if group.depth is None else group.depth
    group.folded = sum(n >= depth for op in ops_in(group) for n in beside.get(op, ()))
    for child in group.children:
        if isinstance(child, Group):
            _count_folded(child, beside, depth)


def _loose_nodes_in_parts(items: list[Group | Op]) -> list[Group | Op]:
    """Groups long runs of ungrouped nodes, which would push the modules off the screen."""
    gathered: list[Group | Op] = []
    for loose, run in itertools.groupby(items, lambda item: isinstance(item, Op)):
        part = list(run)
        if loose and _LONGEST_LOOSE_RUN < len(part) < len(items):
            part = [Group(_part_label(part), _within_limit(part))]
        gathered += part
    return gathered


def _within_limit(items: list[Group | Op]) -> list[Group | Op]:
    while len(items) > MOST_CHILDREN:
        items = _cut_into_parts(items)
    return items


def _scopes(ops: Sequence[Op]) -> list[Scope]:
    """Each node's module path. A node without one gets the path that its neighbours share."""
    told = [_scope(op) for op in ops]
    before = list(itertools.accumulate(told, _latest))
    after = list(itertools.accumulate(reversed(told), _latest))[::-1]
    return [_shared(a or (), b or ()) for a, b in zip(before, after, strict=True)]


def _scope(op: Op) -> Scope | None:
    if module := module_path(op.proto):
        return tuple(_MODULE_SEPARATOR.split(module))
    if "/" not in op.name:
        return None
    return tuple(part for part in op.name.split(";")[0].split("/")[:-1] if part)


def _latest(known: Scope | None, scope: Scope | None) -> Scope | None:
    return known if scope is None else scope


def _shared(a: Scope, b: Scope) -> Scope:
    same = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))
    return tuple(part for part, _ in same)


def _level(ops: Sequence[Op], scopes: dict[Op, Scope], depth: int) -> list[Group | Op]:
    labels = [scopes[op][depth] if depth < len(scopes[op]) else None for op in ops]
    children: list[Group | Op] = []
    for label, members in _units(ops, labels):
        if label is None or len(members) == 1:
            children += members
            continue
        inner = _level(members, scopes, depth + 1)
        if len(inner) == 1 and isinstance(inner[0], Group):
            children.append(Group(f"{label}.{inner[0].label}", inner[0].children, depth + 1))
        else:
            children.append(Group(label, inner, depth + 1))
    if not depth and len(ops) > MOST_CHILDREN:
        children = _loose_nodes_in_parts(children)
    return _within_limit(children)


def _units(ops: Sequence[Op], labels: Sequence[str | None]) -> list[tuple[str | None, list[Op]]]:
    """Groups the nodes by label. A label gets a new group where joining would make a cycle."""
    units: list[tuple[str | None, list[Op]]] = []
    if not any(labels):
        return [(None, list(ops))]
    feeders: list[set[int]] = []
    ancestors: list[int] = []  # a bit for each unit
    latest: dict[str | None, int] = {}
    made_in: dict[str, int] = {}
    for op, label in zip(ops, labels, strict=True):
        sources = {made_in[name] for name in op.reads if name in made_in}
        unit = latest.get(label, -1) if label else -1
        if unit < 0 or any(ancestors[source] >> unit & 1 for source in sources):
            unit = latest[label] = len(units)
            units.append((label, []))
            feeders.append(set())
            ancestors.append(0)
        gained = 0
        for source in sources - {unit}:
            feeders[unit].add(source)
            gained |= ancestors[source] | 1 << source
        if units[unit][1] and gained & ~ancestors[unit]:
            ancestors = [mask | gained if mask >> unit & 1 else mask for mask in ancestors]
        ancestors[unit] |= gained
        units[unit][1].append(op)
        made_in.update(dict.fromkeys(op.outputs, unit))
    return [units[unit] for unit in _in_order(feeders)]


def _in_order(feeders: Sequence[set[int]]) -> Iterator[int]:
    """The topological order that stays nearest to the file's."""
    sorter = TopologicalSorter(dict(enumerate(feeders)))
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for unit in sorter.get_ready():
            heapq.heappush(ready, unit)
        yield (unit := heapq.heappop(ready))
        sorter.done(unit)


def _cut_into_parts(items: list[Group | Op]) -> list[Group | Op]:
    """Splits a long list into groups where the fewest values cross, usually between layers."""
    passing = _values_passing(items)
    size = len(items) / math.ceil(len(items) / _PART_SIZE)
    cuts = [0]
    while len(items) - cuts[-1] > 1.5 * size:
        ideal = cuts[-1] + size
        places = range(round(ideal - size / 2), min(round(ideal + size / 2), len(items) - 1))
        cuts.append(min((passing[place], abs(place - ideal), place) for place in places)[2])
    parts = [items[start:end] for start, end in itertools.pairwise([*cuts, len(items)])]
    return [Group(_part_label(part), part) for part in parts]


def _values_passing(items: Sequence[Group | Op]) -> list[int]:
    """For each position, how many values are made before it and read at or after it."""
    made: dict[str, int] = {}
    last_read: dict[str, int] = {}
    for position, item in enumerate(items):
        for op in ops_in(item):
            last_read.update((name, position) for name in op.reads if name in made)
            made.update(dict.fromkeys(op.outputs, position))
    change = Counter(made[name] + 1 for name in last_read)
    change.subtract(position + 1 for position in last_read.values())
    return list(itertools.accumulate(change[position] for position in range(len(items))))


def _part_label(part: Sequence[Group | Op]) -> str:
    indices = [op.number for item in part for op in ops_in(item)]
    return f"#{min(indices)} to #{max(indices)}"
