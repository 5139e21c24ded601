"""One thing that is wrong."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from onnxdbg._analysis.reproducer import Case, write_reproducer
from onnxdbg._errors import OnnxDbgError, printable
from onnxdbg._model.node import NodeRecord

Kind = Literal["error", "nonfinite", "mismatch", "optimizer", "drift"]


@dataclass(frozen=True, repr=False)
class FindingRecord:
    """`suspect` is "model", a runtime's name, or None where the evidence does not settle it."""

    kind: Kind
    message: str
    nodes: tuple[NodeRecord, ...] = ()
    suspect: str | None = None
    optimizer: str | None = None
    case: Callable[[], Case] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", printable(self.message))

    def reproduce(self, folder: Path) -> Path:
        if self.case is None:
            raise OnnxDbgError("This finding is not of a kind that a smaller model can show.")
        return write_reproducer(self.case(), str(self), folder)

    def __str__(self) -> str:
        lines = [self.message]
        if source := next((n.source for n in self.nodes if n.source and n.source.file), None):
            lines.append(f"Source: {printable(str(source))}")
        if self.suspect:
            lines.append(f"Suspect: {'the model' if self.suspect == 'model' else self.suspect}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "message": self.message,
            "suspect": self.suspect,
            "optimizer": self.optimizer,
            "nodes": [
                {
                    "name": node.name,
                    "op_type": node.op_type,
                    "address": node.address,
                    "source": asdict(source) if (source := node.source) else None,
                }
                for node in self.nodes
            ],
        }
