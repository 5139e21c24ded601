"""Narrows a fault of the optimised model down to a level, a pass and a few nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import onnx

from onnxdbg._analysis.annotations import blame_annotation
from onnxdbg._analysis.finding import FindingRecord
from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.regions import Region
from onnxdbg._analysis.reproducer import Case
from onnxdbg._analysis.shrink import shortest_prefix, smallest_group
from onnxdbg._analysis.tolerance import difference
from onnxdbg._engine.frames import Position
from onnxdbg._errors import quoted
from onnxdbg._model.extract import Extract, ancestors, extract
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.base import RunFailure
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.ort import LEVELS, OrtRunner
from onnxdbg._runtimes.ort_messages import REWRITE_RULES

_NODES_NAMED = 6


@dataclass
class Trial:
    """A model, or a part of one, to run at different settings. None is the untouched model."""

    runs: Runs
    runner: NativeRunner
    model: onnx.ModelProto | None
    feeds: Mapping[str, Ref]
    plain: list[Value] | None = None

    def run(self, level: str | None = None, disabled: Sequence[str] = ()) -> list[Value]:
        self.runs.tick("Searching the optimiser")
        return self.runner.run_model(
            self.feeds, model=self.model, optimization=level, disabled=disabled
        )

    def shows_fault(self, level: str | None = None, disabled: Sequence[str] = ()) -> bool:
        """Whether it runs without the optimiser, and fails or differs with it."""
        try:
            self.plain = self.plain or self.run("none")
        except RunFailure:
            return False
        try:
            optimised = self.run(level, disabled)
        except RunFailure:
            return True
        tolerance = self.runs.subject.tolerance
        return any(difference(a, b, tolerance) for a, b in zip(optimised, self.plain, strict=True))


def optimiser_finding(whole: Trial, symptom: str, region: Region | None) -> FindingRecord:
    """`whole` is known to show the fault. `region` is where it starts, if that is known."""
    runs = whole.runs
    group, part = _smallest_part(whole, region)
    nodes, part = _into_bodies(whole, tuple(NodeRecord(op) for op in group), part)
    levels = LEVELS[1 : LEVELS.index(whole.runner.optimization)]
    level = next((level for level in levels if part.shows_fault(level)), whole.runner.optimization)
    culprits = _passes_to_disable(part)

    agent = f"pass {' with '.join(culprits)}" if culprits else "optimiser"
    named = ", ".join(map(str, nodes[:_NODES_NAMED])) + (", ..." if nodes[_NODES_NAMED:] else "")
    culprit = f'The {agent} of {whole.runner.label}, at the level "{level}",'
    lines = [f"{culprit} breaks {named or 'the model'}."]
    if region is not None:
        told = region.difference.told("the optimised graph", "the original")
        lines.append(f"  On identical inputs, {quoted(region.name)} {told}.")
    lines.append(f"  {symptom}")
    stale = blame_annotation(runs, lambda model: _is_healthy(whole, model))
    if stale is not None:
        lines.append(f"The cause is a stale annotation: {stale.text}. Remove or correct it.")
        nodes = tuple(dict.fromkeys([*filter(None, [stale.node]), *nodes[-2:]]))
    if culprits:
        cured = part is whole or not whole.shows_fault(None, culprits)
        tried = (
            "That cures the model" if cured else "That cures these nodes; the outputs still differ"
        )
        lines.append(f"  ort.InferenceSession(model, disabled_optimizers={list(culprits)})")
        lines.append(f"{tried} (tried).")
    else:
        lower = LEVELS[LEVELS.index(level) - 1]
        lines.append(f'No pass can be disabled to cure it. Use the level "{lower}".')
    case = partial(_case, part, level)
    suspect = "model" if stale else whole.runner.name
    optimizer = culprits[-1] if culprits else None
    return FindingRecord("optimizer", "\n".join(lines), nodes, suspect, optimizer, case)


def _is_healthy(whole: Trial, model: onnx.ModelProto) -> bool:
    trial = Trial(whole.runs, whole.runner, model, whole.feeds, whole.plain)
    return not trial.shows_fault()


def part_of(whole: Trial, ops: Sequence[Op]) -> Trial:
    model, feeds = extract(ops, whole.runs.ours.main.own, whole.runs.static_types)
    return Trial(whole.runs, whole.runner, model, feeds)


def computing_ops(runs: Runs) -> list[Op]:
    return [op for op in runs.ours.graph.ops if not op.is_standard("Constant")]


def _smallest_part(whole: Trial, region: Region | None) -> tuple[Sequence[Op], Trial]:
    def fails(ops: Sequence[Op]) -> bool:
        return part_of(whole, ops).shows_fault()

    for ops in _starting_groups(whole.runs, region):
        if ops and fails(ops):
            group = smallest_group(ops, fails)
            return group, part_of(whole, group)
    return (region.ops if region else ()), whole


def _into_bodies(
    whole: Trial, nodes: tuple[NodeRecord, ...], part: Trial
) -> tuple[tuple[NodeRecord, ...], Trial]:
    """Where a loop, a branch or a call is at fault, looks for the nodes inside it that are."""
    addresses = {node.address for node in nodes if node.op.roles}
    ends = [
        position
        for position, *_ in whole.runs.ours.moments
        if position.node is None and (caller := position.frame.caller) and caller.node
        if caller.node.address in addresses
    ]
    # Of a loop's iterations, the first and the last.
    for end in dict.fromkeys(ends[:1] + ends[-1:]):

        def trial(ops: Sequence[Op], end: Position = end) -> Trial:
            return Trial(whole.runs, whole.runner, *extract(ops, end.lookup))

        body = [op for op in end.frame.graph.ops if not op.is_standard("Constant")]
        if body and trial(body).shows_fault():
            group = smallest_group(body, lambda ops: trial(ops).shows_fault())
            inner = tuple(NodeRecord(op, end.frame.address) for op in group)
            return _into_bodies(whole, inner, trial(group))
    return nodes, part


def _starting_groups(runs: Runs, region: Region | None) -> list[Sequence[Op]]:
    """A rewrite may need a node's neighbours, or shapes that only its ancestors give."""
    every = computing_ops(runs)
    if region is None:
        return [every]
    graph, core = runs.ours.graph, set(region.ops)
    after = {
        reader for op in core for name in op.outputs for reader in graph.consumers.get(name, ())
    }
    before = {graph.producers.get(name) for op in core for name in op.reads}
    upstream = set(ancestors(region.ops[-1], lambda op: True))
    groups = (core, core | after | before, upstream | after)
    return [[op for op in every if op in group] for group in groups]


def _passes_to_disable(part: Trial) -> list[str]:
    def cures(names: Sequence[str]) -> bool:
        return not part.shows_fault(None, names)

    assert isinstance(part.runner, OrtRunner)
    applied = part.runner.passes_applied(part.model)
    # The log names the rewrite rules only by the pass that applies them all.
    names = [name for name in applied if "RuleBased" not in name]
    names += REWRITE_RULES if len(names) < len(applied) else ()
    if not names or not cures(names):
        return [name for name in applied if "RuleBased" in name and cures([name])][:1]
    # Latest first: an earlier pass that only prepares the ground cures it too, at a higher cost.
    order = sorted(names, key=lambda name: -applied.index(name) if name in applied else 0)
    needed: list[str] = []
    while not (needed and cures(needed)):
        prefix = shortest_prefix(order, lambda more: cures([*needed, *more]))
        needed.append(prefix[-1])
        order = list(prefix[:-1])
        if not order:
            break
    return needed[::-1]


def _case(part: Trial, level: str) -> Case:
    runs = part.runs
    if part.model is None:
        piece = extract(computing_ops(runs), runs.ours.main.own, runs.static_types)
    else:
        piece = Extract(part.model, dict(part.feeds))
    return Case("optimizer", piece, runs.subject, expected=part.plain or [], level=level)
