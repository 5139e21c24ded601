"""Separates the error that a part of the candidate adds from the error that it inherits.

Aligned values cut both models into regions. The baseline's region runs again on what the
candidate's region read, so whatever still differs arose there.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnxdbg._analysis.compare import (
    RANDOM,
    Changes,
    Counterpart,
    Pair,
    Region,
    Run,
    Unchecked,
    Verdict,
)
from onnxdbg._analysis.counterparts.second_model.alignment import Pairs, descendants
from onnxdbg._analysis.counterparts.second_model.both import BothModels, lowest_precision
from onnxdbg._analysis.counterparts.second_model.quantised import real_ref, real_value, stored_as
from onnxdbg._analysis.numerics.gaps import Difference
from onnxdbg._analysis.numerics.tolerance import Precision
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value, identical
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure

# An error that shrinks this much when two regions are joined was never there.
_CANCELLED = 5
# With this much inherited error, a region may misbehave only because of what it is given.
FAR_OFF = 0.3
_CANNOT_RUN = "the baseline cannot run on the candidate's values"


class Results(NamedTuple):
    """What the two sides of a region give on identical inputs."""

    ours: Value
    theirs: Value
    error: float
    difference: Difference | None = None
    # The baseline's steps, as they ran to give `theirs`.
    region: Region | None = None


_UNKNOWN = Results(None, None, math.nan)


@dataclass(frozen=True, eq=False)
class Match:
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


class Baseline(Counterpart):
    """`matches` has one for each of the candidate's values that is still paired."""

    name = "baseline"
    unpaired = Verdict("unchecked", "no aligned value is made from the result")
    # It was converted as a whole, so no part of it is any less different.
    inside_a_difference = Verdict("differ")

    def __init__(self, both: BothModels, pairs: Pairs, progress: Progress) -> None:
        self._both = both
        self._pairs = dict(pairs)
        self._below = descendants(both.baseline)
        self._holders = {partner: ref for ref, partner in reversed(pairs.items())}
        self._outputs = {ours for ours, _ in both.outputs.values()}
        self.matches: dict[Ref, Match] = {}
        values = [r for r in pairs if r in both.candidate.producer or r in self._outputs]
        values.sort(key=lambda ref: both.candidate.varying.get(ref, -1))
        for done, value in enumerate(values):
            progress("Running the baseline's regions", done, len(values))
            self.matches[value] = self._settled(value)
        # A region that was measured from a pair which has since been undone is measured again.
        self.matches = {
            value: match if all(s in self._pairs for s in match.sources) else self._measured(value)
            for value, match in self.matches.items()
            if value in self._pairs
        }

    def paired(self, step: StepRecord) -> Collection[str]:
        own = {n: r for n, r in step.outputs.items() if r not in step.inputs.values()}
        return [name for name, ref in own.items() if ref in self.matches]

    def evaluate(self, region: Region) -> Mapping[str, Pair]:
        pairs = {}
        for name, ref in region.outputs.items():
            found = self.matches[ref].found
            if found.region is None:
                raise Unchecked(_CANNOT_RUN)
            ours, theirs = map(Ref, self._both.comparable(found.ours, found.theirs))
            named = replace(found.region, outputs={name: found.region.outputs[""]})
            pairs[name] = Pair(ours, ours if found.ours is found.theirs else theirs, named)
        return pairs

    def end_to_end(self, node: NodeRecord, name: str) -> Ref | None:
        match = self.matches.get(self._both.candidate.by_address[node.address].outputs[name])
        return real_ref(self._both.baseline, match.partner) if match else None

    def judged(self, verdicts: Mapping[str, Verdict]) -> list[Match]:
        """The matches, each with the pipeline's verdict in place of its rough one."""
        candidate, judged = self._both.candidate, []
        for value, match in self.matches.items():
            if step := candidate.producer.get(value):
                found = verdicts[step.node.address].differences.get(candidate.name(value))
                match = replace(match, found=match.found._replace(difference=found))
            judged.append(self._with_unspoilt(match))
        return judged

    def draws(self, run: Run, step: StepRecord) -> bool:
        matches = (self.matches.get(ref) for ref in step.outputs.values())
        return any(match and match.unchecked == RANDOM.reason for match in matches)

    def _with_unspoilt(self, match: Match) -> Match:
        baseline, candidate = self._both.baseline, self._both.candidate
        earlier = filter(None, map(self.matches.get, match.sources))
        spoilt = any(one.accumulated > FAR_OFF for one in earlier)
        if match.found.difference is None or not spoilt:
            return replace(match, unspoilt=match.found)
        changes = {
            source: Ref(stored_as(candidate, source, real_value(baseline, self._pairs[source])))
            for source in match.sources
        }
        try:
            for step in match.steps:
                candidate.rerun(step, changes)
            return replace(match, unspoilt=self._results(match, changes))
        except RunFailure:
            return replace(match, unspoilt=match.found)

    def _settled(self, value: Ref) -> Match:
        """Undoes the pairs whose difference this region makes up for, as when a scale has moved."""
        match = self._measured(value)
        while match.unchecked or match.found.difference:
            before = [self.matches[s] for s in match.sources if s in self.matches]
            before = [r for r in before if r.value not in self._outputs and r.accumulated > 0]
            if not before:
                break
            own = math.inf if match.unchecked else match.found.error
            if match.accumulated < 0.1 and own > 2 * _CANCELLED * match.accumulated:
                worst = max(before, key=lambda r: r.accumulated)
                if worst.accumulated > _CANCELLED * match.accumulated:
                    del self._pairs[worst.value]
                    match = self._measured(value)
                    continue
            doubted = [
                r.value for r in before if r.found.difference and _CANCELLED * r.found.error >= own
            ]
            joined = self._measured(value, doubted) if doubted else match
            if not joined.found.error * _CANCELLED < own:
                break
            for source in doubted:
                del self._pairs[source]
            match = joined
        return match

    def _measured(self, value: Ref, without: Collection[Ref] = ()) -> Match:
        both, baseline, candidate = self._both, self._both.baseline, self._both.candidate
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
        accumulated = both.error(real_value(candidate, value), real_value(baseline, partner))
        match = Match(value, partner, steps, originals, sources, precision, accumulated, given)
        if candidate.draws(steps) or baseline.draws(originals):
            return replace(match, unchecked=RANDOM.reason)
        try:
            return replace(match, found=self._results(match, {}))
        except RunFailure:
            return replace(match, unchecked=_CANNOT_RUN)

    def _results(self, match: Match, altered: Changes) -> Results:
        """Runs the originals on the candidate's values: as recorded, unless `altered`."""
        both, baseline, candidate = self._both, self._both.baseline, self._both.candidate

        def current(ref: Ref) -> Value:
            return real_value(candidate, ref, altered.get(ref))

        changes: Changes = {}
        read = {ref for step in match.originals for ref in step.inputs.values()}
        for original in read.intersection(match.given):
            stored = stored_as(baseline, original, current(match.given[original]))
            if not identical(stored, original.get()):
                changes[original] = Ref(stored)
        twin = None if altered or len(match.steps) != 1 else match.steps[0]
        steps = [baseline.rerun(step, changes, twin) for step in match.originals]
        made = Region(steps, {"": changes.get(match.partner, match.partner)}, baseline.leaves)
        region = both.measurable(made, match.partner, match.precision)
        ours = current(match.value)
        if match.partner in match.given:
            theirs = current(match.given[match.partner])
        else:
            theirs = real_value(baseline, match.partner, changes.get(match.partner))
        if identical(ours, theirs):
            return Results(ours, ours, 0.0, None, region)
        # The recorded values get their verdict later. Until then a rough one guides the pairing.
        judge = both.criterion.judge if altered else both.criterion.rough_difference
        found = judge(region, "", *both.comparable(ours, theirs))
        return Results(ours, theirs, both.error(ours, theirs), found, region)
