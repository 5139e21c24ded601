"""Drives one session for its front ends: the engine and the analyses behind one lock."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from threading import Event, RLock
from typing import Any, NamedTuple

from onnxdbg._analysis.comparing import compare
from onnxdbg._analysis.diagnosis import diagnose
from onnxdbg._analysis.report import ReportRecord
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.breakpoints import BreakpointRecord, Predicate
from onnxdbg._engine.collector import fewer_collections
from onnxdbg._engine.debugger import Debugger, StopRecord
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.frames import Position
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.selection import select
from onnxdbg._engine.trace import TraceRecord, UnknownValue
from onnxdbg._errors import OnnxDbgError, printable, quoted, suggestion
from onnxdbg._model.inputs import conform_to
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value
from onnxdbg._progress import Progress, ProgressOption, reporting
from onnxdbg._runtimes.failures import Interrupted
from onnxdbg._runtimes.worker.pool import WorkerPool
from onnxdbg._session.watches import Mismatch, watch_condition


class Level(NamedTuple):
    """One frame of the stack. After a watch, `node` is the one that has just run."""

    position: Position
    node: NodeRecord | None


class Driver:
    def __init__(
        self, subject: Subject, debugger: Debugger, kernels: Kernels, progress: ProgressOption
    ) -> None:
        self.model = subject.model
        self.notes = subject.inputs.notes
        self.debugger = debugger
        self.kernels = kernels
        self.progress = progress
        # The latest comparison or diagnosis.
        self.report: ReportRecord | None = None
        self.mismatch = Mismatch(subject, subject.against, kernels) if subject.against else None
        self._subject = subject
        self._listeners: list[Callable[[], object]] = []
        self._lock = RLock()
        self._closed = False
        debugger.on_change = self._announce
        subject.resources.store.join(self)

    @classmethod
    def open(
        cls, subject: Subject, progress: ProgressOption, recorded: Execution | None = None
    ) -> Driver:
        subject = _with_own_workers(subject)
        kernels = subject.kernels()
        execution = recorded.continued(kernels) if recorded else subject.execution(kernels)
        return cls(subject, Debugger(execution), kernels, progress)

    @property
    def stack(self) -> list[Level]:
        *outer, inner = self.debugger.position.stack()
        stop = self.debugger.stop
        node = stop.node if stop.reason == "watch" else inner.node
        return [*(Level(position, position.node) for position in outer), Level(inner, node)]

    @property
    def trace(self) -> TraceRecord:
        return TraceRecord(self.debugger.execution, self.notes)

    def move(self, command: Callable[..., StopRecord], *arguments: object) -> StopRecord:
        """Gives one of `Debugger`'s commands."""
        with self._command():
            return command(self.debugger, *arguments)

    def goto(self, where: str) -> StopRecord:
        return self.move(Debugger.goto, select(self.model, where), _text_of(where))

    def break_at(
        self,
        where: str | None = None,
        op_type: str | None = None,
        when: Predicate | None = None,
        iteration: int | None = None,
        hit: int | None = None,
    ) -> BreakpointRecord:
        if where is None and op_type is None and when is None and iteration is None:
            raise OnnxDbgError("Say where to break: a name, op_type= or when=.")
        if not (when is None or callable(when)):
            raise OnnxDbgError(f"when takes a function of the coming step, not {when!r}.")
        for option, number, least in (("iteration", iteration, 0), ("hit", hit, 1)):
            if not (number is None or (isinstance(number, int) and number >= least)):
                raise OnnxDbgError(f"{option} is a whole number from {least}, not {number!r}.")
        selector = select(self.model, where, op_type)
        parts = {
            "": where,
            "op_type ": op_type,
            "when ": when,
            "iteration ": iteration,
            "hit ": hit,
        }
        text = ", ".join(key + _text_of(part) for key, part in parts.items() if part is not None)
        point = BreakpointRecord(text, selector, when, iteration=iteration, hit=hit)
        return self.debugger.add(point)

    def watch(self, condition: str | Predicate, where: str | None = None) -> BreakpointRecord:
        given = set(self.debugger.execution.inputs.values())
        predicate = watch_condition(condition, self.mismatch, given, only_new=where is None)
        text = _text_of(condition) + ("" if where is None else f" at {_text_of(where)}")
        selector = select(self.model, where)
        return self.debugger.add(BreakpointRecord(text, selector, predicate, is_watch=True))

    def fork(self, values: Mapping[str, Any]) -> Driver:
        if not isinstance(values, Mapping):
            raise OnnxDbgError(
                f"fork takes a mapping of name to value, not {type(values).__name__}."
            )
        with self._command():
            changes = {n: Ref(conform_to(n, new, self.value(n))) for n, new in values.items()}
            subject = _with_own_workers(self._subject)
            kernels = subject.kernels()
            debugger = self.debugger.fork(changes, kernels)
        forked = Driver(subject, debugger, kernels, self.progress)
        for breakpoint in debugger.breakpoints:
            if self.mismatch and breakpoint.predicate is self.mismatch:
                breakpoint.predicate = forked.mismatch
        return forked

    def compare(self) -> ReportRecord:
        return self._analyse(compare)

    def diagnose(self, *, probe: bool = False) -> ReportRecord:
        return self._analyse(partial(diagnose, probe=probe))

    def close(self) -> None:
        self.debugger.pause()
        with self._lock:
            self._closed = True
            self._subject.resources.workers.close()
            self.kernels.close()
            if self.mismatch is not None:
                self.mismatch.close()
            store = self._subject.resources.store
            if store.has_spilled:
                self.report = None  # which is a reader only if the user has kept it
            store.leave(self)
        self._announce()

    def value(self, name: str) -> Value:
        position = self.debugger.position
        if not isinstance(name, str):
            raise UnknownValue(f"Values go by name, not by {name!r}.")
        if ref := position.lookup(name):
            return ref.get()
        for scope in position.scopes():
            if producer := scope.frame.graph.producers.get(name):
                maker = NodeRecord(producer, scope.frame.address)
                raise UnknownValue(f"{quoted(name)} is not computed yet: {maker} makes it.")
        hint = suggestion(name, [*position.visible(), *position.frame.graph.producers])
        raise UnknownValue(f"No value {quoted(name)} is in scope.{hint}")

    def subscribe(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Calls `listener` after every change, on the thread that made it. Returns its undoing."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def __repr__(self) -> str:
        name, stop = printable(self.model.name), self.debugger.stop
        return "\n".join([f"Session on {name} ({self.kernels.name}): {stop}", *self.notes])

    def _announce(self) -> None:
        for listener in tuple(self._listeners):
            listener()

    def _analyse(self, analysis: Callable[..., ReportRecord]) -> ReportRecord:
        with self._command() as progress:
            try:
                self.report = analysis(self._subject, self.debugger.execution, progress)
            except Interrupted:
                raise OnnxDbgError("Paused before the report was complete.") from None
            return self.report

    @contextmanager
    def _command(self) -> Iterator[Progress]:
        try:
            with self._lock, reporting(self.progress) as progress, fewer_collections():
                if self._closed:
                    raise OnnxDbgError("The session is closed. Open another with onnxdbg.debug.")
                self.debugger.interrupt.clear()
                self.debugger.progress = progress
                yield progress
        finally:
            self._announce()


def _with_own_workers(subject: Subject) -> Subject:
    """So that Pause and `close` reach this session alone."""
    return subject.using(workers=WorkerPool(), interrupt=Event())


def _text_of(part: object) -> str:
    return printable(getattr(part, "__name__", None) or str(part))
