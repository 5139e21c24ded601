"""A live runtime, which runs each node on the inputs that the first runtime gave it."""

from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from threading import Event, Lock

from onnxdbg._analysis.compare import (
    Counterpart,
    Pair,
    Region,
    Reusing,
    Run,
    Unchecked,
    Verdict,
    same,
)
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution, Leaves
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import OnnxDbgError
from onnxdbg._model import operators
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref
from onnxdbg._progress import Progress, silent
from onnxdbg._runtimes import microsoft
from onnxdbg._runtimes.base import Batches, Outcome, RuntimeRecord
from onnxdbg._runtimes.failures import OverLimit, RunFailure, Unsupported

_SAME_CODE = "both sides run the same kernel"
_IN_BODY = "a node in its body differs"


class LiveRuntime(Counterpart):
    """A second runtime as the other side.

    `ours` are the first runtime's kernels. `forked` says that a fork has replaced values.
    """

    kernels: Kernels
    may_lower_precision = True

    def __init__(
        self, subject: Subject, runtime: RuntimeRecord, ours: Kernels, *, forked: bool = False
    ) -> None:
        self.name = runtime.name
        self.kernels = Kernels(runtime.open(subject.model, subject.resources))
        self.rescue = _Rescue(ours, self.kernels)
        self._subject, self._ours, self._forked = subject, ours, forked
        self._batches: Batches | None = None
        # The runtime that can run a loop or a branch as a whole.
        sides = (self.kernels.runner, ours.runner)
        self._native = next((side for side in sides if side.runtime.runs_models), None)
        self._spoilt_bodies: set[str] = set()
        self._results: dict[StepRecord, Mapping[str, Ref]] = {}
        self._run: Run | None = None
        self._own_run: Run | None = None
        self._running = Lock()

    def send_ahead(self, step: StepRecord) -> None:
        """Lets the runtime begin on a step while the first one goes on."""
        self._batches = self._batches or self.kernels.runner.batches()
        useful = not (
            step.entered or self._shares_kernel(step) or operators.is_random(step.op, step.inputs)
        )
        if self._batches and useful:
            self._batches.add(step, step.op, step.inputs, step.outputs)

    def followed_on(self, run: Run) -> None:
        if not (run.execution.altered or run.execution.is_over_limit):
            self._run = run

    def paired(self, step: StepRecord) -> Collection[str]:
        return step.outputs

    def evaluate(self, region: Region) -> Mapping[str, Pair]:
        (step,) = region.steps
        theirs = self._control_flow(step) if step.entered else self._leaf(step)
        pairs = {}
        for name, ours in step.outputs.items():
            other = theirs.get(name) or Ref(None)
            # A result that is the same, bit for bit, is not kept twice.
            pairs[name] = Pair(ours, ours if same(ours, other) else other, region)
        return pairs

    def hands_on(self, step: StepRecord, verdict: Verdict) -> bool:
        self._results[step] = verdict.theirs
        if verdict.state == "differ" or verdict.lowered or verdict.reason == _IN_BODY:
            self._spoilt_bodies.add(step.node.frame.rsplit("/", 2)[0])
        return True

    def is_accelerated(self, side: int) -> bool:
        return (self._ours, self.kernels)[side].runner.is_accelerated

    def end_to_end(self, node: NodeRecord, name: str) -> Ref | None:
        """Its accumulated value. The first call reruns the model, on workers of its own."""
        with self._running:
            if self._own_run is None and self._run is not None:
                run, self._run = self._run, None
                subject = self._subject.using(interrupt=Event())
                theirs = Kernels(self.kernels.runner.runtime.open(subject.model, subject.resources))
                with closing(theirs), closing(subject.kernels()) as ours, suppress(OnnxDbgError):
                    subject.model.stamps.require_same_weights()
                    self._own_run = _on_own_results(run, self._results, theirs, ours, silent)
        step = self._own_run and self._own_run.by_address.get(node.address)
        return step.outputs.get(name) if step else None

    def own_run(self, run: Run, progress: Progress) -> Run:
        """Runs the model node by node in this runtime, on its own intermediate results."""
        self._own_run = self._own_run or _on_own_results(
            run, self._results, self.kernels, self._ours, progress
        )
        return self._own_run

    def close(self) -> None:
        self._batches = None
        self.kernels.close()

    def _shares_kernel(self, step: StepRecord) -> bool:
        return self._ours.runner.kernel_id(step.op) == self.kernels.runner.kernel_id(step.op)

    def _leaf(self, step: StepRecord) -> Mapping[str, Ref]:
        if self.rescue.failures and (failure := self.rescue.failures.get(step.node.address)):
            raise failure
        if step.runtime != self._ours.name:
            raise Unchecked(self._lack(step))
        if known := self._batches and self._batches.answer(step):
            return known
        if self._shares_kernel(step):
            raise Unchecked(_SAME_CODE)
        return self.kernels.run(step.node, step.inputs).refs(step.op, self._subject.resources.store)

    def _lack(self, step: StepRecord) -> str:
        reason = microsoft.objection(step.op, step.inputs)
        if reason is None or isinstance(reason, microsoft.DoesNotFit):
            return f"{self._ours.name} lacks the operator"
        return f"{self._ours.name} lacks {reason}"

    def _control_flow(self, step: StepRecord) -> Mapping[str, Ref]:
        """Runs a loop, branch or call as a whole.

        If its body agrees, that checks the control flow.
        """
        if self._forked:
            raise Unchecked("values were replaced by a fork")
        if step.node.address in self._spoilt_bodies:
            raise Unchecked(_IN_BODY)
        if self._native is None or self._shares_kernel(step):
            raise Unchecked(_SAME_CODE)
        outcome = self._native.run_node(step.op, step.inputs)
        return outcome.refs(step.op, self._subject.resources.store)


def _on_own_results(
    run: Run,
    results: Mapping[StepRecord, Mapping[str, Ref]],
    theirs: Kernels,
    ours: Kernels,
    progress: Progress,
) -> Run:
    def leaves_for(step: StepRecord | None) -> Leaves:
        return theirs if step is None or results.get(step) or step.runtime == theirs.name else ours

    leaves = Reusing(run, leaves_for, lambda step: results.get(step) or step.outputs)
    execution = Execution(run.graph, run.inputs, leaves)
    execution.run(progress, f"Running {theirs.name} on its own results")
    return Run(execution)


class _Rescue:
    """Runs nodes in the first runtime, and continues with the second's result if that fails."""

    def __init__(self, ours: Kernels, theirs: Kernels) -> None:
        self._ours, self._theirs = ours, theirs
        self.name, self.resources, self.overrides = ours.name, ours.resources, ours.overrides
        self.failures: dict[str, RunFailure] = {}

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        try:
            return self._ours.run(node, values)
        except OverLimit:
            raise
        except RunFailure as failure:
            try:
                outcome = self._theirs.run(node, values)
            except RunFailure as other:
                fatal = other if isinstance(failure, Unsupported) else failure
                fatal.of_both = (failure, other)
                raise fatal from failure.__cause__
            self.failures.setdefault(node.address, failure)
            return outcome
