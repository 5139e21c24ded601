"""What one call of a module or a function computed, as plain records that need no PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from onnxdbg._model.source import Source
from onnxdbg._model.values import Array, Ref


class Line(NamedTuple):
    """A frame of the Python stack. `call` tells one call of a function from the next."""

    file: str
    number: int
    call: int
    module: str


@dataclass(frozen=True)
class Place:
    """`stack` is innermost first. It has PyTorch's own frames only if there are no others."""

    stack: Sequence[Line] = ()
    # The innermost module: its path, its class, its mode and its plain numbers by name.
    module: str = ""
    kind: str = ""
    training: bool = False
    attributes: Mapping[str, float] = field(default_factory=dict)
    in_autograd_function: bool = False

    @property
    def source(self) -> Source:
        file, number = self.stack[0][:2] if self.stack else (None, None)
        return Source(file, number, self.module or None)

    def line_in(self, call: int) -> Line | None:
        return next((line for line in self.stack if line.call == call), None)


@dataclass(eq=False)
class Tensor:
    """A tensor's elements at one time. A write in place makes another."""

    ref: Ref
    shape: tuple[int, ...]
    maker: Operation | None = None
    # Of a parameter, a buffer or a tensor attribute.
    name: str = ""
    # Whether it depends on the inputs' elements, or on chance.
    varies: bool = False
    # Whether it is a parameter or a buffer, or only a view of one.
    is_weight: bool = False

    @property
    def array(self) -> Array:
        return np.asarray(self.ref.get())

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def time(self) -> int:
        return self.maker.time if self.maker else -1


@dataclass(eq=False)
class Operation:
    """One of PyTorch's kernels, such as `addmm`, run for a `function` such as `linear`."""

    time: int
    name: str
    function: str
    place: Place
    inputs: Sequence[Tensor]
    # Its arguments by name: the tensors, and all others.
    operands: Mapping[str, Tensor] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    outputs: list[Tensor] = field(default_factory=list)
    # It only views or copies its input.
    moves: bool = False
    random: bool = False
    # It stands for what a write did to another view of the same memory.
    through_view: bool = False


@dataclass(frozen=True, eq=False)
class Reading:
    """Python took something out of a tensor, after which a tracer cannot follow it.

    "dropout" marks a call of that function, which in eval mode runs no kernel.
    """

    time: int
    kind: Literal["truth", "number", "array", "length", "size", "dropout"]
    place: Place
    tensor: Tensor
    number: float | None = None


@dataclass(frozen=True, eq=False)
class Recording:
    """`outputs` are named by their path in what was returned, such as `logits` or `0.mask`."""

    outputs: Mapping[str, Tensor]
    inputs: Mapping[str, Tensor] = field(default_factory=dict)
    operations: Sequence[Operation] = ()
    readings: Sequence[Reading] = ()
    # The parameters, buffers and tensor attributes by name, whether they were read or not.
    weights: Mapping[str, Tensor] = field(default_factory=dict)
    parameters: Container[str] = ()
    modules: Container[str] = ()
    # Of a function: what it was given, and a way to call it with something else.
    given: Mapping[str, Any] = field(default_factory=dict)
    again: Callable[[Mapping[str, Any]], Recording] | None = None

    def module_for(self, path: str | None) -> str | None:
        """The submodule that a path in the graph means, which may begin with a wrapper's names."""
        parts = path.split(".") if path else []
        endings = (".".join(parts[start:]) for start in range(len(parts)))
        return next((ending for ending in endings if ending in self.modules), None)

    @cached_property
    def readers(self) -> dict[Tensor, list[Operation]]:
        readers: dict[Tensor, list[Operation]] = {}
        for operation in self.operations:
            for tensor in operation.inputs:
                readers.setdefault(tensor, []).append(operation)
        return readers


def made_from(last: Iterable[Tensor], stop: Callable[[Tensor], bool]) -> list[Operation]:
    """The operations that make these tensors from those at which `stop` holds, in order."""
    found = {tensor.maker for tensor in last if tensor.maker}
    pending = list(found)
    while pending:
        for tensor in pending.pop().inputs:
            if (maker := tensor.maker) and maker not in found and not stop(tensor):
                found.add(maker)
                pending.append(maker)
    return sorted(found, key=lambda operation: operation.time)


def layer_of(weight: Tensor) -> str:
    """The path of the module that owns it."""
    return weight.name.partition(".parametrizations.")[0].rpartition(".")[0]
