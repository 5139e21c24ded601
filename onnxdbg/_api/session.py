"""What a person holds while stepping: the session, its stops, frames and breakpoints."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Self

from onnxdbg import _display
from onnxdbg._analysis.generation.prompt import as_turns
from onnxdbg._api.report import Report
from onnxdbg._api.steps import Node, NodeError, Step, Trace, node_view
from onnxdbg._api.view import View, view_of
from onnxdbg._engine.breakpoints import BreakpointRecord
from onnxdbg._engine.debugger import Debugger, Reason, StopRecord
from onnxdbg._engine.step import Values
from onnxdbg._errors import as_switch, printable
from onnxdbg._model.values import Value
from onnxdbg._session.driver import Driver, Level

Condition = Callable[[Step], object]


class Stop(View[StopRecord]):
    """Why and where a session rests: before `node`, or just after it for a watch."""

    @property
    def reason(self) -> Reason:
        return self._record.reason

    @property
    def node(self) -> Node | None:
        return node_view(self._record.node)

    @property
    def error(self) -> NodeError | None:
        error = self._record.error
        return None if error is None else view_of(NodeError, error)

    def __repr__(self) -> str:
        return repr(self._record)


class StackFrame(View[Level]):
    """One level of `Session.stack`."""

    @property
    def name(self) -> str:
        """Such as `main`, `Loop[3]`, `then_branch` or a function's name."""
        return self._record.position.frame.name

    @property
    def node(self) -> Node | None:
        """Where the frame stands. None after its last node."""
        return node_view(self._record.node)

    @property
    def iteration(self) -> int | None:
        return self._record.position.frame.iteration

    @property
    def values(self) -> Mapping[str, Value]:
        """Its inputs, its weights, and what its nodes have made so far."""
        return Values(self._record.position.own_values())

    @property
    def captured(self) -> Mapping[str, Value]:
        """What it reads from the scopes around it."""
        return Values(self._record.position.captured())

    def __repr__(self) -> str:
        return f"<Frame {printable(self.name)}: {self.node or 'at its end'}>"


class Breakpoint(View[BreakpointRecord]):
    """A breakpoint or a watch. Set `enabled` to switch it, or `remove()` it."""

    def __init__(self, record: BreakpointRecord, debugger: Debugger) -> None:
        super().__init__(record)
        self._debugger = debugger

    @property
    def enabled(self) -> bool:
        return self._record.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self._debugger.enable(self._record, bool(value))

    def remove(self) -> None:
        self._debugger.remove(self._record)

    def __str__(self) -> str:
        return self._record.text

    def __repr__(self) -> str:
        return repr(self._record)


class Session(View[Driver]):
    """A model at rest before one of its nodes. Make one with `onnxdbg.debug`.

    In a notebook it shows as the debugger's widget. `session[name]` is a value in scope.
    """

    @property
    def stop(self) -> Stop:
        """Why and where the session rests."""
        return view_of(Stop, self._record.debugger.stop)

    @property
    def stack(self) -> list[StackFrame]:
        """The frames that the session is inside, the main graph first."""
        return list(map(StackFrame, self._record.snapshot().stack))

    @property
    def breakpoints(self) -> list[Breakpoint]:
        """The breakpoints and watches."""
        debugger = self._record.debugger
        return [view_of(Breakpoint, point, debugger) for point in tuple(debugger.breakpoints)]

    @property
    def trace(self) -> Trace:
        """Every step recorded so far. Going back does not shorten it."""
        return Trace(self._record.trace)

    def step(self, expand: bool = False) -> Stop:
        """Runs one node, or enters its body. With `expand`, also enters a schema function."""
        return view_of(Stop, self._record.move(Debugger.step, expand))

    def next(self) -> Stop:
        """Runs one node, with all of its body."""
        return view_of(Stop, self._record.move(Debugger.next))

    def finish(self) -> Stop:
        """Runs until the current loop, branch or function is done."""
        return view_of(Stop, self._record.move(Debugger.finish))

    def resume(self) -> Stop:
        """Runs to the next breakpoint, watch or error, or to the end."""
        return view_of(Stop, self._record.move(Debugger.resume))

    def back(self) -> Stop:
        """Goes back by one node."""
        return view_of(Stop, self._record.move(Debugger.back))

    def resume_back(self) -> Stop:
        """Goes back to the previous breakpoint or watch, or to the start."""
        return view_of(Stop, self._record.move(Debugger.resume_back))

    def goto(self, address: str | Node) -> Stop:
        """Goes to an address, or to the first execution of a named node, in either direction."""
        return view_of(Stop, self._record.goto("" if address is None else _place(address)))

    def break_at(
        self,
        where: str | Node | None = None,
        *,
        op_type: str | None = None,
        when: Condition | None = None,
        iteration: int | None = None,
        hit: int | None = None,
    ) -> Breakpoint:
        """Stops before the nodes that meet all that is given.

        `where` is a node's or a value's name, a glob, an address, a module path or `file.py:42`.
        `when` gets the coming `Step`, without outputs. `iteration` is that of the innermost loop,
        from 0. `hit=3` stops only the third time that the rest is met.
        """
        point = self._record.break_at(_place(where), op_type, _on_records(when), iteration, hit)
        return view_of(Breakpoint, point, self._record.debugger)

    def watch(self, condition: str | Condition, where: str | Node | None = None) -> Breakpoint:
        """Stops just after a node whose step meets the condition.

        That is "nan", "inf", "fp16_overflow", "mismatch", or a function of the `Step`. Without
        `where`, the first three stop where such a value arises, and not where it is passed on.
        """
        point = self._record.watch(_on_records(condition), _place(where))
        return view_of(Breakpoint, point, self._record.debugger)

    def fork(self, values: Mapping[str, Any]) -> Session:
        """A new session at the same place, with these values replaced. This one stays as it is."""
        return Session(self._record.fork(values))

    def compare(self) -> Report:
        """Compares the whole run with the second runtime. The session stays where it is."""
        return Report(self._record.compare())

    def diagnose(self, *, probe: bool = False, generate: int = 0) -> Report:
        """Names the root cause of what is wrong with the run. The session stays where it is."""
        probes, turns = as_switch("probe", probe), as_turns(generate)
        return Report(self._record.diagnose(probe=probes, generate=turns))

    def close(self) -> None:
        """Ends the worker processes. What was recorded can still be read, if it is in memory.

        Values that moved to disk are freed, unless a trace, a report or a fork needs them.
        """
        self._record.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Value:
        return self._record.value(name)

    def __contains__(self, name: str) -> bool:
        return self._record.debugger.position.lookup(name) is not None

    def __repr__(self) -> str:
        return repr(self._record)

    def _repr_mimebundle_(self, **options: object) -> _display.Bundle:
        return _display.mimebundle(self)


def _place(where: Any) -> Any:
    return where.address if isinstance(where, Node) else where


def _on_records(condition: Any) -> Any:
    """The user's function gets a view. Anything else is for the driver to take or refuse."""
    if not callable(condition):
        return condition

    @wraps(condition, updated=())
    def on_record(step: Any) -> object:
        return condition(view_of(Step, step))

    on_record.__name__ = getattr(condition, "__name__", None) or str(condition)
    return on_record
