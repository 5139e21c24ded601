"""Runs a graph one transition at a time, and keeps every state that it has passed through."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from threading import Lock
from typing import NamedTuple, Protocol

from onnxdbg._engine import control
from onnxdbg._engine.frames import Entry, Frame, Position
from onnxdbg._engine.step import ErrorRecord, StepRecord
from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref
from onnxdbg._progress import Progress, silent
from onnxdbg._runtimes import microsoft
from onnxdbg._runtimes.base import Outcome
from onnxdbg._runtimes.failures import Interrupted, OverLimit, RunFailure
from onnxdbg._runtimes.resources import Resources


class Unsorted(RunFailure):
    """The graph is not sorted: a node reads a value that a later node produces."""


class Leaves(Protocol):
    """Runs leaves: the nodes that the engine hands to a kernel instead of stepping into them."""

    @property
    def name(self) -> str: ...

    @property
    def resources(self) -> Resources: ...

    def overrides(self, op: Op) -> bool: ...

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome: ...


class Moment(NamedTuple):
    """A state of the run. `step` is the one that ended just before it, if any."""

    position: Position
    step: StepRecord | None = None
    steps_done: int = 0
    seconds: float = 0.0


class _StepIndex:
    """Caches the list of steps, so that a growing run's moments are not scanned again each time."""

    def __init__(self) -> None:
        self._steps: list[StepRecord] = []
        self._last_read = 0
        self._lock = Lock()

    def steps_in(self, moments: list[Moment], wanted: slice = slice(None)) -> list[StepRecord]:
        with self._lock:
            read, *fresh = moments[self._last_read :]
            self._steps[read.steps_done :] = [moment.step for moment in fresh if moment.step]
            self._last_read += len(fresh)
            return self._steps[wanted]


class Execution:
    """One run of a graph, as a list of moments.

    Each transition is committed by one append to `moments`, so none is ever half done.
    """

    def __init__(self, graph: Graph, inputs: Mapping[str, Ref], leaves: Leaves) -> None:
        self.graph = graph
        self.leaves = leaves
        self.moments = [Moment(Position(Frame(graph, inputs), 0))]
        self.error: ErrorRecord | None = None
        # The values that forks replaced during the run, each with the address where that happened.
        self.changes: tuple[tuple[str, Mapping[str, Ref]], ...] = ()
        self.step_index = _StepIndex()

    @property
    def inputs(self) -> Mapping[str, Ref]:
        return self.moments[0].position.frame.bound

    @property
    def resources(self) -> Resources:
        return self.leaves.resources

    @property
    def altered(self) -> bool:
        """Whether a fork changed values during the run, so that the inputs alone do not give it."""
        return bool(self.changes)

    @property
    def is_over_limit(self) -> bool:
        return self.error is not None and isinstance(self.error.failure, OverLimit)

    @property
    def main(self) -> Position:
        """How far the main graph has come."""
        return self.moments[-1].position.stack()[0]

    @property
    def outputs(self) -> dict[str, Ref]:
        """Those of the graph's outputs that exist so far."""
        main = self.main
        return {name: ref for name in self.graph.outputs if (ref := main.own(name))}

    @property
    def steps(self) -> list[StepRecord]:
        return self.step_index.steps_in(self.moments)

    def steps_between(self, start: int, stop: int) -> list[StepRecord]:
        return self.step_index.steps_in(self.moments, slice(start, stop))

    def branch(
        self, at: int, leaves: Leaves, changes: Mapping[str, Ref] | None = None
    ) -> Execution:
        """A run that shares this one's history up to a moment, and goes on by itself."""
        other = copy.copy(self)
        moment = self.moments[at]
        branched = moment._replace(position=moment.position.branched(changes or {}))
        other.moments = [*self.moments[:at], branched]
        other.leaves, other.error = leaves, None
        other.step_index = _StepIndex()
        only_inputs = at == 0 and all(name in self.graph.inputs for name in changes or ())
        if changes and not only_inputs:
            other.changes += ((moment.position.address, changes),)
        return other

    def copy(self, leaves: Leaves) -> Execution:
        """A copy of the run so far, with its error. It does not follow this run any further."""
        other = self.branch(len(self.moments) - 1, leaves)
        other.error = self.error
        return other

    def continued(self, leaves: Leaves) -> Execution:
        """A copy that runs on `leaves`.

        If it stopped at a limit that is now higher, it continues.
        """
        other = self.copy(leaves)
        if other.resources.limits != self.resources.limits and self.is_over_limit:
            other.error = None
        return other

    def shortened(self, length: int) -> Execution:
        """A copy that keeps only `length` moments of the last main-graph node, and the error."""
        main = self.main.index
        start = next(n for n, m in enumerate(self.moments) if m.position.stack()[0].index == main)
        other = self.branch(min(start + length, len(self.moments) - 1), self.leaves)
        other.error = self.error
        return other

    def with_expansion(self, at: int) -> Execution:
        """A copy of the run, with the steps of an operator's function inserted at moment `at`.

        The node has run already. It keeps its kernel's result, so the later steps stay valid.
        """
        detour, start = self.branch(at, self.leaves), self.moments[at]
        going = detour.advance(expand=True)
        while going and detour.moments[-1].position.frame.depth > start.position.frame.depth:
            going = detour.advance()
        if detour.error is not None:
            raise OnnxDbgError(f"The operator's function cannot be entered: {detour.error}")
        inner = detour.moments[at + 1 : -1]
        extra = inner[-1].steps_done - start.steps_done
        other = self.copy(self.leaves)
        later = [m._replace(steps_done=m.steps_done + extra) for m in other.moments[at + 1 :]]
        other.moments[at + 1 :] = inner + later
        return other

    def substitute(self, values: Mapping[str, Ref]) -> None:
        """Replaces the last step's outputs for the nodes that follow. Its record is unchanged."""
        self.moments[-1].position.frame.computed.update(values)

    def run(
        self,
        progress: Progress = silent,
        stage: str = "",
        on_step: Callable[[StepRecord], object] | None = None,
    ) -> None:
        """Advances to the end, or to an error."""
        while self.advance():
            if self.resources.interrupt.is_set():
                raise Interrupted
            if on_step is not None and (step := self.moments[-1].step):
                on_step(step)
            if progress is not silent:
                progress(stage, self.main.index, len(self.graph.ops))

    def advance(self, expand: bool = False) -> bool:
        """Records one more moment. Returns False at the end of the run, or if a node fails."""
        if self.error is not None:
            return False
        now = self.moments[-1]
        node = now.position.node
        try:
            if node is not None:
                following = self._start(now, node, expand)
            else:
                results = _results(now.position)
                frame = now.position.frame
                if frame.caller is None or frame.entry is None:
                    return False
                next_up = _controlled(frame.entry.then, results)
                following = self._follow(now, frame.caller, next_up, frame.seconds_at_call)
        except RunFailure as failure:
            culprit = now.position if node else now.position.frame.caller
            self.error = ErrorRecord(coming_step(culprit) if culprit else None, failure)
            return False
        self.moments.append(following)
        return True

    def _start(self, now: Moment, node: NodeRecord, expand: bool) -> Moment:
        op, position = node.op, now.position
        values = _gather(position, op)
        if control.has_control(op) and not self.leaves.overrides(op):
            return self._follow(
                now, position, _controlled(control.begin, op, values, self.resources), now.seconds
            )
        if expand and (function := expansion(op, values)):
            return self._follow(now, position, control.call(op, function, values), now.seconds)
        outcome = self.leaves.run(node, values)
        outputs = outcome.refs(op, self.resources.store)
        step = StepRecord(node, values, outputs, outcome.runtime, outcome.seconds, outcome.log)
        return _after(now, position, step, now.seconds + outcome.seconds)

    def _follow(
        self, now: Moment, caller: Position, next_up: control.Next, seconds_at_call: float
    ) -> Moment:
        """Enters the next body of the node at `caller`, or completes that node."""
        node = caller.node
        assert node is not None
        if isinstance(next_up, Entry):
            self._require_within_limits(caller, next_up)
            frame = _frame_for(next_up, caller, node, seconds_at_call)
            return Moment(Position(frame, 0), None, now.steps_done, now.seconds)
        names = node.op.outputs
        if any(names[len(next_up) :]):
            raise RunFailure("", f"its body gives {len(next_up)} of {len(names)} outputs")
        outputs = {name: ref for name, ref in zip(names, next_up, strict=False) if name}
        inputs, seconds = _gather(caller, node.op), now.seconds - seconds_at_call
        step = StepRecord(node, inputs, outputs, self.leaves.name, seconds, entered=True)
        return _after(now, caller, step, now.seconds)

    def _require_within_limits(self, caller: Position, entry: Entry) -> None:
        """Checks the depth and step limits. Only entering a body can make a run endless."""
        limits = self.resources.limits
        if caller.frame.depth >= limits.depth:
            cause = f"calls and bodies nest {limits.depth + 1:,} deep, as in endless recursion, "
            raise OverLimit("", cause + limits.passed("depth"))
        if len(self.moments) <= limits.steps:
            return
        # Blame the loop with the most iterations. The run may go 10% past the limit to reach that
        # loop's next iteration.
        outer = max(position.frame.iteration or 0 for position in caller.stack())
        if (entry.iteration or 0) >= outer or len(self.moments) > 1.1 * limits.steps:
            trips = (
                f" is still going after {entry.iteration:,} iterations," if entry.iteration else ""
            )
            cause = f"it{trips or ' goes on,'} {len(self.moments):,} steps into the run, "
            raise OverLimit("", cause + limits.passed("steps"))


def run_alone(node: NodeRecord, values: Mapping[str, Ref], leaves: Leaves) -> StepRecord:
    """Runs one node, with all of its body, on these values. Raises what stops it."""
    op = node.op
    run = Execution(op.graph, values, leaves)
    frame = Frame(op.graph, values, address=node.frame, computed=dict(values))
    run.moments = [Moment(Position(frame, op.index))]
    while run.advance():
        last = run.moments[-1]
        if last.position.frame is frame and last.step is not None:
            return last.step
    assert run.error is not None
    raise run.error.failure


def coming_step(position: Position) -> StepRecord | None:
    """The node at `position` with those of its inputs that exist, and no outputs yet."""
    node = position.node
    if node is None:
        return None
    return StepRecord(node, {name: ref for name in node.op.reads if (ref := position.lookup(name))})


def expansion(op: Op, values: Mapping[str, Ref]) -> Graph | None:
    if microsoft.has_body(op):
        return microsoft.body_of(op, values)
    return op.expansion([values[name].get() if name else None for name in op.inputs])


def _after(now: Moment, position: Position, step: StepRecord, seconds: float) -> Moment:
    position.frame.computed.update(step.outputs)
    return Moment(Position(position.frame, position.index + 1), step, now.steps_done + 1, seconds)


def _frame_for(entry: Entry, caller: Position, node: NodeRecord, seconds_at_call: float) -> Frame:
    graph = entry.graph
    bound = {name: ref for name, ref in zip(graph.inputs, entry.arguments, strict=False) if ref}
    iteration = "" if entry.iteration is None else f"[{entry.iteration}]"
    address = f"{node.address}/{graph.role}{iteration}/"
    return Frame(graph, bound, caller, entry, address, caller.frame.depth + 1, seconds_at_call)


def _controlled(function: Callable[..., control.Next], *arguments: object) -> control.Next:
    try:
        return function(*arguments)
    except (control.ControlError, ValueError, IndexError) as error:
        raise RunFailure("", str(error)) from error


def _gather(position: Position, op: Op) -> dict[str, Ref]:
    """Collects the values that a node reads. Raises if the graph is malformed at this node."""
    graph = op.graph
    for name in op.outputs:
        if name and (first := graph.producers[name]) is not op:
            maker = NodeRecord(first, position.frame.address)
            raise RunFailure("", f"it writes {quoted(name)}, which {maker} has already written")
        if name in position.frame.bound or name in graph.initializers:
            raise RunFailure("", f"it writes {quoted(name)}, which is already an input or a weight")
    values = {}
    for name in op.reads:
        ref = position.lookup(name)
        if ref is not None:
            values[name] = ref
        elif name in op.inputs or any(name in s.frame.graph.producers for s in position.scopes()):
            raise _missing(position, name, "it reads")
        # Otherwise a body reads it, and the node in there that does is the one to fail.
    return values


def _results(position: Position) -> list[Ref]:
    graph = position.frame.graph
    names = graph.outputs
    if graph.owner is not None and not graph.owner.roles:
        names = names[: len(graph.owner.outputs)]
    results = []
    for name in names:
        ref = position.lookup(name)
        if ref is None and name:
            raise _missing(position, name, "it has the output")
        results.append(ref or Ref(None))
    return results


def _missing(position: Position, name: str, verb: str) -> RunFailure:
    for scope in position.scopes():
        if (producer := scope.frame.graph.producers.get(name)) is not None:
            maker = NodeRecord(producer, scope.frame.address)
            return Unsorted(
                "",
                f"{verb} {quoted(name)}, which {maker} makes only later. The nodes must be sorted "
                "so that each comes after those it reads from",
            )
    hint = suggestion(name, position.visible()).removesuffix(".")
    return RunFailure("", f"{verb} {quoted(name)}, which no node, input or weight provides.{hint}")
