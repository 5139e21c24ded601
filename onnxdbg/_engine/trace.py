"""A recorded run."""

from collections.abc import Sequence

from onnxdbg._engine.execution import Execution
from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._model.values import Ref


class UnknownValue(OnnxDbgError, KeyError):
    __str__ = OnnxDbgError.__str__


class TraceRecord:
    """A snapshot of a run. `notes` say whether its inputs were generated or converted."""

    def __init__(self, execution: Execution, notes: Sequence[str] = ()) -> None:
        # A copy, since a session's run goes on.
        self.execution = execution.copy(execution.leaves)
        self.steps = self.execution.steps
        self.notes = tuple(notes)
        execution.resources.store.join(self)

    def find(self, name: str) -> Ref:
        main = self.execution.main
        if ref := main.own(name):
            return ref
        for step in reversed(self.steps):
            if ref := step.outputs.get(name) or step.inputs.get(name):
                return ref
        if name in main.frame.graph.producers:
            raise UnknownValue(f"The run has not reached {quoted(name)}.")
        known = [*main.own_values(), *(n for step in self.steps for n in step.outputs)]
        raise UnknownValue(f"The trace has no value {quoted(name)}.{suggestion(name, known)}")
