"""Finds the values that a node of the drawing stands for: in scope, in the trace or in a report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from onnxdbg._analysis.numerics.distances import distance
from onnxdbg._analysis.report import ReportRecord, Row
from onnxdbg._engine.frames import Position
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.graph import FUNCTION, Graph, Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref


def worst_row(rows: Sequence[Row]) -> Row | None:
    return max(rows, key=lambda row: (row.verdict == "differ", row.own.error), default=None)


class ReportIndex:
    def __init__(self, report: ReportRecord) -> None:
        self.report = report
        self.steps = set(report.steps)
        self.by_value = {(row.node.frame, row.name): row for row in report.rows}
        self.by_step: dict[str, list[Row]] = {}
        for row in report.rows:
            self.by_step.setdefault(row.node.address, []).append(row)
        # Of a node's executions, the one with a finding matters most, and else the last.
        nodes = [row.node for row in report.rows]
        nodes += [node for finding in reversed(report.findings) for node in finding.nodes]
        self.frames = {node.op.address: node.frame for node in nodes}


@dataclass(frozen=True)
class Sighting:
    """One execution of a node, as far as it is known."""

    node: NodeRecord
    position: Position | None
    step: StepRecord | None
    index: ReportIndex | None

    @classmethod
    def of(
        cls,
        op: Op,
        stack: Sequence[Position],
        steps: Sequence[StepRecord],
        index: ReportIndex | None,
    ) -> Sighting:
        """The execution in a frame that is under way, else the latest, else the report's."""
        position = next((p for p in reversed(stack) if p.frame.graph is op.graph), None)
        earlier = (step for step in reversed(steps) if step.op is op)
        step = next(earlier, None) if position is None or op.index < position.index else None
        if position is not None:
            frame = position.frame.address
        elif step is not None:
            frame = step.node.frame
        else:
            frame = index.frames.get(op.address, "") if index else ""
        return cls(NodeRecord(op, frame), position, step, index)

    @cached_property
    def logged(self) -> dict[str, Ref]:
        """The arrays that the operator passed to its log."""
        tensors = [t for line in (self.step.log if self.step else ()) for t in line.tensors]
        return {f"log[{number}]": Ref(tensor) for number, tensor in enumerate(tensors)}

    def ref(self, name: str) -> Ref | None:
        graph, _ = self._home(name)
        step, row = self.step, self._row(name)
        return (
            (step and (step.outputs.get(name) or step.inputs.get(name)))
            or (self.position and self.position.lookup(name))
            or (row and row.our_end_to_end)
            or graph.initializers.get(name)
            or self.logged.get(name)
        )

    def comparison(self, name: str) -> Row | None:
        """The report's row, unless a random node has since given the session another value."""
        row, ref = self._row(name), self.ref(name)
        if row is None or ref is None or (self.index and self.step in self.index.steps):
            return row
        return None if distance(ref.get(), row.our_end_to_end.get()).error else row

    def _row(self, name: str) -> Row | None:
        return self.index.by_value.get((self._home(name)[1], name)) if self.index else None

    def _home(self, name: str) -> tuple[Graph, str]:
        """The graph that defines a name, and the address of its frame."""
        graph, frame = self.node.op.graph, self.node.frame
        while graph.owner is not None and graph.role != FUNCTION:
            if name in graph.producers or name in graph.inputs or name in graph.initializers:
                break
            graph, frame = graph.owner.graph, frame[: max(0, frame.rfind("#"))]
        return graph, frame
