"""Ranks the findings of one sample by what each does on all samples.

The likeliest causes are measured one by one, and the rest as a group. A group that does more harm
than the one sample suggests is halved, until the piece that does it stands alone.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnxdbg._analysis.drift.examination import Examination, Place
from onnxdbg._analysis.drift.weighing import weighing
from onnxdbg._analysis.drift.wording import how_weighed, subject_of
from onnxdbg._analysis.grafting.pieces import Piece
from onnxdbg._analysis.grafting.workshop import Workshop
from onnxdbg._analysis.samples.metrics import RELATIVE_ERROR
from onnxdbg._analysis.samples.wording import averaged, changes_outputs
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._progress import Progress

_ALONE, _ALONE_IF_SMALL, _MOST_HALVINGS = 8, 40, 10
# A group is halved if it does this many times what was predicted, and this share of the worst.
_SURPRISING, _NOTABLE = 2, 0.2
# A cause is examined on its own worst sample if it does this many times more there.
_ELSEWHERE, _EXAMINED_AGAIN = 3, 3
_ROUNDING = 1e-5


@dataclass(eq=False)
class _Cause:
    """`scores` are those of the group that it was measured in, of which it has this `share`."""

    pieces: frozenset[Piece]
    places: list[Place] = field(default_factory=list)
    scores: Scores | None = None
    share: float = 1.0
    is_alone: bool = False

    @property
    def predicted(self) -> float:
        return math.hypot(*(place.size for place in self.places))

    @property
    def rank(self) -> tuple[float, float]:
        if self.scores is None or not self.share:
            return 0.0, 0.0
        return self.share * self.scores.figure, self.share * _size(self.scores)


class Ranking:
    """`examine` compares the models node by node on another sample."""

    def __init__(
        self,
        workshop: Workshop,
        seen: Examination,
        examine: Callable[[int], Sequence[Place]],
        progress: Progress,
    ) -> None:
        self._workshop, self._seen, self._progress = workshop, seen, progress
        self._examine, self._examined = examine, {seen.sample: seen.places}
        self._trials = 0

    def places(self) -> list[Place]:
        causes = self._causes()
        count = _ALONE_IF_SMALL if self._workshop.is_small else _ALONE
        likeliest = [cause for cause in causes if cause.places and cause.pieces][:count]
        for cause in likeliest:
            self._measure([cause])
        self._search([c for c in causes if c.pieces and c not in likeliest], likeliest)
        causes.sort(key=lambda cause: cause.rank, reverse=True)
        samples = dict.fromkeys(causes, self._seen.sample)
        for cause in causes[:_EXAMINED_AGAIN]:
            samples[cause] = self._where_it_shows(cause, causes[0].rank[1])
        places = [place for cause in causes for place in self._reworded(cause, samples[cause])]
        return sorted(places, key=lambda place: (-(place.finding.effect or 0), -place.size))

    def _causes(self) -> list[_Cause]:
        """Findings within one piece, such as a function's call, can only be measured together."""
        found: dict[frozenset[Piece], _Cause] = {}
        for place in self._seen.places:
            pieces = self._workshop.cause(place.effect.regions)
            found.setdefault(pieces, _Cause(pieces)).places.append(place)
        known = frozenset[Piece]().union(*found)
        rest = [_Cause(frozenset([p])) for p in self._workshop.pieces.all if p not in known]
        return [*found.values(), *rest]

    def _measure(self, group: Sequence[_Cause]) -> Scores | None:
        """None if the mixture of the two models does not run."""
        self._trials += 1
        conversion = self._workshop.only({piece for cause in group for piece in cause.pieces})
        metric = conversion.yardstick.metric
        if metric is RELATIVE_ERROR:
            selected = self._seen.blame.selected
            regions = [r for c in group for place in c.places for r in place.effect.regions]
            sound = all(selected.rows_after(r.partner, r.unspoilt.error) for r in regions)
            metric = weighing(selected.rows if sound else {})
        stage = f"Ranking the findings, trial {self._trials}"
        scores = conversion.measure(self._progress, stage, metric, plainly=True)
        if scores.failure:
            return None
        whole = _predicted(group)
        for cause in group:
            cause.scores, cause.is_alone = scores, len(group) == 1
            cause.share = 1.0 if cause.is_alone else _share(cause.predicted, whole)
        return scores

    def _search(self, rest: list[_Cause], measured: Sequence[_Cause]) -> None:
        ratios = [c.rank[1] / c.predicted for c in measured if 0 < c.predicted < math.inf]
        ratio = statistics.median(ratios or [1.0])
        worst = max((cause.rank[1] for cause in measured), default=0.0)
        if worst == math.inf or not rest:
            return  # nothing else can come first, and the rest keep their one sample's figures

        def excess(group: list[_Cause]) -> tuple[float, list[_Cause]]:
            size = _size(scores) if (scores := self._measure(group)) else 0.0
            usual = max(_SURPRISING * ratio * _predicted(group), _NOTABLE * worst, _ROUNDING)
            return size if size > usual and group[1:] else 0.0, group

        groups = [excess(rest)]
        for _ in range(_MOST_HALVINGS):
            groups.sort(key=lambda pair: pair[0])
            size, group = groups.pop()
            if not size:
                break
            groups += [excess(group[: len(group) // 2]), excess(group[len(group) // 2 :])]

    def _where_it_shows(self, cause: _Cause, worst: float) -> int:
        """Gives the cause the findings of another sample, if this one hardly shows it."""
        here, scores = self._seen.sample, cause.scores
        if scores is None or not cause.is_alone or cause.rank[1] < _NOTABLE * worst:
            return here
        sizes = scores.losses if scores.metric.name == RELATIVE_ERROR.name else scores.errors
        there = max(range(len(sizes)), key=sizes.__getitem__)
        if not sizes[there] > _ELSEWHERE * sizes[here]:
            return here
        if there not in self._examined:
            self._examined[there] = self._examine(there)
        values = {piece.value for piece in cause.pieces}
        places = [place for place in self._examined[there] if place.finding.value in values]
        # Everything but the text is in terms of the first sample's run.
        matches = {p.value: p.match for p in cause.pieces if p.match}
        cause.places = [
            place._replace(
                effect=replace(place.effect, regions=[matches[place.finding.value or ""]])
            )
            for place in places
        ] or cause.places
        return there if places else here

    def _reworded(self, cause: _Cause, sample: int) -> Iterator[Place]:
        many = len(self._workshop.conversion.yardstick.samples) > 1
        for place in cause.places:
            finding, scores = place.finding, cause.scores
            subject, (first, *rest) = subject_of(finding), finding.lines
            if scores is None:
                lines = [f"{first[:-1]}, on sample {sample}." if many else first, *rest]
                yield place._replace(finding=replace(finding, lines=lines))
                continue
            part = _share(place.size, cause.predicted) if cause.places[1:] else 1.0
            figure, size = (part * number if part else 0.0 for number in cause.rank)
            if scores.metric.name == RELATIVE_ERROR.name:
                told = changes_outputs(figure, bool(scores.reshaped)) + how_weighed(place.effect)
            elif not figure:
                told = f"does not move {scores.metric.name}, but {changes_outputs(size)}"
            else:
                told = f"takes {scores.metric.name} to {scores.metric.shown(figure)}"
            exact = cause.is_alone and not cause.places[1:]
            how = averaged(scores) if exact else ", as estimated from a trial with others"
            lines = [f"{subject} alone {told}{how}."]
            if many:
                lines.append(f"  What follows is measured on sample {sample}.")
            finding = replace(finding, lines=[*lines, *rest], effect=figure)
            effect = replace(place.effect, measured=place.effect.measured or exact)
            yield place._replace(finding=finding, effect=effect, size=size)


def _size(scores: Scores) -> float:
    return scores.figure if scores.metric.name == RELATIVE_ERROR.name else scores.error


def _predicted(group: Sequence[_Cause]) -> float:
    return math.hypot(*(cause.predicted for cause in group))


def _share(part: float, whole: float) -> float:
    return part / whole if 0 < whole < math.inf else float(part == whole > 0)
