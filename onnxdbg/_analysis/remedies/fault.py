"""What a search for a remedy starts from."""

from dataclasses import dataclass, replace
from functools import cached_property

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.experiments.experiment import Experiment
from onnxdbg._analysis.explain.misfits import Misfit, find_misfit
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.step import StepRecord


@dataclass(frozen=True)
class Fault:
    nodes: Comparison
    finding: FindingRecord

    @cached_property
    def step(self) -> StepRecord | None:
        """The execution that the finding is about. One that ended the run has no outputs."""
        run, first = self.nodes.run, next(iter(self.finding.nodes), None)
        if first is not None and run.error is not None and run.error.node == first:
            return run.error.step
        return run.by_address.get(first.address) if first else None

    @cached_property
    def misfit(self) -> Misfit | None:
        """For a node that fails, the rule of the specification that its inputs break."""
        return find_misfit(self.step) if self.step and self.finding.kind == "error" else None

    def experiment(self, remedy: Remedy) -> Experiment:
        return Experiment(self.nodes, remedy)

    def cured_by(self, experiment: Experiment, *lines: str) -> FindingRecord:
        """The finding with the remedy, once it is known to work. `lines` say what was learnt."""
        error = experiment.run.error if self.nodes.run.error else None
        further = [f"With the remedy the run gets further, to where {error}."] if error else []
        lines = (*self.finding.lines, *lines, *further)
        return replace(self.finding, lines=list(lines), remedy=experiment.remedy)
