"""Static HTML for a notebook cell. It needs no script, so a saved notebook keeps it."""

from collections.abc import Iterable
from html import escape
from threading import Lock
from uuid import uuid4

from onnxdbg._analysis.repairing import RepairRecord
from onnxdbg._analysis.report import PLACES_SHOWN, ReportRecord, Result, Row
from onnxdbg._model.values import describe
from onnxdbg._session.driver import Driver
from onnxdbg._ui.plots import WIDE, curve_plot, plots_of

_FINDINGS_SHOWN = 20
_ROWS_SHOWN = 8
_GOOD, _BAD = "var(--jp-success-color1, #2e7d32)", "var(--jp-error-color1, #c62828)"
_MUTED = "color:var(--jp-ui-font-color2, #666)"
# Shown in place of the widget where the notebook cannot display one.
_HINT = "Run the cell to open the debugger."
PLACEHOLDER = {
    "text/plain": _HINT,
    "text/html": f'<div class="onnxdbg-placeholder" style="{_MUTED}">{_HINT}</div>',
}


class SavedSummary:
    """A static cell output that follows a session, so that a saved notebook shows its last stop."""

    def __init__(self, subject: Driver | ReportRecord) -> None:
        self.id = f"onnxdbg-{uuid4().hex}"
        self._subject, self._lock = subject, Lock()
        self._shown = self._gist()
        self._display(update=False)

    def update(self) -> None:
        with self._lock:
            if (gist := self._gist()) not in (None, self._shown):
                self._shown = gist
                self._display(update=True)

    def _gist(self) -> object:
        """A key that changes whenever the summary's text does. None means not to update now."""
        if isinstance(self._subject, ReportRecord):
            return None
        now = self._subject.snapshot()
        # A closed session may have let go of its report.
        return None if now.activity or now.closed else (str(now.stop), now.report)

    def _display(self, *, update: bool) -> None:
        from IPython.display import display

        data = static_bundle(self._subject)
        data["text/html"] = f'<div id="{self.id}">{data["text/html"]}</div>'
        display(data, raw=True, display_id=self.id, update=update, metadata={"onnxdbg": self.id})


def static_bundle(subject: Driver | ReportRecord) -> dict[str, str]:
    html = session_html(subject) if isinstance(subject, Driver) else report_html(subject)
    return {"text/plain": str(subject), "text/html": html}


def session_html(session: Driver) -> str:
    now = session.snapshot()
    head = f"<b>{escape(session.model.name)}</b>: {escape(str(now.stop))}"
    report = report_html(now.report) if now.report else _notes(session.notes)
    return f'<div class="onnxdbg-summary"><div>{head}</div>{report}</div>'


def repair_html(repair: RepairRecord) -> str:
    head, *lines = map(escape, str(repair).split("\n"))
    body = "".join(f"<div>{line}</div>" for line in lines)
    plot = curve_plot(repair.restoration.curve) if repair.restoration else ""
    return f'<div class="onnxdbg-summary"><b>{head}</b>{body}{plot}</div>'


def _result(result: Result) -> str:
    first, *rest = map(escape, result.lines or [""])
    lines = f"<div><b>{first}</b></div>" + "".join(f"<div>{line}</div>" for line in rest)
    plots = "".join(plots_of(result, WIDE))
    return f'<div style="margin-bottom:.6em">{lines}{plots}</div>'


def report_html(report: ReportRecord) -> str:
    shown = PLACES_SHOWN if report.result else _FINDINGS_SHOWN
    colour = _GOOD if report.ok else _BAD
    findings = "".join(
        f'<li><b>{finding.kind}</b><pre style="white-space:pre-wrap;margin:.2em 0 .8em">'
        f"{escape(str(finding))}</pre></li>"
        for finding in report.findings[:shown]
    )
    if (hidden := len(report.findings) - shown) > 0:
        findings += f"<li>{hidden} more are in <code>report.findings</code>.</li>"
    return (
        f'<div class="onnxdbg-summary" style="border-left:4px solid {colour};padding:.3em .9em">'
        f"{_result(report.result) if report.result else ''}"
        f'<b style="color:{colour}">{report.headline}</b> in {escape(report.model.name)}'
        f'<div style="{_MUTED}">{escape(report.tally)}</div>'
        + (f'<ol aria-label="Findings">{findings}</ol>' if findings else "")
        + _notes(report.other_notes)
        + _largest_errors(report.rows)
        + "</div>"
    )


def _notes(notes: Iterable[str]) -> str:
    return "".join(f'<div style="{_MUTED}">Note: {escape(note)}</div>' for note in notes)


def _largest_errors(rows: Iterable[Row]) -> str:
    inexact = [row for row in rows if row.own.error > 0]
    if not inexact:
        return ""
    inexact.sort(key=lambda row: (row.verdict != "differ", -row.own.relative))
    lines = [_table_row("th", "node", "value", "type", "own error", "verdict")]
    lines += [
        _table_row(
            "td",
            *(str(row.node), row.name, describe(row.ours.get())),
            *(f"{row.own.relative:.1e}", row.verdict),
        )
        for row in inexact[:_ROWS_SHOWN]
    ]
    return f"<details><summary>Largest errors</summary><table>{''.join(lines)}</table></details>"


def _table_row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
