"""Converts steps and reports to the data behind the graph's colours, the timeline and the table."""

import math
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from onnxdbg._analysis.compare import State
from onnxdbg._analysis.report import FindingRecord, ReportRecord, Row, half_of
from onnxdbg._engine.step import StepRecord
from onnxdbg._engine.sums import multiply_adds
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, describe, tensors_in
from onnxdbg._ui.plots import NARROW, plots_of
from onnxdbg._ui.workbench.lookup import ReportIndex, Sighting
from onnxdbg._ui.workbench.outline import graph_key
from onnxdbg._ui.workbench.protocol import (
    Check,
    Finding,
    Outcome,
    Place,
    Report,
    Source,
    Spot,
    StepFacts,
    View,
    Visit,
)
from onnxdbg._ui.workbench.tensors import is_numeric, real

_WORST_FIRST: tuple[State, ...] = ("differ", "unchecked", "agree")


def spot(op: Op) -> Spot:
    return {"graph": graph_key(op.graph), "index": op.number}


def visit(node: NodeRecord) -> Visit:
    return {**spot(node.op), "frame": node.frame}


def place(node: NodeRecord) -> Place:
    return {**visit(node), "address": node.address, "name": node.name, "op": node.op_type}


def source(node: NodeRecord, name: str, view: View = "identical") -> Source:
    at = visit(node)
    graph, frame, index = at["graph"], at["frame"], at["index"]
    return {"graph": graph, "frame": frame, "index": index, "name": name, "path": [], "view": view}


def step_figures(step: StepRecord) -> StepFacts:
    """A step's time, memory and range. A node with a body costs 0: the browser sums the body."""
    tensors = [tensor for value in step.output_values.values() for tensor in tensors_in(value)]
    peak, nonfinite = 0.0, False
    for array in (real(tensor) for tensor in tensors if tensor.size and is_numeric(tensor)):
        low, high = float(array.min()), float(array.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            nonfinite = True
            low, high = 0, float(np.abs(array[np.isfinite(array)]).max(initial=0))
        peak = max(peak, -low, high)
    return {
        **visit(step.node),
        "seconds": 0 if step.entered else step.seconds,
        "bytes": 0 if step.entered else sum(tensor.nbytes for tensor in tensors),
        "macs": 0 if step.entered else multiply_adds(step),
        "peak": peak,
        "nonfinite": nonfinite,
        "shapes": shapes_of(step.outputs),
    }


def report_figures(index: ReportIndex) -> Report:
    report = index.report
    return {
        "ok": report.ok,
        "outcome": _outcome(report),
        "counts": report.to_dict()["counts"],
        "findings": [_finding(finding, index) for finding in report.findings],
        "notes": [*filter(None, [report.blind_spot]), *report.other_notes],
        "sides": " against ".join(report.sides),
        "providers": report.provider_counts,
        "checked": len(index.by_step),
    }


def _outcome(report: ReportRecord) -> Outcome | None:
    if (result := report.result) is None:
        return None
    target = result.curve.target if result.curve else half_of(result.figure)
    can_repair = report.restore is not None and (report.findings or result.curve)
    return {
        "lines": list(result.lines),
        "plots": plots_of(result, NARROW),
        "target": f"{target:.2g}" if can_repair else None,
    }


def _finding(finding: FindingRecord, index: ReportIndex) -> Finding:
    return {
        "kind": finding.kind,
        "message": finding.message,
        "suspect": finding.suspect,
        "optimizer": finding.optimizer,
        "remedy": finding.remedy_text,
        "nodes": [place(node) for node in finding.nodes],
        "source": {"place": str(at), "code": finding.code} if (at := finding.origin) else None,
        "tensor": _tensor_of(finding, index),
        "reproducible": finding.case is not None,
    }


def _tensor_of(finding: FindingRecord, index: ReportIndex) -> Source | None:
    """The tensor to show for a finding.

    For an error it is an input of the failing node. For other kinds it is the value that the
    finding compared.
    """
    if finding.kind == "error" and finding.nodes:
        node = finding.nodes[0]
        seen = Sighting.of(node, None, index)
        names = [finding.value] if finding.value in (*node.op.reads, *node.op.outputs) else []
        name = next((name for name in (*names, *node.op.reads) if name and seen.ref(name)), None)
        return source(node, name) if name and index.is_of_its_inputs(finding) else None
    if (row := finding.row) is None or not (row.sides or index.is_of_its_inputs(finding)):
        return None
    return source(row.node, row.name, "finding" if row.sides else "identical")


def check_figures(rows: Sequence[Row], providers: Mapping[str, str]) -> Check:
    verdicts = {row.verdict for row in rows}
    return {
        **visit(rows[0].node),
        "verdict": next(word for word in _WORST_FIRST if word in verdicts),
        "own": _largest([row.own.relative for row in rows]),
        "accumulated": _largest([row.accumulated.relative for row in rows]),
        "provider": providers.get(rows[0].node.address),
        "shapes": shapes_of({row.name: row.ours for row in rows}),
    }


def _largest(errors: Sequence[float]) -> float | None:
    """The largest error that is not NaN.

    JSON has no infinity, so that becomes the largest float.
    """
    known = [min(error, sys.float_info.max) for error in errors if not math.isnan(error)]
    return max(known, default=None)


def shapes_of(refs: Mapping[str, Ref]) -> dict[str, str]:
    values = {name: ref.get() for name, ref in refs.items()}
    return {
        name: "×".join(map(str, value.shape)) if isinstance(value, np.ndarray) else describe(value)
        for name, value in values.items()
    }
