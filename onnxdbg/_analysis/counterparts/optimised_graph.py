"""The graph that the optimiser makes, checked against the nodes that it replaced."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnxdbg._analysis.compare import (
    RANDOM,
    Comparison,
    Counterpart,
    Pair,
    Region,
    Reusing,
    Run,
    Verdict,
    compare,
)
from onnxdbg._analysis.numerics.gaps import Difference
from onnxdbg._analysis.report import Row
from onnxdbg._engine.execution import Leaves
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.operators import RANDOM_OPS
from onnxdbg._model.values import Ref, Value, identical, is_small
from onnxdbg._runtimes.base import Outcome, Runner
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.microsoft import quantises
from onnxdbg._runtimes.saved_graph import SavedGraph


class Rewrite(NamedTuple):
    """Original nodes whose result changes when they are optimised. `row` holds both results."""

    ops: Sequence[Op]
    row: Row
    difference: Difference


@dataclass(frozen=True)
class Survey:
    """The result of checking the optimised graph.

    `faulty` is a wrong rewrite that reaches an output. If there is none, `clean_outputs` holds what
    the optimised graph gave.
    """

    faulty: Rewrite | None = None
    clean_outputs: Mapping[str, Value] | None = None
    summary: str = " The regions that the optimiser rewrote could not all be checked."
    # Set if not even a region that reaches no output differs.
    all_agree: bool = False
    # Set if they all agree, and no rewritten node is unchecked.
    is_complete: bool = False
    # Set if the optimised graph has fewer random nodes than the model.
    draws_less: bool = False

    def __str__(self) -> str:
        return self.summary


class OptimisedGraph(Counterpart):
    name = "the optimised graph"

    def __init__(self, nodes: Comparison, runner: Runner, saved: SavedGraph) -> None:
        self._nodes, self._runner, self._saved = nodes, runner, saved

    def survey(self) -> Survey:
        nodes, run = self._nodes, self._nodes.run
        try:
            verdicts = compare(run, self, nodes.criterion, nodes.progress)
        except RunFailure:
            return Survey()
        all_agree = all(verdict.state != "differ" for verdict in verdicts.values())
        if self._saved.on_recorded and not all_agree:
            return Survey()  # only a run on its own values shows what reaches an output
        makers = [run.graph.producers.get(name) for name in run.graph.outputs]
        ends = [verdicts[op.address] for op in makers if op]
        reaching = {step for verdict in ends for step in verdict.suspects}
        for verdict in verdicts.values():
            if verdict.differences and verdict.suspects[-1] in reaching:
                return Survey(self._rewrite(verdict))
        if any(end is self.unpaired or end.suspects for end in ends):
            return Survey()
        outputs = {name: self._saved.values[name].get() for name in run.graph.outputs}
        # A random leaf by itself is no rewrite.
        unchecked = [
            verdict.reason
            for step in run.steps
            if (verdict := verdicts[step.node.address]).state == "unchecked"
            if verdict is not self.unpaired and not step.node.frame
            if step.entered or step.node.address not in run.random
        ]
        but = f", but for {counted(len(unchecked), 'node')}: {unchecked[0]}" if unchecked else ""
        summary = f" Every rewritten region agrees on identical inputs{but}."
        if not all_agree:
            summary = " A rewritten region differs, but that was not seen to reach an output."
        clean = None if RANDOM.reason in unchecked else outputs
        return Survey(
            None, clean, summary, all_agree, all_agree and not unchecked, self._draws_less()
        )

    def _draws_less(self) -> bool:
        run, kinds = self._nodes.run, {*RANDOM_OPS, "Dropout"}
        steps = filter(None, map(run.by_address.get, run.random))
        before = sum(not (step.entered or step.node.frame) for step in steps)
        return before > sum(kind in kinds for kind in self._saved.op_types)

    def followed_on(self, run: Run) -> Leaves | None:
        if self._saved.on_recorded:
            return None
        return _Unoptimised(self._nodes, Kernels(self._runner), self._saved)

    def paired(self, step: StepRecord) -> Collection[str]:
        return () if step.node.frame else [n for n in step.outputs if n in self._saved.values]

    def evaluate(self, region: Region) -> Mapping[str, Pair]:
        values, precision = self._saved.values, self._nodes.precision
        region = replace(region, precision=precision) if precision else region
        return {name: Pair(ref, values[name], region) for name, ref in region.outputs.items()}

    def hands_on(self, step: StepRecord, verdict: Verdict) -> bool:
        """Continues from our value after a difference, in case the optimiser compensates later."""
        return not verdict.suspects

    def draws(self, run: Run, step: StepRecord) -> bool:
        dropped = step.op.op_type == "Dropout" and "Dropout" not in self._saved.op_types
        return super().draws(run, step) and not dropped

    def end_to_end(self, node: NodeRecord, name: str) -> Ref | None:
        return None if node.frame else self._saved.values.get(name)

    def _rewrite(self, verdict: Verdict) -> Rewrite:
        (name, difference), *_ = verdict.differences.items()
        node, pair = verdict.suspects[-1].node, (verdict.ours[name], verdict.theirs[name])
        row = Row.between(("original nodes", "optimised graph"), node, name, *pair)
        return Rewrite([step.op for step in verdict.suspects], row, difference)


class _Unoptimised(Reusing):
    """Runs the original nodes, except those that the optimised graph ran on the same values.

    A node that agreed in both runtimes runs in the first one, which is usually in this process.
    """

    def __init__(self, nodes: Comparison, kernels: Kernels, saved: SavedGraph) -> None:
        def agreed(step: StepRecord | None) -> bool:
            if step is None or (step.op.domain and quantises(step.op)):
                return False  # it agrees only within its leeway
            return nodes.verdicts[step.node.address].state == "agree"

        def known(step: StepRecord) -> Mapping[str, Ref] | None:
            own = step.runtime == kernels.name and kernels.runner is nodes.kernels.runner
            return step.outputs if own or agreed(step) else None

        super().__init__(nodes.run, lambda step: nodes.kernels if agreed(step) else kernels, known)
        self._saved = saved

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        op, made = node.op, self._saved.values
        read = self._saved.kept.get(op)
        if (
            read is not None
            and len(read) == len(op.inputs)
            and all(map(_reads_same, map(values.get, op.inputs), read))
            and all(name in made for name in op.outputs if name)
        ):
            return Outcome((), self.name, 0.0, recorded={n: made[n] for n in op.outputs if n})
        return super().run(node, values)


def _reads_same(ours: Ref | None, other: Ref | None) -> bool:
    if ours is other or ours is None or other is None:
        return ours is other
    # A kernel may take another path once a weight has become a constant.
    comparable = ours.constant == other.constant or is_small(ours.get())
    return comparable and identical(ours.get(), other.get())
