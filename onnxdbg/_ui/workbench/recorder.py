"""Records the replies that the browser will need, so that a saved page works without a kernel."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._runtimes.microsoft.documentation import documented_version
from onnxdbg._ui.workbench import assets, details, figures, planes
from onnxdbg._ui.workbench.lookup import Sighting
from onnxdbg._ui.workbench.outline import graph_key
from onnxdbg._ui.workbench.protocol import NodeDetails, Plane, Source, Summary
from onnxdbg._ui.workbench.queries import Queries
from onnxdbg._ui.workbench.requests import Binary
from onnxdbg._ui.workbench.state import States

# Tensors would make the file as large as the run, so only some are kept.
_FINDINGS_WITH_TENSORS, _OUTPUTS_WITH_TENSORS = 10, 4
_LATER_ITERATION = re.compile(r"\[[1-9][0-9]*\]/")


def recorded_replies(report: ReportRecord) -> list[dict[str, Any]]:
    return _Recorder(report).replies()


class _Recorder:
    def __init__(self, report: ReportRecord) -> None:
        self._report = report
        self._queries = Queries(report)
        self._replies: list[dict[str, Any]] = []
        # The values that can be opened, by the address of the execution that sees them.
        self._kept: set[tuple[str, str]] = set()

    def replies(self) -> list[dict[str, Any]]:
        report, state = self._report, States().of(self._queries)
        self._keep("state", {}, {**state, "kernel": False})
        for name in assets.SCRIPTS:
            self._keep("asset", {"name": name}, Binary(None, [assets.script(name)]))
        named = {graph_key(n.op.graph): n.op.graph for f in report.findings for n in f.nodes}
        self._queries.learn_graphs(list(named.values()))
        self._keep_whole("steps", state["recorded"])
        self._keep_whole("checks", self._findings())

        graphs = list(dict.fromkeys([*self._ask("graphs"), *named]))
        for graph in graphs:
            self._ask("outline", graph=graph, arithmetic=False)
        ops = [op for graph in graphs for op in self._queries.graph(graph).ops]
        for op in ops:
            self._without_values(op)
        for node in dict.fromkeys(self._executions()):
            self._node(node)
        operators = {(op.domain, op.op_type, v) for op in ops if (v := documented_version(op))}
        for domain, op_type, opset in sorted(operators):
            self._ask("documentation", domain=domain, op=op_type, opset=opset)
        return self._replies

    def _findings(self) -> int:
        """Keeps the report with its tensors, and returns how many checks it has."""
        report, graph = self._ask("report"), self._report.model.graph
        for number, finding in enumerate(report["findings"]):
            source = finding["tensor"]
            if source and not (number < _FINDINGS_WITH_TENSORS and self._tensor(source)):
                finding["tensor"] = None
            elif source and finding["kind"] != "drift":  # whose inputs are the same on both sides
                node = self._node_of(source)
                for name in node.op.reads:
                    self._tensor(figures.source(node, name))
        makers = [(graph.producers.get(name), name) for name in graph.outputs]
        for op, name in makers[:_OUTPUTS_WITH_TENSORS]:
            if op is not None:
                self._tensor(figures.source(NodeRecord(op), name))
        return int(report["checked"])

    def _executions(self) -> Iterator[NodeRecord]:
        """The executions to save: each loop's first iteration, and iterations with a finding."""
        named = [node for finding in self._report.findings for node in finding.nodes]
        ways = {node.frame[: end.end()] for node in named for end in _iterations(node)}
        yield from map(NodeRecord, self._report.model.graph.ops)
        yield from named
        for step in self._report.execution.steps:
            if all(step.node.frame[: end.end()] in ways for end in _iterations(step.node)):
                yield step.node

    def _without_values(self, op: Op) -> None:
        """Saves a reply without values, for the executions of `op` that the page leaves out."""
        if op.graph.owner is not None:
            node = details.node_details(Sighting.of(NodeRecord(op), None, None), saved=True)
            for line in (*node["inputs"], *node["outputs"]):
                line["summary"] = ""
            remark = "The saved report has no values of this execution."
            self._keep("node", {**figures.spot(op), "frame": None}, {**node, "remark": remark})

    def _node(self, node: NodeRecord) -> None:
        visit = figures.visit(node)
        shown: NodeDetails = details.node_details(self._queries.sighting(**visit), saved=True)
        for line in (*shown["inputs"], *shown["outputs"], *shown["logged"]):
            line["known"] = (node.address, line["name"]) in self._kept
        self._keep("node", {**visit}, shown)

    def _node_of(self, source: Source) -> NodeRecord:
        return self._queries.execution_of(source["graph"], source["index"] or 0, source["frame"])

    def _tensor(self, source: Source) -> bool:
        """Keeps each view of a value, unless that is a weight, which may be private."""
        node, name = self._node_of(source), source["name"]
        ref = self._queries.sighting(**figures.visit(node)).ref(name)
        if ref is None or ref.constant:
            return False
        if (node.address, name) not in self._kept:
            self._kept.add((node.address, name))
            first = self._view({**source, "view": "identical"})
            for choice in first["views"]:
                if choice["view"] != "identical":
                    self._view({**source, "view": choice["view"]})
        return True

    def _view(self, source: Source) -> Summary:
        """Saves one view of a value, with the plane that holds its worst element."""
        summary: Summary = self._ask("summary", source=source, start=0)
        content = summary["content"]
        if content["kind"] == "collection":
            content["enterable"], content["length"] = False, len(content["rows"])
        elif 0 not in content["shape"]:
            plane: Plane = {"axes": content["axes"], "point": content["start"]}
            self._ask("cells", source=source, plane=plane)
            if content["numeric"]:
                rows, columns = planes.extent_of(content["shape"], plane)
                sides = self._queries.sides_of(source)
                whole = planes.tile(sides, plane, (0, rows, 0, columns), saved=True)
                self._keep("tile", {"source": source}, whole)
        return summary

    def _keep_whole(self, method: str, length: int) -> None:
        items: list[Any] = []
        while len(items) < length:
            items += getattr(self._queries, method)(len(items))
        self._keep(method, {"start": 0}, items)

    def _ask(self, method: str, **params: Any) -> Any:
        return self._keep(method, params, getattr(self._queries, method)(**params))

    def _keep(self, method: str, params: dict[str, Any], reply: Any) -> Any:
        result, buffers = reply if isinstance(reply, Binary) else (reply, [])
        packed = [base64.b64encode(buffer).decode("ascii") for buffer in buffers]
        self._replies.append(
            {"method": method, "params": params, "result": result, "buffers": packed}
        )
        return result


def _iterations(node: NodeRecord) -> Iterator[re.Match[str]]:
    return _LATER_ITERATION.finditer(node.frame)
