"""Drives one session for its front ends: the engine and the analyses behind one lock."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from threading import Event
from typing import Any, NamedTuple

from onnxdbg._analysis.comparing import compare
from onnxdbg._analysis.diagnosis import diagnose
from onnxdbg._analysis.repairing import RepairRecord, repair
from onnxdbg._analysis.report import FindingRecord, ReportRecord
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.breakpoints import BreakpointRecord, Predicate
from onnxdbg._engine.collector import fewer_collections
from onnxdbg._engine.debugger import AFTER_A_NODE, MOVING, Debugger, StopRecord
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.frames import Position
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.selection import select
from onnxdbg._engine.trace import TraceRecord, UnknownValue
from onnxdbg._engine.viewpoint import Viewpoint, node_order
from onnxdbg._errors import OnnxDbgError, listed, printable, quoted, suggestion
from onnxdbg._model.graph import Op
from onnxdbg._model.inputs import conform_to
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value
from onnxdbg._progress import Progress, ProgressOption, reporting
from onnxdbg._runtimes.failures import Interrupted
from onnxdbg._runtimes.worker.pool import WorkerPool
from onnxdbg._session.ownership import Activity, Ownership
from onnxdbg._session.watches import Mismatch, watch_condition


class Level(NamedTuple):
    """One frame of the stack. After a watch, `node` is the one that has just run."""

    position: Position
    node: NodeRecord | None


class Snapshot(NamedTuple):
    """All that a front end shows of a session. It can be taken while another thread drives."""

    activity: Activity | None
    viewpoint: Viewpoint
    stop: StopRecord
    breakpoints: tuple[BreakpointRecord, ...]
    report: ReportRecord | None
    closed: bool

    @property
    def position(self) -> Position:
        return self.viewpoint.execution.moments[self.viewpoint.cursor].position

    @property
    def stack(self) -> list[Level]:
        *outer, inner = self.position.stack()
        node = self.stop.node if self.stop.reason in AFTER_A_NODE else inner.node
        return [*(Level(position, position.node) for position in outer), Level(inner, node)]


class Driver:
    def __init__(
        self, subject: Subject, debugger: Debugger, kernels: Kernels, progress: ProgressOption
    ) -> None:
        self.model = subject.model
        self.notes = subject.inputs.notes
        # Remarks about this session only. `notes` are about its inputs, and go into a trace too.
        self.remarks: list[str] = []
        self.debugger = debugger
        self.kernels = kernels
        self._progress = progress
        # The latest comparison or diagnosis.
        self.report: ReportRecord | None = None
        self.mismatch = Mismatch(subject, subject.against, kernels) if subject.against else None
        self._subject = subject
        self._listeners: list[Callable[[], object]] = []
        self.ownership = Ownership(debugger.interrupt, self._announce)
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

    def snapshot(self) -> Snapshot:
        # The activity is read first, so that a snapshot without one is never from within a run.
        activity, breakpoints = self.ownership.activity, tuple(self.debugger.breakpoints)
        return Snapshot(activity, *self.debugger.rest, breakpoints, self.report, self._closed)

    @property
    def trace(self) -> TraceRecord:
        return TraceRecord(self.debugger.execution, self.notes)

    def move(self, command: Callable[..., StopRecord], *arguments: object) -> StopRecord:
        """Runs one of `Debugger`'s commands under the session's lock."""
        with self._command(MOVING):
            return command(self.debugger, *arguments)

    def goto(self, where: str) -> StopRecord:
        return self.move(Debugger.goto, select(self.model, where), _text_of(where))

    def run_to(self, node: NodeRecord) -> StopRecord:
        """Goes to this execution of a node or, if it does not run, to the next one that does."""
        order = node_order(node)

        def arrived(other: NodeRecord) -> bool:
            return other.op.address == node.op.address and node_order(other) >= order

        return self.move(Debugger.goto, arrived, f"{node.address} or a later iteration of it")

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
                raise OnnxDbgError(
                    f"{option} must be an integer of {least} or more, not {number!r}."
                )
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

    def enable(self, point: BreakpointRecord, enabled: bool) -> None:
        self.debugger.enable(point, enabled)

    def remove(self, point: BreakpointRecord) -> None:
        self.debugger.remove(point)

    def toggle_exception(self, point: BreakpointRecord, op: Op) -> None:
        """Takes one node out of a breakpoint that has several, or puts it back."""
        point.toggle_exception(op)
        self._announce()

    def copy_breakpoints(self, other: Driver) -> None:
        for point in map(copy, tuple(other.debugger.breakpoints)):
            if other.mismatch and point.predicate is other.mismatch:
                point.predicate = self.mismatch
            point.forget_hits()
            self.debugger.add(point)

    def fork(self, values: Mapping[str, Any], at: int | None = None) -> Driver:
        """Copies the session with some values replaced, starting at the earlier moment `at` if
        given.
        """
        if not isinstance(values, Mapping):
            raise OnnxDbgError(
                f"fork takes a mapping of name to value, not {type(values).__name__}."
            )
        with self._command("Forking"):
            changes = {n: Ref(conform_to(n, new, self.value(n))) for n, new in values.items()}
            subject = _with_own_workers(self._subject)
            kernels = subject.kernels()
            debugger = self.debugger.fork(
                changes, kernels, self.debugger.cursor if at is None else at
            )
        forked = Driver(subject, debugger, kernels, self._progress)
        forked.copy_breakpoints(self)
        if unread := [name for name in values if not debugger.position.will_read(name)]:
            forked.remarks = [f"No node will read the new {listed(unread)} from here on."]
        return forked

    def compare(self) -> ReportRecord:
        return self._analyse("Comparing", compare)

    def diagnose(self, *, probe: bool = False, generate: int = 0) -> ReportRecord:
        return self._analyse("Diagnosing", partial(diagnose, probe=probe, generate=generate))

    def repair(self, report: ReportRecord, finding: FindingRecord) -> RepairRecord:
        with self._analysing("Trying the fix") as progress:
            return repair(report, progress, only=finding, resources=self._subject.resources)

    def close(self) -> None:
        self.ownership.pause()
        with self.ownership.held("Closing"):
            self._closed = True
            self._subject.resources.workers.close()
            self.kernels.close()
            if self.mismatch is not None:
                self.mismatch.close()
            store = self._subject.resources.store
            if store.has_spilled:
                self.report = None  # which is a reader only if the user has kept it
            store.leave(self)

    def value(self, name: str) -> Value:
        position = self.debugger.position
        if not isinstance(name, str):
            raise UnknownValue(f"Look up a value by its name, not by {name!r}.")
        if ref := position.lookup(name):
            return ref.get()
        for scope in position.scopes():
            if producer := scope.frame.graph.producers.get(name):
                maker = NodeRecord(producer, scope.frame.address)
                raise UnknownValue(f"{quoted(name)} is not computed yet: {maker} makes it.")
        hint = suggestion(name, [*position.visible(), *position.frame.graph.producers])
        raise UnknownValue(f"No value {quoted(name)} is in scope.{hint}")

    def subscribe(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Calls `listener` after each change, on the thread that made it.

        Returns a function that unsubscribes it.
        """
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def __repr__(self) -> str:
        name, stop = printable(self.model.name), self.debugger.stop
        return "\n".join(
            [f"Session on {name} ({self.kernels.name}): {stop}", *self.notes, *self.remarks]
        )

    def _announce(self) -> None:
        for listener in tuple(self._listeners):
            listener()

    def _analyse(self, label: str, analysis: Callable[..., ReportRecord]) -> ReportRecord:
        with self._analysing(label) as progress:
            self.report = analysis(self._subject, self.debugger.execution, progress)
            return self.report

    @contextmanager
    def _analysing(self, label: str) -> Iterator[Progress]:
        with self._command(label) as progress:
            try:
                yield progress
            except Interrupted:
                raise OnnxDbgError("Paused before the report was complete.") from None

    @contextmanager
    def _command(self, label: str) -> Iterator[Progress]:
        with (
            self.ownership.held(label) as activity,
            reporting(False if activity.background else self._progress) as shown,
            fewer_collections(),
        ):
            if self._closed:
                raise OnnxDbgError("The session is closed. Open another with onnxdbg.debug.")

            def progress(stage: str, done: int, total: int) -> None:
                activity.progress = stage, done, total
                shown(stage, done, total)

            self.debugger.progress = progress
            yield progress


def _with_own_workers(subject: Subject) -> Subject:
    """Gives a session its own workers, so that Pause and `close` affect no other session."""
    return subject.using(workers=WorkerPool(), interrupt=Event())


def _text_of(part: object) -> str:
    return printable(getattr(part, "__name__", None) or str(part))
