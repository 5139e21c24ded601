"""The front ends. They are imported on first use, so that scripts do not pay for Jupyter's."""

from typing import Any

from onnxdbg import _display
from onnxdbg._analysis.report import ReportRecord
from onnxdbg._api.session import Session
from onnxdbg._api.view import unwrap
from onnxdbg._session.driver import Driver
from onnxdbg._ui import summary


def register_magic(shell: Any) -> None:
    from onnxdbg._ui.magic import OnnxMagics

    shell.register_magics(OnnxMagics)


@_display.mimebundle.register
def _show_session(session: Session) -> dict[str, Any]:
    return _with_widget(unwrap(session), summary.session_html(unwrap(session)))


@_display.mimebundle.register
def _browse_report(report: ReportRecord) -> dict[str, Any]:
    return _with_widget(report, summary.report_html(report))


def _with_widget(subject: Driver | ReportRecord, html: str) -> dict[str, Any]:
    static = {"text/plain": str(subject), "text/html": html}
    if not can_show_widgets():
        return static
    from onnxdbg._ui.workbench.widget import widget_mimebundle

    return {**widget_mimebundle(subject), **static}


@_display.html_page.register
def _report_page(report: ReportRecord) -> str:
    from onnxdbg._ui.workbench.page import report_page

    return report_page(report)


_display.html_summary.register(ReportRecord, summary.report_html)


def can_show_widgets() -> bool:
    from IPython.core.getipython import get_ipython

    return hasattr(get_ipython(), "kernel")
