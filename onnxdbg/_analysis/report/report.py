"""The result of a comparison or a diagnosis."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from onnxdbg._analysis.compare import State
from onnxdbg._analysis.report.finding import FindingRecord
from onnxdbg._analysis.report.generation import Generation
from onnxdbg._analysis.report.restoration import Restore
from onnxdbg._analysis.report.result import Result
from onnxdbg._analysis.report.rows import Row
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._errors import counted, one_line
from onnxdbg._model.graph import Model
from onnxdbg._runtimes.worker.ort_session import CPU

FINDINGS_SHOWN = 5
# A report that leads with a result shows fewer findings, since the result matters most.
PLACES_SHOWN = 3


@dataclass(frozen=True, eq=False)
class ReportRecord:
    """The data behind a `Report`. `checked` is true if anything was compared, even only outputs."""

    model: Model
    sides: tuple[str, str]
    findings: Sequence[FindingRecord]
    notes: Sequence[str]
    counts: Counter[State]
    rows: Sequence[Row]
    execution: Execution
    checked: bool
    # What to run again for a repair. None for two models.
    subject: Subject | None = None
    # Whether remedies were searched for, on a run that no fork has altered.
    is_diagnosis: bool = False
    # By a step's address: the provider of onnxruntime that ran it.
    providers: Mapping[str, str] = field(default_factory=dict)
    # A sentence, if the nodes that no kernel could check are heavy ones.
    blind_spot: str = ""
    # How far two models are apart, and the search that brings them closer.
    result: Result | None = None
    restore: Restore | None = None
    generation: Generation | None = None

    def with_generation(self, generation: Generation) -> "ReportRecord":
        report = replace(self, generation=generation)
        for reader in (report, *report.findings):
            self.execution.resources.store.join(reader)
        return report

    def led_by(self, result: Result) -> "ReportRecord":
        """A copy that leads with `result`, whose sentences also become the first notes."""
        result = replace(result, lines=[one_line(line) for line in result.lines])
        report = replace(self, result=result, notes=[*result.lines, *self.other_notes])
        self.execution.resources.store.join(report)
        return report

    @property
    def lead(self) -> Sequence[str]:
        return self.result.lines if self.result else ()

    @property
    def other_notes(self) -> list[str]:
        return [note for note in self.notes if note not in self.lead]

    @property
    def ok(self) -> bool:
        return not self.findings and self.checked

    def shortfall(self, min_checked: float) -> str | None:
        """A message if less than the share `min_checked` of the steps was checked, or else None."""
        total = self.counts.total()
        checked = total - self.counts["unchecked"]
        if (share := checked / total if total else 0) >= min_checked:
            return None
        return (
            f"Only {checked:,} of {counted(total, 'node')} could be checked, which is "
            f"{100 * share:.4g}%. The required minimum is {100 * min_checked:.4g}%."
        )

    def to_dict(self) -> dict[str, Any]:
        parts = {"result": self.result, "generation": self.generation}
        return {
            "format": 1,
            "ok": self.ok,
            "counts": {state: self.counts[state] for state in get_args(State)},
            "providers": self.provider_counts,
            "findings": [finding.to_dict() for finding in self.findings],
            "notes": [*filter(None, [self.blind_spot]), *self.notes],
        } | {key: part.to_dict() for key, part in parts.items() if part}

    @property
    def headline(self) -> str:
        if self.findings:
            return counted(len(self.findings), "finding")
        return "No finding" if self.ok else "Nothing could be checked"

    @property
    def tally(self) -> str:
        each = ", ".join(f"{self.counts[state]:,} {state}" for state in get_args(State))
        text = f"{' against '.join(self.sides)}: {counted(self.counts.total(), 'node')}, {each}"
        more = " ".join(filter(None, [self.placement, self.blind_spot]))
        return f"{text}. {more}" if more else text

    @property
    def provider_counts(self) -> dict[str, int]:
        return dict(Counter(self.providers.values()).most_common())

    @property
    def placement(self) -> str:
        """How many nodes each provider ran. Empty if there is only the CPU's."""
        counts = self.provider_counts
        if counts.keys() <= {CPU}:
            return ""
        return f"{', '.join(f'{name} ran {count:,}' for name, count in counts.items())}."

    def __str__(self) -> str:
        parts = ["\n".join(self.lead)] if self.lead else []
        parts.append(f"{self.headline} in {one_line(self.model.name)}\n{self.tally}")
        shown = PLACES_SHOWN if self.result else FINDINGS_SHOWN
        for number, finding in enumerate(self.findings[:shown], 1):
            parts.append(f"{number}. [{finding.kind}] " + textwrap.indent(str(finding), "   ")[3:])
        if rest := self.findings[shown:]:
            nodes = ", ".join(str(finding.nodes[0]) for finding in rest[:10] if finding.nodes)
            parts.append(f"And {len(rest)} more, at {nodes}{', ...' if len(rest) > 10 else '.'}")
        if self.other_notes:
            parts.append("\n".join(f"Note: {note}" for note in self.other_notes))
        return "\n\n".join(parts)
