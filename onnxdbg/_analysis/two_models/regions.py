"""Separates the error that a part of the candidate adds from the error that it inherits.

Aligned values cut both models into regions. The baseline's region runs again on what the
candidate's region read, so whatever still differs arose there.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnxdbg._analysis import judge
from onnxdbg._analysis.judge import State
from onnxdbg._analysis.tolerance import Difference, identical
from onnxdbg._analysis.two_models.alignment import Pairs, descendants
from onnxdbg._analysis.two_models.flow import Changes, Flow
from onnxdbg._analysis.two_models.gauge import Gauge, Precision, lowest_precision
from onnxdbg._analysis.two_models.quantised import real_value, stored_as
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import Ref, Value
from onnxdbg._progress import Progress
from onnxdbg._runtimes.base import RunFailure

RANDOM = judge.RANDOM.reason
# An error that shrinks this much when two regions are joined was never there.
_CANCELLED = 5
# With this much inherited error, a region may misbehave only because of what it is given.
_FAR_OFF = 0.3


@dataclass(frozen=True)
class Comparison:
    baseline: Flow
    candidate: Flow
    gauge: Gauge
    # By the baseline's name: the candidate's output, and the baseline's.
    outputs: dict[str, tuple[Ref, Ref]]


class Results(NamedTuple):
    """What the two sides of a region give on identical inputs."""

    ours: Value
    theirs: Value
    error: float
    difference: Difference | None


_UNKNOWN = Results(None, None, math.nan, None)


@dataclass(frozen=True, eq=False)
class Region:
    """The `steps` that make `value` from `sources`, and the `originals` that make its partner."""

    value: Ref
    partner: Ref
    steps: Sequence[StepRecord]
    originals: Sequence[StepRecord]
    sources: Sequence[Ref]
    precision: Precision
    accumulated: float
    # For each value that the originals read, the candidate's that stands in for it.
    given: Mapping[Ref, Ref]
    unchecked: str = ""
    # On the candidate's own sources, and on sources that no earlier fault has spoilt.
    found: Results = _UNKNOWN
    unspoilt: Results = _UNKNOWN

    @property
    def state(self) -> State:
        return "unchecked" if self.unchecked else "differ" if self.found.difference else "agree"


def cut_into_regions(both: Comparison, pairs: Pairs, progress: Progress) -> list[Region]:
    return _Cutter(both, pairs).regions(progress)


class _Cutter:
    def __init__(self, both: Comparison, pairs: Pairs) -> None:
        self._both = both
        self._pairs = dict(pairs)
        self._below = descendants(both.baseline)
        self._regions: dict[Ref, Region] = {}
        self._holders = {partner: ref for ref, partner in reversed(pairs.items())}
        self._outputs = {ours for ours, _ in both.outputs.values()}

    def regions(self, progress: Progress) -> list[Region]:
        candidate = self._both.candidate
        order = candidate.varying
        values = [r for r in self._pairs if r in candidate.producer or r in self._outputs]
        values.sort(key=lambda ref: order.get(ref, -1))
        for done, value in enumerate(values):
            progress("Comparing regions", done, len(values))
            self._regions[value] = self._settled(value)
        # A region that was measured from a pair which has since been undone is measured again.
        regions = [
            region if all(s in self._pairs for s in region.sources) else self._measured(value)
            for value, region in self._regions.items()
            if value in self._pairs
        ]
        return [self._with_unspoilt(region) for region in regions]

    def _with_unspoilt(self, region: Region) -> Region:
        baseline, candidate = self._both.baseline, self._both.candidate
        spoilt = [
            source
            for source in region.sources
            if source in self._regions and self._regions[source].accumulated > _FAR_OFF
        ]
        if region.found.difference is None or not spoilt:
            return replace(region, unspoilt=region.found)
        changes = {
            source: Ref(stored_as(candidate, source, real_value(baseline, self._pairs[source])))
            for source in region.sources
        }
        try:
            for step in region.steps:
                candidate.rerun(step, changes)
            return replace(region, unspoilt=self._results(region, changes))
        except RunFailure:
            return replace(region, unspoilt=region.found)

    def _settled(self, value: Ref) -> Region:
        """Undoes the pairs whose difference this region makes up for, as when a scale has moved."""
        region = self._measured(value)
        while region.state != "agree":
            before = [self._regions[s] for s in region.sources if s in self._regions]
            before = [r for r in before if r.value not in self._outputs and r.accumulated > 0]
            if not before:
                break
            own = math.inf if region.unchecked else region.found.error
            if region.accumulated < 0.1 and own > 2 * _CANCELLED * region.accumulated:
                worst = max(before, key=lambda r: r.accumulated)
                if worst.accumulated > _CANCELLED * region.accumulated:
                    del self._pairs[worst.value]
                    region = self._measured(value)
                    continue
            doubted = [
                r.value for r in before if r.found.difference and _CANCELLED * r.found.error >= own
            ]
            joined = self._measured(value, doubted) if doubted else region
            if not joined.found.error * _CANCELLED < own:
                break
            for source in doubted:
                del self._pairs[source]
            region = joined
        return region

    def _measured(self, value: Ref, without: Collection[Ref] = ()) -> Region:
        baseline, candidate, gauge = self._both.baseline, self._both.candidate, self._both.gauge
        partner = self._pairs[value]

        def is_cut(ref: Ref) -> bool:
            return ref in self._pairs and ref not in without

        steps = candidate.behind([value], lambda r: is_cut(r) or r not in candidate.varying)
        read = dict.fromkeys(ref for step in steps for ref in step.inputs.values())
        sources = [ref for ref in read if is_cut(ref)]
        given = {self._pairs[source]: source for source in sources}
        between = 0
        for original in given:
            between |= self._below.get(original, 0)

        def is_given(ref: Ref) -> bool:
            if ref in given or ref not in baseline.varying:
                return True
            holder = self._holders.get(ref)
            if holder is None or not is_cut(holder) or between >> baseline.varying[ref] & 1:
                return False
            given[ref] = holder
            return True

        originals = [] if partner in given else baseline.behind([partner], is_given)
        made = [ref for step in (*steps, *originals) for ref in step.outputs.values()]
        precision = lowest_precision([*made, *read])
        accumulated = gauge.error(real_value(candidate, value), real_value(baseline, partner))
        region = Region(value, partner, steps, originals, sources, precision, accumulated, given)
        if candidate.random.intersection(steps) or baseline.random.intersection(originals):
            return replace(region, unchecked=RANDOM)
        try:
            return replace(region, found=self._results(region, {}))
        except RunFailure:
            return replace(region, unchecked="the baseline cannot run on the candidate's values")

    def _results(self, region: Region, altered: Changes) -> Results:
        """Runs the originals on the candidate's values: as recorded, unless `altered`."""
        baseline, candidate, gauge = self._both.baseline, self._both.candidate, self._both.gauge

        def current(ref: Ref) -> Value:
            return real_value(candidate, ref, altered.get(ref))

        changes: Changes = {}
        read = {ref for step in region.originals for ref in step.inputs.values()}
        for original in read.intersection(region.given):
            stored = stored_as(baseline, original, current(region.given[original]))
            if not identical(stored, original.get()):
                changes[original] = Ref(stored)
        for step in region.originals:
            baseline.rerun(step, changes)
        ours = current(region.value)
        if region.partner in region.given:
            theirs = current(region.given[region.partner])
        else:
            theirs = real_value(baseline, region.partner, changes.get(region.partner))
        if identical(ours, theirs):
            return Results(ours, ours, 0.0, None)
        found = gauge.difference(ours, theirs, region.precision)
        return Results(ours, theirs, gauge.error(ours, theirs), found)
