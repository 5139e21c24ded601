"""A frame as people see it."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnxdbg._engine.frames import Position
from onnxdbg._engine.step import Values
from onnxdbg._errors import printable
from onnxdbg._model.graph import FUNCTION
from onnxdbg._model.node import Node
from onnxdbg._model.values import Value


@dataclass(frozen=True, repr=False)
class StackFrame:
    """One level of `Session.stack`. `node` is where it stands; None after its last node."""

    _position: Position
    node: Node | None

    @property
    def name(self) -> str:
        """Such as `main`, `Loop[3]`, `then_branch` or a function's name."""
        return self._position.frame.name

    @property
    def iteration(self) -> int | None:
        return self._position.frame.iteration

    @property
    def values(self) -> Mapping[str, Value]:
        """Its inputs, its weights, and what its nodes have made so far."""
        return Values(self._position.own_values())

    @property
    def captured(self) -> Mapping[str, Value]:
        """What it reads from the scopes around it."""
        frame = self._position.frame
        if frame.caller is None or frame.graph.role == FUNCTION:
            return Values({})
        graph = frame.graph
        reads = (*(name for op in graph.ops for name in op.reads), *graph.outputs)
        own = {*graph.inputs, *graph.initializers, *graph.producers}
        outer = {name: frame.caller.lookup(name) for name in reads if name not in own}
        return Values({name: ref for name, ref in outer.items() if ref})

    def __repr__(self) -> str:
        return f"<Frame {printable(self.name)}: {self.node or 'at its end'}>"
