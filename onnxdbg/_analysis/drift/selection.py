"""Recognises outputs that differ because TopK or NonMaxSuppression broke near ties otherwise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Changes
from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.flow import input_at
from onnxdbg._analysis.counterparts.second_model.quantised import real_value
from onnxdbg._analysis.drift.weighing import NEAR_TIE, indices_of, selectors
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._analysis.samples.wording import by
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted
from onnxdbg._model.values import Array, Ref, frozen, identical
from onnxdbg._runtimes.failures import RunFailure


class Reordering(NamedTuple):
    """`remark` is for the report's result."""

    finding: FindingRecord
    remark: str


class _Change(NamedTuple):
    step: StepRecord
    what: str
    scores_error: float


def reordering(both: BothModels, regions: Sequence[Match], total: float) -> Reordering | None:
    """The candidate runs again with the baseline's indices, and most of the error must then go."""
    ours, theirs = selectors(both.candidate), selectors(both.baseline)
    if not ours or list(map(_settings, ours)) != list(map(_settings, theirs)):
        return None
    faulty = {region.value for region in regions if region.found.difference}
    twins = {a: b for a, b in zip(ours, theirs, strict=True) if indices_of(a) not in faulty}
    changes: Changes = {}
    found = []
    try:
        for step in both.candidate.steps:
            now = both.candidate.rerun(step, changes)
            if step in twins and (change := _impose(both, step, now, twins[step], changes)):
                found.append(change)
    except RunFailure:
        return None
    left = max((both.error(*pair) for pair in both.output_values(changes).values()), default=0.0)
    if not found or not left < total / 2:
        return None
    first, *later = found
    matched = f"With the baseline's order and selection, the outputs differ {by(left)}"
    lines = [
        f"{first.step.node} {first.what}, which changes the outputs {by(total)}.",
        f"  It computes correctly. What it reads differs {by(first.scores_error)}, and that "
        "decides near ties the other way.",
        *(f"  {change.step.node} then {change.what}." for change in later),
        f"  {matched}.",
        "  If the order does not matter to you, give a metric that matches the rows.",
    ]
    nodes = tuple(change.step.node for change in found)
    value = both.candidate.name(indices_of(first.step))
    finding = FindingRecord("drift", lines, nodes, value=value, effect=total)
    return Reordering(
        finding, f"Most of that is because {first.step.node} {first.what}. {matched}."
    )


def _settings(step: StepRecord) -> object:
    return step.op.op_type, {"axis": -1, "largest": 1, "sorted": 1, **step.node.attributes}


def _impose(
    both: BothModels, step: StepRecord, now: StepRecord, twin: StepRecord, changes: Changes
) -> _Change | None:
    """Puts the twin's indices among the changes, if near ties are all that sets them apart."""
    ours, theirs = (np.asarray(indices_of(one).get()) for one in (now, twin))
    if identical(ours, theirs):
        return None
    is_top, errors = step.op.op_type == "TopK", []
    for position in range(1 if is_top else 2):
        recorded, current, original = (input_at(one, position) for one in (step, now, twin))
        if recorded is None or original is None:
            return None
        read = real_value(both.candidate, recorded, current), real_value(both.baseline, original)
        errors.append(both.error(*read))
    if not max(errors) < NEAR_TIE or (is_top and ours.shape != theirs.shape):
        return None
    changes[indices_of(step)] = indices_of(twin)
    if is_top:
        axis, scores = step.node.attributes.get("axis", -1), next(iter(now.inputs.values()))
        values = np.take_along_axis(np.asarray(scores.get()), theirs, axis)
        changes[next(iter(step.outputs.values()))] = Ref(frozen(values))
        ours, theirs = _with_places(ours, axis), _with_places(theirs, axis)
    return _Change(step, _how(ours, theirs), max(errors))


def _with_places(indices: Array, axis: int) -> Array:
    """A row for each index, with the number of the list that it is in."""
    lists = np.moveaxis(indices, axis, -1).reshape(-1, indices.shape[axis])
    return np.stack([np.repeat(np.arange(len(lists)), lists.shape[1]), lists.ravel()], 1)


def _how(ours: Array, theirs: Array) -> str:
    chosen, wanted = (set(map(tuple, rows.tolist())) for rows in (ours, theirs))
    if chosen == wanted:
        moved = np.count_nonzero((ours != theirs).any(1))
        return f"gives the same {counted(len(ours), 'item')} in another order ({moved:,} move)"
    return (
        f"makes another selection (it drops {len(wanted - chosen):,} of the baseline's "
        f"{counted(len(wanted), 'item')} and adds {len(chosen - wanted):,})"
    )
