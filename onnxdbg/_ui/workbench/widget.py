"""The workbench in a notebook cell."""

from typing import Any

import anywidget
from IPython.core.getipython import get_ipython

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._session.driver import Driver
from onnxdbg._ui.workbench import assets
from onnxdbg._ui.workbench.backend import Backend

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# For each cell: the execution that last showed sessions in it, and their widgets.
_shown: dict[str, tuple[str, list["Workbench"]]] = {}


class Workbench(anywidget.AnyWidget):
    """Its synced state is only a small loader, so a notebook that saves it stays small."""

    _esm = (assets.FOLDER / "widget.js").read_text(encoding="utf-8")

    def __init__(self, subject: Driver | ReportRecord) -> None:
        super().__init__()
        self._backend: Backend | None = Backend(subject, self.send)
        self.on_msg(self._receive)

    def close(self) -> None:
        if backend := getattr(self, "_backend", None):
            backend.close()
        self._backend = None
        super().close()

    def _receive(self, widget: object, request: dict[str, Any], buffers: object) -> None:
        if self._backend is not None:
            self._backend.receive(request)


def widget_mimebundle(subject: Driver | ReportRecord) -> dict[str, Any]:
    widget = Workbench(subject)
    _replace_in_cell(widget)
    return {_WIDGET_VIEW: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}}


def _replace_in_cell(widget: Workbench) -> None:
    """ipywidgets keeps every widget, so each rerun of a cell would keep one more model's values."""
    request = getattr(get_ipython(), "parent_header", {})
    cell = request.get("metadata", {}).get("cellId")
    if cell is None:
        return
    execution, widgets = _shown.get(cell, ("", []))
    if execution != request["header"]["msg_id"]:
        while widgets:
            widgets.pop().close()
    _shown[cell] = request["header"]["msg_id"], [*widgets, widget]
