"""Findings for nodes that raise: the node, the cause, where it came from, what to try."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Comparison, Run
from onnxdbg._analysis.explain.invalid import origins
from onnxdbg._analysis.explain.invalid.breach import Breach, WrongType
from onnxdbg._analysis.explain.invalid.rules import find_breach
from onnxdbg._analysis.explain.misfits import Misfit, find_misfit
from onnxdbg._analysis.explain.provenance import Index, Origin, Provenance
from onnxdbg._analysis.explain.unknown_operators import about_unknown, first_opset
from onnxdbg._analysis.report import FindingRecord, case_of_step
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import printable, quoted
from onnxdbg._model.operators import WEIGHTED
from onnxdbg._model.values import (
    declared_shape,
    describe,
    describe_type,
    describe_with_content,
    number,
    place,
)
from onnxdbg._runtimes import microsoft
from onnxdbg._runtimes.failures import Died, OverLimit, RunFailure, Unsupported

_Traced = list[tuple[str, int | Index, Origin | None]]
_INPUTS_LISTED = 6
_LONGEST_REASON = 400


def error_finding(
    nodes: Comparison, step: StepRecord, failures: Sequence[RunFailure]
) -> FindingRecord:
    """The finding for a node that fails. `failures` has one entry for each runtime that failed."""
    if all(isinstance(one, Unsupported) for one in failures) and (lack := _unknown(nodes, step)):
        return lack
    refuses = any(one.runtime and not isinstance(one, Died | OverLimit) for one in failures)
    if refuses and (breach := find_breach(step)):
        return invalid_finding(nodes, step, breach, failures)
    node, misfit = step.node, find_misfit(step)
    raised = [failure for failure in failures if not isinstance(failure, Unsupported)] or failures
    alone = failures[0].runtime if len(failures) == 1 and failures[0].runtime else None
    contradicts = bool(misfit and misfit.contradicts_cache)
    where = f" in {alone}" if alone and not contradicts else ""
    traced = _trace(nodes.run, step, misfit) if misfit else []
    reason = misfit.text if misfit else shortened(raised[0].reason)
    lines = [f"{node} fails{where}: {reason.rstrip('.')}.", *_input_table(step, traced)]
    others = [f for f in raised if isinstance(f, Died)] if misfit else raised[1:]
    lines += [
        f"In {failure.runtime}: {shortened(failure.reason)}."
        for failure in others
        if failure.reason
    ]
    if alone and not misfit and step.outputs:
        other = nodes.kernels.name if alone == nodes.other.name else nodes.other.name
        lines.append(f"It runs in {other}, on the same inputs.")
    elif contradicts and step.outputs:
        lines.append(f"{step.runtime} runs it without an error.")
    named, explained = [node], len(lines)
    if misfit and misfit.parts and (undeclared := _against_declaration(nodes.run)):
        lines.append(undeclared)
    elif misfit and (
        baked := _fixed_at_export(step, misfit, traced) or _fixed_index(misfit, traced)
    ):
        advice, constants = baked
        lines.append(advice)
        named += list(dict.fromkeys(origin.node for origin in constants if origin.node))[:2]
    elif misfit and misfit.sides and (disagreement := _between_inputs(traced)):
        lines.append(disagreement)
        explained += 1
    # The model is certainly at fault if it breaks a rule, is malformed, or fails in both runtimes.
    certain = misfit or not raised[0].runtime or len({f.runtime for f in raised}) > 1
    suspect = "model" if certain and not isinstance(raised[0], Unsupported) else None
    runtimes = [failure.runtime for failure in raised]
    op = node.op
    # A node that overwrites another's value would not fail alone, so it gets no reproducer.
    overwrites = any(op.graph.producers[name] is not op for name in op.outputs if name)
    case = None if overwrites else partial(case_of_step, "error", step, nodes.subject, runtimes)
    value = misfit.parts[0][0] if misfit and misfit.parts else None
    finding = FindingRecord("error", lines, tuple(named), suspect, value=value, case=case)
    return replace(finding, advice=lines[explained:])


def invalid_finding(
    nodes: Comparison, step: StepRecord, breach: Breach, failures: Sequence[RunFailure]
) -> FindingRecord:
    """The finding for an invalid node. The breach may be that of a node in its bodies."""
    runtimes = [failure.runtime for failure in failures]
    where = f" in {runtimes[0]}" if len(runtimes) == 1 else ""
    reason = breach.text.rstrip(".")
    if breach.step is step:
        told, makers, value = origins.traced(nodes.run, breach)
        lines = [f"{step.node} fails{where}: {reason}.", *_input_table(step, []), *told]
    else:
        makers, value = [], None
        lines = [f"{step.node} fails{where}, for {breach.step.node} in its body: {reason}."]
    if isinstance(breach, WrongType):
        lines.append("ONNX never converts types implicitly. It needs a Cast.")
    if step.outputs:
        lines.append("The model is invalid, though a lenient runtime can run it on these inputs.")
    case = partial(case_of_step, "error", step, nodes.subject, runtimes)
    return FindingRecord("error", lines, (step.node, *makers), "model", value=value, case=case)


def _unknown(nodes: Comparison, step: StepRecord) -> FindingRecord | None:
    sides = filter(None, (nodes.subject.runtime, nodes.subject.against))
    has_libraries = any("custom_op_libraries" in side.options for side in sides)
    if (about := about_unknown(step.op, has_libraries)) is None:
        return None
    cause, advice = about
    lines = [f"{step.node} fails: {cause}.", *_input_table(step, []), *advice]
    suspect = "model" if first_opset(step.op) else None
    case = partial(case_of_step, "error", step, nodes.subject, ["onnxruntime"])
    return FindingRecord("error", lines, (step.node,), suspect, case=case, advice=advice)


def shortened(reason: str) -> str:
    text = " ".join(reason.split()).rstrip(".")
    return text if len(text) <= _LONGEST_REASON else f"{text[:_LONGEST_REASON]}..."


def _trace(run: Run, step: StepRecord, misfit: Misfit) -> _Traced:
    provenance = Provenance(run)
    return [
        (name, target, provenance.follow(name, step.inputs[name], target))
        for name, target in misfit.parts
    ]


def _input_table(step: StepRecord, traced: _Traced) -> list[str]:
    op = step.op
    formals = microsoft.input_names(op)
    rows = []
    for position, name in enumerate(op.inputs):
        wanted = position < _INPUTS_LISTED or any(name == part[0] for part in traced)
        if wanted and name in step.input_values:
            role = formals[min(position, len(formals) - 1)] if formals else "input"
            rows.append((role, name, _remarks(step, name, traced)))
    lines = []
    for role, name, remarks in rows:
        role = role.ljust(max(len(row[0]) for row in rows))
        lines.append(
            f"  {role}  {printable(name)}  {describe_with_content(step.input_values[name])}"
        )
        if step.inputs[name].constant:
            lines[-1] += "  a constant"
        lines += [f"  {' ' * len(role)}    {remark}" for remark in remarks]
    return lines


def _remarks(step: StepRecord, name: str, traced: _Traced) -> list[str]:
    own = [(t, origin) for n, t, origin in traced if n == name and origin]
    if step.inputs[name].constant:
        return []
    # Of many sizes, those that can change from run to run are the ones worth reading about.
    telling = [(target, origin) for target, origin in own if origin.dimension]
    if own and not isinstance(own[0][0], int):
        telling += [(target, origin) for target, origin in own if origin.constant]
    value = np.asarray(step.input_values[name])
    return [
        f"its axis {target} {origin}"
        if isinstance(target, int)
        else f"the {number(value[target])}{f' at {place(target)}' if target else ''} {origin}"
        for target, origin in (telling or own)[:4]
    ]


def _against_declaration(run: Run) -> str | None:
    """A sentence on an input whose size is not the declared one, which explains later errors."""
    for name, ref in run.inputs.items():
        declared, value = run.graph.annotations.get(name), ref.get()
        if declared is None or not isinstance(value, np.ndarray):
            continue
        for axis, size in enumerate((declared_shape(declared) or ())[: value.ndim]):
            if isinstance(size, int) and size >= 0 and size != value.shape[axis]:
                return (
                    f"The model takes {quoted(name)} as {describe_type(declared)}, but was given "
                    f"{describe(value)}. Its axis {axis} was fixed at {size} at export."
                )
    return None


def _fixed_index(misfit: Misfit, traced: _Traced) -> tuple[str, list[Origin]] | None:
    """Explains an index beyond a dynamic dimension by a constant index or trip count."""
    if misfit.needs is None:
        return None
    (_, _, index), (_, _, axis) = traced
    if not (index and axis and axis.dimension) or index.derived or axis.derived:
        return None
    if index.trips is not None:
        return (
            f"That fits {axis.dimension} = {index.trips}, so the trip count of {index.node} was "
            "probably fixed at export."
        ), [index]
    if index.constant and misfit.needs > 1:
        return (
            f"That needs {axis.dimension} to be {misfit.needs} or more. If the index should follow "
            f"{axis.dimension}, as in a Python loop that was unrolled, it was fixed at export."
        ), []
    return None


def _fixed_at_export(
    step: StepRecord, misfit: Misfit, traced: _Traced
) -> tuple[str, list[Origin]] | None:
    """Explains unequal sizes where one follows a dynamic dimension and the other is constant."""
    if misfit.sides is None:
        return None
    halves = traced[: misfit.split], traced[misfit.split :]
    for side in (0, 1):
        moving, fixed = halves[side], halves[1 - side]
        follows = {origin.dimension for _, _, origin in fixed if origin}
        if any(origin is None for _, _, origin in fixed):
            continue
        constants = [origin for _, _, origin in fixed if origin and origin.constant]
        if fixed and not constants:
            continue
        have, need = misfit.sides[side], misfit.sides[1 - side]
        fits = [
            (origin.dimension, origin.size * need // have)
            for _, _, origin in moving
            if origin and origin.dimension and origin.dimension not in follows
            if origin.size and have and origin.in_proportion and origin.size * need % have == 0
        ]
        # If several dimensions would fit, prefer the one whose size appears in the constant.
        sizes = {_number_at(step, name, target) for name, target, _ in fixed}
        fits.sort(key=lambda fit: fit[1] not in sizes or fit[1] == 1)
        if fits:
            dimension, size = fits[0]
            if step.op.is_standard(*WEIGHTED) and _are_weights(step, fixed):
                return f"The weights fit {dimension} = {size}.", []
            exact = [o for n, t, o in fixed if o and o.constant and _number_at(step, n, t) == size]
            culprits = exact or constants
            what = culprits[0].text if culprits else "the node"
            return (
                f"That fits {dimension} = {size}, so {what} was probably fixed at export."
            ), culprits
    return None


def _are_weights(step: StepRecord, fixed: _Traced) -> bool:
    """Whether these sizes are those of a layer's weights, which no export can leave open."""
    return all(name in step.op.inputs[1:2] and step.inputs[name].constant for name, _, _ in fixed)


def _between_inputs(traced: _Traced) -> str | None:
    """A sentence on two inputs of the model that give one size two values."""
    origins = [one for _, _, one in traced if one and one.axis and not one.derived]
    names = list(dict.fromkeys(one.axis[0] for one in origins if one.axis))
    if not len(traced) == len(origins) == len(names) == 2:
        return None
    return f"The inputs {quoted(names[0])} and {quoted(names[1])} must agree in this size."


def _number_at(step: StepRecord, name: str, target: int | Index) -> int:
    value = np.asarray(step.input_values[name])
    return int(value.shape[target] if isinstance(target, int) else value[target])
