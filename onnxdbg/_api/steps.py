"""Views of a run: its nodes, steps and error, and the whole trace."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from onnxdbg._api.view import View, view_of
from onnxdbg._engine.step import ErrorRecord, StepRecord, Values
from onnxdbg._engine.trace import TraceRecord
from onnxdbg._engine.trace_file import save_trace
from onnxdbg._errors import as_path, counted
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.source import Source
from onnxdbg._model.values import Value, describe, tensors_in
from onnxdbg._runtimes.failures import LogMessage

if TYPE_CHECKING:
    import pandas


class Node(View[NodeRecord]):
    """A node of the model, in one particular iteration or call."""

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def op_type(self) -> str:
        return self._record.op_type

    @property
    def domain(self) -> str:
        return self._record.op.domain

    @property
    def address(self) -> str:
        """`#4/body[7]/#2` is node 2 of the body of node 4, in iteration 7."""
        return self._record.address

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self._record.attributes

    @property
    def source(self) -> Source | None:
        return self._record.source

    def __str__(self) -> str:
        return str(self._record)

    def __repr__(self) -> str:
        return f"<Node {self}>"


def node_view(node: NodeRecord | None) -> Node | None:
    return None if node is None else view_of(Node, node)


class Step(View[StepRecord]):
    """One execution of a node. A node with a body comes after the steps of that body."""

    @property
    def node(self) -> Node:
        return view_of(Node, self._record.node)

    @property
    def inputs(self) -> Mapping[str, Value]:
        return self._record.input_values

    @property
    def outputs(self) -> Mapping[str, Value]:
        return self._record.output_values

    @property
    def runtime(self) -> str:
        return self._record.runtime

    @property
    def seconds(self) -> float:
        return self._record.seconds

    @property
    def log(self) -> tuple[LogMessage, ...]:
        return self._record.log

    def __repr__(self) -> str:
        return f"<Step {self.node}: {self.inputs} -> {self.outputs}>"


class NodeError(View[ErrorRecord], Exception):
    """Why a run cannot go on. `__cause__` is what the operator raised, where it raised."""

    def __init__(self, error: ErrorRecord) -> None:
        super().__init__(error)
        self.args = (str(error),)
        self.__cause__ = error.failure.__cause__
        self.node = node_view(error.node)
        self.log = error.failure.log


class Trace(View[TraceRecord], Sequence[Step]):
    """The steps of a run, in the order in which they ended."""

    @property
    def outputs(self) -> Mapping[str, Value]:
        """The model's outputs, in its order. After an error, only those that were reached."""
        return Values(self._record.execution.outputs)

    @property
    def error(self) -> NodeError | None:
        """Why the run stopped short, if it did."""
        error = self._record.execution.error
        return None if error is None else view_of(NodeError, error)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the inputs: generated, or converted."""
        return self._record.notes

    def value(self, name: str) -> Value:
        """A value of the main graph, or else the last one of that name inside a body."""
        return self._record.find(name).get()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model and every value to one file, for `onnxdbg.load_trace`."""
        save_trace(self._record.execution, self.notes, as_path(path))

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
            for step in self
        ]
        return pandas.DataFrame(rows, columns=columns)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | Sequence[Step]:
        steps = self._record.steps
        if isinstance(index, slice):
            return [view_of(Step, step) for step in steps[index]]
        return view_of(Step, steps[index])

    def __len__(self) -> int:
        return len(self._record.steps)

    def __repr__(self) -> str:
        outcome = str(self.error or f"outputs {self.outputs}")
        return "\n".join([f"Trace of {counted(len(self), 'step')}: {outcome}", *self.notes])
