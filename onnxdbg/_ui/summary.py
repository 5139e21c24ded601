"""Static HTML for a notebook cell. It needs no script, so a saved notebook keeps it."""

from collections.abc import Iterable
from html import escape

from onnxdbg._analysis.report import ReportRecord, Row
from onnxdbg._model.values import describe
from onnxdbg._session.driver import Driver

_FINDINGS_SHOWN = 20
_ROWS_SHOWN = 8
_GOOD, _BAD = "var(--jp-success-color1, #2e7d32)", "var(--jp-error-color1, #c62828)"
_MUTED = "color:var(--jp-ui-font-color2, #666)"


def session_html(session: Driver) -> str:
    head = f"<b>{escape(session.model.name)}</b>: {escape(str(session.debugger.stop))}"
    report = report_html(session.report) if session.report else _notes(session.notes)
    hint = f'<div style="{_MUTED}">Run the cell to open the debugger.</div>'
    return f'<div class="onnxdbg-summary"><div>{head}</div>{report}{hint}</div>'


def report_html(report: ReportRecord) -> str:
    colour = _GOOD if report.ok else _BAD
    findings = "".join(
        f'<li><b>{finding.kind}</b><pre style="white-space:pre-wrap;margin:.2em 0 .8em">'
        f"{escape(str(finding))}</pre></li>"
        for finding in report.findings[:_FINDINGS_SHOWN]
    )
    if (hidden := len(report.findings) - _FINDINGS_SHOWN) > 0:
        findings += f"<li>{hidden} more are in <code>report.findings</code>.</li>"
    return (
        f'<div class="onnxdbg-summary" style="border-left:4px solid {colour};padding:.3em .9em">'
        f'<b style="color:{colour}">{report.headline}</b> in {escape(report.model.name)}'
        f'<div style="{_MUTED}">{escape(report.tally)}</div>'
        + (f'<ol aria-label="Findings">{findings}</ol>' if findings else "")
        + _notes(report.notes)
        + _largest_errors(report.rows)
        + "</div>"
    )


def _notes(notes: Iterable[str]) -> str:
    return "".join(f'<div style="{_MUTED}">Note: {escape(note)}</div>' for note in notes)


def _largest_errors(rows: Iterable[Row]) -> str:
    inexact = [row for row in rows if row.own.error > 0]
    if not inexact:
        return ""
    inexact.sort(key=lambda row: (row.verdict != "differ", -row.own.error))
    lines = [_table_row("th", "node", "value", "type", "own error", "verdict")]
    lines += [
        _table_row(
            "td",
            *(str(row.node), row.name, describe(row.ours.get())),
            *(f"{row.own.error:.1e}", row.verdict),
        )
        for row in inexact[:_ROWS_SHOWN]
    ]
    return f"<details><summary>Largest errors</summary><table>{''.join(lines)}</table></details>"


def _table_row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
