"""The result of a comparison or a diagnosis."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnxdbg._analysis import metrics
from onnxdbg._analysis.finding import FindingRecord
from onnxdbg._analysis.judge import State
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted, printable
from onnxdbg._model.graph import Model
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref

_FINDINGS_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Row:
    """One value of one step. Figures are computed when they are first asked for."""

    node: NodeRecord
    step_number: int
    name: str
    verdict: State
    reason: str
    ours: Ref
    # From the second runtime: on identical inputs, and on its own results so far.
    theirs: Ref | None
    chained: Ref | None
    # The first runtime on its own results so far, where `ours` was given a dump's inputs.
    straight: Ref | None = None

    @cached_property
    def own(self) -> metrics.Distance:
        return _distance(self.ours, self.theirs)

    @cached_property
    def accumulated(self) -> metrics.Distance:
        return _distance(self.straight or self.ours, self.chained)


def _distance(ours: Ref, other: Ref | None) -> metrics.Distance:
    return metrics.UNKNOWN if other is None else metrics.distance(ours.get(), other.get())


@dataclass(eq=False)
class ReportRecord:
    model: Model
    runtimes: tuple[str, str]
    findings: Sequence[FindingRecord]
    notes: Sequence[str]
    counts: Mapping[State, int]
    rows: Sequence[Row]
    steps: Sequence[StepRecord] = ()
    checked_as_a_whole: bool = False

    def __post_init__(self) -> None:
        self.counts = {s: self.counts.get(s, 0) for s in ("agree", "differ", "unchecked")}
        self.notes = [printable(note) for note in self.notes]
        for reader in (self, *self.findings):
            self.model.store.join(reader)

    @property
    def ok(self) -> bool:
        """True when something was checked and nothing was found."""
        return not self.findings and (self.checked_as_a_whole or self.counts["agree"] > 0)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        return {
            "format": 1,
            "ok": self.ok,
            "counts": dict(self.counts),
            "findings": [finding.to_dict() for finding in self.findings],
            "notes": list(self.notes),
        }

    @property
    def headline(self) -> str:
        if self.findings:
            return counted(len(self.findings), "finding")
        return "No finding" if self.ok else "Nothing could be checked"

    @property
    def tally(self) -> str:
        agree, differ, unchecked = self.counts.values()
        return (
            f"{' against '.join(self.runtimes)}: {counted(agree + differ + unchecked, 'node')}, "
            f"{agree:,} agree, {differ:,} differ, {unchecked:,} unchecked"
        )

    def __str__(self) -> str:
        parts = [f"{self.headline} in {printable(self.model.name)}\n{self.tally}"]
        for number, finding in enumerate(self.findings[:_FINDINGS_SHOWN], 1):
            parts.append(f"{number}. [{finding.kind}] " + textwrap.indent(str(finding), "   ")[3:])
        if rest := self.findings[_FINDINGS_SHOWN:]:
            nodes = ", ".join(str(finding.nodes[0]) for finding in rest[:10] if finding.nodes)
            parts.append(f"And {len(rest)} more, at {nodes}{', ...' if len(rest) > 10 else '.'}")
        if self.notes:
            parts.append("\n".join(f"Note: {note}" for note in self.notes))
        return "\n\n".join(parts)
