"""Runs a model in both runtimes, and gives every step its verdict."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from threading import Event

import onnx

from onnxdbg._analysis.judge import RANDOM, Judge, Verdict, failed
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.step import Step
from onnxdbg._model.graph import Op
from onnxdbg._model.inference import static_types
from onnxdbg._model.node import Node
from onnxdbg._model.values import Ref
from onnxdbg._progress import Progress
from onnxdbg._runtimes.base import Interrupted, Outcome, RunFailure, Unsupported


@dataclass
class Runs:
    """`ours` is the first runtime's run. `theirs` is the second's, on its own results."""

    subject: Subject
    judge: Judge
    ours: Execution
    theirs: Execution | None
    # By address, in the order of the steps.
    verdicts: dict[str, Verdict]
    # What the first runtime raised where the second could go on, by address.
    rescued: Mapping[str, RunFailure]
    # What each runtime raised at the node where both did.
    fatal: tuple[RunFailure, ...]
    interrupt: Event
    progress: Progress

    @cached_property
    def steps(self) -> list[Step]:
        return self.ours.steps

    @cached_property
    def producers(self) -> dict[Ref, Step]:
        """The step that first gave each value, which for a body's result is inside the body."""
        return {ref: step for step in reversed(self.steps) for ref in step._outputs.values()}

    @cached_property
    def static_types(self) -> dict[str, onnx.TypeProto]:
        return static_types(self.subject.model)

    @property
    def is_random(self) -> bool:
        return any(verdict is RANDOM for verdict in self.verdicts.values())

    def tick(self, stage: str, done: int = 0, total: int = 1) -> None:
        if self.interrupt.is_set():
            raise Interrupted
        self.progress(stage, done, total)


class _Rescue:
    """Where the first runtime raises, goes on with the second's result."""

    def __init__(self, ours: Kernels, theirs: Kernels) -> None:
        self._ours, self._theirs = ours, theirs
        self.name = ours.name
        self.overrides = ours.overrides
        self.failures: dict[str, RunFailure] = {}
        self.fatal: tuple[RunFailure, ...] = ()

    def run(self, node: Node, values: Mapping[str, Ref]) -> Outcome:
        try:
            return self._ours.run(node, values)
        except RunFailure as failure:
            try:
                outcome = self._theirs.run(node, values)
            except RunFailure as other:
                self.fatal = (failure, other)
                raise (
                    other if isinstance(failure, Unsupported) else failure
                ) from failure.__cause__
            self.failures[node.address] = failure
            return outcome


class _Shadow:
    """The second runtime on its own results, which gives the accumulated error.

    Each node is judged as the shadow reaches it: one session then serves both calls, and while
    nothing has accumulated, one call does.
    """

    def __init__(
        self, runs: Runs, fallback: Kernels, judge_leaf: Callable[[Step], Verdict]
    ) -> None:
        self._steps = {step.node.address: step for step in runs.steps if not step._entered}
        self._theirs = runs.judge.theirs
        self._fallback = fallback
        self._judge_leaf = judge_leaf
        self.name = self._theirs.name

    def overrides(self, op: Op) -> bool:
        return self._fallback.overrides(op)

    def run(self, node: Node, values: Mapping[str, Ref]) -> Outcome:
        step = self._steps.get(node.address)
        if step is None:
            return self._theirs.run(node, values)
        verdict = self._judge_leaf(step)
        same_inputs = all(values[name].get() is ref.get() for name, ref in step._inputs.items())
        if same_inputs or verdict is RANDOM:
            known = verdict.theirs or step._outputs
            outputs = [known[name].get() if name in known else None for name in node._op.outputs]
            return Outcome(outputs, self.name, 0.0)
        able = verdict.theirs or step.runtime == self.name
        return (self._theirs if able else self._fallback).run(node, values)


def run_ours(
    subject: Subject,
    judge: Judge,
    kernels: Kernels,
    recorded: Execution | None,
    interrupt: Event,
    progress: Progress,
) -> Runs:
    """Goes on from `recorded`, where a session has come some way already."""
    judge.theirs.runner.start()
    rescue = _Rescue(kernels, judge.theirs)
    if recorded is None:
        ours = Execution(subject.model.graph, subject.inputs.values, rescue)
    else:
        ours = recorded.branch(len(recorded.moments) - 1, rescue)
    ours.run(interrupt, progress, f"Running {kernels.name}")
    return Runs(subject, judge, ours, None, {}, rescue.failures, rescue.fatal, interrupt, progress)


def judge_nodes(runs: Runs, kernels: Kernels) -> None:
    """Runs the second runtime, and fills in `theirs` and `verdicts`."""
    ours, judge = runs.ours, runs.judge
    judged: dict[str, Verdict] = {}

    def judge_leaf(step: Step) -> Verdict:
        address = step.node.address
        if address not in judged:
            runs.tick(f"Comparing with {judge.theirs.name}", len(judged), len(runs.steps))
            failure = runs.rescued.get(address)
            judged[address] = judge.leaf(step) if failure is None else failed(failure)
        return judged[address]

    if not ours.altered:
        runs.theirs = Execution(ours.graph, ours.inputs, _Shadow(runs, kernels, judge_leaf))
        runs.theirs.run(runs.interrupt)
        # The shadow refers back to `runs`, and a cycle would keep every value until a collection.
        runs.theirs.leaves = judge.theirs
    spoilt: dict[str, Verdict] = {}
    for step in runs.steps:
        address = step.node.address
        if not step._entered:
            verdict = judge_leaf(step)
        elif ours.altered:
            verdict = Verdict("unchecked", "values were replaced by a fork")
        else:
            verdict = spoilt.pop(address) if address in spoilt else judge.container(step)
        runs.verdicts[address] = verdict
        if verdict.state == "differ" or verdict is RANDOM or verdict is _IN_BODY:
            owner = step.node._frame_address.rsplit("/", 2)[0]
            spoilt[owner] = RANDOM if verdict is RANDOM else _IN_BODY


_IN_BODY = Verdict("unchecked", "a node in its body differs")
