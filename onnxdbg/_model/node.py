"""A node as people see it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnxdbg._errors import printable, quoted
from onnxdbg._model.graph import Op
from onnxdbg._model.source import Source, source_of

_LONGEST_ADDRESS_PARTS = 15


@dataclass(frozen=True, slots=True, repr=False)
class Node:
    """A node of the model, in one particular iteration or call."""

    _op: Op
    _frame_address: str = ""

    @property
    def name(self) -> str:
        return self._op.name

    @property
    def op_type(self) -> str:
        return self._op.op_type

    @property
    def domain(self) -> str:
        return self._op.domain

    @property
    def address(self) -> str:
        """`#4/body[7]/#2` is node 2 of the body of node 4, in iteration 7."""
        return f"{self._frame_address}#{self._op.number}"

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self._op.attributes

    @property
    def source(self) -> Source | None:
        return source_of(self._op.proto)

    def __str__(self) -> str:
        op_type = printable(self.op_type)
        if not self.name:
            return f"{op_type} {_abridged(self.address)}"
        place = f" at {_abridged(self.address)}" if self._frame_address else ""
        return f"{op_type} {quoted(self.name)}{place}"

    def __repr__(self) -> str:
        return f"<Node {self}>"


def _abridged(address: str) -> str:
    """One deep in a recursion would fill the screen."""
    parts = address.split("/")
    return (
        address
        if len(parts) <= _LONGEST_ADDRESS_PARTS
        else "/".join([*parts[:3], "...", *parts[-2:]])
    )
