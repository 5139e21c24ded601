"""One thing that is wrong."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from onnxdbg._analysis.report.remedy import Remedy
from onnxdbg._analysis.report.reproducer import Case, write_reproducer
from onnxdbg._analysis.report.rows import Row
from onnxdbg._errors import OnnxDbgError, one_line
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.source import NOWHERE, Source
from onnxdbg._model.values import Ref

Kind = Literal["error", "nonfinite", "mismatch", "optimizer", "drift", "inconsistent"]


@dataclass(frozen=True)
class FindingRecord:
    """The data behind a `Finding`.

    `row` holds the execution that made `value`, and both sides' results. `effect` is the measured
    relative error of the outputs. `inputs` are those on which the fault shows, by default the run's
    own.
    """

    kind: Kind
    lines: list[str] = field(hash=False)
    nodes: tuple[NodeRecord, ...] = ()
    suspect: str | None = None
    optimizer: str | None = None
    value: str | None = None
    row: Row | None = field(default=None, compare=False)
    case: Callable[[], Case] | None = field(default=None, compare=False)
    remedy: Remedy | None = field(default=None, compare=False)
    # The `lines` that say what to do. A search removes them if it finds a better remedy.
    advice: Sequence[str] = field(default=(), compare=False)
    effect: float | None = None
    # The names of the nodes that the remedy computes in float32.
    keep_in_float: tuple[str, ...] = ()
    inputs: Mapping[str, Ref] | None = field(default=None, compare=False)
    # The Python source at fault, and the text of that line. It overrides the nodes' own source.
    origin: Source | None = None
    code: str | None = None
    # Of a generation. Turn 0 reads the prompt.
    turn: int | None = None

    @property
    def message(self) -> str:
        """The lines as one text. Each is escaped, so a name in a model cannot start a new line."""
        return "\n".join(map(one_line, self.lines))

    @property
    def remedy_text(self) -> str | None:
        return one_line(self.remedy.text) if self.remedy else None

    @property
    def source(self) -> Source | None:
        """The source of the first node with a line number, or else the first with a module."""
        if self.origin is not None:
            return None if self.origin == NOWHERE else self.origin
        sources = [source for node in self.nodes if (source := node.source)]
        return next((one for one in sources if one.file), sources[0] if sources else None)

    def without_advice(self) -> "FindingRecord":
        lines = [line for line in self.lines if line not in self.advice]
        return replace(self, lines=lines, advice=(), remedy=None)

    def reproduce(self, folder: Path) -> Path:
        if self.case is None:
            raise OnnxDbgError("This finding cannot be reproduced with a smaller model.")
        return write_reproducer(self.case(), str(self), folder)

    def __str__(self) -> str:
        lines = [self.message]
        if self.remedy_text and self.remedy_text not in self.message:
            lines.append(f"Remedy (tried): {self.remedy_text}")
        if (source := self.source) and (source.file or (self.origin and source.module)):
            lines.append(f"Source: {one_line(str(source))}")
        if self.code:
            lines.append(f"  {one_line(self.code)}")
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
            "turn": self.turn,
            "remedy": self.remedy_text,
            "keep_in_float": list(self.keep_in_float),
            # JSON has no number for outputs that are lost to NaN or have another shape.
            "effect": self.effect if math.isfinite(self.effect or 0) else None,
            "source": asdict(source) if (source := self.source) else None,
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
