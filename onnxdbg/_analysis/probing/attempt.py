"""The model on inputs of other sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnxdbg._analysis.compare import Comparison, Run
from onnxdbg._analysis.experiments.trial import Outputs, Trial
from onnxdbg._analysis.probing.declared import Misdeclared, misdeclared_output
from onnxdbg._analysis.report import FindingRecord, ReportRecord
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._model.dimensions import Dimension, OpenInputs, Sizes, told
from onnxdbg._model.inputs import Inputs
from onnxdbg._model.values import Ref
from onnxdbg._runtimes.failures import RunFailure, Unsupported
from onnxdbg._runtimes.ort import OnnxRuntime


@dataclass
class Probe:
    """The state that all probes share, and their results. `diagnose` must not probe again."""

    nodes: Comparison
    diagnose: Callable[[Subject], ReportRecord]
    findings: list[FindingRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def open(self) -> OpenInputs:
        return OpenInputs(self.nodes.run.graph, self.nodes.run.inputs)

    @cached_property
    def given(self) -> Attempt:
        return Attempt(self, {}, self.nodes.run)

    def at(self, sizes: Sizes) -> Attempt:
        return Attempt(self, sizes, self.run(self.open.resized(sizes), f"Probing {told(sizes)}"))

    def run(self, inputs: Mapping[str, Ref], stage: str) -> Run:
        execution = Execution(self.nodes.run.graph, inputs, self.nodes.run.leaves)
        execution.run(self.nodes.progress, stage)
        return Run(execution)

    def trial(self, run: Run) -> Trial:
        """A trial of the run, in a runtime that can run whole models if there is one."""
        runners = [side.runner for side in (self.nodes.other.kernels, self.nodes.kernels) if side]
        runner = max(runners, key=lambda one: one.runtime.runs_models)
        return Trial.untouched(self.nodes, runner, run)


@dataclass(frozen=True, eq=False)
class Attempt:
    """One run of the model at other sizes. `sizes` holds only those that were changed."""

    probe: Probe
    sizes: Sizes
    run: Run

    def __str__(self) -> str:
        return told(self.sizes)

    def size_of(self, dimension: Dimension) -> int:
        return self.sizes.get(dimension, dimension.size)

    @cached_property
    def failure(self) -> RunFailure | None:
        """The error of a node or, failing that, of the whole model. None if it runs."""
        if self.run.error is not None:
            return self.run.error.failure
        whole = self._whole
        return None if isinstance(whole, Unsupported | Mapping) else whole

    @cached_property
    def misdeclared(self) -> Misdeclared | None:
        symbols = self.probe.open.symbols(self.sizes)
        return None if self.run.error else misdeclared_output(self.run, symbols)

    @property
    def works(self) -> bool:
        """Whether it runs with the declared output shapes, unless those were wrong already."""
        wrong = self.misdeclared is not None and self.probe.given.misdeclared is None
        return not wrong and self.failure is None

    @property
    def runs_whole(self) -> bool:
        """Whether the runtime runs the whole model, which it may do though a node is invalid."""
        return isinstance(self._whole, Mapping)

    @property
    def runtimes_part(self) -> bool:
        """Whether the whole model gives different outputs than its nodes run one by one."""
        trial, whole = self.probe.trial(self.run), self._whole
        return isinstance(whole, Mapping) and bool(trial.departure(whole, trial.node_by_node))

    @cached_property
    def report(self) -> ReportRecord:
        subject = self.probe.nodes.subject
        if subject.dump is not None:  # which was made with the given inputs
            subject = replace(subject, dump=None, against=OnnxRuntime())
        return self.probe.diagnose(replace(subject, inputs=Inputs(self.run.inputs), probes=False))

    @cached_property
    def _whole(self) -> Outputs | RunFailure:
        try:
            return self.probe.trial(self.run).run()
        except RunFailure as failure:
            return failure
