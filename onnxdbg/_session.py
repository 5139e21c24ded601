"""What a person holds: the engine and the analyses behind one object."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from threading import Event, RLock
from typing import Any, Self

from onnxdbg import _display
from onnxdbg._analysis.comparison import compare
from onnxdbg._analysis.conditions import watch_condition
from onnxdbg._analysis.diagnosis import diagnose
from onnxdbg._analysis.judge import Judge
from onnxdbg._analysis.report import Report
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.breakpoints import Breakpoint, Predicate
from onnxdbg._engine.collector import fewer_collections
from onnxdbg._engine.debugger import Debugger, Stop
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.selection import select
from onnxdbg._engine.stack import StackFrame
from onnxdbg._engine.trace import Trace, UnknownValue
from onnxdbg._errors import OnnxDbgError, printable, quoted, suggestion
from onnxdbg._model.inputs import conform_to
from onnxdbg._model.node import Node
from onnxdbg._model.values import Ref, Value
from onnxdbg._progress import Progress, ProgressOption, reporting
from onnxdbg._runtimes.base import Interrupted
from onnxdbg._runtimes.dump import Dump


class Session:
    """A model at rest before one of its nodes. Make one with `onnxdbg.debug`.

    In a notebook it shows as the debugger's widget. `session[name]` is a value in scope.
    """

    def __init__(
        self, subject: Subject, debugger: Debugger, kernels: Kernels, progress: ProgressOption
    ) -> None:
        self._subject = subject
        self._model = subject.model
        self._notes = subject.inputs.notes
        self._debugger = debugger
        self._kernels = kernels
        self._judge = Judge(subject, debugger.interrupt)
        self._progress = progress
        self._report: Report | None = None
        self._listeners: list[Callable[[], object]] = []
        self._lock = RLock()
        self._closed = False
        debugger.on_change = self._announce
        self._model.store.join(self)

    @classmethod
    def _open(
        cls, subject: Subject, progress: ProgressOption, recorded: Execution | None = None
    ) -> Session:
        interrupt = Event()
        kernels = subject.kernels(interrupt)
        execution = recorded.continued(kernels) if recorded else subject.execution(kernels)
        return cls(subject, Debugger(execution, interrupt), kernels, progress)

    @property
    def stop(self) -> Stop:
        """Why and where the session rests."""
        return self._debugger.stop

    @property
    def stack(self) -> list[StackFrame]:
        """The frames that the session is inside, the main graph first."""
        *outer, inner = self._debugger.position.stack()
        node = self.stop.node if self.stop.reason == "watch" else inner.node
        return [
            *(StackFrame(position, position.node) for position in outer),
            StackFrame(inner, node),
        ]

    @property
    def breakpoints(self) -> list[Breakpoint]:
        """The breakpoints and watches."""
        return list(self._debugger.breakpoints)

    @property
    def trace(self) -> Trace:
        """Every step recorded so far. Going back does not shorten it."""
        return Trace(self._debugger.execution, self._notes)

    def step(self, expand: bool = False) -> Stop:
        """Runs one node, or enters its body. With `expand`, also enters a schema function."""
        with self._command():
            return self._debugger.step(expand)

    def next(self) -> Stop:
        """Runs one node, with all of its body."""
        with self._command():
            return self._debugger.next()

    def finish(self) -> Stop:
        """Runs until the current loop, branch or function is done."""
        with self._command():
            return self._debugger.finish()

    def resume(self) -> Stop:
        """Runs to the next breakpoint, watch or error, or to the end."""
        with self._command():
            return self._debugger.resume()

    def back(self) -> Stop:
        """Goes back by one node."""
        with self._command():
            return self._debugger.back()

    def resume_back(self) -> Stop:
        """Goes back to the previous breakpoint or watch, or to the start."""
        with self._command():
            return self._debugger.resume_back()

    def goto(self, address: str | Node) -> Stop:
        """Goes to an address, or to the first execution of a named node, in either direction."""
        selector = select(self._model, "" if address is None else address)
        with self._command():
            return self._debugger.goto(selector, _text_of(address))

    def break_at(
        self,
        where: str | Node | None = None,
        *,
        op_type: str | None = None,
        when: Predicate | None = None,
        iteration: int | None = None,
        hit: int | None = None,
    ) -> Breakpoint:
        """Stops before the nodes that meet all that is given.

        `where` is a node's or a value's name, a glob, an address, a module path or `file.py:42`.
        `when` gets the coming `Step`, without outputs. `iteration` is that of the innermost loop,
        from 0. `hit=3` stops only the third time that the rest is met.
        """
        if where is None and op_type is None and when is None and iteration is None:
            raise OnnxDbgError("Say where to break: a name, op_type= or when=.")
        if not (when is None or callable(when)):
            raise OnnxDbgError(f"when takes a function of the coming step, not {when!r}.")
        for option, number, least in (("iteration", iteration, 0), ("hit", hit, 1)):
            if not (number is None or (isinstance(number, int) and number >= least)):
                raise OnnxDbgError(f"{option} is a whole number from {least}, not {number!r}.")
        selector = select(self._model, where, op_type)
        parts = {
            "": where,
            "op_type ": op_type,
            "when ": when,
            "iteration ": iteration,
            "hit ": hit,
        }
        text = ", ".join(key + _text_of(part) for key, part in parts.items() if part is not None)
        return self._debugger.add(Breakpoint(text, selector, when, iteration=iteration, hit=hit))

    def watch(self, condition: str | Predicate, where: str | Node | None = None) -> Breakpoint:
        """Stops just after a node whose step meets the condition.

        That is "nan", "inf", "fp16_overflow", "mismatch", or a function of the `Step`. Without
        `where`, the first three stop where such a value arises, and not where it is passed on.
        """
        if condition == "mismatch" and isinstance(self._subject.against, Dump):
            raise OnnxDbgError("A dump cannot be watched. compare() names the nodes that differ.")
        given = set(self._debugger.execution.inputs.values())
        predicate = watch_condition(condition, self._judge, given, only_new=where is None)
        text = _text_of(condition) + ("" if where is None else f" at {_text_of(where)}")
        selector = select(self._model, where)
        return self._debugger.add(Breakpoint(text, selector, predicate, is_watch=True))

    def fork(self, values: Mapping[str, Any]) -> Session:
        """A new session at the same place, with these values replaced. This one stays as it is."""
        if not isinstance(values, Mapping):
            raise OnnxDbgError(
                f"fork takes a mapping of name to value, not {type(values).__name__}."
            )
        with self._command():
            changes = {name: Ref(conform_to(name, new, self[name])) for name, new in values.items()}
            interrupt = Event()
            kernels = self._subject.kernels(interrupt)
            debugger = self._debugger.fork(changes, kernels, interrupt)
        forked = Session(self._subject, debugger, kernels, self._progress)
        for breakpoint in debugger.breakpoints:
            if isinstance(breakpoint._predicate, Judge):
                breakpoint._predicate = forked._judge
        return forked

    def compare(self) -> Report:
        """Compares the whole run with the second runtime. The session stays where it is."""
        return self._analyse(compare)

    def diagnose(self) -> Report:
        """Names the root cause of what is wrong with the run. The session stays where it is."""
        return self._analyse(diagnose)

    def close(self) -> None:
        """Ends the worker processes. What was recorded can still be read, if it is in memory.

        Values that moved to disk are freed, unless a trace, a report or a fork needs them.
        """
        self._debugger.pause()
        with self._lock:
            self._closed = True
            self._kernels.close()
            self._judge.close()
            store = self._model.store
            if store.has_spilled:
                self._report = None  # which is a reader only if the user has kept it
            store.leave(self)
        self._announce()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Value:
        position = self._debugger.position
        if not isinstance(name, str):
            raise UnknownValue(f"Values go by name, not by {name!r}.")
        if ref := position.lookup(name):
            return ref.get()
        for scope in position.scopes():
            if producer := scope.frame.graph.producers.get(name):
                maker = Node(producer, scope.frame.address)
                raise UnknownValue(f"{quoted(name)} is not computed yet: {maker} makes it.")
        hint = suggestion(name, [*position.visible(), *position.frame.graph.producers])
        raise UnknownValue(f"No value {quoted(name)} is in scope.{hint}")

    def __contains__(self, name: str) -> bool:
        return self._debugger.position.lookup(name) is not None

    def __repr__(self) -> str:
        head = f"Session on {printable(self._model.name)} ({self._kernels.name}): {self.stop}"
        return "\n".join([head, *self._notes])

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        return _display.mimebundle(self)

    def _subscribe(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Calls `listener` after every change, on the thread that made it. Returns its undoing."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def _announce(self) -> None:
        for listener in tuple(self._listeners):
            listener()

    def _analyse(self, analysis: Callable[..., Report]) -> Report:
        with self._command() as progress:
            debugger = self._debugger
            try:
                self._report = analysis(
                    self._subject, debugger.execution, debugger.interrupt, progress
                )
            except Interrupted:
                raise OnnxDbgError("Paused before the report was complete.") from None
            return self._report

    @contextmanager
    def _command(self) -> Iterator[Progress]:
        try:
            with self._lock, reporting(self._progress) as progress, fewer_collections():
                if self._closed:
                    raise OnnxDbgError("The session is closed. Open another with onnxdbg.debug.")
                self._debugger.interrupt.clear()
                self._debugger.progress = progress
                yield progress
        finally:
            self._announce()


def _text_of(part: object) -> str:
    if isinstance(part, Node):
        return part.address
    return printable(getattr(part, "__name__", None) or str(part))
