"""Applies remedies and diagnoses again, until the report is clean or nothing helps."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from onnxdbg._analysis.diagnosis import diagnose
from onnxdbg._analysis.report import (
    FINDINGS_SHOWN,
    FindingRecord,
    Remedy,
    ReportRecord,
    Restoration,
)
from onnxdbg._analysis.subject import Subject
from onnxdbg._errors import OnnxDbgError, counted, one_line
from onnxdbg._model.saving import save_model
from onnxdbg._progress import Progress
from onnxdbg._runtimes.resources import Resources

# Remedies that undo each other must not go on for ever.
_MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class RepairRecord:
    """`subject` has the repaired model, inputs and runtimes, and `report` is its diagnosis.

    The `outcome` is that report, or for two models what was restored.
    """

    subject: Subject
    remedies: Sequence[Remedy]
    outcome: ReportRecord | Restoration

    @property
    def restoration(self) -> Restoration | None:
        return self.outcome if isinstance(self.outcome, Restoration) else None

    @property
    def report(self) -> ReportRecord:
        return self.outcome.report() if isinstance(self.outcome, Restoration) else self.outcome

    @property
    def keep_in_float(self) -> list[str]:
        if self.restoration:
            return list(self.restoration.keep_in_float)
        return list(dict.fromkeys(name for one in self.remedies for name in one.keep_in_float))

    @property
    def changes(self) -> list[str]:
        return [one_line(remedy.text) for remedy in self.remedies]

    @property
    def options(self) -> Mapping[str, Any]:
        return {name: value for one in self.remedies for name, value in one.options.items()}

    @property
    def changes_inputs(self) -> bool:
        return any(remedy.inputs for remedy in self.remedies)

    def save(self, path: Path) -> None:
        save_model(self.subject.model, path, self.restoration.originals if self.restoration else ())

    def save_inputs(self, model_path: Path) -> Path:
        """Beside the saved model, under a name that no file has yet."""
        values = {name: ref.get() for name, ref in self.subject.inputs.values.items()}
        tensors: dict[str, Any] = {
            name: value.astype(str) if value.dtype.hasobject else value
            for name, value in values.items()
            if isinstance(value, np.ndarray)
        }
        if any(isinstance(value, list | dict) for value in values.values()):
            raise OnnxDbgError("An .npz file cannot hold a sequence or a map. Use Repair.inputs.")
        path, number = model_path.with_suffix(".inputs.npz"), 1
        while path.exists():
            number += 1
            path = model_path.with_suffix(f".inputs{number}.npz")
        try:
            np.savez(path, **tensors)
        except OSError as error:
            raise OnnxDbgError(f"Cannot write {path}: {error.strerror}.") from error
        return path

    def __str__(self) -> str:
        if self.restoration:
            return str(self.restoration)
        name, left = one_line(self.subject.model.name), self.report.findings
        made = counted(len(self.remedies), "change") if self.remedies else "No change"
        state = f"{counted(len(left), 'finding')} left" if left else self.report.headline.lower()
        lines = [f"{made} for {name}, and {state}"]
        lines += [f"{number}. {change}" for number, change in enumerate(self.changes, 1)]
        for finding in left[:FINDINGS_SHOWN]:
            first = textwrap.shorten(finding.message.partition("\n")[0], 300, placeholder=" ...")
            lines.append(f"Not mended: [{finding.kind}] {first}")
        if left[FINDINGS_SHOWN:]:
            lines.append(f"And {len(left) - FINDINGS_SHOWN} more, which the repair's report has.")
        return "\n".join(lines)


def repair(
    report: ReportRecord,
    progress: Progress,
    *,
    target: float | None = None,
    only: FindingRecord | None = None,
    resources: Resources | None = None,
) -> RepairRecord:
    """`only` is a finding of the report, whose remedy is then the one change that is made.

    `resources` take the place of those that the report was made with.
    """
    if report.restore is not None and only is None:
        restored = report.restore(None if target is None else as_target(target), progress)
        return RepairRecord(restored.subject, list(map(Remedy, restored.changes)), restored)
    if (subject := report.subject) is None:
        raise OnnxDbgError(
            "Only two ONNX models that both run can be repaired from each other. To mend a fault "
            "of one model, use diagnose(model, inputs).repair()."
        )
    if target is not None:
        raise OnnxDbgError("A target is for the report of compare_models. Leave it out here.")
    if only is not None and only.remedy is None:
        raise OnnxDbgError("This finding has no remedy: nothing that was tried made it go.")
    subject = replace(subject, resources=resources or subject.resources)
    subject.model.stamps.require_same_weights()
    if not (report.is_diagnosis or only):
        report = diagnose(subject, None, progress)
    made: list[Remedy] = []
    # One remedy at a time, since each was tried by itself, on the model as it then was.
    while remedy := only.remedy if only else _next_remedy(report, made):
        made.append(remedy)
        report = diagnose(remedy.applied_to(subject), None, progress)
        subject = report.subject or subject
        if only or len(made) == _MOST_ROUNDS:
            break
    return RepairRecord(subject, made, report)


def as_target(given: object) -> float:
    if isinstance(given, bool) or not (isinstance(given, Real) and 0 <= float(given) < math.inf):
        raise OnnxDbgError(f"target is a number from 0, such as 0.05 for 5%, not {given!r}.")
    return float(given)


def _next_remedy(report: ReportRecord, made: Sequence[Remedy]) -> Remedy | None:
    used = {remedy.text for remedy in made}
    remedies = (finding.remedy for finding in report.findings)
    return next((one for one in remedies if one and one.text not in used), None)
