"""A recorded run."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, overload

from onnxdbg._engine.execution import Execution
from onnxdbg._engine.step import NodeError, Step, Values
from onnxdbg._engine.trace_file import save_trace
from onnxdbg._errors import OnnxDbgError, as_path, counted, quoted, suggestion
from onnxdbg._model.values import Value, describe, tensors_in

if TYPE_CHECKING:
    import pandas


class UnknownValue(OnnxDbgError, KeyError):
    __str__ = OnnxDbgError.__str__


class Trace(Sequence[Step]):
    """The steps of a run, in the order in which they ended."""

    def __init__(self, execution: Execution, notes: Sequence[str] = ()) -> None:
        # A copy, since a session's run goes on.
        self._run = execution.copy(execution.leaves)
        self._error = self._run.error
        self._steps = self._run.steps
        self._main = self._run.main
        self._outputs = self._run.outputs
        self._notes = tuple(notes)
        execution.graph.model.store.join(self)

    @property
    def outputs(self) -> Mapping[str, Value]:
        """The model's outputs, in its order. After an error, only those that were reached."""
        return Values(self._outputs)

    @property
    def error(self) -> NodeError | None:
        """Why the run stopped short, if it did."""
        return self._error

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the inputs: generated, or converted."""
        return self._notes

    def value(self, name: str) -> Value:
        """A value of the main graph, or else the last one of that name inside a body."""
        if ref := self._main.own(name):
            return ref.get()
        for step in reversed(self._steps):
            if ref := step._outputs.get(name) or step._inputs.get(name):
                return ref.get()
        if name in self._main.frame.graph.producers:
            raise UnknownValue(f"The run has not reached {quoted(name)}.")
        known = [*self._main.own_values(), *(n for step in self._steps for n in step._outputs)]
        raise UnknownValue(f"The trace has no value {quoted(name)}.{suggestion(name, known)}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model and every value to one file, for `onnxdbg.load_trace`."""
        save_trace(self._run, self._notes, as_path(path))

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each step."""
        import pandas

        columns = ["address", "node", "op_type", "runtime", "seconds", "outputs", "types", "bytes"]
        rows = [
            (
                *(step.node.address, step.node.name, step.node.op_type, step.runtime, step.seconds),
                ", ".join(step.outputs),
                ", ".join(describe(value) for value in step.outputs.values()),
                sum(t.nbytes for value in step.outputs.values() for t in tensors_in(value)),
            )
            for step in self._steps
        ]
        return pandas.DataFrame(rows, columns=columns)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | Sequence[Step]:
        return self._steps[index]

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        outcome = str(self._error) if self._error else f"outputs {self.outputs}"
        return "\n".join([f"Trace of {counted(len(self), 'step')}: {outcome}", *self._notes])
