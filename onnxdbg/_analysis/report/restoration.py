"""A converted model with parts of its baseline put back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from onnxdbg._analysis.report.result import Curve
from onnxdbg._analysis.subject import Subject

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
