"""Decides which regions are findings, and assembles the report."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from onnxdbg._analysis import metrics
from onnxdbg._analysis.finding import Finding
from onnxdbg._analysis.judge import State
from onnxdbg._analysis.noise import NOISE_FACTOR
from onnxdbg._analysis.report import Report, Row
from onnxdbg._analysis.tolerance import Tolerance
from onnxdbg._analysis.two_models.advice import advice
from onnxdbg._analysis.two_models.constants import Changed, changed_constants
from onnxdbg._analysis.two_models.effects import Effect, confirmed, output_values, ranked
from onnxdbg._analysis.two_models.flow import Flow
from onnxdbg._analysis.two_models.gauge import Gauge, lowest_precision
from onnxdbg._analysis.two_models.quantised import real_value
from onnxdbg._analysis.two_models.regions import Comparison, Region
from onnxdbg._analysis.two_models.wording import by, drift_finding, leading_step
from onnxdbg._engine.step import Step
from onnxdbg._errors import counted, quoted
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Ref, float_info
from onnxdbg._progress import Progress

SIDES = ("candidate", "baseline")
# A region that causes this much of the outputs' error matters, whatever the tolerance allows it.
_NOTABLE_SHARE = 0.1
_LISTED = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class _UnpaddedRow(Row):
    gauge: Gauge

    @cached_property
    def own(self) -> metrics.Distance:
        return self._distance(self.theirs)

    @cached_property
    def accumulated(self) -> metrics.Distance:
        return self._distance(self.chained)

    def _distance(self, other: Ref | None) -> metrics.Distance:
        if other is None:
            return metrics.UNKNOWN
        return metrics.distance(*(self.gauge.unpadded(ref.get()) for ref in (self.ours, other)))


class Verdict:
    def __init__(self, both: Comparison, regions: Sequence[Region], progress: Progress) -> None:
        self._both, self._regions, self._progress = both, regions, progress
        self._outputs = output_values(both)
        self._errors = {name: both.gauge.error(*pair) for name, pair in self._outputs.items()}
        self._total = max(self._errors.values(), default=math.nan)
        self._precision = lowest_precision([*both.candidate.varying, *both.baseline.varying])
        self._changed = {r: changed_constants(both, r) for r in regions if r.unspoilt.difference}
        self._notes: list[str] = []
        self._effects = confirmed(both, self._what_matters(), progress)

    def _what_matters(self) -> list[Effect]:
        both, precision = self._both, self._precision
        if not any(both.gauge.difference(*pair, precision) for pair in self._outputs.values()):
            if self._outputs:
                self._note_harmless(list(self._changed))
            return []
        effects = ranked(both, self._causes(), precision, self._progress)
        floor = min((e.error for e in effects if e.beyond_tolerance), default=math.inf)
        everything_shows = all(e.beyond_tolerance for e in effects if e.measured)
        found = [
            effect
            for effect in effects
            if effect.beyond_tolerance
            or effect.error >= _NOTABLE_SHARE * self._total
            or (not effect.measured and (everything_shows or effect.error >= floor))
        ]
        found = found or self._from_rounding()
        blamed = {region for effect in found for region in effect.regions}
        self._note_harmless([region for region in self._changed if region not in blamed])
        return found

    def _causes(self) -> list[list[Region]]:
        """Regions that read the same changed constant, or start at one node, have one cause."""
        causes: dict[object, list[Region]] = {}
        for region, changed in self._changed.items():
            shared = frozenset(change.ours for change in changed if not change.rounded)
            lead = leading_step(region)
            causes.setdefault(
                shared or (_written_at(lead.node._op) if lead else region), []
            ).append(region)
        return list(causes.values())

    def _from_rounding(self) -> list[Effect]:
        """The outputs differ though no region does enough. Names the worst, if that is a fault."""
        both = self._both
        if both.candidate.random or both.baseline.random:
            self._notes.append("The outputs depend on random nodes, so they need not agree.")
            return []
        lowered = self._precision != lowest_precision(both.baseline.varying)
        # Roundings add up like a random walk, over all the nodes.
        unit = float(float_info(self._precision).eps) if self._precision else 0.0
        explained = NOISE_FACTOR * unit * math.sqrt(len(both.candidate.steps))
        asked = both.gauge.tolerance != Tolerance()
        inexact = [[region] for region in self._regions if region.unspoilt.error > 0]
        if inexact and (asked or self._total > explained):
            worst = ranked(both, inexact, self._precision, self._progress)[0]
            if asked or lowered or worst.regions[0].unspoilt.difference:
                return [worst]
            self._notes.append(
                f"The model amplifies rounding: that of {self._label(worst.regions[0])} alone "
                f"changes the outputs {by(worst.error)}."
            )
        else:
            self._notes.append("The outputs differ by rounding that adds up over the nodes.")
        return []

    def _label(self, region: Region) -> str:
        step = leading_step(region, self._changed.get(region, ()))
        return str(step.node) if step else quoted(self._both.candidate.name(region.value))

    def _note_harmless(self, regions: Sequence[Region]) -> None:
        if regions:
            worst = sorted(regions, key=lambda region: -region.unspoilt.error)[:_LISTED]
            self._notes.append(
                f"Different, but within the tolerance at the outputs on these inputs: "
                f"{counted(len(regions), 'region')}, at {', '.join(map(self._label, worst))}"
                f"{', ...' if len(regions) > _LISTED else '.'}"
            )

    def report(self, errors: Sequence[Finding], notes: Sequence[str], costs: list[str]) -> Report:
        both, none = self._both, list[Changed]()
        findings = [
            drift_finding(both, effect, self._changed.get(effect.regions[0], none), self._total)
            for effect in self._effects
        ]
        states = self._states()
        every_note = [
            *notes,
            *self._output_notes(),
            *advice(both, self._effects),
            *self._notes,
            *self._coverage(states),
            *costs,
        ]
        counts = Counter(states.values())
        counts["unchecked"] += both.candidate.unreached
        model, steps = both.candidate.model, both.candidate.every_step
        rows = list(self._rows(states))
        # Every node may differ a little, and the outputs still be within the tolerance.
        checked = any(not region.unchecked for region in self._regions)
        return Report(model, SIDES, [*errors, *findings], every_note, counts, rows, steps, checked)

    def _output_notes(self) -> Iterator[str]:
        for name in sorted(self._errors, key=lambda name: -self._errors[name])[:_LISTED]:
            error = self._errors[name]
            yield f"The output {quoted(name)} {f'differs {by(error)}' if error else 'is the same'}."

    def _states(self) -> dict[Step, State]:
        flow = self._both.candidate
        states: dict[Step, State] = dict.fromkeys(flow.steps, "unchecked")
        for state in ("agree", "differ"):
            states |= {s: r.state for r in self._regions if r.state == state for s in r.steps}
        # Nodes that make constants and shapes are checked through the regions that read them.
        for step in reversed(flow.steps):
            made = step._outputs.values()
            if states[step] == "unchecked" and not any(ref in flow.varying for ref in made):
                read_by = {states[reader] for ref in made for reader in flow.consumers.get(ref, ())}
                if read_by - {"unchecked"}:
                    states[step] = "agree" if "agree" in read_by else "differ"
        return states

    def _coverage(self, states: dict[Step, State]) -> Iterator[str]:
        ours, theirs = self._both.candidate, self._both.baseline
        computed = [ref for ref in theirs.varying if ref in theirs.producer]
        partners = {region.partner for region in self._regions}
        largest = max((len(region.steps) for region in self._regions), default=0)
        yield (
            f"Aligned {len(partners.intersection(computed)):,} of the baseline's "
            f"{counted(len(computed), 'value')}, constants and shapes aside. That cuts the "
            f"candidate into {counted(len(self._regions), 'region')} of up to "
            f"{counted(largest, 'node')}."
        )
        reasons = {step: region.unchecked for region in self._regions for step in region.steps}
        unchecked = Counter(
            reasons.get(step) or "no aligned value is made from the result"
            for step in ours.steps
            if states[step] == "unchecked"
        )
        for reason, count in unchecked.items():
            yield f"Unchecked, as {reason}: {counted(count, 'node')}."

    def _rows(self, states: dict[Step, State]) -> Iterator[Row]:
        ours, theirs, gauge = self._both.candidate, self._both.baseline, self._both.gauge
        ending = {region.value: region for region in self._regions}
        within = {s: r for r in sorted(self._regions, key=lambda r: r.state) for s in r.steps}
        ranks = {r: n for n, effect in enumerate(self._effects, 1) for r in effect.regions}
        for number, step in enumerate(ours.every_step):
            if step not in states:
                continue
            for name, ref in step._outputs.items():
                row = partial(_UnpaddedRow, step.node, number, name, gauge=gauge)
                if (region := ending.get(ref)) is not None:
                    reason = f"against {quoted(theirs.name(region.partner))}"
                    reason += f", ranked {ranks[region]}" if region in ranks else ""
                    expected = None if region.unchecked else Ref(region.found.theirs)
                    chained = _real_ref(theirs, region.partner)
                    values = _real_ref(ours, ref), expected, chained
                    yield row(region.state, region.unchecked or reason, *values)
                else:
                    region = within.get(step)
                    reason = f"judged with {quoted(ours.name(region.value))}" if region else ""
                    yield row(states[step], reason, ref, None, None)


def _written_at(op: Op) -> object:
    """The same for a node in every call of its function."""
    owner = op.graph.owner
    if owner is None:
        return op
    if owner.function is not None:
        return id(owner.function), op.index
    return _written_at(owner), op.graph.role, op.index


def _real_ref(flow: Flow, ref: Ref) -> Ref:
    value = real_value(flow, ref)
    return ref if value is ref.get() else Ref(value)
