"""What is recorded of one node: its step, or its error."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from onnxdbg._errors import printable
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value, describe
from onnxdbg._runtimes.failures import LogMessage, RunFailure


class Values(Mapping[str, Value]):
    """Read-only values by name. A weight is read from its file only when it is looked up."""

    __slots__ = ("_refs",)

    def __init__(self, refs: Mapping[str, Ref]) -> None:
        self._refs = refs

    def __getitem__(self, name: str) -> Value:
        return self._refs[name].get()

    def __contains__(self, name: object) -> bool:
        return name in self._refs

    def __iter__(self) -> Iterator[str]:
        return iter(self._refs)

    def __len__(self) -> int:
        return len(self._refs)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{name!r}: {describe(self[name])}" for name in self) + "}"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class StepRecord:
    """One execution of a node. A node with a body comes after the steps of that body."""

    node: NodeRecord
    inputs: Mapping[str, Ref]
    outputs: Mapping[str, Ref] = field(default_factory=dict)
    runtime: str = ""
    seconds: float = 0.0
    log: tuple[LogMessage, ...] = ()
    # Whether the engine stepped through the node's body instead of calling a kernel.
    entered: bool = False

    @property
    def op(self) -> Op:
        return self.node.op

    @property
    def input_values(self) -> Mapping[str, Value]:
        return Values(self.inputs)

    @property
    def output_values(self) -> Mapping[str, Value]:
        return Values(self.outputs)


@dataclass(frozen=True, eq=False)
class ErrorRecord:
    """Why a run cannot go on. `step` has the failing node's inputs, and no outputs."""

    step: StepRecord | None
    failure: RunFailure

    @property
    def node(self) -> NodeRecord | None:
        return self.step.node if self.step else None

    def __str__(self) -> str:
        runtime = self.failure.runtime
        where = f" in {runtime}" if runtime not in ("", "reference") else ""
        return printable(f"{self.node or 'The model'} fails{where}: {self.failure.reason}")
