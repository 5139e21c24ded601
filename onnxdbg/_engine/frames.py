"""Where a run stands: a stack of frames, and the values that are visible from there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnxdbg._model.graph import FUNCTION, Graph
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref


class Entry(NamedTuple):
    """A body to run. `then` takes its results, and returns the next body or the node's outputs."""

    graph: Graph
    arguments: Sequence[Ref | None]
    then: Callable[[list[Ref]], Entry | list[Ref]]
    iteration: int | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Frame:
    """One run of one graph.

    Every position in a frame shares its `computed`. A value is visible only from positions after
    its node, so going back copies nothing, and a step that was interrupted leaves no trace.
    """

    graph: Graph
    bound: Mapping[str, Ref]
    caller: Position | None = None
    entry: Entry | None = None
    address: str = ""
    depth: int = 0
    seconds_at_call: float = 0.0
    computed: dict[str, Ref] = field(default_factory=dict)

    @property
    def iteration(self) -> int | None:
        return self.entry.iteration if self.entry else None

    @property
    def is_expansion(self) -> bool:
        """Whether this is an operator's schema function, which is entered only on request."""
        return self.graph.owner is not None and not self.graph.owner.roles

    @property
    def name(self) -> str:
        return frame_name(self.graph, self.iteration)


def frame_name(graph: Graph, iteration: int | None) -> str:
    owner = graph.owner
    if owner is None:
        return "main"
    if iteration is not None:
        return f"{owner.op_type}[{iteration}]"
    return owner.op_type if graph.role == FUNCTION else graph.role


class Position(NamedTuple):
    """A point in a frame: before its node number `index`, or after its last node."""

    frame: Frame
    index: int  # type: ignore[assignment]

    @property
    def node(self) -> NodeRecord | None:
        ops = self.frame.graph.ops
        return NodeRecord(ops[self.index], self.frame.address) if self.index < len(ops) else None

    @property
    def address(self) -> str:
        return f"{self.frame.address}#{self.index}"

    def stack(self) -> list[Position]:
        """The positions of the call stack, outermost first."""
        positions = [self]
        while (caller := positions[-1].frame.caller) is not None:
            positions.append(caller)
        return positions[::-1]

    def scopes(self) -> Iterator[Position]:
        """The scopes visible from here, innermost first. A function cannot see its caller's."""
        scope: Position | None = self
        while scope is not None:
            yield scope
            scope = None if scope.frame.graph.role == FUNCTION else scope.frame.caller

    def own(self, name: str) -> Ref | None:
        frame = self.frame
        producer = frame.graph.producers.get(name)
        if producer is not None and producer.index < self.index:
            return frame.computed.get(name)
        return frame.bound.get(name) or frame.graph.initializers.get(name)

    def lookup(self, name: str) -> Ref | None:
        return self.own(name) or next(filter(None, (s.own(name) for s in self.scopes())), None)

    def home_of(self, name: str) -> Position:
        """The scope that a visible value belongs to."""
        return next(scope for scope in self.scopes() if scope.own(name))

    def will_read(self, name: str) -> bool:
        """Whether a node that has yet to run, or a body's result, can still read this value."""
        home = self.home_of(name)
        for scope in self.scopes():
            graph = scope.frame.graph
            # An outer scope's current node has already begun. The inner scopes cover what is left
            # of it.
            first = scope.index if scope is self else scope.index + 1
            if scope is not home and scope.frame.iteration is not None:
                first = 0
            returned = name in graph.outputs and graph.owner is not None
            if returned or any(op.index >= first for op in graph.consumers.get(name, ())):
                return True
            if scope is home:
                break
        return False

    def own_values(self) -> dict[str, Ref]:
        frame = self.frame
        made = (name for op in frame.graph.ops[: self.index] for name in op.outputs)
        names = (*frame.bound, *frame.graph.initializers, *made)
        return {name: ref for name in names if (ref := self.own(name))}

    def visible(self) -> dict[str, Ref]:
        values: dict[str, Ref] = {}
        for scope in reversed(list(self.scopes())):
            values |= scope.own_values()
        return values

    def captured(self) -> dict[str, Ref]:
        """What the frame reads from the scopes around it."""
        graph, caller = self.frame.graph, self.frame.caller
        if caller is None or graph.role == FUNCTION:
            return {}
        reads = (*(name for op in graph.ops for name in op.reads), *graph.outputs)
        own = {*graph.inputs, *graph.initializers, *graph.producers}
        return {name: ref for name in reads if name not in own and (ref := caller.lookup(name))}

    def branched(self, changes: Mapping[str, Ref]) -> Position:
        """Copies the stack's frames with `changes` applied, for a fork. The values are shared."""
        owners = {name: self.home_of(name).frame for name in changes}
        caller = None
        for frame, index in self.stack():
            computed, bound = dict(frame.computed), dict(frame.bound)
            for name, owner in owners.items():
                if owner is frame:
                    producer = frame.graph.producers.get(name)
                    (computed if producer and producer.index < index else bound)[name] = changes[
                        name
                    ]
            caller = Position(replace(frame, caller=caller, bound=bound, computed=computed), index)
        assert caller is not None
        return caller
