"""Looks up any execution of a node in a run, up to a given moment."""

import re
from bisect import bisect_right
from typing import NamedTuple, TypeAlias

from onnxdbg._engine.execution import Execution, Moment
from onnxdbg._engine.frames import Position
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.graph import Graph
from onnxdbg._model.node import NodeRecord

# A sort key: the iteration and node index at each depth. It increases along the run, so moments can
# be found by bisection.
Order: TypeAlias = list[tuple[int, int]]
_BODY = re.compile(r"#[0-9]+/[^/\[]*(?:\[([0-9]+)\])?/")


def iterations_in(frame: str) -> list[int | None]:
    """The iteration of each body in a frame's address, outermost first. None if not a loop."""
    return [int(number) if number else None for number in _BODY.findall(frame)]


def outer_frame(frame: str) -> str:
    return frame[: max(0, frame.rfind("#"))]


def order_of(graph: Graph, frame: str, index: int) -> Order:
    order = []
    for iteration in reversed(iterations_in(frame)):
        assert graph.owner is not None
        order.append((iteration or 0, index))
        index, graph = graph.owner.index, graph.owner.graph
    return [(0, index), *reversed(order)]


def node_order(node: NodeRecord) -> Order:
    return order_of(node.op.graph, node.frame, node.op.index)


def _moment_order(moment: Moment) -> Order:
    return [(frame.iteration or 0, index) for frame, index in moment.position.stack()]


class Viewpoint(NamedTuple):
    """A run as it was at the moment `cursor`, without what came later."""

    execution: Execution
    cursor: int

    def moment_at(self, graph: Graph, frame: str, index: int) -> int:
        """The moment before that node, or else the last one that comes earlier."""
        order, moments = order_of(graph, frame, index), self.execution.moments
        return bisect_right(moments, order, hi=self.cursor + 1, key=_moment_order) - 1

    def position_in(self, graph: Graph, frame: str) -> Position | None:
        """How far a frame has come. None if it has not been entered."""
        latest = self.execution.moments[self.moment_at(graph, frame, len(graph.ops))].position
        return next((p for p in latest.stack() if p.frame.address == frame), None)

    def step_of(self, node: NodeRecord) -> StepRecord | None:
        after = self.moment_at(node.op.graph, node.frame, node.op.index + 1)
        step = self.execution.moments[after].step
        return step if step is not None and step.node.address == node.address else None
