"""Ranks regions by what their own error does to the outputs."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Changes
from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.quantised import (
    real_value,
    stored_as,
    works_on_grids,
)
from onnxdbg._analysis.drift.products import is_product
from onnxdbg._analysis.drift.weighing import Selected, Weighed, weigh_pairs
from onnxdbg._analysis.numerics.channels import hidden_channels
from onnxdbg._analysis.numerics.tolerance import ordinary
from onnxdbg._model.values import Ref, Value, as_native, frozen, is_float, tensors_in
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.side_by_side import side_by_side

# A rerun's cost is counted in the bytes that it moves, so that results do not depend on the clock.
_BUDGET_BYTES, _BYTES_A_STEP = 2e9, 2e5
_FEWEST_RERUNS, _RERUNS_AT_ONCE, _CONFIRMED = 12, 16, 3
_LATER_ROUNDS, _IN_A_ROUND = 2, 6
_UNCHANGED = Weighed(0.0)


@dataclass(frozen=True)
class Effect:
    """`error` is that of the worst output, when the baseline gets only these regions' errors."""

    regions: Sequence[Match]
    error: float
    measured: bool = False
    beyond_tolerance: bool = False
    # The candidate's error once it has the baseline's results for these regions.
    repaired: float | None = None
    weighed: Weighed = _UNCHANGED
    # Whether the baseline no longer runs to its end with these errors.
    fails: bool = False


def ranked(
    both: BothModels, causes: Sequence[Sequence[Match]], selected: Selected, progress: Progress
) -> list[Effect]:
    """Worst first. Those with the largest own errors are measured, and the rest estimated.

    Some layers amplify their error far more than others, so any that might then be among the first
    is measured too.
    """
    baseline = both.baseline
    causes = sorted(causes, key=lambda regions: -_urgency(regions))
    moved = sum(t.nbytes for ref in baseline.varying for t in tensors_in(ref.get()))
    affordable = _BUDGET_BYTES / (1 + moved + _BYTES_A_STEP * len(baseline.steps))
    count = max(_FEWEST_RERUNS, int(affordable))
    effects, rest = measured(both, causes[:count], selected, progress), causes[count:]
    for _ in range(_LATER_ROUNDS if rest else 0):
        gains, bar = _Gains(both, effects), sorted(e.error for e in effects)[-_CONFIRMED]
        rest.sort(key=gains.at_most, reverse=True)
        doubtful = [regions for regions in rest[:_IN_A_ROUND] if gains.at_most(regions) > bar]
        effects += measured(both, doubtful, selected, progress)
        rest = rest[len(doubtful) :]
    gains = _Gains(both, effects)
    effects += [Effect(regions, gains.likely(regions)) for regions in rest]
    order = both.candidate.varying
    return sorted(effects, key=lambda e: (-e.error, order.get(e.regions[0].value, 0)))


def measured(
    both: BothModels, causes: Sequence[Sequence[Match]], selected: Selected, progress: Progress
) -> list[Effect]:
    """Adds each cause's error to the baseline, which then runs from there to its end."""
    baseline, effects = both.baseline, []
    for start in range(0, len(causes), _RERUNS_AT_ONCE):
        batch = causes[start : start + _RERUNS_AT_ONCE]
        trials = [{region.partner: region for region in regions} for regions in batch]
        results = _rerun(both, baseline, trials, "Measuring effects", progress)
        for regions, changes in zip(batch, results, strict=True):
            if changes is None:
                effects.append(Effect(regions, math.inf, True, True, fails=True))
                continue
            outputs = {
                name: (real_value(baseline, ref, changes[ref]), real_value(baseline, ref))
                for name, (_, ref) in both.outputs.items()
                if ref in changes
            }
            rows = selected.rows_after(regions[0].partner, _own(regions))
            weighed = weigh_pairs(outputs, both.padding, rows)
            beyond = any(both.departs(name, *pair) for name, pair in outputs.items())
            effects.append(Effect(regions, weighed.error, True, beyond, weighed=weighed))
    return effects


class _Gains:
    """Predicts an effect from a region's own error, by what like layers were measured to do."""

    def __init__(self, both: BothModels, effects: Sequence[Effect]) -> None:
        self._varying = both.baseline.varying
        self._of_kind: dict[object, list[float]] = {}
        for effect in effects:
            if 0 < (own := _own(effect.regions)) < math.inf and effect.error < math.inf:
                self._of_kind.setdefault(self._kind(effect.regions), []).append(effect.error / own)
        self._all = [gain for gains in self._of_kind.values() for gain in gains] or [1.0]

    def likely(self, regions: Sequence[Match]) -> float:
        return _own(regions) * statistics.median(self._of_kind.get(self._kind(regions), self._all))

    def at_most(self, regions: Sequence[Match]) -> float:
        return _own(regions) * max(self._of_kind.get(self._kind(regions), self._all))

    def _kind(self, regions: Sequence[Match]) -> object:
        """The same for a layer in each block of a network."""
        steps = regions[0].originals
        constants = [r for step in steps for r in step.inputs.values() if r not in self._varying]
        shapes = (
            t.shape for ref in (regions[0].partner, *constants) for t in tensors_in(ref.get())
        )
        return *(step.op.op_type for step in steps), *shapes


def confirmed(
    both: BothModels, effects: Sequence[Effect], rows: Mapping[str, int], progress: Progress
) -> list[Effect]:
    """Puts the baseline's result into the candidate, for the first few whose type can hold it."""
    top = [e for e in effects[:_CONFIRMED] if all(_can_hold(both, r) for r in e.regions)]
    trials = [{region.value: region for region in effect.regions} for effect in top]
    results = _rerun(both, both.candidate, trials, "Confirming", progress)
    repaired = {
        id(effect): weigh_pairs(both.output_values(changes), both.padding, rows).error
        for effect, changes in zip(top, results, strict=True)
        if changes is not None
    }
    return [replace(effect, repaired=repaired.get(id(effect))) for effect in effects]


def _own(regions: Sequence[Match]) -> float:
    return max(region.unspoilt.error for region in regions)


def _urgency(regions: Sequence[Match]) -> float:
    """A quantiser may lose its small channels whole, and still have a small error of its own."""
    ours, theirs, error, *_ = regions[0].unspoilt
    stores = any(map(works_on_grids, regions[0].steps)) and not any(
        map(is_product, regions[0].steps)
    )
    hidden = hidden_channels(ours, theirs, error) if stores else None
    return max(_own(regions), hidden.weighed if hidden else 0.0)


def _can_hold(both: BothModels, region: Match) -> bool:
    expected = region.found.theirs
    stored = Ref(stored_as(both.candidate, region.value, expected))
    kept = real_value(both.candidate, region.value, stored)
    return both.error(kept, expected) < region.found.error / 2


def _rerun(
    both: BothModels,
    flow: Flow,
    trials: Sequence[dict[Ref, Match]],
    stage: str,
    progress: Progress,
) -> list[Changes | None]:
    """Each trial's changes to the outputs, or None where it fails.

    All trials pass a node together, so that the runtime prepares its weights only once.
    """
    plain = not (flow.random or any(step.entered for step in flow.steps))
    if plain and all(len(trial) == 1 for trial in trials):
        # With one change in each, nothing need be looked at on the way.
        progress(stage, 0, 1)
        first = [{ref: _planted(both, flow, r, ref) for ref, r in one.items()} for one in trials]
        if ends := _chained(both, flow, first):
            return list(ends)
    results: list[Changes | None] = [
        {ref: _planted(both, flow, r, ref) for ref, r in trial.items() if ref not in flow.producer}
        for trial in trials
    ]
    for done, step in enumerate(flow.steps):
        progress(stage, done, len(flow.steps))
        spent = flow.last_read_by(step)
        for number, (trial, changes) in enumerate(zip(trials, results, strict=True)):
            if changes is None:
                continue
            try:
                flow.rerun(step, changes)
            except RunFailure:
                results[number] = None
            for ref in trial.keys() & step.outputs.values():
                changes[ref] = _planted(both, flow, trial[ref], changes.get(ref, ref))
            for ref in spent:
                changes.pop(ref, None)
    return results


def _chained(both: BothModels, flow: Flow, trials: Sequence[Changes]) -> list[Changes] | None:
    """Both models' workers take half of the trials, since either can run any node."""
    wanted, half = set(flow.outputs.values()), len(trials) // 2
    other = (both.candidate if flow is both.baseline else both.baseline).runner
    early, late = side_by_side(
        other,
        partial(other.run_chains, flow.steps, trials[:half], wanted),
        partial(flow.runner.run_chains, flow.steps, trials[half:], wanted),
    )
    return None if early is None or late is None else early + late


def _planted(both: BothModels, flow: Flow, region: Match, current: Ref) -> Ref:
    """The baseline's value with the region's own error added, or the candidate's without it."""
    if flow is both.baseline:
        ref, before, after = region.partner, region.unspoilt.theirs, region.unspoilt.ours
    else:
        ref, before, after = region.value, region.found.ours, region.found.theirs
    return Ref(stored_as(flow, ref, _shifted(real_value(flow, ref, current), before, after)))


def _shifted(value: Value, before: Value, after: Value) -> Value:
    """`value`, changed in the way that `before` changes into `after`."""
    if not (
        isinstance(value, np.ndarray)
        and isinstance(before, np.ndarray)
        and isinstance(after, np.ndarray)
        and value.shape == before.shape == after.shape
    ):
        return after
    if not is_float(value.dtype):
        return frozen(np.where(before == after, value, after))
    now, old, new = as_native(value), as_native(before), as_native(after)
    with np.errstate(all="ignore"):
        # A mask stays one, and a NaN that the region merely hands on is not its doing.
        moved = np.where(ordinary(value) & np.isfinite(old), now + (new - old), now)
    return frozen(np.where(now == old, new, moved))
