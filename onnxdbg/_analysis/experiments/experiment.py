"""A change, and the runs that tell whether it helps."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, closing
from functools import cached_property

from onnxdbg._analysis.compare import Comparison, Run
from onnxdbg._analysis.counterparts.runtime import LiveRuntime
from onnxdbg._analysis.experiments.trial import Outputs
from onnxdbg._analysis.report import Remedy
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.graph import Graph, Op
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure, Unsupported

STAGE = "Trying a remedy"


class Experiment:
    """Applies a remedy to what `nodes` compared, and runs the result on demand."""

    def __init__(self, nodes: Comparison, remedy: Remedy) -> None:
        self.remedy = remedy
        self.subject = remedy.applied_to(nodes.subject)
        self._nodes = nodes

    @cached_property
    def run(self) -> Run:
        """The node-by-node run. As in a comparison, the second runtime runs nodes that fail."""
        subject = self.subject
        with closing(subject.kernels()) as kernels:
            live = LiveRuntime(subject, subject.against, kernels) if subject.against else None
            with closing(live or kernels):
                leaves = live.rescue if live else kernels
                execution = Execution(subject.model.graph, subject.inputs.values, leaves)
                execution.run(self._nodes.progress, STAGE)
        return Run(execution)

    def outputs(self, level: str | None = None) -> Outputs:
        """Runs the whole model as the user would, and returns its outputs. Raises `RunFailure`."""
        subject = self.subject
        self._nodes.progress(STAGE, 0, 1)
        with native_runner(subject) as runner:
            values = runner.run_model(subject.inputs.values, level=level)
        return dict(zip(subject.model.graph.outputs, values, strict=True))

    def failure(self, level: str | None = None) -> RunFailure | None:
        """What stops the whole model, if anything does."""
        try:
            self.outputs(level)
        except RunFailure as failure:
            return failure
        return None

    @cached_property
    def runs_through(self) -> bool:
        """Whether the model runs, node by node and whole. Missing kernels are ignored.

        The optimiser is off, so its faults do not count either.
        """
        return self.run.error is None and isinstance(self.failure("none"), Unsupported | None)

    def gets_past(self, step: StepRecord) -> bool:
        """Whether the node that failed now runs. The model may still fail at a later node."""
        if (error := self.run.error) is None:
            return self.runs_through
        if error.step is None or is_same_node(error.step.op, step.op):
            return False
        before, after = (
            sum(is_same_node(one.op, step.op) for one in run.steps)
            for run in (self._nodes.run, self.run)
        )
        return after > before


def native_runner(subject: Subject) -> AbstractContextManager[Runner]:
    """Opens the runtime that runs whole models for the user."""
    sides = filter(None, (subject.against, subject.runtime))
    if (native := next((side for side in sides if side.runs_models), None)) is None:
        raise Unsupported(subject.runtime.name, "it runs only single nodes")
    return closing(native.open(subject.model, subject.resources))


def is_same_node(a: Op, b: Op) -> bool:
    return node_key(a) == node_key(b)


def node_key(op: Op) -> Hashable:
    """Identifies a node across edits by its first output, since edits renumber the nodes."""
    return graph_key(op.graph), op.outputs[:1]


def graph_key(graph: Graph) -> Hashable:
    return graph.owner and (node_key(graph.owner), graph.role)
