"""Decides which regions are to blame for the difference in the outputs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from onnxdbg._analysis.compare import RANDOM
from onnxdbg._analysis.counterparts.second_model.baseline import FAR_OFF, Match, Results
from onnxdbg._analysis.counterparts.second_model.both import BothModels, lowest_precision
from onnxdbg._analysis.counterparts.second_model.quantised import real_value
from onnxdbg._analysis.drift.advice import is_narrower, underflows, until_it_fits
from onnxdbg._analysis.drift.constants import changed_constants
from onnxdbg._analysis.drift.effects import Effect, confirmed, ranked
from onnxdbg._analysis.drift.selection import reordering
from onnxdbg._analysis.drift.weighing import Selected, Weighed, weigh_pairs
from onnxdbg._analysis.drift.wording import leading_step
from onnxdbg._analysis.samples.wording import by
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted, quoted
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Ref, float_info
from onnxdbg._progress import Progress

# A region that causes this much of the outputs' error matters, whatever the tolerance allows it.
_NOTABLE_SHARE = 0.1
_LISTED = 3
_ULPS = 8


class Blame:
    """`effects` become findings, worst first. `total` is the error of the worst output."""

    def __init__(self, both: BothModels, regions: Sequence[Match], progress: Progress) -> None:
        self._both, self._regions, self._progress = both, regions, progress
        outputs = both.output_values()
        self.changed = {r: changed_constants(both, r) for r in regions if r.unspoilt.difference}
        self.notes: list[str] = []
        self.selected = Selected(both.baseline)
        differ = any(both.departs(name, *pair) for name, pair in outputs.items())
        plain = max((both.error(*pair) for pair in outputs.values()), default=math.nan)
        self.reordering = reordering(both, regions, plain) if differ else None
        rows = self.selected.rows if self.reordering else {}
        self.weighed = weigh_pairs(outputs, both.padding, rows) if differ else Weighed(plain)
        self.total = self.weighed.error
        self.effects = confirmed(both, self._what_matters(), rows, progress) if differ else []
        if outputs:
            self._note_harmless()

    def _what_matters(self) -> list[Effect]:
        both = self._both
        # Roundings add up like a random walk, over all the nodes.
        unit = float(float_info(both.precision).eps) if both.precision else 0.0
        rounding = unit * max(_ULPS, math.sqrt(len(both.candidate.steps)))
        serious = self.total > rounding or not both.criterion.is_automatic
        notable = _NOTABLE_SHARE * min(self.total, 1.0)
        effects = self._ranked(self._causes())
        floor = min((e.error for e in effects if e.beyond_tolerance), default=math.inf)
        if all(effect.beyond_tolerance for effect in effects if effect.measured):
            floor = 0.0
        found = [
            effect
            for effect in effects
            if effect.beyond_tolerance
            or (serious and effect.error >= notable)
            or (not effect.measured and effect.error >= floor)
        ]
        if serious and not self.reordering:
            found += [e for e in self._ranked(self._underflowing()) if e.error >= notable]
            found.sort(key=lambda effect: -effect.error)
        if self.reordering or (found and sum(effect.error for effect in found) >= notable):
            return found
        if both.candidate.random or both.baseline.random:
            self.notes.append("The outputs depend on random nodes, so they need not agree.")
        elif not serious:
            self.notes.append(
                "No one region moves the outputs beyond the tolerance; their errors add up."
            )
        else:
            followers = [e for e in self._ranked(self._followers()) if e.error >= notable]
            found += followers or self._worst_rounding(found)
        return sorted(found, key=lambda effect: -effect.error)

    def _ranked(self, causes: Sequence[Sequence[Match]]) -> list[Effect]:
        return ranked(self._both, causes, self.selected, self._progress)

    def _causes(self) -> list[list[Match]]:
        """Regions that read the same changed constant, or start at one node, have one cause.

        So do those of one stretch whose values are too large for float16.
        """
        causes: dict[object, list[Match]] = {}
        stretches: dict[StepRecord, object] = {}
        for region, changed in self.changed.items():
            shared = frozenset(change.ours for change in changed if not change.rounded)
            lead = leading_step(region)
            place = _written_at(lead.node.op) if lead else region
            if region.unspoilt.error == math.inf and is_narrower(region) and not shared:
                place = next((stretches[s] for s in region.originals if s in stretches), place)
                stretches |= dict.fromkeys(until_it_fits(self._both.baseline, region), place)
            causes.setdefault(shared or place, []).append(region)
        return list(causes.values())

    def _underflowing(self) -> list[list[Match]]:
        """Stretches of values that are too small for float16, where any result counts as agreeing.

        Each is one cause, since its errors offset each other: squares become 0, and then an epsilon
        that the converter raised takes their place. A region with such a constant comes first.
        """
        stretches: dict[Ref, list[Match]] = {}
        far_off = {region.value for region in self._regions if region.accumulated > FAR_OFF}
        for region in self._regions:
            is_spoilt = any(s in far_off and s not in stretches for s in region.sources)
            if not (is_spoilt or region.found.difference) and underflows(region):
                before = (stretches[source] for source in region.sources if source in stretches)
                stretches[region.value] = next(before, [])
                stretches[region.value].append(region)
                self.changed[region] = changed_constants(self._both, region)
        each = {id(stretch): stretch for stretch in stretches.values()}.values()
        return [sorted(stretch, key=lambda region: not self.changed[region]) for stretch in each]

    def _followers(self) -> list[list[Match]]:
        """Regions that go wrong only on what they inherit, which may itself be harmless."""
        both, followers = self._both, []
        for region in self._regions:
            if region.found.difference and not region.unspoilt.difference:
                followers.append([replace(region, unspoilt=region.found)])
            elif region.unchecked not in ("", RANDOM.reason):
                ours = real_value(both.candidate, region.value)
                theirs = real_value(both.baseline, region.partner)
                whole = Results(ours, theirs, region.accumulated)
                followers.append([replace(region, found=whole, unspoilt=whole)])
        return followers

    def _worst_rounding(self, found: Sequence[Effect]) -> list[Effect]:
        """Amplified rounding is the candidate's fault only if it rounds more coarsely."""
        both = self._both
        known = {region for effect in found for region in effect.regions}
        inexact = [[r] for r in self._regions if r.unspoilt.error > 0 and r not in known]
        worst = self._ranked(inexact)[:1]
        lowered = both.precision != lowest_precision(both.baseline.varying)
        if not worst or lowered or not both.criterion.is_automatic:
            return worst
        (region,) = worst[0].regions
        if region.unspoilt.difference:
            return worst
        self.notes.append(
            f"The model amplifies rounding: a difference of that size at {self._label(region)} "
            f"alone changes the outputs {by(worst[0].error)}."
        )
        return []

    def _label(self, region: Match) -> str:
        step = leading_step(region, self.changed.get(region, ()))
        return str(step.node) if step else quoted(self._both.candidate.name(region.value))

    def _note_harmless(self) -> None:
        blamed = {region for effect in self.effects for region in effect.regions}
        harmless = [r for r in self.changed if r.unspoilt.difference and r not in blamed]
        harmless.sort(key=lambda region: -region.unspoilt.error)
        if harmless:
            self.notes.append(
                "Different, but within the tolerance at the outputs on these inputs: "
                f"{counted(len(harmless), 'region')}, at "
                f"{', '.join(map(self._label, harmless[:_LISTED]))}"
                f"{', ...' if harmless[_LISTED:] else '.'}"
            )


def _written_at(op: Op) -> object:
    """The same for a node in every call of its function."""
    owner = op.graph.owner
    if owner is None:
        return op
    if owner.function is not None:
        return id(owner.function), op.index
    return _written_at(owner), op.graph.role, op.index
