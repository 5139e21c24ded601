"""A converted model with parts of its baseline put back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from onnxdbg._analysis.report.result import Curve
from onnxdbg._analysis.subject import Subject
from onnxdbg._errors import counted, listed, one_line
from onnxdbg._progress import Progress

if TYPE_CHECKING:
    from onnxdbg._analysis.report.report import ReportRecord


@dataclass(frozen=True, eq=False)
class Restoration:
    """`subject` has the model and the worst sample. `runs` counts the search's whole-model runs."""

    subject: Subject
    changes: Sequence[str]
    keep_in_float: Sequence[str]
    curve: Curve
    is_met: bool
    runs: int
    # The files of both models, which saving must leave as they are.
    originals: Sequence[Path]
    # It takes as long as any comparison, so it is made when it is first asked for.
    report: Callable[[], "ReportRecord"]

    @property
    def headline(self) -> str:
        name, chosen = self.subject.model.name, self.curve.chosen
        if not self.changes:
            told = f"{self.curve.metric} is {chosen.shown}"
            return f"No change for {name}: {told}, which meets the target."
        made = f"Restored {counted(chosen.restored, 'place')}" if chosen.restored else "No change"
        return f"{made} in {name}. The target is {'met' if self.is_met else 'not met'}."

    def __str__(self) -> str:
        names = [f"keep_in_float: {listed(self.keep_in_float)}"] if self.keep_in_float else []
        return "\n".join(map(one_line, [self.headline, *self.changes, *names]))


# Takes the target, or None for half of the figure.
Restore: TypeAlias = Callable[[float | None, Progress], Restoration]
