"""Assembles the report: findings, notes, counts and rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from onnxdbg._analysis import metrics
from onnxdbg._analysis.finding import FindingRecord
from onnxdbg._analysis.judge import State
from onnxdbg._analysis.report import ReportRecord, Row
from onnxdbg._analysis.two_models.advice import advice
from onnxdbg._analysis.two_models.blame import Blame
from onnxdbg._analysis.two_models.flow import Flow
from onnxdbg._analysis.two_models.gauge import Gauge
from onnxdbg._analysis.two_models.quantised import real_value
from onnxdbg._analysis.two_models.regions import Comparison, Region
from onnxdbg._analysis.two_models.wording import by, drift_finding
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted, quoted
from onnxdbg._model.values import Ref
from onnxdbg._progress import Progress

SIDES = ("candidate", "baseline")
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
        self._both, self._regions = both, regions
        self._blame = Blame(both, regions, progress)

    def report(
        self, errors: Sequence[FindingRecord], notes: Sequence[str], costs: list[str]
    ) -> ReportRecord:
        both, blame = self._both, self._blame
        findings = [
            drift_finding(both, effect, blame.changed.get(effect.regions[0], ()), blame.total)
            for effect in blame.effects
        ]
        states = self._states()
        every_note = [
            *notes,
            *self._output_notes(),
            *advice(both, blame.effects),
            *blame.notes,
            *self._coverage(states),
            *costs,
        ]
        counts = Counter(states.values())
        counts["unchecked"] += both.candidate.unreached
        model, rows = both.candidate.model, list(self._rows(states))
        # Shown beside the baseline's values, quantised ones must be real numbers too.
        shown = {(row.step_number, row.name): row.ours for row in rows}
        steps = [
            replace(step, outputs={n: shown.get((number, n), r) for n, r in step.outputs.items()})
            for number, step in enumerate(both.candidate.every_step)
        ]
        # Every node may differ a little, and the outputs still be within the tolerance.
        checked = any(not region.unchecked for region in self._regions)
        return ReportRecord(
            model, SIDES, [*errors, *findings], every_note, counts, rows, steps, checked
        )

    def _output_notes(self) -> Iterator[str]:
        for name, error in sorted(self._blame.errors.items(), key=lambda item: -item[1])[:_LISTED]:
            yield f"The output {quoted(name)} {f'differs {by(error)}' if error else 'is the same'}."

    def _states(self) -> dict[StepRecord, State]:
        flow = self._both.candidate
        states: dict[StepRecord, State] = dict.fromkeys(flow.steps, "unchecked")
        for state in ("agree", "differ"):
            states |= {s: r.state for r in self._regions if r.state == state for s in r.steps}
        # Nodes that make constants and shapes are checked through the regions that read them.
        for step in reversed(flow.steps):
            made = step.outputs.values()
            if states[step] == "unchecked" and not any(ref in flow.varying for ref in made):
                read_by = {states[reader] for ref in made for reader in flow.consumers.get(ref, ())}
                if read_by - {"unchecked"}:
                    states[step] = "agree" if "agree" in read_by else "differ"
        return states

    def _coverage(self, states: dict[StepRecord, State]) -> Iterator[str]:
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

    def _rows(self, states: dict[StepRecord, State]) -> Iterator[Row]:
        ours, theirs, gauge = self._both.candidate, self._both.baseline, self._both.gauge
        ending = {region.value: region for region in self._regions}
        within = {s: r for r in sorted(self._regions, key=lambda r: r.state) for s in r.steps}
        effects = enumerate(self._blame.effects, 1)
        ranks = {region.value: rank for rank, effect in effects for region in effect.regions}
        for number, step in enumerate(ours.every_step):
            if step not in states:
                continue
            for name, ref in step.outputs.items():
                row = partial(_UnpaddedRow, step.node, number, name, gauge=gauge)
                if (region := ending.get(ref)) is not None:
                    reason = f"against {quoted(theirs.name(region.partner))}"
                    reason += f", ranked {ranks[ref]}" if ref in ranks else ""
                    expected = None if region.unchecked else Ref(region.found.theirs)
                    chained = _real_ref(theirs, region.partner)
                    values = _real_ref(ours, ref), expected, chained
                    yield row(region.state, region.unchecked or reason, *values)
                else:
                    region = within.get(step)
                    reason = f"judged with {quoted(ours.name(region.value))}" if region else ""
                    yield row(states[step], reason, ref, None, None)


def _real_ref(flow: Flow, ref: Ref) -> Ref:
    value = real_value(flow, ref)
    return ref if value is ref.get() else Ref(value)
