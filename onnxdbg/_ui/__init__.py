"""The front ends. They are imported on first use, so that scripts do not pay for Jupyter's."""

import sys
from typing import Any

from onnxdbg import _display
from onnxdbg._analysis.repairing import RepairRecord
from onnxdbg._analysis.report import ReportRecord
from onnxdbg._api.session import Session
from onnxdbg._api.view import unwrap
from onnxdbg._session.driver import Driver
from onnxdbg._ui import summary


def register_magic(shell: Any) -> None:
    from onnxdbg._ui.magic import OnnxMagics

    shell.register_magics(OnnxMagics)


@_display.mimebundle.register
def _show_session(session: Session) -> _display.Bundle:
    return workbench_bundle(unwrap(session))


def workbench_bundle(subject: Driver | ReportRecord) -> _display.Bundle:
    """Builds what a notebook shows for a session or a report: the widget, where one can run.

    In Jupyter it also displays a static summary, which stays when the kernel is gone.
    """
    if not (in_jupyter() or _in_marimo()):
        return summary.static_bundle(subject)
    from onnxdbg._ui.workbench.widget import show_widget

    widget = show_widget(subject, summary.SavedSummary(subject) if in_jupyter() else None)
    data, metadata = widget._repr_mimebundle_() or ({}, {})
    return data | summary.PLACEHOLDER, metadata


@_display.html_page.register
def _report_page(report: ReportRecord) -> str:
    from onnxdbg._ui.workbench.page import report_page

    return report_page(report)


_display.html_summary.register(ReportRecord, summary.report_html)
_display.html_summary.register(RepairRecord, summary.repair_html)


def in_jupyter() -> bool:
    from IPython.core.getipython import get_ipython

    return hasattr(get_ipython(), "kernel")


def _in_marimo() -> bool:
    return "marimo" in sys.modules and bool(sys.modules["marimo"].running_in_notebook())
