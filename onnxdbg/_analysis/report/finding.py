"""One thing that is wrong."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from onnxdbg._analysis.report.reproducer import Case, write_reproducer
from onnxdbg._analysis.report.rows import Row
from onnxdbg._errors import OnnxDbgError, one_line
from onnxdbg._model.node import NodeRecord

Kind = Literal["error", "nonfinite", "mismatch", "optimizer", "drift", "inconsistent"]


@dataclass(frozen=True)
class FindingRecord:
    """`row` has the execution that made `value`, and both sides of it."""

    kind: Kind
    lines: list[str] = field(hash=False)
    nodes: tuple[NodeRecord, ...] = ()
    suspect: str | None = None
    optimizer: str | None = None
    value: str | None = None
    row: Row | None = field(default=None, compare=False)
    case: Callable[[], Case] | None = field(default=None, compare=False)

    @property
    def message(self) -> str:
        """Each line is escaped by itself, so that no name in it can begin another."""
        return "\n".join(map(one_line, self.lines))

    def reproduce(self, folder: Path) -> Path:
        if self.case is None:
            raise OnnxDbgError("This finding is not of a kind that a smaller model can show.")
        return write_reproducer(self.case(), str(self), folder)

    def __str__(self) -> str:
        lines = [self.message]
        if source := next((n.source for n in self.nodes if n.source and n.source.file), None):
            lines.append(f"Source: {one_line(str(source))}")
        if self.suspect:
            lines.append(f"Suspect: {'the model' if self.suspect == 'model' else self.suspect}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "message": self.message,
            "suspect": self.suspect,
            "optimizer": self.optimizer,
            "value": self.value,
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
