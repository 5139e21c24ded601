"""Serves one workbench: takes its requests, and sends replies and states."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from threading import Event, Lock, Timer
from typing import Any

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._session.driver import Driver
from onnxdbg._session.ownership import Activity, Ownership
from onnxdbg._ui.workbench import assets
from onnxdbg._ui.workbench.commands import Commands
from onnxdbg._ui.workbench.protocol import Announcement, Reply, Request, State
from onnxdbg._ui.workbench.queries import Queries
from onnxdbg._ui.workbench.requests import Binary, handling_of, immediate, question
from onnxdbg._ui.workbench.state import States

Send = Callable[[Reply | Announcement, list[bytes]], object]

_SECONDS_BETWEEN_STATES = 0.15


class Backend:
    """`receive` never blocks, or Pause would wait for the very run that it is meant to stop.

    Commands run in order on one thread. Questions are answered on another, also during a run.
    """

    def __init__(self, subject: Driver | ReportRecord | None, send: Send) -> None:
        self._send = send
        self._runner = ThreadPoolExecutor(1, "onnxdbg-commands")
        self._reader = ThreadPoolExecutor(1, "onnxdbg-queries")
        self._states, self._describing = States(), Lock()
        self._without_session = Ownership(Event(), self._changed)
        # Shared by the commands that are waiting or running, and set by Pause.
        self._paused = Event()
        self._own_work: Activity | None = None
        self._own_pause = self._paused
        self._state_is_due = self._beat_is_due = self._closed = False
        self._commands = (
            None if subject is None else Commands(subject, self._changed, self._progress)
        )
        if self._commands is not None:
            # The browser will ask for this as soon as it has loaded the workbench.
            self._reader.submit(self._commands.queries.outline, "", False)
        if self._ownership.activity is not None:
            self._changed()

    def receive(self, request: Request) -> None:
        method = request["method"]
        answer = partial(self._answer, request["id"])
        call = partial(self._call, method, request["params"])
        handlings = (handling_of(owner, method) for owner in (type(self), Commands, Queries))
        handling = next(filter(None, handlings), question)
        if self._closed:
            return
        if handling.kind == "command":
            self._runner.submit(answer, partial(self._run, handling.label, call, self._paused))
        elif handling.kind == "immediate":
            answer(call)
        else:
            self._reader.submit(answer, call)

    def settle(self, seconds: float) -> None:
        """Waits up to `seconds` for each thread to answer the requests that it has so far."""
        for thread in () if self._closed else (self._runner, self._reader):
            wait([thread.submit(lambda: None)], seconds)

    def close(self) -> None:
        self._closed = True
        self.stop_own_work()
        if self._commands is not None:
            self._runner.submit(self._commands.release)
        self._runner.shutdown(wait=False)
        self._reader.shutdown(wait=False, cancel_futures=True)

    def stop_own_work(self) -> None:
        if self._own_work is not None:
            self._pause_shown()

    @immediate
    def pause(self) -> None:
        """Stops the running command, whichever front end gave it, and drops those that wait."""
        self._pause_shown()
        if (original := self._original) and original.activity:
            original.pause()

    @immediate
    def asset(self, name: str) -> Binary[None]:
        return Binary(None, [assets.script(name)])

    @question
    def state(self) -> State:
        with self._describing:
            commands = self._commands
            state = self._states.of(commands.queries if commands else None, self._activity)
            return {**state, "changes": commands.changes if commands else []}

    @property
    def _ownership(self) -> Ownership:
        shown = self._commands and self._commands.shown
        return shown.ownership if isinstance(shown, Driver) else self._without_session

    @property
    def _original(self) -> Ownership | None:
        """That of the user's session, while a fork or a fix is shown in its place."""
        if (commands := self._commands) is None or commands.first is commands.shown:
            return None
        return commands.first.ownership if isinstance(commands.first, Driver) else None

    @property
    def _activity(self) -> Activity | None:
        """The work to show. A cell drives the user's session, even if that is not on show."""
        if shown := self._own_work or self._ownership.activity:
            return shown
        if activity := (original := self._original) and original.activity:
            # Its progress would be read as that of the session on show.
            label = f"{activity.label} the original session"
            return replace(activity, label=label, progress=("", 0, 0))
        return None

    def _pause_shown(self) -> None:
        paused, self._paused = self._paused, Event()
        paused.set()
        self._ownership.pause()

    def _call(self, method: str, params: dict[str, Any]) -> Any:
        commands = self._commands
        for owner in (self, commands, commands and commands.queries):
            if handling_of(type(owner), method):
                return getattr(owner, method)(**params)
        raise OnnxDbgError(
            f"There is no request {quoted(method)}." if commands else "No model is open."
        )

    def _answer(self, request_id: str, call: Callable[[], Any]) -> None:
        """Runs a request and sends its result, or its error, which would otherwise be shown
        nowhere.
        """
        try:
            reply = call()
            result, buffers = reply if isinstance(reply, Binary) else (reply, [])
            self._send({"id": request_id, "result": result}, buffers)
        except Exception as error:
            expected = isinstance(error, OnnxDbgError)
            text = str(error) if expected else f"{type(error).__name__}: {error}"
            self._send({"id": request_id, "error": text}, [])

    def _run(self, label: str, call: Callable[[], Any], paused: Event) -> Any:
        self._own_pause = paused
        try:
            with self._ownership.held(label, background=True) as self._own_work:
                # Checked only after taking the session, since that clears an earlier pause.
                return None if paused.is_set() else call()
        finally:
            self._own_work = None
            self._send_state()

    def _progress(self, stage: str, done: int, total: int) -> None:
        """Of a command that no session runs, which Pause stops here."""
        if self._own_pause.is_set():
            raise OnnxDbgError("Stopped before the work was complete.")
        if self._own_work is not None:
            self._own_work.progress = stage, done, total

    def _changed(self) -> None:
        """Sends the new state, at intervals during long work so that a quick step repaints once."""
        if self._activity is None:
            self._push_state()
        elif not self._beat_is_due:
            self._beat_is_due = True
            beat = Timer(_SECONDS_BETWEEN_STATES, self._beat)
            beat.daemon = True
            beat.start()

    def _beat(self) -> None:
        self._beat_is_due = False
        if not self._closed and self._activity:
            self._send_state()
            self._changed()

    def _push_state(self) -> None:
        """Queues a state message unless one is waiting, so a fast script cannot pile them up."""
        if not self._state_is_due and not self._closed:
            self._state_is_due = True
            self._reader.submit(self._send_state)

    def _send_state(self) -> None:
        self._state_is_due = False
        self._send({"state": self.state()}, [])
