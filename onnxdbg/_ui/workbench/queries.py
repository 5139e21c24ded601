"""Answers the browser's questions. Nothing here changes a session or waits for its lock."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from onnxdbg._analysis.report import ReportRecord, Row
from onnxdbg._engine.frames import Position
from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model.graph import Graph, Model
from onnxdbg._model.values import Ref, Value, describe
from onnxdbg._session.driver import Driver
from onnxdbg._ui.workbench import details, figures, tensors
from onnxdbg._ui.workbench.lookup import ReportIndex, Sighting
from onnxdbg._ui.workbench.outline import find_graph, graph_key, outline

_SECONDS_A_PAGE, _LONGEST_PAGE = 0.1, 4000
_MOST_VALUES = 40
# Functions that call one another can have more bodies than anyone could search.
_MOST_GRAPHS = 200


class Source(TypedDict):
    """A value as a node sees it, or the scope if `index` is None. `path` leads into sequences."""

    graph: str
    index: int | None
    name: str
    path: Sequence[int]


class Binary(NamedTuple):
    """A reply that has buffers beside its JSON."""

    result: Any
    buffers: list[bytes]


class Queries:
    """Each name in `METHODS` is a request. A saved report asks the same, without a session."""

    METHODS = (
        *("graphs", "outline", "steps", "report", "checks", "node", "documentation"),
        *("values", "summary", "tile", "cells"),
    )

    def __init__(self, subject: Driver | ReportRecord) -> None:
        self.subject = subject
        self.model: Model = subject.model
        self._index: ReportIndex | None = None
        self._outlines: dict[tuple[Graph, bool], dict[str, Any]] = {}
        self.known_graphs = {graph_key(graph): graph for graph in _graphs_of(self.model)}

    def graphs(self) -> list[str]:
        return list(self.known_graphs)[:_MOST_GRAPHS]

    def outline(self, graph: str, arithmetic: bool) -> dict[str, Any]:
        key = self.graph(graph), arithmetic
        if key not in self._outlines:
            self._outlines[key] = outline(key[0], fold_arithmetic=not arithmetic)
        return self._outlines[key]

    def steps(self, start: int) -> list[dict[str, Any]]:
        steps = (
            self.subject.debugger.execution.steps
            if isinstance(self.subject, Driver)
            else self.subject.steps
        )
        return _page(map(figures.step_figures, steps[start:]))

    def report(self) -> dict[str, Any]:
        return figures.report_figures(self.required_index())

    def checks(self, start: int) -> list[dict[str, Any]]:
        by_step = list(self.required_index().by_step.values())
        return _page(map(figures.check_figures, by_step[start:]))

    def node(self, graph: str, index: int) -> dict[str, Any]:
        return details.node_details(self._sighting(graph, index), live=bool(self._stack()))

    def documentation(self, domain: str, op: str, opset: int) -> str:
        return details.documentation(domain, op, opset)

    def values(self, filter: str) -> dict[str, Any]:
        visible = self._stack()[-1].visible()
        names = [name for name in reversed(visible) if filter.lower() in name.lower()]
        names.sort(key=lambda name: visible[name].constant)
        lines = [details.value_line(name, visible[name]) for name in names[:_MOST_VALUES]]
        return {"lines": lines, "total": len(names)}

    def summary(self, source: Source, start: int) -> dict[str, Any]:
        ours, *others = self._values(source).values()
        if not isinstance(ours, np.ndarray):
            return tensors.collection_summary(ours, start)
        summary = tensors.tensor_summary(self._sides(source))
        if others and not isinstance(others[0], np.ndarray):
            summary["remark"] = f"In the second runtime it is {describe(others[0])}."
        return summary | {"editable": self.in_scope(source)}

    def tile(self, source: Source, plane: tensors.Plane, region: Sequence[int]) -> Binary:
        return Binary(*tensors.tile(self._sides(source), plane, region))

    def cells(self, source: Source, plane: tensors.Plane) -> dict[str, Any]:
        return tensors.cells(self._sides(source), plane)

    def graph(self, key: str) -> Graph:
        self.learn_graphs([position.frame.graph for position in self._stack()])
        return self.known_graphs.get(key) or find_graph(self.model, key)

    def learn_graphs(self, graphs: Sequence[Graph]) -> None:
        """An operator's schema function is a graph only once a session has entered it."""
        self.known_graphs = self.known_graphs | {graph_key(graph): graph for graph in graphs}

    def in_scope(self, source: Source) -> bool:
        """Whether the name means this very value where the session rests, so a fork can set it."""
        stack = self._stack()
        return bool(stack) and stack[-1].lookup(source["name"]) is self._find(source)[0]

    def required_index(self) -> ReportIndex:
        index = self._report_index()
        if index is None:
            raise OnnxDbgError("There is no report yet. Compare or diagnose first.")
        return index

    def _stack(self) -> list[Position]:
        return self.subject.debugger.position.stack() if isinstance(self.subject, Driver) else []

    def _report_index(self) -> ReportIndex | None:
        report = self.subject.report if isinstance(self.subject, Driver) else self.subject
        if report is not (self._index and self._index.report):
            self._index = ReportIndex(report) if report else None
        return self._index

    def _sighting(self, graph: str, index: int) -> Sighting:
        op = self.graph(graph).ops[index]
        if isinstance(self.subject, ReportRecord):
            return Sighting.of(op, (), self.subject.steps, self._report_index())
        steps = self.subject.debugger.execution.steps[: self.subject.debugger.steps_done]
        return Sighting.of(op, self._stack(), steps, self._report_index())

    def _find(self, source: Source) -> tuple[Ref, Row | None]:
        name, index = source["name"], source["index"]
        if index is None and (producer := self.graph(source["graph"]).producers.get(name)):
            index = producer.index
        if index is None:
            ref, row = next((p.lookup(name) for p in self._stack()[-1:]), None), None
        else:
            seen = self._sighting(source["graph"], index)
            ref, row = seen.ref(name), seen.comparison(name)
        if ref is None:
            raise OnnxDbgError(f"{quoted(name)} is not computed yet.")
        return ref, row

    def _values(self, source: Source) -> Mapping[str, Value]:
        """By runtime. Once compared, they are what each made of identical inputs."""
        subject = self.subject
        index = self._report_index()
        first = subject.kernels.name if isinstance(subject, Driver) else subject.sides[0]
        second = index.report.sides[1] if index else ""
        labels = (first, f"{second} (second)" if second == first else second)
        own, row = self._find(source)
        return {
            label: _element(ref.get(), source["path"])
            for label, ref in zip(labels, (row.ours, row.theirs) if row else (own,), strict=False)
            if ref is not None
        }

    def _sides(self, source: Source) -> list[tensors.Side]:
        values = self._values(source).items()
        return [tensors.Side(label, v) for label, v in values if isinstance(v, np.ndarray)]


def _page(items: Iterator[dict[str, Any]]) -> list[dict[str, Any]]:
    """As many as take a moment to compute, so that other questions are answered in between."""
    deadline, page = time.monotonic() + _SECONDS_A_PAGE, []
    for item in items:
        page.append(item)
        if time.monotonic() > deadline or len(page) == _LONGEST_PAGE:
            break
    return page


def _element(value: Value, path: Sequence[int]) -> Value:
    for position in path:
        value = value[position] if isinstance(value, list) and position < len(value) else None
    return value


def _graphs_of(model: Model) -> Iterator[Graph]:
    """The outermost first."""
    graphs = [model.graph]
    for graph in graphs:
        yield graph
        for op in graph.ops:
            if len(graphs) < _MOST_GRAPHS:
                graphs += [op.body(role) for role in op.roles]
