"""A report as one HTML file: the workbench, and its questions with their answers packed inside."""

import base64
import gzip
import json
from html import escape
from typing import Any

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._ui.workbench import assets
from onnxdbg._ui.workbench.backend import NO_SESSION, report_state
from onnxdbg._ui.workbench.outline import graph_key
from onnxdbg._ui.workbench.queries import Binary, Queries

# Tensors would make the file as large as the run, so only those of the first findings are kept.
_FINDINGS_WITH_TENSORS, _NODES_A_FINDING = 10, 3
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'wasm-unsafe-eval' blob:; "
    "worker-src blob:; style-src 'unsafe-inline'; img-src data:"
)
_PAGE = """<!doctype html>
<html lang="en" class="follows-system">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>html, body, #report {{ height: 100%; margin: 0; color-scheme: light dark }}</style>
</head>
<body>
<div id="report"><pre style="margin: 1em; white-space: pre-wrap">{text}</pre></div>
<script id="replies" type="text/plain">{replies}</script>
<script>{script}</script>
<template id="notices">{notices}</template>
</body>
</html>
"""


def report_page(report: ReportRecord) -> str:
    replies = json.dumps(_Recorder(report).replies(), separators=(",", ":"))
    return _PAGE.format(
        policy=_POLICY,
        title=escape(f"{report.headline} in {report.model.name}"),
        text=escape(str(report)),
        replies=_base64(gzip.compress(replies.encode(), compresslevel=6, mtime=0)),
        script=(assets.FOLDER / "page.js").read_text(encoding="utf-8"),
        notices=escape((assets.FOLDER / "NOTICES.txt").read_text(encoding="utf-8")),
    )


class _Recorder:
    """Asks what the browser would ask."""

    def __init__(self, report: ReportRecord) -> None:
        self._report = report
        self._queries = Queries(report)
        self._replies: list[dict[str, Any]] = []

    def replies(self) -> list[dict[str, Any]]:
        report = self._report
        self._keep("state", {}, {**NO_SESSION, "kernel": False, **report_state(report)})
        for name in assets.SCRIPTS:
            self._keep("asset", {"name": name}, Binary(None, [assets.script(name)]))
        self._keep_whole("steps", len(report.steps))
        self._keep_whole("checks", self._ask("report")["checked"])

        named = {graph_key(n.op.graph): n.op.graph for f in report.findings for n in f.nodes}
        self._queries.learn_graphs(list(named.values()))
        with_tensors = {
            node.op
            for finding in report.findings[:_FINDINGS_WITH_TENSORS]
            for node in finding.nodes[:_NODES_A_FINDING]
        }
        operators = set()
        for graph in dict.fromkeys([*self._ask("graphs"), *named]):
            self._ask("outline", graph=graph, arithmetic=False)
            for op in self._queries.graph(graph).ops:
                self._node({"graph": graph, "index": op.index}, op in with_tensors)
                if op.schema is not None:
                    operators.add((op.domain, op.op_type, op.schema.since_version))
        for domain, op_type, opset in sorted(operators):
            self._ask("documentation", domain=domain, op=op_type, opset=opset)
        return self._replies

    def _keep_whole(self, method: str, length: int) -> None:
        items: list[Any] = []
        while len(items) < length:
            items += getattr(self._queries, method)(len(items))
        self._keep(method, {"start": 0}, items)

    def _node(self, spot: dict[str, Any], with_tensors: bool) -> None:
        details = self._ask("node", **spot)
        for line in (*details["inputs"], *details["outputs"], *details["logged"]):
            line["known"] &= with_tensors
            if line["known"]:
                self._tensor(spot | {"name": line["name"], "path": []})

    def _tensor(self, source: dict[str, Any]) -> None:
        """Keeps the plane in which the worst element lies."""
        summary = self._ask("summary", source=source, start=0)
        if summary["kind"] != "tensor" or 0 in summary["shape"]:
            return
        plane = {"axes": summary["axes"], "point": summary["start"]}
        self._ask("cells", source=source, plane=plane)
        if summary["numeric"]:
            rows, columns = (
                1 if axis is None else summary["shape"][axis] for axis in plane["axes"]
            )
            self._ask("tile", source=source, plane=plane, region=(0, rows, 0, columns))

    def _ask(self, method: str, **params: Any) -> Any:
        return self._keep(method, params, getattr(self._queries, method)(**params))

    def _keep(self, method: str, params: dict[str, Any], reply: Any) -> Any:
        result, buffers = reply if isinstance(reply, Binary) else (reply, [])
        packed = [_base64(buffer) for buffer in buffers]
        self._replies.append(
            {"method": method, "params": params, "result": result, "buffers": packed}
        )
        return result


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode("ascii")
