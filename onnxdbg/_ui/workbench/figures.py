"""Steps and reports as the figures that colour the graph and fill the timeline and the table."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxdbg._analysis.report import FindingRecord, Row
from onnxdbg._engine.step import StepRecord
from onnxdbg._engine.sums import multiply_adds
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, describe, tensors_in
from onnxdbg._ui.workbench.lookup import ReportIndex, worst_row
from onnxdbg._ui.workbench.outline import graph_key
from onnxdbg._ui.workbench.tensors import is_numeric, real


def spot(op: Op) -> dict[str, Any]:
    return {"graph": graph_key(op.graph), "index": op.index}


def place(node: NodeRecord) -> dict[str, Any]:
    return spot(node.op) | {"address": node.address, "name": node.name, "op": node.op_type}


def step_figures(step: StepRecord) -> dict[str, Any]:
    """A node with a body has no costs of its own: the browser adds up those of the body."""
    tensors = [tensor for value in step.output_values.values() for tensor in tensors_in(value)]
    peak, nonfinite = 0.0, False
    for array in (real(tensor) for tensor in tensors if tensor.size and is_numeric(tensor)):
        low, high = float(array.min()), float(array.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            nonfinite = True
            low, high = 0, float(np.abs(array[np.isfinite(array)]).max(initial=0))
        peak = max(peak, -low, high)
    return spot(step.op) | {
        "address": step.node.address,
        "seconds": 0 if step.entered else step.seconds,
        "bytes": 0 if step.entered else sum(tensor.nbytes for tensor in tensors),
        "macs": 0 if step.entered else multiply_adds(step),
        "peak": peak,
        "nonfinite": nonfinite,
        "shapes": shapes_of(step.outputs),
    }


def report_figures(index: ReportIndex) -> dict[str, Any]:
    findings = [_finding(finding, index.by_step) for finding in index.report.findings]
    return index.report.to_dict() | {"findings": findings, "checked": len(index.by_step)}


def _finding(finding: FindingRecord, rows_at: Mapping[str, Sequence[Row]]) -> dict[str, Any]:
    rows = rows_at.get(finding.nodes[0].address, ()) if finding.nodes else ()
    worst = worst_row([row for row in rows if row.name == finding.value] or rows)
    return finding.to_dict() | {
        "nodes": [place(node) for node in finding.nodes],
        "value": worst and worst.name,
    }


def check_figures(rows: Sequence[Row]) -> dict[str, Any]:
    verdicts = {row.verdict for row in rows}
    return spot(rows[0].node.op) | {
        "address": rows[0].node.address,
        "verdict": next(word for word in ("differ", "unchecked", "agree") if word in verdicts),
        "own": _largest([row.own.error for row in rows]),
        "accumulated": _largest([row.accumulated.error for row in rows]),
        "shapes": shapes_of({row.name: row.ours for row in rows}),
    }


def _largest(errors: Sequence[float]) -> float | None:
    """JSON has no infinity, so the largest number stands for it."""
    known = [min(error, sys.float_info.max) for error in errors if not math.isnan(error)]
    return max(known, default=None)


def shapes_of(refs: Mapping[str, Ref]) -> dict[str, str]:
    values = {name: ref.get() for name, ref in refs.items()}
    return {
        name: "×".join(map(str, value.shape)) if isinstance(value, np.ndarray) else describe(value)
        for name, value in values.items()
    }
