"""Serves one workbench: takes its requests, and sends replies, states and progress.

extension/src/protocol.ts describes the messages.
"""

import itertools
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event, Lock, Timer, current_thread
from typing import Any

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._session.driver import Driver
from onnxdbg._ui.workbench import assets
from onnxdbg._ui.workbench.commands import Commands
from onnxdbg._ui.workbench.queries import Binary, Queries

Send = Callable[[dict[str, Any], list[bytes]], object]

_RUNNER = "onnxdbg-commands"
_SECONDS_BETWEEN_PROGRESS = 0.15
NO_SESSION: Mapping[str, Any] = {
    **dict.fromkeys(("model", "stop", "busy", "setup", "newest")),
    **dict.fromkeys(("serial", "epoch", "done", "recorded", "report"), 0),
    **dict.fromkeys(("stack", "breakpoints", "notes", "edits"), ()),
}


def report_state(report: ReportRecord) -> dict[str, Any]:
    return {"model": report.model.name, "report": 1, "recorded": len(report.steps)}


class _Version:
    """A number that changes whenever it is asked about another object than the last time."""

    def __init__(self) -> None:
        self._seen: object = None
        self._number = 0

    def of(self, subject: object) -> int:
        if subject is not self._seen:
            self._seen, self._number = subject, self._number + 1
        return 0 if subject is None else self._number


class Backend:
    """`receive` never blocks, or Pause would wait for the very run that it is meant to stop.

    Commands run in order on one thread. Questions are answered on another, also during a run.
    """

    def __init__(self, subject: Driver | ReportRecord | None, send: Send) -> None:
        self._send = send
        self._runner = ThreadPoolExecutor(1, _RUNNER)
        self._reader = ThreadPoolExecutor(1, "onnxdbg-queries")
        self._commands = Commands(subject, self._changed) if isinstance(subject, Driver) else None
        # A report is finished: it can be looked at, and takes no commands.
        self._finished = Queries(subject) if isinstance(subject, ReportRecord) else None
        self._busy: str | None = None
        # Shared by the commands that are waiting or running, and set by Pause.
        self._paused = Event()
        self._state_is_due = False
        self._describing = Lock()
        self._closed = False
        self._progress_sent = 0.0
        self._serials = itertools.count(1)
        self._epoch, self._report = _Version(), _Version()
        if self._commands is not None:
            # The browser will ask for this as soon as it has loaded the workbench.
            self._reader.submit(self._commands.queries.outline, "", False)

    def receive(self, request: Mapping[str, Any]) -> None:
        method = request.get("method", "")
        answer = partial(self._answer, request.get("id"))
        call = partial(self._call, method, request.get("params", {}))
        if self._closed:
            return
        if label := self._label_of(method):
            self._runner.submit(answer, partial(self._run, label, call, self._paused))
        elif method in ("pause", "asset", *Commands.QUICK):
            answer(call)
        else:
            self._reader.submit(answer, call)

    def close(self) -> None:
        self._closed = True
        if self._busy:
            self._pause()
        if self._commands is not None:
            self._runner.submit(self._commands.release)
        self._runner.shutdown(wait=False)
        self._reader.shutdown(wait=False, cancel_futures=True)

    def _label_of(self, method: str) -> str | None:
        return Commands.SLOW.get(method)

    def _call(self, method: str, params: Mapping[str, Any]) -> Any:
        if method == "asset":
            return Binary(None, [assets.script(**params)])
        if method == "state":
            return self._whole_state()
        if method == "pause":
            return self._pause()
        if self._finished is not None and method in Queries.METHODS:
            return getattr(self._finished, method)(**params)
        if self._commands is None:
            raise OnnxDbgError("No model is open.")
        if method in Queries.METHODS:
            return getattr(self._commands.queries, method)(**params)
        if method in (*Commands.SLOW, *Commands.QUICK):
            return getattr(self._commands, method)(**params)
        raise OnnxDbgError(f"There is no request {quoted(method)}.")

    def _answer(self, request_id: object, call: Callable[[], Any]) -> None:
        """An exception that escaped a message handler or a thread would be shown nowhere."""
        try:
            reply = call()
            result, buffers = reply if isinstance(reply, Binary) else (reply, [])
            self._send({"id": request_id, "result": result}, buffers)
        except Exception as error:
            expected = isinstance(error, OnnxDbgError)
            text = str(error) if expected else f"{type(error).__name__}: {error}"
            self._send({"id": request_id, "error": text}, [])

    def _run(self, label: str, call: Callable[[], Any], paused: Event) -> Any:
        if paused.is_set():
            return None
        session = self._commands.session if self._commands else None
        self._busy = label
        # A quick command sends one state, at its end, so that stepping repaints only once.
        announcement = Timer(_SECONDS_BETWEEN_PROGRESS, self._push_state)
        announcement.start()
        self._progress_sent = time.monotonic()
        own_progress = session.progress if session else None
        try:
            if session is not None:
                session.progress = partial(self._progress, session, paused)
            return call()
        finally:
            if session is not None and self._commands is not None:
                # A fork has taken over the callback, and must not keep it either.
                session.progress = self._commands.session.progress = own_progress
            announcement.cancel()
            self._busy = None
            self._send_state()

    def _pause(self) -> None:
        """Stops the running command, whichever front end gave it, and drops those that wait."""
        paused, self._paused = self._paused, Event()
        paused.set()
        if self._commands is not None:
            self._commands.session.debugger.pause()

    def _progress(self, session: Driver, paused: Event, stage: str, done: int, total: int) -> None:
        if paused.is_set():
            # A command that was only just starting has cleared the session's own flag.
            session.debugger.pause()
        if (now := time.monotonic()) - self._progress_sent >= _SECONDS_BETWEEN_PROGRESS:
            self._progress_sent = now
            progress = {"stage": stage, "done": done, "total": total}
            self._send({"event": "progress", "progress": progress}, [])

    def _changed(self) -> None:
        if not current_thread().name.startswith(_RUNNER):
            self._push_state()

    def _push_state(self) -> None:
        """However fast a script steps, at most one state is waiting to be sent."""
        if not self._state_is_due and not self._closed:
            self._state_is_due = True
            self._reader.submit(self._send_state)

    def _send_state(self) -> None:
        self._state_is_due = False
        self._send({"event": "state", "state": self._whole_state()}, [])

    def _whole_state(self) -> dict[str, Any]:
        with self._describing:
            return self._state()

    def _state(self) -> dict[str, Any]:
        # Read first, so that a state which is not busy is never one from the middle of a run.
        state = {**NO_SESSION, "kernel": True, "serial": next(self._serials), "busy": self._busy}
        if self._finished is not None:
            return state | report_state(self._finished.required_index().report)
        if (commands := self._commands) is None:
            return state
        session = commands.session
        versions = {
            "epoch": self._epoch.of(session.debugger.execution),
            "report": self._report.of(session.report),
        }
        return state | versions | commands.state()
