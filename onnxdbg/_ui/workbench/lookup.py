"""Finds the values of one execution of a node: in the session's run, or else in the report's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxdbg._analysis.numerics.distances import distance
from onnxdbg._analysis.report import FindingRecord, ReportRecord, Row
from onnxdbg._engine.frames import Position
from onnxdbg._engine.step import StepRecord
from onnxdbg._engine.viewpoint import Viewpoint, outer_frame
from onnxdbg._model.address import AddressPattern
from onnxdbg._model.graph import FUNCTION, Graph
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref


def worst_row(rows: Sequence[Row]) -> Row | None:
    return max(rows, key=lambda row: (row.verdict == "differ", row.own.relative), default=None)


def home_of(graph: Graph, frame: str, name: str) -> tuple[Graph, str]:
    """The graph that defines the value `name`, as seen from `graph`, and its frame's address."""
    while graph.owner is not None and graph.role != FUNCTION:
        if name in graph.producers or name in graph.inputs or name in graph.initializers:
            break
        graph, frame = graph.owner.graph, outer_frame(frame)
    return graph, frame


class ReportIndex:
    def __init__(self, report: ReportRecord) -> None:
        self.report = report
        self.viewpoint = Viewpoint(report.execution, len(report.execution.moments) - 1)
        self.by_value = {(row.node.frame, row.name): row for row in report.rows}
        self.by_step: dict[str, list[Row]] = {}
        for row in report.rows:
            self.by_step.setdefault(row.node.address, []).append(row)
        # Comparisons that findings made in addition, such as against the optimised graph.
        rows = [f.row for f in reversed(report.findings) if f.row and f.row.sides]
        self.of_findings = {(row.node.frame, row.name): row for row in rows}

    def is_of_its_inputs(self, finding: FindingRecord) -> bool:
        """Whether the finding shows on the report's own inputs, and not only on probed ones."""
        return finding.inputs in (None, self.report.execution.inputs)

    def own_node(self, node: NodeRecord) -> NodeRecord:
        """The same node in the report's model, which may be a sorted copy of the original."""
        model = self.report.model
        op = (
            None
            if node.op.graph.model is model
            else AddressPattern(node.address).resolve(model.graph)
        )
        return NodeRecord(op, node.frame) if op else node


@dataclass(frozen=True)
class Witness:
    """One execution of a node, as recorded in one run."""

    viewpoint: Viewpoint
    node: NodeRecord

    @cached_property
    def step(self) -> StepRecord | None:
        return self.viewpoint.step_of(self.node)

    def ref(self, name: str) -> Ref | None:
        """Looks up a value. For an input, that is what the node read, even if a fork changed it."""
        if self.step is not None and name in self.step.inputs:
            return self.step.inputs[name]
        home = self.viewpoint.position_in(*home_of(self.node.op.graph, self.node.frame, name))
        return home.own(name) if home else None

    def iterations(self) -> int | None:
        """How often a loop ran its body, if the run has ended it, also beyond the cursor."""
        op, frame, execution = self.node.op, self.node.frame, self.viewpoint.execution
        whole = Viewpoint(execution, len(execution.moments) - 1)
        if whole.step_of(self.node) is None:
            return None
        last = execution.moments[whole.moment_at(op.graph, frame, op.index + 1) - 1].position
        bodies = (at.frame for at in last.stack() if at.frame.graph.owner is op)
        return next(((body.iteration or 0) + 1 for body in bodies), 0)

    def other_executions(self) -> Iterator[NodeRecord]:
        """The node's other executions: the earlier ones, latest first, and then the later ones."""
        op, (execution, cursor) = self.node.op, self.viewpoint
        here = self.viewpoint.moment_at(op.graph, self.node.frame, op.index)
        for indices in (range(here, 0, -1), range(here + 1, cursor + 1)):
            steps = (execution.moments[index].step for index in indices)
            yield from (step.node for step in steps if step is not None and step.op is op)


@dataclass(frozen=True)
class Sighting:
    """One execution of a node, as the session (`own`) and the report (`reported`) know it."""

    node: NodeRecord
    own: Witness | None
    reported: Witness | None
    index: ReportIndex | None

    @classmethod
    def of(cls, node: NodeRecord, session: Viewpoint | None, index: ReportIndex | None) -> Sighting:
        reported = Witness(index.viewpoint, index.own_node(node)) if index else None
        return cls(node, Witness(session, node) if session else None, reported, index)

    @property
    def witnesses(self) -> list[Witness]:
        return [witness for witness in (self.own, self.reported) if witness is not None]

    @property
    def step(self) -> StepRecord | None:
        return next((witness.step for witness in self.witnesses if witness.step), None)

    @cached_property
    def position(self) -> Position | None:
        """How far the node's frame has run in the session, or in the report if there is none."""
        if not self.witnesses:
            return None
        first = self.witnesses[0]
        return first.viewpoint.position_in(first.node.op.graph, first.node.frame)

    @cached_property
    def logged(self) -> dict[str, Ref]:
        """The arrays that the operator passed to its log."""
        tensors = [t for line in (self.step.log if self.step else ()) for t in line.tensors]
        return {f"log[{number}]": Ref(tensor) for number, tensor in enumerate(tensors)}

    def ref(self, name: str) -> Ref | None:
        row = self.index.by_value.get(self._key(name)) if self.index else None
        return (
            (self.own and self.own.ref(name))
            or (row and row.our_end_to_end)
            or (self.reported and self.reported.ref(name))
            or home_of(self.node.op.graph, self.node.frame, name)[0].initializers.get(name)
            or self.logged.get(name)
        )

    def comparison(self, name: str, *, of_finding: bool = False) -> Row | None:
        """The report's row for a value. None if the session has other random numbers for it."""
        if self.index is None:
            return None
        if of_finding:
            return self.index.of_findings.get(self._key(name))
        row, ref = self.index.by_value.get(self._key(name)), self.ref(name)
        if row is None or ref is None or ref is row.our_end_to_end:
            return row
        return None if distance(ref.get(), row.our_end_to_end.get()).error else row

    def most_iterations(self) -> int | None:
        """How many iterations a loop has. Until a run has ended it, that is its trip count."""
        counts = (witness.iterations() for witness in self.witnesses)
        if (count := next((n for n in counts if n is not None), None)) is not None:
            return count
        op = self.node.op
        limit = self.ref(op.inputs[0]) if op.op_type == "Loop" and op.inputs else None
        trips = limit.get() if limit else None
        if isinstance(trips, np.ndarray) and trips.size == 1 and trips.dtype.kind in "iu":
            return max(0, int(trips.item()))
        return None

    def nearest(self) -> NodeRecord | None:
        """Another execution of the node to offer, if this one's frame has not been entered."""
        if self.step is not None or self.position is not None or not self.node.frame:
            return None
        return next((node for one in self.witnesses for node in one.other_executions()), None)

    def _key(self, name: str) -> tuple[str, str]:
        return home_of(self.node.op.graph, self.node.frame, name)[1], name
