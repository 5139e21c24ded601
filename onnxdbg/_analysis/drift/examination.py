"""What the node-by-node comparison of two models shows on one sample."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.quantised import real_ref
from onnxdbg._analysis.drift.advice import Kept, to_keep_in_float
from onnxdbg._analysis.drift.blame import Blame
from onnxdbg._analysis.drift.effects import Effect
from onnxdbg._analysis.drift.wording import drift_finding
from onnxdbg._analysis.report import FindingRecord, Row, rows_of
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._errors import quoted
from onnxdbg._model.values import Ref

# For the rest, why they suffer is said only as far as that needs no node to run again.
_EXPLAINED = 12


class Place(NamedTuple):
    """A finding of drift. `size` is the relative error that it causes, whatever the metric."""

    finding: FindingRecord
    effect: Effect
    kept: Kept
    size: float

    @property
    def advised(self) -> FindingRecord:
        """The finding, with the nodes to keep in float."""
        if not self.kept.names:
            return self.finding
        lines = [*self.finding.lines, f"  To keep it in float, give {self.kept.told}"]
        return replace(self.finding, lines=lines, keep_in_float=tuple(self.kept.names))


@dataclass(frozen=True)
class Examination:
    """`errors` are failures to run. `scores` are this sample's, if both models ran."""

    sample: int
    nodes: Comparison
    both: BothModels
    matches: Sequence[Match]
    blame: Blame
    places: Sequence[Place]
    errors: Sequence[FindingRecord]
    notes: Sequence[str]
    scores: Scores | None


def places_of(
    nodes: Comparison, both: BothModels, matches: Sequence[Match], blame: Blame
) -> list[Place]:
    places = []
    rows = (
        dict(reversed(list(rows_with_partners(nodes, both, matches, {})))) if blame.effects else {}
    )
    for rank, effect in enumerate(blame.effects):
        kept = to_keep_in_float(both, effect, matches)
        changed = blame.changed.get(effect.regions[0], ())
        finding = drift_finding(both, effect, changed, blame.total, rank < _EXPLAINED)
        row = rows.get(effect.regions[0].value)
        finding = replace(finding, row=row, inputs=both.candidate.inputs)
        places.append(Place(finding, effect, kept, effect.error))
    return places


def rows_with_partners(
    nodes: Comparison, both: BothModels, matches: Sequence[Match], ranks: Mapping[Ref, int]
) -> Iterator[tuple[Ref, Row]]:
    """Dequantised where they are aligned, each with its partner and its rank."""
    ours, theirs = both.candidate, both.baseline
    ending = {match.value: match for match in matches}
    within = {step: match for match in matches for step in match.steps}
    for row in rows_of(nodes):
        ref = row.our_end_to_end
        if match := ending.get(ref):
            rank = f", ranked {ranks[ref]}" if ref in ranks else ""
            reason = match.unchecked or f"against {quoted(theirs.name(match.partner))}{rank}"
            real = real_ref(ours, ref)
            expected = None if match.unchecked else Ref(match.found.theirs)
            row = replace(row, reason=reason, ours=real, theirs=expected, our_end_to_end=real)
        elif match := within.get(ours.by_address[row.node.address]):
            row = replace(row, reason=f"judged with {quoted(ours.name(match.value))}")
        yield ref, replace(row, counted=both.padding.zeroed)
