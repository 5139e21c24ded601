"""Runs a model in both runtimes, and gives every step its verdict."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event

import onnx

from onnxdbg._analysis.head_start import HeadStart
from onnxdbg._analysis.judge import RANDOM, Judge, Verdict, failed, same
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.graph import Op
from onnxdbg._model.inference import static_types
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref
from onnxdbg._progress import Progress
from onnxdbg._runtimes.base import Interrupted, Outcome, OverLimit, RunFailure, Unsupported
from onnxdbg._runtimes.lookahead import Answer, Lookahead
from onnxdbg._runtimes.native import NativeRunner

# A run that is longer may prove endless, and then little of it is judged.
_SENT_EARLY = 20_000
_JUDGED_OF_ENDLESS = 1000
_IN_BODY = Verdict("unchecked", "a node in its body differs")


@dataclass
class Runs:
    """`ours` is the first runtime's run. `theirs` is the second's, on its own results."""

    subject: Subject
    judge: Judge
    ours: Execution
    # What the first runtime raised where the second could go on, by address.
    rescued: Mapping[str, RunFailure]
    # What each runtime raised at the node where both did.
    fatal: tuple[RunFailure, ...]
    interrupt: Event
    progress: Progress
    lookahead: Lookahead | None
    theirs: Execution | None = None
    # By address, in the order of the steps.
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    # The second runtime's run of the whole model, where that was begun early.
    head_start: HeadStart | None = None

    @cached_property
    def steps(self) -> list[StepRecord]:
        return self.ours.steps

    @cached_property
    def producers(self) -> dict[Ref, StepRecord]:
        """The step that first gave each value, which for a body's result is inside the body."""
        return {ref: step for step in reversed(self.steps) for ref in step.outputs.values()}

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

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        try:
            return self._ours.run(node, values)
        except OverLimit:
            raise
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

    Each node is judged as the shadow reaches it, while the worker is at the nodes that follow.
    """

    def __init__(self, runs: Runs, fallback: Kernels, leaves: _JudgedLeaves) -> None:
        self._steps = {step.node.address: step for step in runs.steps if not step.entered}
        self._theirs = runs.judge.theirs
        self._fallback = fallback
        self._leaves = leaves
        self.name = self._theirs.name

    def overrides(self, op: Op) -> bool:
        return self._fallback.overrides(op)

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        step = self._steps.get(node.address)
        if step is None:
            return self._theirs.run(node, values)
        verdict, answer = self._leaves.judge(step)
        if answer and answer.own_inputs != step.inputs and _same(values, answer.own_inputs):
            return Outcome((), self.name, 0.0, recorded=answer.own)
        if verdict is RANDOM or _same(values, step.inputs):
            return Outcome((), self.name, 0.0, recorded=verdict.theirs or step.outputs)
        able = verdict.theirs or step.runtime == self.name
        return (self._theirs if able else self._fallback).run(node, values)


def _same(values: Mapping[str, Ref], others: Mapping[str, Ref]) -> bool:
    return values == others or all(same(values[name], ref) for name, ref in others.items())


class _JudgedLeaves:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._stage = f"Comparing with {runs.judge.theirs.name}"
        self._verdicts: dict[StepRecord, Verdict] = {}

    def judge(self, step: StepRecord) -> tuple[Verdict, Answer | None]:
        runs, answer = self._runs, None
        if step not in self._verdicts:
            runs.tick(self._stage, len(self._verdicts), len(runs.steps))
            if failure := runs.rescued.get(step.node.address):
                self._verdicts[step] = failed(failure)
            else:
                answer = runs.lookahead.answer(step) if runs.lookahead else None
                self._verdicts[step] = runs.judge.leaf(step, answer.alone if answer else None)
        return self._verdicts[step], answer


def run_ours(
    subject: Subject,
    judge: Judge,
    kernels: Kernels,
    recorded: Execution | None,
    interrupt: Event,
    progress: Progress,
) -> Runs:
    """Goes on from `recorded`, where a session has come some way already."""
    theirs = judge.theirs.runner
    lookahead = Lookahead(theirs) if isinstance(theirs, NativeRunner) else None

    def send_ahead(step: StepRecord) -> None:
        if lookahead and not step.entered and judge.runs_theirs(step):
            lookahead.add(step, step.op, step.inputs, step.outputs)

    def send_early(step: StepRecord) -> None:
        if ours.moments[-1].steps_done <= _SENT_EARLY:
            send_ahead(step)

    rescue = _Rescue(kernels, judge.theirs)
    if recorded is None:
        ours = Execution(subject.model.graph, subject.inputs.values, rescue)
    else:
        ours = recorded.branch(len(recorded.moments) - 1, rescue)
    for step in ours.steps[:_SENT_EARLY]:
        send_ahead(step)
    ours.run(interrupt, progress, f"Running {kernels.name}", send_early)
    if ours.is_over_limit:
        ours = ours.shortened(_JUDGED_OF_ENDLESS)
    for step in ours.steps[_SENT_EARLY:]:
        send_ahead(step)
    return Runs(subject, judge, ours, rescue.failures, rescue.fatal, interrupt, progress, lookahead)


def judge_nodes(runs: Runs, kernels: Kernels) -> None:
    """Runs the second runtime, and fills in `theirs` and `verdicts`."""
    ours, judge, leaves = runs.ours, runs.judge, _JudgedLeaves(runs)
    if not (ours.altered or ours.is_over_limit):
        runs.theirs = Execution(ours.graph, ours.inputs, _Shadow(runs, kernels, leaves))
        runs.theirs.run(runs.interrupt)
        # The shadow refers back to `runs`, and a cycle would keep every value until a collection.
        runs.theirs.leaves = judge.theirs
    spoilt: dict[str, Verdict] = {}
    for step in runs.steps:
        address = step.node.address
        if not step.entered:
            verdict, _ = leaves.judge(step)
        elif ours.altered:
            verdict = Verdict("unchecked", "values were replaced by a fork")
        else:
            verdict = spoilt.pop(address) if address in spoilt else judge.container(step)
        runs.verdicts[address] = verdict
        if verdict.state == "differ" or verdict is RANDOM or verdict is _IN_BODY:
            owner = step.node.frame.rsplit("/", 2)[0]
            spoilt[owner] = RANDOM if verdict is RANDOM else _IN_BODY
