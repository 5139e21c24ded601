"""Findings for NaN and Inf: the first bad element, its operands, and where it goes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.explain.errors import shortened
from onnxdbg._analysis.explain.misfits import find_misfit
from onnxdbg._analysis.explain.nan_casts import casts_to_integer
from onnxdbg._analysis.explain.nonfinite import Birth, NonFinite, operands
from onnxdbg._analysis.explain.provenance import Index, broadcast_index, first_index
from onnxdbg._analysis.report import FindingRecord, case_of_step
from onnxdbg._engine.step import ErrorRecord, StepRecord
from onnxdbg._errors import counted, quoted
from onnxdbg._model import operators
from onnxdbg._model.values import Array, as_native, float_info, is_float, number, place

_PATHS, _PATH_SHOWN = 10, 6
_HAVE_POLES = ("Div", "Reciprocal", "Log", "Pow")


def nonfinite_findings(nodes: Comparison, found: NonFinite) -> list[FindingRecord]:
    harmful = [birth for birth in found.births if found.does_harm(birth)]
    # To trace a path takes a walk through the run, so that is done for the first few.
    paths = {birth: found.path(birth) for birth in harmful[:_PATHS] if birth.output is not None}
    return [_finding(nodes, birth, paths.get(birth, [])) for birth in harmful]


def nonfinite_notes(found: NonFinite) -> list[str]:
    notes = [f"The input {quoted(name)} already holds NaN." for name in found.inputs_with_nan]
    if harmless := [birth for birth in found.births if not found.does_harm(birth)]:
        more = f", like {counted(len(harmless) - 1, 'other node')}" if harmless[1:] else ""
        notes.append(
            f"{harmless[0].step.node} makes NaN or Inf{more}. It does no harm on these inputs: "
            "it is discarded, clamped, or the quotient of an arctangent."
        )
    return notes


def _finding(nodes: Comparison, birth: Birth, path: list[StepRecord]) -> FindingRecord:
    step, tensor = birth.step, birth.tensor
    what, bad = "NaN" if np.isnan(tensor[birth.index]) else "Inf", int(np.count_nonzero(birth.bad))
    amount = f"{bad:,} of {counted(tensor.size, 'element')} of {quoted(birth.name)}"
    if birth.weight:
        weight = operands(step)[birth.weight]
        at = first_index(~np.isfinite(weight))
        lines = [
            f"{step.node} reads the weight {quoted(birth.weight)}, which is "
            f"{number(weight[at])}{_at(at)}. That spoils {amount}."
        ]
    else:
        lines = [f"{step.node} makes {what} in {amount}.", *_cause(birth)]
    if birth.repeats:
        lines.append(f"  It does so in {counted(birth.repeats, 'later execution')} too.")
    verdict = nodes.verdicts[step.node.address]
    if birth.weight and verdict.differences:
        lines.append(f"  {nodes.other.name} gives other numbers there, which can hide it.")
    lines += [*_consequence(birth, path), *_failure(nodes.run.error, birth), *_remarks(birth)]
    advice = _advice(birth)
    case = partial(case_of_step, "nonfinite", step, nodes.subject)
    confirmed = birth.weight or verdict.state == "agree"
    suspect = "model" if confirmed else None
    finding = FindingRecord("nonfinite", lines + advice, (step.node,), suspect, value=birth.name)
    return replace(finding, case=case, advice=advice)


def _cause(birth: Birth) -> list[str]:
    op, index, given = birth.step.op, birth.index, operands(birth.step)
    element = birth.tensor[index]
    if op.op_type in operators.ELEMENTWISE:
        picked = {name: value[broadcast_index(index, value.shape)] for name, value in given.items()}
        call = ", ".join(f"{name} = {number(picked[name])}" for name in op.inputs if name in picked)
        lines = [f"  The first{_at(index)} is {op.op_type}({call}) = {number(element)}."]
        if op.op_type in ("Atanh", "Log1p") or (op.op_type in _HAVE_POLES and 0 in picked.values()):
            return lines
    elif empty := [name for name, value in given.items() if not value.size]:
        return [f"  {quoted(empty[0])} is empty."]
    elif _row_is_masked(birth):
        return [f"  The first{_at(index)} is in a row of {quoted(op.inputs[0])} that is all -inf."]
    else:
        lines = [f"  The first is{_at(index) or ' its only element'}.", *_ranges(given)]
    if np.isinf(element):
        largest = float(float_info(birth.tensor.dtype).max)
        lines.append(f"  That is an overflow: {birth.tensor.dtype} ends at {largest:.5g}.")
    return lines


def _ranges(given: dict[str, Array]) -> list[str]:
    floats = {name: as_native(t) for name, t in given.items() if is_float(t.dtype) and t.size}
    return [
        f"  {quoted(name)} ranges from {tensor.min():.6g} to {tensor.max():.6g}."
        for name, tensor in list(floats.items())[:4]
    ]


def _consequence(birth: Birth, path: list[StepRecord]) -> list[str]:
    if birth.output is not None:
        names = [step.node.name or step.node.address for step in path]
        if len(names) > _PATH_SHOWN:
            names[3:-2] = [f"({len(names) - 5} more)"]
        way = f": {' -> '.join(names)}" if names else ""
        return [f"  It reaches the output {quoted(birth.output)}{way}."]
    if birth.absorbed_by is not None and casts_to_integer(birth.absorbed_by):
        return [f"  {birth.absorbed_by.node} turns it into an integer, whose value is undefined."]
    if birth.absorbed_by is not None:
        return [f"  {birth.absorbed_by.node} turns it into finite numbers, which hides it."]
    return []


def _failure(error: ErrorRecord | None, birth: Birth) -> list[str]:
    if birth.breaks is None or error is None:
        return []
    misfit = find_misfit(birth.breaks)
    reason = misfit.text if misfit else shortened(error.failure.reason)
    return [f"  {birth.breaks.node} then fails: {reason}."]


def _advice(birth: Birth) -> list[str]:
    if _row_is_masked(birth):
        return [
            "The mask covers the whole row. It may help to leave a position open, or to mask with "
            "a finite value."
        ]
    return []


def _remarks(birth: Birth) -> list[str]:
    overflows = np.isinf(birth.tensor[birth.index]) and not birth.weight
    if overflows and birth.tensor.dtype == np.float16:
        return [
            "onnxruntime's CPU kernels can hide this, as they compute chains of float16 nodes in "
            "float32. A GPU will not."
        ]
    return []


def _row_is_masked(birth: Birth) -> bool:
    op, index = birth.step.op, birth.index
    if not op.is_standard("Softmax", "LogSoftmax"):
        return False
    scores = operands(birth.step)[op.inputs[0]]
    row: Any = index[: op.attributes.get("axis", 1)]
    if op.graph.opsets[""] >= 13:
        axis = op.attributes.get("axis", -1) % scores.ndim
        row = (*index[:axis], slice(None), *index[axis + 1 :])
    return bool(np.all(scores[row] == -np.inf))


def _at(index: Index) -> str:
    return f" at {place(index)}" if index else ""
