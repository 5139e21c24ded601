"""What the engine asks of a runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from threading import Event

from onnxdbg._model.graph import Model, Op
from onnxdbg._model.values import (
    Array,
    EmptySequence,
    Ref,
    Value,
    element_dtype,
    frozen,
    numpy_dtype,
)


class LogMessage(str):
    """A line that an operator logged. `tensors` holds the arrays that it passed along."""

    tensors: tuple[Array, ...] = ()


class RunFailure(Exception):
    """A runtime raised or died while it ran a node or a model."""

    def __init__(self, runtime: str, reason: str, log: Sequence[LogMessage] = ()) -> None:
        super().__init__(reason)
        self.runtime = runtime
        self.reason = reason
        self.log = tuple(log)


class Unsupported(RunFailure):
    """The runtime has no kernel for a node, which says nothing against the model."""


class Died(RunFailure):
    """The runtime's process crashed, or hung and was ended."""


class OverLimit(RunFailure):
    """The run would pass one of the model's `Limits`, on any runtime."""


class Interrupted(Exception):
    """The user paused while a runtime was at work. Nothing was recorded."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """What running one node gave. `outputs` lines up with the node's output names."""

    outputs: Sequence[Value]
    runtime: str
    seconds: float
    log: tuple[LogMessage, ...] = ()
    # In place of `outputs`, where they were recorded earlier and need not be read yet.
    recorded: Mapping[str, Ref] | None = None

    def refs(self, op: Op) -> Mapping[str, Ref]:
        """The outputs by name, held within the model's limit on memory."""
        keep, constant = op.graph.model.store.keep, op.op_type == "Constant"
        pairs = zip(op.outputs, self.outputs, strict=False)
        return self.recorded or {name: keep(value, constant) for name, value in pairs if name}


class RuntimeRecord(ABC):
    """A runtime and its options."""

    name: str

    @abstractmethod
    def open(self, model: Model, interrupt: Event) -> Runner: ...


class Runner(ABC):
    """A runtime at work on one model."""

    name: str

    @abstractmethod
    def run_node(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        """Runs one node on `values`, which holds every name in `op.reads`."""

    @abstractmethod
    def kernel_id(self, op: Op) -> Hashable:
        """Equal for two runners that would run the same code, which makes no comparison."""

    @property
    def label(self) -> str:
        """The name, with what tells it from another runner of the same runtime."""
        return self.name

    def overrides(self, op: Op) -> bool:
        """Whether the user gave an implementation, which then stands in for any body."""
        return False

    def start(self) -> None:  # noqa: B027
        """Begins slow preparations in the background."""

    def close(self) -> None:  # noqa: B027
        """Frees processes and files. The runner starts them again if it is used afterwards."""


def settle_outputs(op: Op, values: Mapping[str, Ref], outputs: Sequence[Value]) -> list[Value]:
    """Freezes a kernel's outputs, and gives an empty sequence its element type."""
    settled = [frozen(output) for output in outputs]
    for position, output in enumerate(settled):
        if isinstance(output, list) and not output and not isinstance(output, EmptySequence):
            if op.is_standard("SequenceEmpty"):
                dtype = numpy_dtype(op.attributes.get("dtype") or 1)
            else:
                dtype = element_dtype(values[op.reads[0]].get() if op.reads else None)
            settled[position] = EmptySequence(dtype)
    return settled
