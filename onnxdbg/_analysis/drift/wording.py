"""Puts a region's drift into words: the node, the cause, the effect, what to try."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.quantised import (
    is_quantised,
    works_on_grids,
)
from onnxdbg._analysis.drift.advice import amplifies_rounding, is_narrower, quantiser_of, underflows
from onnxdbg._analysis.drift.causes import causes, inserted_steps
from onnxdbg._analysis.drift.constants import Changed
from onnxdbg._analysis.drift.effects import Effect
from onnxdbg._analysis.numerics.distances import shapes_differ
from onnxdbg._analysis.numerics.tolerance import ulp
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._analysis.samples.wording import by, changes_outputs
from onnxdbg._engine.step import StepRecord
from onnxdbg._engine.sums import multiply_adds
from onnxdbg._errors import counted, printable, quoted
from onnxdbg._model import operators
from onnxdbg._model.values import element_dtype, is_float

_NODES_LISTED = 4
# An effect this many times the whole error is offset by others.
_OFFSET = 2
# Rounding a node's inputs and its result costs no more than this many steps of their type.
_ORDINARY_ULPS = 8


def leading_step(region: Match, changed: Sequence[Changed] = ()) -> StepRecord | None:
    """The node that a person would name: not the casts and scales around it."""
    readers = [change.reader for change in changed if not change.rounded]
    inserted, extra = inserted_steps(region), _extra_steps(region)

    def weight(step: StepRecord) -> tuple[int, ...]:
        op = step.op
        plain = op.op_type in operators.DATA_MOVEMENT or op.op_type == "Cast"
        fused = "Attention" in op.op_type or bool(op.domain and not works_on_grids(step))
        makes_floats = any(is_float(element_dtype(ref.get())) for ref in step.outputs.values())
        return (
            *(
                step in readers,
                step in extra and not plain,
                "Attention" in op.op_type,
                bool(op.roles),
                multiply_adds(step),
                fused,
            ),
            *(step in inserted, op.op_type == "QuantizeLinear", not plain, makes_floats),
        )

    return max(region.steps, key=weight, default=None)


def _extra_steps(region: Match) -> list[StepRecord]:
    """The operators that the candidate has on top of all the baseline's, with nothing quantised."""
    ours, theirs = ({s.op.op_type for s in steps} for steps in (region.steps, region.originals))
    if not theirs < ours or any(map(is_quantised, region.steps)):
        return []
    return [step for step in region.steps if step.op.op_type not in theirs]


def subject_of(finding: FindingRecord) -> str:
    return str(finding.nodes[0]) if finding.nodes else f"The output {quoted(finding.value or '')}"


def how_weighed(effect: Effect) -> str:
    return ", with each channel weighed by its own scale" if effect.weighed.hidden else ""


def drift_finding(
    both: BothModels,
    effect: Effect,
    changed: Sequence[Changed],
    total: float,
    in_depth: bool,
) -> FindingRecord:
    region, *others = effect.regions
    lead = leading_step(region, changed)
    name = quoted(both.candidate.name(region.value))
    lines = effect.weighed.told() + [change.text for change in changed[:_NODES_LISTED]]
    if lead is not None and len(region.steps) == len(region.originals) == 1:
        lines += _changed_attributes(lead, region.originals[0])
    lines += causes(both, region, in_depth)
    inherited = f", and {by(region.accumulated)} with what it inherits"
    own = by(region.unspoilt.error, shapes_differ(region.unspoilt.ours, region.unspoilt.theirs))
    lines.append(
        f"Its result {name} differs {own} on identical inputs"
        f"{inherited if by(region.accumulated) != by(region.unspoilt.error) else ''}."
    )
    if region.unspoilt.difference and not (changed or quantiser_of(both, region)):
        lines.append(f"It {region.unspoilt.difference.told('the candidate', 'the baseline')}.")
    if not quantiser_of(both, region):
        lines += _why_it_agrees(effect)
    if region.originals and _outline(region.originals) != _outline(region.steps):
        lines.append(f"In the baseline this is {_outline(region.originals)}.")
    if others and not region.unspoilt.difference:
        leads = list(filter(None, map(leading_step, others)))
        lines.append(f"Its effect is measured with {_outline(leads)}, where values underflow too.")
    elif others and any(not change.rounded for change in changed):
        lines.append(f"The same constant is read in {counted(len(others), 'more place')}.")
    if effect.measured and not effect.fails and effect.error > _OFFSET * total:
        lines.append(
            "Alone means with all else as in the baseline. Together with the candidate's other "
            f"differences, the outputs differ only {by(total)}."
        )
    if effect.repaired is not None:
        then, now = by(effect.repaired), by(total)
        told = f"still differ {now}" if then == now else f"differ {then} instead of {now}"
        lines.append(f"With the baseline's result put in here, the outputs {told}.")
    steps = [lead, *map(leading_step, others), *region.steps]
    nodes = tuple(dict.fromkeys(step.node for step in steps if step))
    finding = FindingRecord(
        "drift",
        [],
        nodes,
        value=both.candidate.name(region.value),
        effect=effect.error,
    )
    about = how_weighed(effect) if effect.measured else ", as estimated from its own error"
    does = changes_outputs(effect.error, effect.weighed.is_reshaped)
    headline = f"{subject_of(finding)} alone {does}{about}."
    if effect.fails:
        headline = f"{subject_of(finding)} gives a result on which the baseline would fail."
    return replace(finding, lines=[headline, *(f"  {line}" for line in lines)])


def _why_it_agrees(effect: Effect) -> Iterator[str]:
    region = effect.regions[0]
    if region.precision is None or region.unspoilt.difference or not is_narrower(region):
        return
    name, is_amplified = region.precision.name, amplifies_rounding(effect)
    then = " The nodes after it amplify that rounding." if is_amplified else ""
    if underflows(region):
        yield f"The node does not count as differing, as {name} cannot resolve such small values."
    elif region.unspoilt.error > _ORDINARY_ULPS * ulp(region.precision):
        yield f"The node does not count as differing, since {name} can lose that much here.{then}"
    elif is_amplified:
        yield f"That is the ordinary rounding of {name}, so the node counts as agreeing.{then}"


def _outline(steps: Sequence[StepRecord]) -> str:
    rest = len(steps) - _NODES_LISTED
    shown = ", ".join(str(step.node) for step in steps[:_NODES_LISTED])
    return f"{shown} and {rest} more" if rest > 0 else shown


def _changed_attributes(ours: StepRecord, theirs: StepRecord) -> Iterator[str]:
    if ours.node.op_type != theirs.node.op_type or ours.node.op_type == "Cast":
        return
    for key in {**theirs.node.attributes, **ours.node.attributes}:
        now, was = (step.node.attributes.get(key) for step in (ours, theirs))
        if all(isinstance(x, int | float | str | list | None) for x in (now, was)) and now != was:
            now, was = ("not set" if x is None else f"{x!r:.80}" for x in (now, was))
            yield f"Its {printable(key)} is {now}, and in the baseline {was}."
