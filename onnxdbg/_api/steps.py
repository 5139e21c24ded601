"""The public classes for a recorded run: `Node`, `Step`, `NodeError` and `Trace`."""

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
    """A node of the model. In a loop or a function, each iteration or call has its own `Node`."""

    @property
    def name(self) -> str:
        """The node's name in the model, which may be empty."""
        return self._record.name

    @property
    def op_type(self) -> str:
        """The operator type, such as "Conv"."""
        return self._record.op_type

    @property
    def domain(self) -> str:
        """The operator's domain, such as "com.microsoft". It is empty for standard operators."""
        return self._record.op.domain

    @property
    def address(self) -> str:
        """The node's position, which identifies it even if it has no name.

        `#4` is node 4 of the main graph, and `#4/body[7]/#2` is node 2 of its body in iteration 7.
        """
        return self._record.address

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The node's attributes by name, as Python values."""
        return self._record.attributes

    @property
    def source(self) -> Source | None:
        """The Python `file`, `line` and `module` that the exporter recorded, or None."""
        return self._record.source

    def __str__(self) -> str:
        return str(self._record)

    def __repr__(self) -> str:
        return f"<Node {self}>"


def node_view(node: NodeRecord | None) -> Node | None:
    return None if node is None else view_of(Node, node)


class Step(View[StepRecord]):
    """One execution of a node, with the values that it read and produced."""

    @property
    def node(self) -> Node:
        """The node that ran."""
        return view_of(Node, self._record.node)

    @property
    def inputs(self) -> Mapping[str, Value]:
        """The values that the node read, by name."""
        return self._record.input_values

    @property
    def outputs(self) -> Mapping[str, Value]:
        """The values that the node produced, by name."""
        return self._record.output_values

    @property
    def runtime(self) -> str:
        """The name of the runtime that ran the node."""
        return self._record.runtime

    @property
    def seconds(self) -> float:
        """How long the node took to run.

        A constant or shape arithmetic that repeats runs only once, and each repeat has that time.
        """
        return self._record.seconds

    @property
    def log(self) -> tuple[LogMessage, ...]:
        """What a custom operator passed to `self._log`. Each string has its arrays in `tensors`."""
        return self._record.log

    def __repr__(self) -> str:
        return f"<Step {self.node}: {self.inputs} -> {self.outputs}>"


class NodeError(View[ErrorRecord], Exception):
    """The error that ended a run. If the operator raised an exception, that is the `__cause__`.

    Attributes:
        node: The node that failed, or None if no node is at fault.
        log: What the operator logged before it failed.
    """

    def __init__(self, error: ErrorRecord) -> None:
        super().__init__(error)
        self.args = (str(error),)
        self.__cause__ = error.failure.__cause__
        self.node = node_view(error.node)
        self.log = error.failure.log


class Trace(View[TraceRecord], Sequence[Step]):
    """A recorded run: a sequence of `Step`, in the order in which they finished.

    A loop, a branch or a function call therefore comes after the steps of its body.

    Example:
        ```python
        trace = onnxdbg.record("model.onnx", "inputs.npz")
        slowest = max(trace, key=lambda step: step.seconds)
        print(slowest.node, trace.outputs["scores"])
        ```
    """

    @property
    def outputs(self) -> Mapping[str, Value]:
        """The model's outputs by name, in order. After an error, only those that were computed."""
        return Values(self._record.execution.outputs)

    @property
    def error(self) -> NodeError | None:
        """The error that ended the run early, or None."""
        error = self._record.execution.error
        return None if error is None else view_of(NodeError, error)

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks on the inputs, such as that they were generated or converted to another type."""
        return self._record.notes

    def value(self, name: str) -> Value:
        """Looks up a value that was recorded.

        Args:
            name: The value's name. If the main graph has no such value, the last one of that name
                in a loop, a branch or a function is returned.

        Example:
            ```python
            trace = onnxdbg.record("model.onnx", "inputs.npz")
            assert trace.value("logits").shape == (1, 10)
            ```
        """
        return self._record.find(name).get()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the model and every recorded value in one file, which `onnxdbg.load_trace` opens.

        Args:
            path: The file to write.

        Example:
            ```python
            onnxdbg.record("model.onnx", "inputs.npz").save("run.trace")
            ```
        """
        save_trace(self._record.execution, self.notes, as_path(path))

    def to_pandas(self) -> "pandas.DataFrame":
        """Makes a table with a row for each step: its node, its time, and the size of its outputs.

        Example:
            ```python
            table = onnxdbg.record("model.onnx", "inputs.npz").to_pandas()
            print(table.groupby("op_type")["seconds"].sum())
            ```
        """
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
