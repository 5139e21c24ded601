"""Inputs of a size that the model cannot take: the rule, and inputs that follow it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from onnxdbg._analysis.remedies.baked.guesses import is_credible, stated_sizes
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.remedies.size_rules import STEPS, Rule, find_rule
from onnxdbg._analysis.remedies.size_trials import (
    GaveUp,
    SizeFault,
    SizeTrials,
    flattened_rows,
    size_trials,
    sizes_that_would_fit,
)
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._errors import listed
from onnxdbg._model.dimensions import Dimension, Sizes, told, total_strides
from onnxdbg._model.values import is_float

_SCANNED = 32
_AFTER_FLATTENING = ("Gemm", "MatMul", "Reshape")
# How many pixels unpadded convolutions may remove from a side, which the ratio of sizes does not
# show.
_PADDING = 8


def as_declared(fault: Fault) -> FindingRecord | None:
    """The remedy for an image or a sequence of ids that does not have the declared size."""
    found = SizeFault(fault)
    sizes = {one: one.declared for one in found.dimensions if one.declared}
    if not (sizes.keys() & found.suspects and all(_may_be_cut(fault, one) for one in sizes)):
        return None
    return _fitted(fault, sizes)


def by_rule(fault: Fault) -> FindingRecord | None:
    if fault.misfit and fault.misfit.contradicts_cache:
        return None  # a size at which such a node runs can still be wrong
    found = SizeFault(fault)
    if not found.suspects or any(one.declared is not None for one in found.dimensions):
        return None
    with size_trials(fault) as trials:
        if (sizes := _working_sizes(fault, found, trials)) is None:
            return None
        if found.knows_only_the_area:
            run = fault.experiment(Remedy("", inputs=fault.inputs.resized(sizes))).run
            if not is_credible(fault, found, sizes, run):
                return None
        rules: dict[Sequence[Dimension], Rule] = {}
        for unit in _units(sizes):
            works = partial(_works_as, trials, sizes, unit)
            rules[unit] = find_rule(works, unit[0].size, sizes[unit[0]], _steps(fault))
            sizes = {**sizes, **dict.fromkeys(unit, rules[unit].choice)}
    lines = [f"{' = '.join(str(one) for one in u)} {rule.text}." for u, rule in rules.items()]
    exact = [one for unit, rule in rules.items() if rule.is_exact for one in unit]
    # A guess that one size was fixed at export is wrong, if many sizes work.
    finding = fault.finding if exact else fault.finding.without_advice()
    if exact and any(line.startswith("That fits") for line in finding.advice):
        finding = fault.fixed_at({one: sizes[one] for one in exact}).finding
    if fault.misfit and fault.misfit.needs:
        finding = fault.finding
    fault = replace(fault, finding=replace(finding, lines=[*finding.lines, *lines]))
    return (
        all(_may_be_cut(fault, one) for one in exact) and _fitted(fault, sizes)
    ) or fault.finding


def _fitted(fault: Fault, sizes: Sizes) -> FindingRecord | None:
    parts = []
    for dimension, size in sizes.items():
        names, (_, axis) = (
            listed(dict.fromkeys(n for n, _ in dimension.places)),
            dimension.places[0],
        )
        how = f"pad {names} with zeros" if size > dimension.size else f"truncate {names}"
        parts.append(f"{how} from {dimension.size} to {size} at the end of axis {axis}")
    text = f"Use {told(sizes)}: {', and '.join(parts)}."
    experiment = fault.experiment(Remedy(text, inputs=fault.inputs.fitted(sizes)))
    return fault.cured_by(experiment) if fault.runs_in(experiment) else None


def _may_be_cut(fault: Fault, dimension: Dimension) -> bool:
    """Whether padding or truncating makes sense: it does for pixels and tokens, not features."""
    assert fault.step is not None
    if fault.step.op.is_standard("Conv") and fault.misfit and not fault.misfit.least:
        return False
    for name, axis in dimension.places:
        value = np.asarray(fault.nodes.run.inputs[name].get())
        is_side = value.ndim >= 4 and min(dimension.size, dimension.declared or 5) > 4
        if not axis or not (is_side or not is_float(value.dtype)):
            return False
    return True


def _steps(fault: Fault) -> list[int]:
    """What this model's sizes may have to be multiples of, such as its strides' products."""
    asked = [fault.misfit.multiple] if fault.misfit and fault.misfit.multiple else []
    return [*asked, *sorted(total_strides(fault.nodes.run.graph) - {1, *STEPS})]


def _works_as(trials: SizeTrials, sizes: Sizes, unit: Sequence[Dimension], size: int) -> bool:
    return trials.works({**sizes, **dict.fromkeys(unit, size)})


def _working_sizes(fault: Fault, found: SizeFault, trials: SizeTrials) -> Sizes | None:
    """Finds sizes at which the model runs, changing as few dimensions as possible."""
    groups = _groups(fault, found)
    candidates = _candidates(fault, groups)
    if found.knows_only_the_area:
        squares = (sizes for group in groups for sizes in _scaled_images(fault, group))
        candidates = chain(stated_sizes(fault, found), squares)
    for sizes in candidates:
        with suppress(GaveUp):
            if trials.works(sizes):
                for dimension in list(sizes)[::-1]:
                    fewer = {one: size for one, size in sizes.items() if one != dimension}
                    sizes = fewer if trials.works(fewer) else sizes
                return sizes
    return None


def _groups(fault: Fault, found: SizeFault) -> list[Sequence[Dimension]]:
    """Sets of dimensions to resize together, such as an image's sides, or ids and their mask."""
    groups: list[Sequence[Dimension]] = []
    # The batch is the least likely cause, so it comes last.
    for first in sorted(found.suspects, key=lambda one: not one.places[0][1]):
        name, axis = first.places[0]
        others = [one for one in found.dimensions if one != first]
        beside = [one for one in others if axis and any(n == name and a for n, a in one.places)]
        sides = [one for one in beside if one.size > 4 or one.places[0][1] > 1]
        twins = [one for one in others if (one.size, one.places[0][1]) == (first.size, axis)]
        groups += [(first,), (first, *sides), (first, *twins)]
    return list({frozenset(group): group for group in groups[::-1]}.values())[::-1]


def _candidates(fault: Fault, groups: Sequence[Sequence[Dimension]]) -> Iterator[Sizes]:
    """Sizes to try. 1 always works by broadcasting, so it is tried only if the node needs it."""
    for group in groups:
        yield from _scaled_images(fault, group)
    for group in groups:
        yield from (dict.fromkeys(group, size) for size in sizes_that_would_fit(fault, group[0]))
    for group in groups:
        for step in (*STEPS, *_steps(fault)):
            yield {one: one.size + -one.size % step or step for one in group}
    for group in groups:
        for shift in range(1, 9):
            yield {one: max(one.size >> shift, 2) for one in group}
            yield {one: max(one.size, 1) << shift for one in group}
        yield from ({one: one.size // step * step for one in group} for step in STEPS)
    for distance in range(1, _SCANNED + 1):
        for group in groups:
            yield dict.fromkeys(group, group[0].size + distance)
            yield dict.fromkeys(group, max(group[0].size - distance, 2))


def _scaled_images(fault: Fault, group: Sequence[Dimension]) -> Iterator[Sizes]:
    """Square image sizes that give the number of pixels that a dense layer expects."""
    step, misfit = fault.step, fault.misfit
    if not (len(group) == 2 and step and misfit and step.op.is_standard(*_AFTER_FLATTENING)):
        return
    have, need = misfit.sides or (0, 0)
    if rows := flattened_rows(fault):
        have, need = (
            np.size(np.asarray(step.input_values[step.op.inputs[0]])),
            rows * (misfit.multiple or 0),
        )
    side = round(math.sqrt(group[0].size * group[1].size * need / have)) if have else 0
    for offset in sorted(range(-_PADDING, _PADDING + 1), key=abs) if side else ():
        yield dict.fromkeys(group, max(side + offset, 2))


def _units(sizes: Sizes) -> list[Sequence[Dimension]]:
    """Groups equal dimensions of different inputs, which follow one rule and change together."""
    units: dict[tuple[int, int], tuple[Dimension, ...]] = {}
    for dimension in sizes:
        key = dimension.size, dimension.places[0][1]
        units[key] = (*units.get(key, ()), dimension)
    return list(units.values())
