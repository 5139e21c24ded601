"""The workbench in a notebook cell."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anywidget
from IPython.core.getipython import get_ipython
from traitlets import Bool, Unicode

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._session.driver import Driver
from onnxdbg._ui.summary import SavedSummary
from onnxdbg._ui.workbench import assets, host
from onnxdbg._ui.workbench.backend import Backend
from onnxdbg._ui.workbench.protocol import Announcement, Reply

_SECONDS_FOR_A_QUICK_REPLY = 0.05
# For each cell: the execution that last showed sessions in it, and their widgets.
_shown: dict[str, tuple[str, list["Workbench"]]] = {}


class Workbench(anywidget.AnyWidget):
    """The widget. It syncs only a small loader, so a notebook that saves it stays small."""

    _esm = (assets.FOLDER / "widget.js").read_text(encoding="utf-8")
    # Whether the browser must ask for the messages that are waiting for it.
    polled = Bool().tag(sync=True)
    # The id of the static summary, which the browser hides for as long as it shows the workbench.
    summary_id = Unicode().tag(sync=True)

    def __init__(self, subject: Driver | ReportRecord, summary: SavedSummary | None) -> None:
        polled = host.drops_messages_of_threads()
        super().__init__(polled=polled, summary_id=summary.id if summary else "")
        self._summary = summary
        self._waiting: deque[Callable[[], object]] = deque()
        self._backend: Backend | None = Backend(subject, self._post)
        self.on_msg(self._receive)
        host.join(self)

    def close(self) -> None:
        if backend := getattr(self, "_backend", None):
            backend.close()
        self._backend = self._summary = None
        super().close()

    def interrupted(self) -> None:
        if self._backend is not None:
            self._backend.stop_own_work()

    def cell_ended(self) -> None:
        """Updates the summary now, since a program that runs the notebook ignores later updates."""
        self._update_summary()
        self._deliver_waiting()

    def _receive(self, widget: object, request: Any, buffers: object) -> None:
        if self._backend is not None and "method" in request:
            self._backend.receive(request)
        self._deliver_waiting()

    def _post(self, message: Reply | Announcement, buffers: list[bytes]) -> None:
        deliveries: list[Callable[[], object]] = [partial(self.send, message, buffers)]
        if "state" in message:
            deliveries.append(self._update_summary)
        if self.polled:
            self._waiting.extend(deliveries)
        else:
            for deliver in deliveries:
                deliver()

    def _deliver_waiting(self) -> None:
        if self.polled and self._backend is not None:
            self._backend.settle(_SECONDS_FOR_A_QUICK_REPLY)
            with suppress(IndexError):
                while True:
                    self._waiting.popleft()()

    def _update_summary(self) -> None:
        if summary := self._summary:
            summary.update()


def show_widget(subject: Driver | ReportRecord, summary: SavedSummary | None) -> Workbench:
    widget = Workbench(subject, summary)
    _replace_in_cell(widget)
    return widget


def _replace_in_cell(widget: Workbench) -> None:
    """Closes the widgets from the cell's previous execution.

    ipywidgets keeps every widget alive, so each rerun would otherwise leak a model's values.
    """
    request = getattr(get_ipython(), "parent_header", {})
    cell = request.get("metadata", {}).get("cellId")
    if cell is None:
        return
    execution, widgets = _shown.get(cell, ("", []))
    if execution != request["header"]["msg_id"]:
        while widgets:
            widgets.pop().close()
    _shown[cell] = request["header"]["msg_id"], [*widgets, widget]
