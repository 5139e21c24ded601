"""Puts a region's drift into words: the node, the cause, the effect, what to try."""

from collections.abc import Iterator, Sequence

import numpy as np

from onnxdbg._analysis.counterparts.second_model.alignment import family
from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.quantised import (
    grid_of,
)
from onnxdbg._analysis.drift.advice import involves_quantisation, to_keep_in_float
from onnxdbg._analysis.drift.constants import Changed
from onnxdbg._analysis.drift.effects import Effect
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._analysis.samples.wording import by
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted, printable, quoted
from onnxdbg._model import operators
from onnxdbg._model.values import float_info, is_float

_NODES_LISTED = 4


def leading_step(region: Match, changed: Sequence[Changed] = ()) -> StepRecord | None:
    """The node that a person would name: not the casts and scales around it."""
    readers = [change.reader for change in changed if not change.rounded]

    def weight(step: StepRecord) -> tuple[bool, ...]:
        op_type = step.node.op_type
        plain = op_type in operators.DATA_MOVEMENT or op_type == "Cast"
        heavy = family(op_type) in ("MatMul", "Conv")
        return step in readers, heavy, op_type == "QuantizeLinear", not plain

    return max(region.steps, key=weight, default=None)


def drift_finding(
    both: BothModels, effect: Effect, changed: Sequence[Changed], total: float
) -> FindingRecord:
    region, *others = effect.regions
    lead = leading_step(region, changed)
    name = quoted(both.candidate.name(region.value))
    subject = str(lead.node) if lead else f"The output {name}"
    about = "" if effect.measured else ", as estimated from its own error"
    lines = [f"{subject} alone changes the outputs {by(effect.error)}{about}."]
    lines += [change.text for change in changed[:_NODES_LISTED]]
    lines += _causes(both, region, lead)
    inherited = f", and {by(region.accumulated)} with what it inherits"
    lines.append(
        f"Its result {name} differs {by(region.unspoilt.error)} on identical inputs"
        f"{inherited if by(region.accumulated) != by(region.unspoilt.error) else ''}."
    )
    if region.unspoilt.difference and not (changed or involves_quantisation(both, region)):
        lines.append(f"It {region.unspoilt.difference.told('the candidate', 'the baseline')}.")
    if region.originals and _outline(region.originals) != _outline(region.steps):
        lines.append(f"In the baseline this is {_outline(region.originals)}.")
    if others and any(not change.rounded for change in changed):
        lines.append(f"The same constant is read in {counted(len(others), 'more place')}.")
    if effect.repaired is not None:
        lines.append(
            f"With the baseline's result put in here, the outputs differ {by(effect.repaired)} "
            f"instead of {by(total)}."
        )
    option, names = to_keep_in_float(both, effect)
    if names:
        lines.append(f"To keep it in float: {option}={names!r}")
    steps = [lead, *map(leading_step, others), *region.steps]
    nodes = tuple(dict.fromkeys(step.node for step in steps if step))
    lines[1:] = [f"  {line}" for line in lines[1:]]
    return FindingRecord("drift", lines, nodes, value=both.candidate.name(region.value))


def _outline(steps: Sequence[StepRecord]) -> str:
    rest = len(steps) - _NODES_LISTED
    shown = ", ".join(str(step.node) for step in steps[:_NODES_LISTED])
    return f"{shown} and {rest} more" if rest > 0 else shown


def _causes(both: BothModels, region: Match, lead: StepRecord | None) -> Iterator[str]:
    ours, expected = region.unspoilt.ours, region.unspoilt.theirs
    if not (isinstance(ours, np.ndarray) and isinstance(expected, np.ndarray)):
        return
    if lead is not None and len(region.steps) == len(region.originals) == 1:
        yield from _changed_attributes(lead, region.originals[0])
    if ours.shape != expected.shape or not is_float(expected.dtype) or not ours.size:
        return
    wanted = np.asarray(both.padding.zeroed(expected)).astype(np.float64)
    quantisers = [s for s in region.steps if s.node.op_type == "QuantizeLinear"]
    stored = [region.value, *(ref for s in quantisers for ref in s.outputs.values())]
    grid = next(filter(None, (grid_of(both.candidate, ref) for ref in stored)), None)
    if grid is not None and grid.scale.size == 1:
        low, high, step = (float(array.ravel()[0]) for array in (*grid.span, grid.scale))
        clipped = np.count_nonzero((wanted < low - step) | (wanted > high + step))
        told = f"It holds {low:.3g} to {high:.3g} in steps of {step:.3g}"
        seen = f"the values go from {wanted.min():.3g} to {wanted.max():.3g}"
        ending = f": {clipped:,} of {wanted.size:,} are clipped" if clipped else ""
        yield f"{told}, and {seen}{ending}."
    elif region.precision is not None and is_float(ours.dtype):
        largest = float(float_info(region.precision).max)
        lost = np.isfinite(wanted) & np.isinf(ours)
        if lost.any() and (peak := np.abs(wanted[lost]).max()) > largest:
            yield f"It overflows {region.precision.name}: {peak:.3g} is beyond {largest:g}."


def _changed_attributes(ours: StepRecord, theirs: StepRecord) -> Iterator[str]:
    if ours.node.op_type != theirs.node.op_type or ours.node.op_type == "Cast":
        return
    for key in {**theirs.node.attributes, **ours.node.attributes}:
        now, was = (step.node.attributes.get(key) for step in (ours, theirs))
        if all(isinstance(x, int | float | str | list | None) for x in (now, was)) and now != was:
            now, was = ("not set" if x is None else f"{x!r:.80}" for x in (now, was))
            yield f"Its {printable(key)} is {now}, and in the baseline {was}."
