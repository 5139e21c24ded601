"""The stepping commands. They move a cursor through a run, and run more nodes at its end."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from onnxdbg._engine.breakpoints import BreakpointRecord
from onnxdbg._engine.execution import Execution, Leaves, coming_step, expansion
from onnxdbg._engine.frames import Position
from onnxdbg._engine.selection import Selector
from onnxdbg._engine.step import ErrorRecord
from onnxdbg._engine.viewpoint import Viewpoint
from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref
from onnxdbg._progress import Progress, silent
from onnxdbg._runtimes.failures import Interrupted

Reason: TypeAlias = Literal[
    "start", "step", "breakpoint", "watch", "return", "error", "paused", "end"
]
# The stage that a command reports while it moves the cursor.
MOVING = "Running"


@dataclass(frozen=True, repr=False)
class StopRecord:
    reason: Reason
    node: NodeRecord | None = None
    error: ErrorRecord | None = None

    def __repr__(self) -> str:
        if self.error is not None:
            return str(self.error)
        if self.node is None:
            return "At the end of the model"
        return f"{_WORDING.get(self.reason, 'Paused before')} {self.node}"


_WORDING = {
    "start": "At the start, before",
    "breakpoint": "Paused at breakpoint:",
    "watch": "Paused by a watch, after",
    "return": "Paused at the end of a body, after",
}
# At these stops the node is the one that has just run.
AFTER_A_NODE = ("watch", "return")


class Debugger:
    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.interrupt = execution.resources.interrupt
        self.breakpoints: list[BreakpointRecord] = []
        self.progress: Progress = silent
        self.on_change: Callable[[], None] = lambda: None
        # The cursor and the stop are one tuple, so an interrupt cannot leave them inconsistent.
        self._rest: tuple[int, StopRecord] = (
            0,
            StopRecord("start", execution.moments[0].position.node),
        )

    @property
    def cursor(self) -> int:
        return self._rest[0]

    @property
    def stop(self) -> StopRecord:
        return self._rest[1]

    @property
    def rest(self) -> tuple[Viewpoint, StopRecord]:
        """The viewpoint and the stop, read together since another thread may move on."""
        cursor, stop = self._rest
        return Viewpoint(self.execution, cursor), stop

    @property
    def position(self) -> Position:
        return self.execution.moments[self.cursor].position

    @property
    def steps_done(self) -> int:
        return self.execution.moments[self.cursor].steps_done

    def visible(self) -> dict[str, Ref]:
        return self.position.visible()

    def pause(self) -> None:
        """Stops the command that another thread is running, at the next node."""
        self.interrupt.set()

    def add(self, breakpoint: BreakpointRecord) -> BreakpointRecord:
        self.breakpoints.append(breakpoint)
        self.on_change()
        return breakpoint

    def enable(self, breakpoint: BreakpointRecord, enabled: bool) -> None:
        breakpoint.enabled = enabled
        self.on_change()

    def remove(self, breakpoint: BreakpointRecord) -> None:
        if breakpoint in self.breakpoints:
            self.breakpoints.remove(breakpoint)
            self.on_change()

    def step(self, expand: bool = False) -> StopRecord:
        moments, depth = self.execution.moments, self.position.frame.depth
        following = moments[self.cursor + 1].position if self.cursor + 1 < len(moments) else None
        enters = following is not None and following.frame.depth > depth
        if following is not None and enters and following.frame.is_expansion and not expand:
            return self.next()
        if following is not None and not enters and expand and self._can_expand():
            self.execution = self.execution.with_expansion(self.cursor)
            for breakpoint in self.breakpoints:
                breakpoint.forget_hits()
        return self._forward(lambda index: True, expand=expand)

    def next(self) -> StopRecord:
        depth = self.position.frame.depth
        return self._forward(lambda index: self._depth_at(index) <= depth)

    def finish(self) -> StopRecord:
        depth = self.position.frame.depth
        return self._forward(lambda index: self._depth_at(index) < depth)

    def finish_frame(self) -> StopRecord:
        """Like `finish`, but stops in the enclosing frame even if that has no node left to run."""
        depth = self.position.frame.depth
        return self._forward(lambda index: self._depth_at(index) < depth, at_ends=True)

    def resume(self) -> StopRecord:
        return self._forward(None)

    def back(self) -> StopRecord:
        return self._backward(once=True)

    def resume_back(self) -> StopRecord:
        return self._backward(once=False)

    def goto(self, selector: Selector, text: str) -> StopRecord:
        """Stops before the first execution of a node, and ignores breakpoints on the way."""

        def arrived(index: int) -> bool:
            node = self.execution.moments[index].position.node
            return node is not None and selector(node)

        before = self._rest
        if self._seek(arrived).reason == "end":
            self._rest = before
            raise OnnxDbgError(f"The run never reaches {quoted(text)} on these inputs.")
        return self.stop

    def travel(self, steps_done: int) -> StopRecord:
        """Stops before the step that has this number in the trace."""

        def arrived(index: int) -> bool:
            moment = self.execution.moments[index]
            return moment.steps_done >= steps_done and not self._enters_body(index)

        return self._seek(arrived)

    def fork(self, changes: Mapping[str, Ref], leaves: Leaves, at: int) -> Debugger:
        """A debugger on a branch of the run that starts at moment `at`, at or before the cursor."""
        other = Debugger(self.execution.branch(at, leaves, changes))
        if at == self.cursor and not self.stop.error:
            other._rest = self._rest
        else:
            node = (
                self.stop.node if at == self.cursor else other.execution.moments[at].position.node
            )
            other._rest = (at, StopRecord("step", node))
        return other

    def _forward(
        self, arrived: Callable[[int], bool] | None, expand: bool = False, at_ends: bool = False
    ) -> StopRecord:
        index, reason = self.cursor, self.stop.reason
        # At these two stops, the breakpoints on the next node have not been checked yet.
        look_here = reason == "watch" or (reason == "start" and arrived is None)
        try:
            while True:
                if not look_here:
                    if not self._has_moment(index + 1, expand):
                        return self._rest_at_tip()
                    index, expand = index + 1, False
                    if self._stops_at(index, watch=True):
                        return self._rest_at(index, "watch")
                look_here = False
                if self.execution.moments[index].position.node is None:
                    if at_ends and arrived and self._depth_at(index) and arrived(index):
                        return self._rest_at(index, "return")
                    continue
                if arrived is not None and arrived(index):
                    return self._rest_at(index, "step")
                if self._stops_at(index, watch=False):
                    return self._rest_at(index, "breakpoint")
                self._pass(index)
        except (KeyboardInterrupt, Interrupted):
            return self._paused()

    def _backward(self, once: bool) -> StopRecord:
        try:
            if not once and self.stop.reason != "watch" and self._stops_at(self.cursor, watch=True):
                return self._rest_at(self.cursor, "watch")
            for index in reversed(range(self.cursor)):
                if self.execution.moments[index].position.node is not None:
                    if once:
                        return self._rest_at(index, "step" if index else "start")
                    if self._stops_at(index, watch=False):
                        return self._rest_at(index, "breakpoint")
                    self._pass(index)
                if not once and self._stops_at(index, watch=True):
                    return self._rest_at(index, "watch")
        except (KeyboardInterrupt, Interrupted):
            return self._paused()
        return self._rest_at(0, "start")

    def _seek(self, arrived: Callable[[int], bool]) -> StopRecord:
        index, recorded = 0, len(self.execution.moments)
        try:
            while self._has_moment(index):
                if self.execution.moments[index].position.node is not None:
                    if arrived(index):
                        return self._rest_at(index, "step")
                    if index >= recorded:
                        self._pass(index)
                index += 1
        except (KeyboardInterrupt, Interrupted):
            return self._paused()
        return self._rest_at_tip()

    def _has_moment(self, index: int, expand: bool = False) -> bool:
        return index < len(self.execution.moments) or self.execution.advance(expand)

    def _stops_at(self, index: int, watch: bool) -> bool:
        return any(
            point.stops_at(self.execution.moments, index)
            for point in tuple(self.breakpoints)
            if point.enabled and point.is_watch == watch
        )

    def _pass(self, index: int) -> None:
        """Moves the cursor to a moment that has been checked, and pauses there if asked to."""
        self._rest_at(index, "paused")
        if self.interrupt.is_set():
            raise Interrupted
        self.progress(MOVING, self.position.stack()[0].index, len(self.execution.graph.ops))

    def _paused(self) -> StopRecord:
        after = self.stop.reason in AFTER_A_NODE
        return self.stop if after else self._rest_at(self.cursor, "paused")

    def _rest_at(self, index: int, reason: Reason) -> StopRecord:
        moment = self.execution.moments[index]
        node = moment.step.node if reason in AFTER_A_NODE and moment.step else moment.position.node
        self._rest = (index, StopRecord(reason, node))
        return self.stop

    def _rest_at_tip(self) -> StopRecord:
        error = self.execution.error
        stop = StopRecord("end") if error is None else StopRecord("error", error.node, error)
        self._rest = (len(self.execution.moments) - 1, stop)
        return stop

    def _depth_at(self, index: int) -> int:
        return self.execution.moments[index].position.frame.depth

    def _enters_body(self, index: int) -> bool:
        return self._has_moment(index + 1) and self.execution.moments[index + 1].step is None

    def _can_expand(self) -> bool:
        step = coming_step(self.position)
        if step is None or step.op.roles or self.stop.reason == "watch":
            return False
        return expansion(step.op, step.inputs) is not None
