"""Puts a region's drift into words: the node, the cause, the effect, what to try."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from onnxdbg._analysis.finding import Finding
from onnxdbg._analysis.two_models.alignment import family
from onnxdbg._analysis.two_models.constants import Changed, percent
from onnxdbg._analysis.two_models.effects import Effect
from onnxdbg._analysis.two_models.flow import Flow
from onnxdbg._analysis.two_models.gauge import lowest_precision
from onnxdbg._analysis.two_models.quantised import (
    ACCUMULATING,
    QUANTISERS,
    grid_of,
    is_quantised,
    real_value,
)
from onnxdbg._analysis.two_models.regions import Comparison, Region
from onnxdbg._engine.step import Step
from onnxdbg._errors import counted, printable, quoted
from onnxdbg._model import operators
from onnxdbg._model.values import float_info, is_float

_NODES_LISTED, _ADVISED = 4, 5
QUANTISER_OPTION, FLOAT16_OPTION = "nodes_to_exclude", "node_block_list"


def by(error: float) -> str:
    return f"by {percent(error)}" if math.isfinite(error) else "in shape or by NaN or Inf"


def leading_step(region: Region, changed: Sequence[Changed] = ()) -> Step | None:
    """The node that a person would name: not the casts and scales around it."""
    readers = [change.reader for change in changed if not change.rounded]

    def weight(step: Step) -> tuple[bool, ...]:
        op_type = step.node.op_type
        plain = op_type in operators.DATA_MOVEMENT or op_type == "Cast"
        heavy = family(op_type) in ("MatMul", "Conv")
        return step in readers, heavy, op_type == "QuantizeLinear", not plain

    return max(region.steps, key=weight, default=None)


def drift_finding(
    both: Comparison, effect: Effect, changed: Sequence[Changed], total: float
) -> Finding:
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
        f"Its result {name} differs {by(region.own)} on identical inputs"
        f"{inherited if by(region.accumulated) != by(region.own) else ''}."
    )
    if region.difference and not (changed or _is_quantised(both, region)):
        lines.append(f"It {region.difference.told('the candidate', 'the baseline')}.")
    if region.originals and _outline(region.originals) != _outline(region.steps):
        lines.append(f"In the baseline this is {_outline(region.originals)}.")
    if others:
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
    return Finding("drift", "\n  ".join(lines), nodes)


def _is_quantised(both: Comparison, region: Region) -> bool:
    return any(map(is_quantised, region.steps)) or bool(grid_of(both.candidate, region.value))


def _outline(steps: Sequence[Step]) -> str:
    rest = len(steps) - _NODES_LISTED
    shown = ", ".join(str(step.node) for step in steps[:_NODES_LISTED])
    return f"{shown} and {rest} more" if rest > 0 else shown


def _causes(both: Comparison, region: Region, lead: Step | None) -> Iterator[str]:
    ours = real_value(both.candidate, region.value)
    expected = region.expected.get() if region.expected else None
    if not (isinstance(ours, np.ndarray) and isinstance(expected, np.ndarray)):
        return
    if lead is not None and len(region.steps) == len(region.originals) == 1:
        yield from _changed_attributes(lead, region.originals[0])
    if ours.shape != expected.shape or not is_float(expected.dtype) or not ours.size:
        return
    wanted = np.asarray(both.gauge.unpadded(expected)).astype(np.float64)
    quantisers = [s for s in region.steps if s.node.op_type == "QuantizeLinear"]
    stored = [region.value, *(ref for s in quantisers for ref in s._outputs.values())]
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


def _changed_attributes(ours: Step, theirs: Step) -> Iterator[str]:
    if ours.node.op_type != theirs.node.op_type or ours.node.op_type == "Cast":
        return
    for key in {**theirs.node.attributes, **ours.node.attributes}:
        now, was = (step.node.attributes.get(key) for step in (ours, theirs))
        if all(isinstance(x, int | float | str | list | None) for x in (now, was)) and now != was:
            now, was = ("not set" if x is None else f"{x!r:.80}" for x in (now, was))
            yield f"Its {printable(key)} is {now}, and in the baseline {was}."


def to_keep_in_float(both: Comparison, effect: Effect) -> tuple[str, list[str]]:
    """The converter's option, and the baseline's nodes to give it."""
    steps = [step for region in effect.regions for step in region.steps]
    originals = [step for region in effect.regions for step in region.originals]
    first = effect.regions[0]
    names: list[str] = []
    if _is_quantised(both, first):
        option = QUANTISER_OPTION
        if all(step.node.op_type in QUANTISERS for step in steps):
            originals = _around(both.baseline, first)
        if any(step.node.op_type in ACCUMULATING for step in steps):
            # Dynamic quantisation splits a Gemm, and renames it, before it looks at this list.
            gemms = [s.node.name for s in originals if s.node.op_type == "Gemm"]
            names = [f"{name}_MatMul" for name in gemms if name]
    elif first.precision not in (None, lowest_precision([first.partner])):
        option = FLOAT16_OPTION
    else:
        return "", []
    if any(map(is_quantised, originals)):
        return "", []
    return option, list(dict.fromkeys([*(s.node.name for s in originals if s.node.name), *names]))


def _around(baseline: Flow, region: Region) -> list[Step]:
    """A value stays in float only if the nodes on both sides of it do."""
    values = [region.partner, *(ref for step in region.originals for ref in baseline.sources(step))]
    makers = [baseline.producer[ref] for ref in reversed(values) if ref in baseline.producer]
    return [*makers, *baseline.consumers.get(region.partner, ())]


def advice(both: Comparison, effects: Sequence[Effect]) -> Iterator[str]:
    """One list for each converter, of the few findings that come near the worst."""
    worst = [e for e in effects[:_ADVISED] if e.error >= effects[0].error / 3]
    kept = [to_keep_in_float(both, effect) for effect in worst]
    for option, tool in (
        (QUANTISER_OPTION, "quantize_static or quantize_dynamic"),
        (FLOAT16_OPTION, "convert_float_to_float16"),
    ):
        lists = [names for chosen, names in kept if chosen == option]
        if names := list(dict.fromkeys(name for each in lists for name in each)):
            yield f"To keep the worst in float, give {tool} {option}={names!r}"
        elif lists:
            yield f"Give the baseline's nodes names, so that {tool} can keep the worst in float."
