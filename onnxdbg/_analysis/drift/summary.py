"""The report on two models: its findings, notes and rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.quantised import real_value
from onnxdbg._analysis.drift.advice import Kept, advice, worst_few
from onnxdbg._analysis.drift.examination import Examination, Place, rows_with_partners
from onnxdbg._analysis.drift.wording import leading_step
from onnxdbg._analysis.report import (
    PLACES_SHOWN,
    Layer,
    ReportRecord,
    Restore,
    report_of,
)
from onnxdbg._analysis.samples.metrics import RELATIVE_ERROR
from onnxdbg._analysis.samples.wording import result_of
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._errors import counted
from onnxdbg._model.values import Ref, element_dtype, is_float

# The findings that a report shows are summed up only if there are this many more.
_MANY_MORE = 2


class Tried(NamedTuple):
    """What other settings of the quantiser gave. The `remarks` are worth a place in the result."""

    remarks: Sequence[str] = ()
    notes: Sequence[str] = ()


def drift_report(
    seen: Examination,
    scores: Scores | None,
    places: Sequence[Place],
    tried: Tried,
    restore: Restore | None,
) -> ReportRecord:
    """`places` are in their final order, and `scores` are of all samples."""
    both, blame, matches = seen.both, seen.blame, seen.matches
    places = _advised_where_it_helps(places, scores)
    first = [*seen.errors, *([blame.reordering.finding] if blame.reordering else [])]
    numbered = list(enumerate(places, len(first) + 1))
    ranks = {match.value: rank for rank, place in numbered for match in place.effect.regions}
    findings = [*first, *(place.advised for place in places)]
    worst = places[: worst_few([place.size for place in places])]
    notes = [
        *advice(place.kept for place in worst),
        *tried.notes,
        *blame.notes,
        _coverage(both, matches),
        *seen.notes,
    ]
    # Every node may differ a little, and the outputs still be within the tolerance.
    checked = any(not match.unchecked for match in matches)
    rows = [row for _, row in rows_with_partners(seen.nodes, both, matches, ranks)]
    report = report_of(seen.nodes, findings, notes, checked_whole=checked, rows=rows)
    if scores is None:
        return report
    remarks = [*blame.weighed.told(), *([blame.reordering.remark] if blame.reordering else [])]
    if len(scores.losses) > 1:
        remarks = [f"There, {remark[0].lower()}{remark[1:]}" for remark in remarks]
    remarks += [*_share_of_the_first(places, PLACES_SHOWN - len(first)), *tried.remarks]
    if places and _is_unmoved(scores):
        remarks.append(
            "By this metric nothing is lost, so nothing needs to be kept in float. The findings "
            "say where the outputs' difference arises. Give a tolerance to accept it."
        )
    result = result_of(scores, seen.sample, remarks)
    return replace(report, restore=restore).led_by(
        replace(result, layers=list(_layers(both, matches, ranks)))
    )


def _is_unmoved(scores: Scores) -> bool:
    return scores.metric is not RELATIVE_ERROR and scores.figure == 0


def _advised_where_it_helps(places: Sequence[Place], scores: Scores | None) -> Sequence[Place]:
    """Places that move the metric only together all keep their advice."""
    if scores is None or scores.metric is RELATIVE_ERROR:
        return places
    if _is_unmoved(scores):
        return [place._replace(kept=Kept()) for place in places]
    if not any(place.finding.effect for place in places):
        return places
    return [place if place.finding.effect else place._replace(kept=Kept()) for place in places]


def _share_of_the_first(places: Sequence[Place], shown: int) -> Iterator[str]:
    """Independent errors add up in their squares."""
    squares = [place.size**2 for place in places]
    if shown == PLACES_SHOWN <= len(places) - _MANY_MORE and 0 < sum(squares) < math.inf:
        share = 100 * sum(squares[:shown]) / sum(squares)
        yield f"The first {shown} findings make about {share:.0f}% of the squared error."


def _layers(
    both: BothModels, matches: Sequence[Match], ranks: Mapping[Ref, int]
) -> Iterator[Layer]:
    for match in matches:
        if match.unspoilt.error > 0 and (lead := leading_step(match)):
            is_index = not is_float(element_dtype(real_value(both.candidate, match.value)))
            if not is_index or match.value in ranks:
                figures = match.unspoilt.error, match.accumulated, ranks.get(match.value)
                yield Layer(str(lead.node), *figures)


def _coverage(both: BothModels, matches: Sequence[Match]) -> str:
    computed = [ref for ref in both.baseline.varying if ref in both.baseline.producer]
    aligned = {match.partner for match in matches}.intersection(computed)
    largest = max((len(match.steps) for match in matches), default=0)
    return (
        f"Aligned {len(aligned):,} of the baseline's {counted(len(computed), 'value')}, constants "
        f"and shapes aside. That cuts the candidate into {counted(len(matches), 'region')}, the "
        f"largest of {counted(largest, 'node')}."
    )
