"""Answers the browser's questions. Nothing here changes a session or waits for its owner."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.viewpoint import Viewpoint
from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model.graph import Graph, Model
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref
from onnxdbg._session.driver import Driver
from onnxdbg._ui.workbench import details, figures, planes, tensors
from onnxdbg._ui.workbench.lookup import ReportIndex, Sighting, home_of
from onnxdbg._ui.workbench.outline import find_graph, graph_key, outline
from onnxdbg._ui.workbench.protocol import (
    Cells,
    Check,
    NodeDetails,
    Outline,
    Plane,
    Region,
    Report,
    Source,
    StepFacts,
    Summary,
    Tile,
    ValueList,
    View,
)
from onnxdbg._ui.workbench.requests import Binary, question
from onnxdbg._ui.workbench.views import Versions, views_of

Item = TypeVar("Item")

_SECONDS_A_PAGE, _LONGEST_PAGE = 0.1, 4000
_MOST_VALUES = 40
# Functions that call one another can have more bodies than anyone could search.
_MOST_GRAPHS = 200
_HIDDEN = "The session is in a function, which cannot see this value. Finish that to edit it."


class Queries:
    """The read-only requests of the browser, for a session or for a report without one."""

    def __init__(self, subject: Driver | ReportRecord) -> None:
        self.subject = subject
        self.model: Model = subject.model
        self._index: ReportIndex | None = None
        self._outlines: dict[tuple[Graph, bool], Outline] = {}
        self.known_graphs = {graph_key(graph): graph for graph in _graphs_of(self.model)}

    @question
    def graphs(self) -> list[str]:
        return list(self.known_graphs)[:_MOST_GRAPHS]

    @question
    def outline(self, graph: str, arithmetic: bool) -> Outline:
        key = self.graph(graph), arithmetic
        if key not in self._outlines:
            self._outlines[key] = outline(key[0], fold_arithmetic=not arithmetic)
        return self._outlines[key]

    @question
    def steps(self, start: int) -> list[StepFacts]:
        steps = self._execution().steps_between(start, start + _LONGEST_PAGE)
        return _page(map(figures.step_figures, steps))

    @question
    def report(self) -> Report:
        return figures.report_figures(self.required_index())

    @question
    def checks(self, start: int) -> list[Check]:
        index = self.required_index()
        steps = list(index.by_step.values())[start : start + _LONGEST_PAGE]
        return _page(figures.check_figures(rows, index.report.providers) for rows in steps)

    @question
    def node(self, graph: str, index: int, frame: str) -> NodeDetails:
        return details.node_details(self.sighting(graph, index, frame))

    @question
    def iterations(self, graph: str, index: int, frame: str) -> int | None:
        """How many iterations this execution of a loop has at most. None if that is not known."""
        return self.sighting(graph, index, frame).most_iterations()

    @question
    def documentation(self, domain: str, op: str, opset: int) -> str:
        return details.documentation(domain, op, opset)

    @question
    def values(self, graph: str, frame: str, filter: str) -> ValueList:
        """The values in scope in a frame, as far as the session has run it."""
        session = self._session()
        position = session.position_in(self.graph(graph), frame) if session else None
        visible = position.visible() if position else {}
        names = [name for name in reversed(visible) if filter.lower() in name.lower()]
        names.sort(key=lambda name: visible[name].constant)
        lines = [details.value_line(name, visible[name]) for name in names[:_MOST_VALUES]]
        return {"lines": lines, "total": len(names)}

    @question
    def summary(self, source: Source, start: int) -> Summary:
        view, views = self._views(source)
        versions, path = views[view], source["path"]
        ours, *_ = versions.values(path).values()
        home = home_of(self.graph(source["graph"]), source["frame"], source["name"])
        is_tensor = isinstance(ours, np.ndarray)
        hidden = [_HIDDEN] if is_tensor and self._is_hidden_by_a_function(source) else []
        return {
            "execution": details.execution_name(*home),
            "view": view,
            "views": [one.choice for one in views.values() if one.choice],
            "remark": versions.remark(path),
            "notes": [*versions.notes(path), *hidden],
            "editable": is_tensor and self.in_scope(source),
            "content": tensors.tensor_summary(versions.tensors(path))
            if is_tensor
            else tensors.collection_summary(ours, start),
        }

    @question
    def tile(self, source: Source, plane: Plane, region: Region) -> Binary[Tile]:
        return planes.tile(self.sides_of(source), plane, region)

    @question
    def cells(self, source: Source, plane: Plane) -> Cells:
        return planes.cells(self.sides_of(source), plane)

    def graph(self, key: str) -> Graph:
        if key not in self.known_graphs and isinstance(self.subject, Driver):
            self.learn_graphs([at.frame.graph for at in self.subject.snapshot().position.stack()])
        return self.known_graphs.get(key) or find_graph(self.model, key)

    def learn_graphs(self, graphs: Sequence[Graph]) -> None:
        """Registers graphs found while stepping, such as an operator's expanded function."""
        self.known_graphs = self.known_graphs | {graph_key(graph): graph for graph in graphs}

    def execution_of(self, graph: str, index: int, frame: str) -> NodeRecord:
        return NodeRecord(self.graph(graph).numbered[index], frame)

    def sighting(self, graph: str, index: int, frame: str) -> Sighting:
        node = self.execution_of(graph, index, frame)
        return Sighting.of(node, self._session(), self._report_index())

    def in_scope(self, source: Source) -> bool:
        """Whether this exact value is in scope at the session's stop, so that a fork can set it."""
        if not isinstance(self.subject, Driver) or (now := self.subject.snapshot()).closed:
            return False
        name, ref = source["name"], self._find(source)[0]
        frame = home_of(self.graph(source["graph"]), source["frame"], name)[1]
        here = ref is not None and now.position.lookup(name) is ref
        return here and now.position.home_of(name).frame.address == frame

    def required_index(self) -> ReportIndex:
        index = self._report_index()
        if index is None:
            raise OnnxDbgError("There is no report yet. Compare or diagnose first.")
        return index

    def _is_hidden_by_a_function(self, source: Source) -> bool:
        """Whether a frame of the session's stack holds the value, though it is not in scope."""
        if not isinstance(self.subject, Driver) or (now := self.subject.snapshot()).closed:
            return False
        name, visible = source["name"], [scope.frame for scope in now.position.scopes()]
        frame = home_of(self.graph(source["graph"]), source["frame"], name)[1]
        hidden = (at for at in now.position.stack() if not any(at.frame is f for f in visible))
        return any(at.frame.address == frame and at.own(name) for at in hidden)

    def _session(self) -> Viewpoint | None:
        return self.subject.snapshot().viewpoint if isinstance(self.subject, Driver) else None

    def _execution(self) -> Execution:
        return (self._session() or self.required_index().viewpoint).execution

    def _report_index(self) -> ReportIndex | None:
        report = self.subject.report if isinstance(self.subject, Driver) else self.subject
        index = self._index
        if report is not (index and index.report):
            index = self._index = ReportIndex(report) if report else None
        return index

    def _find(self, source: Source) -> tuple[Ref | None, Sighting | None]:
        """Finds a value. If the source names no node, it is looked up at its producer or frame."""
        graph, frame, name = self.graph(source["graph"]), source["frame"], source["name"]
        session, index = self._session(), self._report_index()
        op = None if source["index"] is None else graph.numbered[source["index"]]
        if op is None:
            graph, frame = home_of(graph, frame, name)
            op = graph.producers.get(name)
        if op is not None:
            seen = Sighting.of(NodeRecord(op, frame), session, index)
            return seen.ref(name), seen
        runs = [run for run in (session, index and index.viewpoint) if run]
        refs = (at.own(name) for run in runs if (at := run.position_in(graph, frame)))
        return next(filter(None, refs), graph.initializers.get(name)), None

    def _views(self, source: Source) -> tuple[View, dict[View, Versions]]:
        """The view to show, and all the views that the value has."""
        name, subject, index = source["name"], self.subject, self._report_index()
        ref, seen = self._find(source)
        sides = index.report.sides if index else ()
        if isinstance(subject, Driver) and not sides:
            sides = subject.kernels.name, ""
        rows = [seen.comparison(name, of_finding=own) if seen else None for own in (False, True)]
        views = views_of(ref, sides, *rows)
        if not views:
            raise OnnxDbgError(f"{quoted(name)} is not computed yet.")
        nearest: View = "accumulated" if source["view"] == "end to end" else "identical"
        wanted: list[View] = [source["view"], nearest, "identical", "finding"]
        return next(view for view in wanted if view in views), views

    def sides_of(self, source: Source) -> list[tensors.Side]:
        view, views = self._views(source)
        return views[view].tensors(source["path"])


def _page(items: Iterator[Item]) -> list[Item]:
    """Takes items for a short time only, so that other queries are answered between pages."""
    deadline, page = time.monotonic() + _SECONDS_A_PAGE, []
    for item in items:
        page.append(item)
        if time.monotonic() > deadline:
            break
    return page


def _graphs_of(model: Model) -> Iterator[Graph]:
    """The model's graphs, outermost first."""
    graphs = [model.graph]
    for graph in graphs:
        yield graph
        for op in graph.ops:
            if len(graphs) < _MOST_GRAPHS:
                graphs += [op.body(role) for role in op.roles]
