"""The result of a comparison or a diagnosis."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxdbg import _display
from onnxdbg._analysis import metrics
from onnxdbg._analysis.finding import Finding
from onnxdbg._analysis.judge import State
from onnxdbg._engine.step import Step
from onnxdbg._errors import OnnxDbgError, as_path, counted, printable
from onnxdbg._model.graph import Model
from onnxdbg._model.node import Node
from onnxdbg._model.values import Ref, describe, dtype_name

if TYPE_CHECKING:
    import pandas

_FINDINGS_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Row:
    """One value of one step. Figures are computed when they are first asked for."""

    node: Node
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


class Report:
    """Findings, root cause first, with what was checked and what was not."""

    findings: list[Finding]
    notes: list[str]

    def __init__(
        self,
        model: Model,
        runtimes: tuple[str, str],
        findings: Sequence[Finding],
        notes: Sequence[str],
        counts: Mapping[State, int],
        rows: Sequence[Row],
        steps: Sequence[Step] = (),
        checked_as_a_whole: bool = False,
    ) -> None:
        self._model = model
        self._runtimes = runtimes
        self._counts = {state: counts.get(state, 0) for state in ("agree", "differ", "unchecked")}
        self._rows = rows
        self._checked = checked_as_a_whole or self._counts["agree"] > 0
        self._steps = steps
        self.findings = list(findings)
        self.notes = [printable(note) for note in notes]
        for reader in (self, *self.findings):
            model.store.join(reader)

    @property
    def ok(self) -> bool:
        """True when something was checked and nothing was found."""
        return not self.findings and self._checked

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        return {
            "format": 1,
            "ok": self.ok,
            "counts": dict(self._counts),
            "findings": [finding._to_dict() for finding in self.findings],
            "notes": list(self.notes),
        }

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each value. All figures but `accumulated_error` are on identical inputs."""
        import pandas

        columns = [
            *("value", "node", "op_type", "address", "shape", "dtype"),
            *("against_shape", "against_dtype", "error", "cosine", "sqnr", "accumulated_error"),
            *("verdict", "reason"),
        ]
        rows = [
            (
                *(row.name, row.node.name, row.node.op_type, row.node.address),
                *(*_shape_and_type(row.ours), *_shape_and_type(row.theirs)),
                *(*row.own, row.accumulated.error, row.verdict, row.reason),
            )
            for row in self._rows
        ]
        return pandas.DataFrame(rows, columns=columns)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that needs no kernel and no network."""
        page = _display.html_page(self)
        try:
            as_path(path).write_text(page, encoding="utf-8")
        except OSError as error:
            raise OnnxDbgError(f"Cannot write {path}: {error.strerror}.") from error

    def raise_if_failed(self) -> None:
        """Fails a test, with the report as its message, unless it is ok."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    @property
    def _headline(self) -> str:
        if self.findings:
            return counted(len(self.findings), "finding")
        return "No finding" if self.ok else "Nothing could be checked"

    @property
    def _tally(self) -> str:
        agree, differ, unchecked = self._counts.values()
        return (
            f"{' against '.join(self._runtimes)}: {counted(agree + differ + unchecked, 'node')}, "
            f"{agree:,} agree, {differ:,} differ, {unchecked:,} unchecked"
        )

    def __repr__(self) -> str:
        parts = [f"{self._headline} in {printable(self._model.name)}\n{self._tally}"]
        for number, finding in enumerate(self.findings[:_FINDINGS_SHOWN], 1):
            parts.append(f"{number}. [{finding.kind}] " + textwrap.indent(str(finding), "   ")[3:])
        if rest := self.findings[_FINDINGS_SHOWN:]:
            nodes = ", ".join(str(finding.nodes[0]) for finding in rest[:10] if finding.nodes)
            parts.append(f"And {len(rest)} more, at {nodes}{', ...' if len(rest) > 10 else '.'}")
        if self.notes:
            parts.append("\n".join(f"Note: {note}" for note in self.notes))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return _display.html_summary(self)


def _shape_and_type(ref: Ref | None) -> tuple[tuple[int, ...] | None, str | None]:
    value = ref.get() if ref else None
    if isinstance(value, np.ndarray):
        return value.shape, dtype_name(value.dtype)
    return None, describe(value) if ref else None
