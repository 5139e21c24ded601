"""What a search for a remedy starts from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from onnxdbg._analysis.compare import Comparison, Run
from onnxdbg._analysis.experiments.annotations import annotation_remedy, stale_annotations
from onnxdbg._analysis.experiments.experiment import Experiment, is_same_node
from onnxdbg._analysis.explain.misfits import Misfit, failure_in_brief, find_misfit
from onnxdbg._analysis.explain.provenance import Provenance
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.dimensions import OpenInputs, Sizes, told
from onnxdbg._model.node import NodeRecord
from onnxdbg._runtimes.failures import Unsupported

# Diagnoses again, with no search for remedies.
Diagnosis = Callable[[Subject], Sequence[FindingRecord]]


@dataclass(frozen=True)
class Fault:
    nodes: Comparison
    finding: FindingRecord
    findings_in: Diagnosis

    @cached_property
    def step(self) -> StepRecord | None:
        """The step that the finding is about. If it ended the run, it has no outputs."""
        run, first = self.nodes.run, next(iter(self.finding.nodes), None)
        if first is not None and run.error is not None and run.error.node == first:
            return run.error.step
        return run.by_address.get(first.address) if first else None

    @cached_property
    def misfit(self) -> Misfit | None:
        """For a node that fails, the rule of the specification that its inputs break."""
        return find_misfit(self.step) if self.step and self.finding.kind == "error" else None

    @cached_property
    def inputs(self) -> OpenInputs:
        return OpenInputs(self.nodes.run.graph, self.nodes.run.inputs)

    def sizes_fit(self, run: Run) -> bool:
        """Whether a run completes, or passes the faulty node and fails for another reason."""
        if run.error is None or run.error.step is None or self.step is None:
            return run.error is None
        last, provenance = run.error.step, Provenance(run)
        if not any(is_same_node(step.op, self.step.op) for step in run.steps):
            return False
        if (misfit := find_misfit(last)) is None:
            return isinstance(run.error.failure, Unsupported)
        origins = [provenance.follow(name, last.inputs[name], at) for name, at in misfit.parts]
        return not origins or (
            any(o and o.is_data for o in origins) and not any(o and o.axis for o in origins)
        )

    def runs_in(self, experiment: Experiment) -> bool:
        """Like `Experiment.runs_through`, but tolerates a later fault of another kind."""
        if experiment.run.error is not None:
            return self.sizes_fit(experiment.run)
        if experiment.runs_through:
            return True
        stale = stale_annotations(experiment.run)
        if not stale or any(one.name in experiment.run.inputs for one in stale):
            return False
        nodes = replace(self.nodes, subject=experiment.subject)
        return Experiment(nodes, annotation_remedy(stale)).failure("none") is None

    def experiment(self, remedy: Remedy) -> Experiment:
        return Experiment(self.nodes, remedy)

    def is_gone_in(self, experiment: Experiment) -> bool:
        """Whether the experiment removes the fault, of any kind.

        This may take a whole diagnosis.
        """
        if self.step and self.nodes.run.error and self.step is self.nodes.run.error.step:
            return experiment.gets_past(self.step)
        blamed = [node.op for node in self.finding.nodes]
        left = (node.op for one in self.findings_in(experiment.subject) for node in one.nodes)
        return experiment.run.error is None and not any(
            is_same_node(op, other) for op in left for other in blamed
        )

    def fixed_at(self, sizes: Sizes) -> "Fault":
        """With the sizes that were found to fit, in place of a first guess at them."""
        finding, start = self.finding, f"That fits {told(sizes)},"
        if any(start in line for line in finding.advice):
            return self
        line, finding = f"{start} so sizes were probably fixed at export.", finding.without_advice()
        return replace(self, finding=replace(finding, lines=[*finding.lines, line], advice=[line]))

    def cured_by(self, experiment: Experiment, *lines: str) -> FindingRecord:
        """The finding with the remedy, once it is known to work. `lines` say what was learnt."""
        error = experiment.run.error if self.nodes.run.error else None
        where = [failure_in_brief(error)] if error else []
        further = [f"With the remedy the run gets further, to where {one}." for one in where]
        lines = (*self.finding.lines, *lines, *further)
        return replace(self.finding, lines=list(lines), remedy=experiment.remedy)


def named(nodes: Sequence[NodeRecord], limit: int = 6) -> str:
    *first, last = map(str, nodes[:limit])
    if nodes[limit:]:
        first, last = [*first, last], f"{len(nodes) - limit} more"
    return f"{', '.join(first)} and {last}" if first else last
