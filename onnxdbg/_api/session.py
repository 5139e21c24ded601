"""The public classes for stepping: `Session`, `Stop`, `StackFrame` and `Breakpoint`."""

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
    """Where a session has stopped, and why. Every method that moves a session returns one."""

    @property
    def reason(self) -> Reason:
        """One of "start", "step", "breakpoint", "watch", "return", "error", "paused" and "end"."""
        return self._record.reason

    @property
    def node(self) -> Node | None:
        """The node that runs next, or the one that just set off a watch. None at the end."""
        return node_view(self._record.node)

    @property
    def error(self) -> NodeError | None:
        """The error of the node that failed, if `reason` is "error". Otherwise None."""
        error = self._record.error
        return None if error is None else view_of(NodeError, error)

    def __repr__(self) -> str:
        return repr(self._record)


class StackFrame(View[Level]):
    """One entry of `Session.stack`: the main graph, or a loop body, branch or function call."""

    @property
    def name(self) -> str:
        """The frame's name, such as `main`, `Loop[3]`, `then_branch` or a function's name."""
        return self._record.position.frame.name

    @property
    def node(self) -> Node | None:
        """The frame's current node, or None once its last node has run."""
        return node_view(self._record.node)

    @property
    def iteration(self) -> int | None:
        """The iteration of the loop, counted from 0. None if the frame is not a loop body."""
        return self._record.position.frame.iteration

    @property
    def values(self) -> Mapping[str, Value]:
        """The frame's inputs and weights, and the values that its nodes have computed so far."""
        return Values(self._record.position.own_values())

    @property
    def captured(self) -> Mapping[str, Value]:
        """The values that the frame reads from the graphs around it."""
        return Values(self._record.position.captured())

    def __repr__(self) -> str:
        return f"<Frame {printable(self.name)}: {self.node or 'at its end'}>"


class Breakpoint(View[BreakpointRecord]):
    """A breakpoint from `Session.break_at`, or a watch from `Session.watch`."""

    def __init__(self, record: BreakpointRecord, debugger: Debugger) -> None:
        super().__init__(record)
        self._debugger = debugger

    @property
    def enabled(self) -> bool:
        """Whether the session stops here. Set it to False to turn the breakpoint off."""
        return self._record.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self._debugger.enable(self._record, bool(value))

    def remove(self) -> None:
        """Removes the breakpoint from its session."""
        self._debugger.remove(self._record)

    def __str__(self) -> str:
        return self._record.text

    def __repr__(self) -> str:
        return repr(self._record)


class Session(View[Driver]):
    """A run of a model that you can step through, forwards and backwards.

    Make one with `onnxdbg.debug`. In a notebook it displays as the interactive debugger.
    `session[name]` reads a value that is in scope, and a `with` block closes the session.

    Example:
        ```python
        with onnxdbg.debug("model.onnx", "inputs.npz") as session:
            session.step()
            print(session.stop, session["edges"].shape)
        ```
    """

    @property
    def stop(self) -> Stop:
        """Where the session has stopped, and why."""
        return view_of(Stop, self._record.debugger.stop)

    @property
    def stack(self) -> list[StackFrame]:
        """The call stack: the main graph, then each body or function that the session is in."""
        return list(map(StackFrame, self._record.snapshot().stack))

    @property
    def breakpoints(self) -> list[Breakpoint]:
        """The session's breakpoints and watches."""
        debugger = self._record.debugger
        return [view_of(Breakpoint, point, debugger) for point in tuple(debugger.breakpoints)]

    @property
    def trace(self) -> Trace:
        """Every step recorded so far. Going back does not remove steps from it."""
        return Trace(self._record.trace)

    def step(self, expand: bool = False) -> Stop:
        """Runs one node. If it is a loop, a branch or a local function, steps into it instead.

        Args:
            expand: Also steps into an operator that ONNX defines as a function, such as Gelu.

        Example:
            ```python
            session = onnxdbg.debug("model.onnx", "inputs.npz")
            print(session.step().node)
            ```
        """
        return view_of(Stop, self._record.move(Debugger.step, expand))

    def next(self) -> Stop:
        """Runs one node. A loop, a branch or a function runs as a whole, as with pdb's `next`."""
        return view_of(Stop, self._record.move(Debugger.next))

    def finish(self) -> Stop:
        """Runs until the current loop, branch or function is done."""
        return view_of(Stop, self._record.move(Debugger.finish))

    def resume(self) -> Stop:
        """Runs until a breakpoint, a watch or an error stops it, or the model ends.

        Example:
            ```python
            session = onnxdbg.debug("model.onnx", "inputs.npz")
            assert session.resume().reason == "end"
            ```
        """
        return view_of(Stop, self._record.move(Debugger.resume))

    def back(self) -> Stop:
        """Goes back by one node. Nothing is computed again, so random values stay the same.

        Example:
            ```python
            session = onnxdbg.debug("model.onnx", "inputs.npz")
            session.step()
            assert session.back().node.name == "/stem/Conv"
            ```
        """
        return view_of(Stop, self._record.move(Debugger.back))

    def resume_back(self) -> Stop:
        """Goes back to the previous breakpoint or watch, or to the start."""
        return view_of(Stop, self._record.move(Debugger.resume_back))

    def goto(self, address: str | Node) -> Stop:
        """Moves forwards or backwards to a node, and stops before it.

        Args:
            address: A `Node`, an address such as `#4/body[7]/#2`, or a node's name. If the named
                node runs several times, the session goes to the first of them.

        Example:
            ```python
            session = onnxdbg.debug("model.onnx", "inputs.npz")
            session.goto("/head/Softmax")
            print(session["logits"])
            ```
        """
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
        """Sets a breakpoint, which stops the session before each node that meets all conditions.

        Args:
            where: A `Node`, the name of a node or a value, a glob, an address, a PyTorch module
                path such as `encoder.layer.2`, or a source line such as `model.py:42`.
            op_type: An operator type, such as "Conv".
            when: A function that returns true to stop. It gets the `Step` that is about to run,
                which has inputs but no outputs yet.
            iteration: An iteration of the innermost loop, counted from 0.
            hit: Which match to stop at. With 3, only the third match stops the session.

        Returns:
            The breakpoint, which you can turn off or remove.

        Example:
            ```python
            session = onnxdbg.debug("model.onnx", "inputs.npz")
            session.break_at(op_type="Conv", hit=2)
            assert session.resume().node.name == "/block/Conv"
            ```
        """
        point = self._record.break_at(_place(where), op_type, _on_records(when), iteration, hit)
        return view_of(Breakpoint, point, self._record.debugger)

    def watch(self, condition: str | Condition, where: str | Node | None = None) -> Breakpoint:
        """Sets a watch, which stops the session just after a node whose result meets a condition.

        Args:
            condition: "nan", "inf", "fp16_overflow" (too large for float16), "mismatch" (the
                second runtime disagrees), or a function that gets the `Step` and returns true.
            where: The nodes to watch, as in `break_at`. Without it, the first three conditions
                stop only at a node that creates such a value, not at those that pass it on.

        Returns:
            The watch, which you can turn off or remove.

        Example:
            ```python
            session = onnxdbg.debug("model.onnx", "inputs.npz")
            session.watch(lambda step: any(v.max() > 1 for v in step.outputs.values()))
            assert session.resume().reason == "watch"
            ```
        """
        point = self._record.watch(_on_records(condition), _place(where))
        return view_of(Breakpoint, point, self._record.debugger)

    def fork(self, values: Mapping[str, Any]) -> Session:
        """Copies the session and replaces some values in the copy, to see what they change.

        Args:
            values: The new values by name. A single number fills the whole tensor.

        Returns:
            A new session, stopped at the same node. The original session is not affected.

        Example:
            ```python
            session = onnxdbg.debug("model.onnx", "inputs.npz")
            session.goto("/head/Softmax")
            fork = session.fork({"logits": 0})
            fork.resume()
            print(fork.trace.outputs["scores"])
            ```
        """
        return Session(self._record.fork(values))

    def compare(self) -> Report:
        """Runs `onnxdbg.compare` on this session's whole run, without moving the session."""
        return Report(self._record.compare())

    def diagnose(self, *, probe: bool = False, generate: int = 0) -> Report:
        """Runs `onnxdbg.diagnose` on this session's whole run, without moving the session.

        Args:
            probe: Also tries other sizes of the dynamic dimensions, and each row of a batch alone.
            generate: For a language model, how many tokens to generate and check.

        Example:
            ```python
            session = onnxdbg.debug("model.onnx", "inputs.npz")
            report = session.diagnose()
            session.goto(report.findings[0].nodes[0])
            ```
        """
        probes, turns = as_switch("probe", probe), as_turns(generate)
        return Report(self._record.diagnose(probe=probes, generate=turns))

    def close(self) -> None:
        """Ends the session's worker processes.

        Recorded values that are in memory can still be read. Those that moved to disk are deleted,
        unless a trace, a report or a fork still needs them.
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
    """Wraps a user's function so that it gets a public `Step`. The driver checks anything else."""
    if not callable(condition):
        return condition

    @wraps(condition, updated=())
    def on_record(step: Any) -> object:
        return condition(view_of(Step, step))

    on_record.__name__ = getattr(condition, "__name__", None) or str(condition)
    return on_record
