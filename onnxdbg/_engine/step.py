"""What is recorded of one node: its step, or its error."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from onnxdbg._errors import printable
from onnxdbg._model.node import Node
from onnxdbg._model.values import Ref, Value, describe
from onnxdbg._runtimes.base import LogMessage, RunFailure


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
class Step:
    """One execution of a node. A node with a body comes after the steps of that body."""

    node: Node
    _inputs: Mapping[str, Ref]
    _outputs: Mapping[str, Ref] = field(default_factory=dict)
    runtime: str = ""
    seconds: float = 0.0
    log: tuple[LogMessage, ...] = ()
    # Whether the engine ran a body for it, in place of a kernel.
    _entered: bool = False

    @property
    def inputs(self) -> Mapping[str, Value]:
        return Values(self._inputs)

    @property
    def outputs(self) -> Mapping[str, Value]:
        return Values(self._outputs)

    def __repr__(self) -> str:
        return f"<Step {self.node}: {self.inputs} -> {self.outputs}>"


class NodeError(Exception):
    """Why a run cannot go on. `__cause__` is what the operator raised, where it raised."""

    def __init__(self, step: Step | None, failure: RunFailure) -> None:
        where = f" in {failure.runtime}" if failure.runtime not in ("", "reference") else ""
        subject = step.node if step else "The model"
        super().__init__(printable(f"{subject} fails{where}: {failure.reason}"))
        self.__cause__ = failure.__cause__
        self.node = step.node if step else None
        self.log = failure.log
        self._step = step
        self._failure = failure
