"""What the engine asks of a runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import onnx
from onnx.reference.op_run import OpRun

from onnxdbg._model.graph import Model, Op
from onnxdbg._model.store import Store
from onnxdbg._model.values import (
    EmptySequence,
    Ref,
    Value,
    element_dtype,
    frozen,
    numpy_dtype,
)
from onnxdbg._runtimes.failures import LogMessage, Unsupported
from onnxdbg._runtimes.resources import Resources
from onnxdbg._runtimes.worker.ort_session import CPU

# How many small results a runner remembers, for nodes that ask the same again.
KEPT_ANSWERS = 20_000
ModelCall = Callable[[Mapping[str, Ref]], list[Value]]


class Outcome(NamedTuple):
    """What running one node gave. `outputs` lines up with the node's output names."""

    outputs: Sequence[Value]
    runtime: str
    seconds: float
    log: tuple[LogMessage, ...] = ()
    # In place of `outputs`, where they were recorded earlier and need not be read yet.
    recorded: Mapping[str, Ref] | None = None
    provider: str | None = None

    def refs(self, op: Op, store: Store) -> Mapping[str, Ref]:
        """The outputs by name, held within the limit on memory."""
        if self.recorded:
            return self.recorded
        pairs, constant = zip(op.outputs, self.outputs, strict=False), op.op_type == "Constant"
        return {name: store.keep(value, constant) for name, value in pairs if name}


class RuntimeRecord(ABC):
    """A runtime and its options. It says what it can do, so that nobody asks for its class."""

    name: str
    # It loads whole models, and has control flow of its own. Otherwise it has only kernels.
    runs_models = False
    # It has the operators that a runtime with only kernels lacks, such as com.microsoft's.
    fills_gaps = False
    # In seconds, for one node or one whole model.
    timeout: float = 300

    @abstractmethod
    def open(self, model: Model, resources: Resources) -> Runner: ...

    def with_operators(self, new_ops: Iterable[type[OpRun]]) -> RuntimeRecord:
        """With these Python operators too, if it can take such."""
        return self

    @property
    def options(self) -> dict[str, Any]:
        """The session options that differ from the defaults, as arguments of `runtime`."""
        return {}

    def with_options(self, **changes: Any) -> RuntimeRecord | None:
        """With some of `options` replaced. None if it is a runtime that has no session options."""
        return None

    def on_cpu(self) -> RuntimeRecord | None:
        """The same runtime on the CPU. None if that is where it runs already."""
        return None

    def standalone_settings(self) -> dict[str, Any]:
        """Its options, as its file in `standalone/` reads them."""
        return {}


class Link(Protocol):
    """A recorded step."""

    @property
    def op(self) -> Op: ...
    @property
    def inputs(self) -> Mapping[str, Ref]: ...
    @property
    def outputs(self) -> Mapping[str, Ref]: ...


class Batches(Protocol):
    """Runs nodes ahead of the time at which their results are needed."""

    def add(
        self, key: Hashable, op: Op, inputs: Mapping[str, Ref], outputs: Mapping[str, Ref]
    ) -> None: ...

    def answer(self, key: Hashable) -> Mapping[str, Ref] | None: ...


class Runner(ABC):
    """A runtime at work on one model."""

    # The levels of its optimiser up to the one that the user runs. Only with more than one can it
    # save the optimised graph and name its passes.
    levels: Sequence[str] = ("none",)
    # onnxruntime's execution providers, in the order in which they are offered a node.
    providers: Sequence[str] = ()

    def __init__(self, runtime: RuntimeRecord, model: Model, resources: Resources) -> None:
        self.runtime = runtime
        self.name = runtime.name
        self.model = model
        self.resources = resources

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

    @property
    def session_setup(self) -> Hashable:
        """Equal for two runners with the same label that would run a whole model alike."""
        return None

    @property
    def memory(self) -> int:
        """The bytes that it holds outside this process."""
        return 0

    @property
    def is_accelerated(self) -> bool:
        return any(provider != CPU for provider in self.providers)

    @property
    def compilers(self) -> list[str]:
        """The providers that compile several nodes into one kernel, which cannot be looked into."""
        return []

    def provider_of(self, op: Op) -> str | None:
        """The provider that runs the node in the whole model, where that is known."""
        return None

    def provider_alone(self, op: Op) -> str | None:
        """The provider that has run the node alone. One that compiles may decline a lone node."""
        return self.provider_of(op)

    def caveats(self) -> list[str]:
        """Notes on how it is set up."""
        return []

    def overrides(self, op: Op) -> bool:
        """Whether the user gave an implementation, which then stands in for any body."""
        return False

    def batches(self) -> Batches | None:
        return None

    def run_chains(
        self, links: Sequence[Link], trials: Sequence[Mapping[Ref, Ref]], wanted: Collection[Ref]
    ) -> list[dict[Ref, Ref]] | None:
        """For each trial, what its changes to some values make of those that are wanted.

        None where that is no quicker than one node at a time, or a shape changes, or a node fails.
        """
        return None

    def run_model(
        self,
        inputs: Mapping[str, Ref] | None,
        *,
        model: onnx.ModelProto | Path | None = None,
        level: str | None = None,
        disabled: Sequence[str] = (),
        one_thread: bool = False,
        save_to: Path | None = None,
    ) -> list[Value]:
        """The outputs of the untouched model as the user runs it, unless told otherwise.

        `save_to` gets the graph that really runs, with its weights beside it. Its folder must be a
        temporary one: if this process is killed, the worker removes it. Without `inputs` the
        model is only loaded.
        """
        raise Unsupported(self.name, "it runs only single nodes")

    def run_repeatedly(
        self,
        inputs: Mapping[str, Ref],
        *,
        model: onnx.ModelProto | None = None,
        save_to: Path | None = None,
        spinning: bool = False,
    ) -> Generator[list[Value], None, None]:
        """As `run_model`, again and again in one session, until the generator is closed.

        `spinning` lets idle threads spin, as they do for the user. A race then shows far sooner.
        """
        raise Unsupported(self.name, "it runs only single nodes")

    def loaded(self, level: str) -> AbstractContextManager[ModelCall]:
        """The untouched model, loaded once, to run on many inputs."""
        raise Unsupported(self.name, "it runs only single nodes")

    def passes(self, model: onnx.ModelProto | None, disabled: Sequence[str] = ()) -> list[str]:
        """What can be disabled of the optimiser's work on the model, the likeliest cause first."""
        return []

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
