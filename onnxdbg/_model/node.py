"""A node in one particular iteration or call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnxdbg._errors import one_line, quoted
from onnxdbg._model.graph import Op
from onnxdbg._model.source import Source, source_of

_LONGEST_ADDRESS_PARTS = 15


@dataclass(frozen=True, slots=True)
class NodeRecord:
    op: Op
    # The address of the body that it runs in, such as `#4/body[7]/`.
    frame: str = ""

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def op_type(self) -> str:
        return self.op.op_type

    @property
    def domain(self) -> str:
        return self.op.domain

    @property
    def address(self) -> str:
        return self.frame + self.op.label

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.op.attributes

    @property
    def source(self) -> Source | None:
        return source_of(self.op.proto)

    def __str__(self) -> str:
        op_type = one_line(self.op_type)
        if not self.name:
            return f"{op_type} {_abridged(self.address)}"
        place = f" at {_abridged(self.address)}" if self.frame else ""
        return f"{op_type} {quoted(self.name)}{place}"


def _abridged(address: str) -> str:
    """One deep in a recursion would fill the screen."""
    parts = address.split("/")
    return (
        address
        if len(parts) <= _LONGEST_ADDRESS_PARTS
        else "/".join([*parts[:3], "...", *parts[-2:]])
    )
