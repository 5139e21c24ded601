"""`repair` for two models: the candidate with as little of the baseline as meets a target."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import onnx

from onnxdbg._analysis.drift.advice import merged, to_keep_in_float
from onnxdbg._analysis.drift.conversion import Conversion
from onnxdbg._analysis.drift.effects import Effect, measured
from onnxdbg._analysis.drift.examination import Examination, Place
from onnxdbg._analysis.drift.products import is_product
from onnxdbg._analysis.drift.wording import leading_step
from onnxdbg._analysis.grafting.pieces import Piece
from onnxdbg._analysis.grafting.search import Move, Search
from onnxdbg._analysis.grafting.workshop import Workshop, is_converted
from onnxdbg._analysis.report import Curve, Point, ReportRecord, Restoration, Restore, half_of
from onnxdbg._analysis.samples.running import has_float16
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._errors import counted
from onnxdbg._model.graph import Model
from onnxdbg._model.weights import locate_external
from onnxdbg._progress import Progress

# Other samples will give another figure, so the search aims this many standard errors lower.
_STANDARD_ERRORS, _MOST_MARGIN = 2, 0.15
_SPARE_TRIALS, _SPARE_IF_SMALL = 3, 60
_HUGE_ERROR = 1e3
_LISTED = 8

Compare = Callable[[Conversion], ReportRecord]


class Judge:
    """Measures the models that a repair tries. `compare` makes the report on the repaired one."""

    def __init__(self, compare: Compare) -> None:
        self.compare = compare

    def measure(
        self, conversion: Conversion, progress: Progress, stage: str, *, rounded: bool = True
    ) -> Scores:
        return conversion.measure(progress, stage, rounded=rounded)

    def remarks(self, conversion: Conversion, progress: Progress) -> Iterable[str]:
        """What the figure does not tell of the repaired model."""
        return ()


class Restorer:
    """`compare` makes the report on a repaired model."""

    def __init__(
        self,
        workshop: Workshop,
        seen: Examination,
        places: Sequence[Place],
        before: Scores,
        compare: Compare,
    ) -> None:
        self._workshop, self._seen, self._places = workshop, seen, places
        self._before, self._judge = before, Judge(compare)

    def judged_by(self, judge: Judge) -> Restore:
        """The same search for another figure, which is measured only when a repair is asked for."""

        def restore(target: float | None, progress: Progress) -> Restoration:
            self._judge = judge
            self._before = judge.measure(self._workshop.conversion, progress, "Measuring")
            return self(target, progress)

        return restore

    def __call__(self, target: float | None, progress: Progress) -> Restoration:
        workshop, before = self._workshop, self._before
        conversion, runs = workshop.conversion, workshop.conversion.yardstick.runs
        # A norm does not see these, and the model is of no use without them.
        lost = [place for place in self._places if place.effect.weighed.loses_channels]
        lost = lost if self._seen.blame.weighed.loses_channels else []
        needed = frozenset(p for place in lost for p in workshop.move(place.effect.regions))
        target = self._default_target(bool(needed)) if target is None else target
        sizes: dict[frozenset[Piece], int] = {}
        failures: list[str] = []

        def measure(pieces: frozenset[Piece]) -> float:
            trial = workshop.running(workshop.built(pieces | needed))
            sizes[pieces] = _size(trial.candidate.model)
            scores = self._judge.measure(trial, progress, f"Repairing, trial {len(sizes)}")
            failures.extend(filter(None, [scores.failure]))
            return scores.figure

        start = measure(frozenset()) if needed else before.figure
        spare = _SPARE_IF_SMALL if workshop.is_small_for(len(before.losses)) else _SPARE_TRIALS
        moves = self._moves(progress) if start > target else []
        search = Search(moves, workshop.costs(), measure, start, before.metric.power, spare)
        found = frozenset[Piece]()
        if moves:
            margin = min(_STANDARD_ERRORS * before.uncertainty, _MOST_MARGIN)
            found = search.run(target * (1 - margin), target)
        untouched = self._point(frozenset(), _size(conversion.candidate.model), before.figure)
        points = {
            pieces: self._point(pieces | needed, sizes[pieces], figure)
            for pieces, figure in search.tried.items()
            if pieces in sizes
        }
        chosen, restored = points.get(found, untouched), found | needed
        if restored:
            model = workshop.stock.finished(workshop.built(restored))
            conversion = conversion.with_candidate(model)
        shortfalls = list(self._shortfalls(conversion, chosen, target, progress))
        if shortfalls and failures:
            tried = counted(len(sizes), "model")
            shortfalls[0] += f" Of {tried} tried, {len(failures)} did not run: {failures[0]}"
        shown = before.metric.shown(target)
        line = _frontier([untouched, *points.values()], chosen)
        curve = Curve(before.metric.name, line, chosen, target, shown)
        names = self._names(restored)
        changes = list(self._changes(restored, untouched, curve, bool(needed))) if restored else []
        remarks = list(self._judge.remarks(conversion, progress)) if changes or shortfalls else []
        return Restoration(
            subject=conversion.on_sample(self._seen.sample)[1],
            changes=[*changes, *shortfalls, *remarks],
            keep_in_float=names,
            curve=curve,
            is_met=not shortfalls,
            runs=conversion.yardstick.runs - runs,
            originals=self._files(),
            report=cache(lambda: self._report(conversion, curve, shortfalls)),
        )

    def _default_target(self, has_lost_channels: bool) -> float:
        figure = self._before.figure
        is_wanted = figure == math.inf or (self._places and not has_lost_channels)
        return half_of(figure) if is_wanted else figure

    def _measured_places(self, progress: Progress) -> Sequence[Place]:
        """An estimate may be far off, and one sample's run is much cheaper than a trial."""
        both, places = self._workshop.both, self._places
        if self._before.figure < math.inf:
            guessed = [place for place in places if not place.effect.measured]
            causes = [place.effect.regions for place in guessed]
            with closing(both.baseline.runner), closing(both.candidate.runner):
                effects = measured(both, causes, self._seen.blame.selected, progress)
            self._places = [place for place in places if place.effect.measured] + [
                place._replace(effect=effect, size=effect.error)
                for place, effect in zip(guessed, effects, strict=True)
            ]
        return self._places

    def _moves(self, progress: Progress) -> list[Move[Piece]]:
        """The findings, then whatever else was converted, and at last the rest of the model."""
        workshop, places = self._workshop, self._measured_places(progress)
        gains: dict[frozenset[Piece], float] = {}
        for place in places:
            pieces = workshop.move(place.effect.regions)
            gains[pieces] = gains.get(pieces, 0.0) + min(place.size, _HUGE_ERROR) ** 2
        blamed = {p for place in places for p in workshop.cause(place.effect.regions)}
        least = min((place.size for place in places), default=1.0)
        for piece in filter(is_converted, workshop.pieces.all):
            if piece.match and piece not in blamed:
                own = piece.match.unspoilt.error
                size = min(own, least, 1.0) if own < math.inf else 0.0
                gains.setdefault(workshop.move([piece.match]), size**2)
        gains.setdefault(frozenset(workshop.pieces.all), 0.0)
        return [Move(pieces, gain) for pieces, gain in gains.items() if pieces]

    def _point(self, pieces: frozenset[Piece], size: int, figure: float) -> Point:
        count = sum(map(is_converted, pieces))
        return Point(count, size, figure, self._before.metric.shown(figure))

    def _shortfalls(
        self, conversion: Conversion, chosen: Point, target: float, progress: Progress
    ) -> Iterator[str]:
        metric = self._before.metric
        unmet = f"The target of {metric.shown(target)} is not met"
        if not chosen.figure <= target:
            ends = self._workshop.pieces.by_value
            graph = conversion.candidate.model.graph
            narrow = [n for n in (*graph.inputs, *graph.outputs) if n in ends]
            narrow = [name for name in narrow if not ends[name].ours.is_like(ends[name].theirs)]
            why = " The candidate's inputs and outputs keep their narrower types." if narrow else ""
            yield (
                f"{unmet}: {metric.name} is {chosen.shown}, and restoring more of the baseline "
                f"does not reach the target either.{why}"
            )
        elif chosen.restored and has_float16(conversion.candidate.model):
            scores = self._judge.measure(conversion, progress, "Checking the repair", rounded=False)
            if not scores.figure <= target:
                told = f"fails: {scores.failure}" if scores.failure else ""
                told = told or f"gives {metric.shown(scores.figure)}."
                yield f"{unmet} with the optimiser on, where the model {told}"

    def _in_order(self, pieces: frozenset[Piece]) -> list[Piece]:
        return [piece for piece in self._workshop.pieces.all if piece in pieces]

    def _names(self, restored: frozenset[Piece]) -> list[str]:
        matches = filter(None, (piece.match for piece in self._in_order(restored)))
        effects = (Effect([match], 0.0) for match in matches)
        kept = (to_keep_in_float(self._workshop.both, one, with_readers=False) for one in effects)
        return list(dict.fromkeys(name for one in merged(kept) for name in one.names))

    def _changes(
        self, restored: frozenset[Piece], before: Point, curve: Curve, had_lost_channels: bool
    ) -> Iterator[str]:
        converted = list(filter(is_converted, self._workshop.pieces.all))
        pieces = [piece for piece in converted if piece in restored] or self._in_order(restored)
        pieces.sort(key=lambda piece: not any(map(is_product, piece.steps)))
        leads = (piece.match and leading_step(piece.match) for piece in pieces)
        labels = list(dict.fromkeys(str(step.node) for step in leads if step))
        more = f" and {len(labels) - _LISTED} more" if labels[_LISTED:] else ""
        yield f"Put the baseline's nodes in place of {', '.join(labels[:_LISTED])}{more}."
        if had_lost_channels:
            yield "That brings back the channels of the output that were lost, which no norm shows."
        after, name = curve.chosen, curve.metric[0].upper() + curve.metric[1:]
        met = f", within the target of {curve.target_shown}" if after.figure <= curve.target else ""
        count = len(self._workshop.conversion.yardstick.samples)
        how = f", averaged over {count:,} samples," if count > 1 else ""
        yield f"{name}{how} was {before.shown} and is now {after.shown}{met}."
        products = [piece for piece in converted if any(map(is_product, piece.steps))]
        count = sum(piece in restored for piece in products)
        told = f"The model had {before.size_shown} and now has {after.size_shown}."
        if len(pieces) >= len(converted):
            told += " Nothing of the conversion is left."
        elif count:
            total = counted(len(products), "converted product")
            told += f" That restores {count:,} of {total} (MatMul, Gemm, Conv)."
        yield told

    def _files(self) -> list[Path]:
        conversion = self._workshop.conversion
        models = conversion.baseline.model, conversion.candidate.model
        data = {file for model in models for file, _, _ in _external(model)}
        return [*data, *(model.path for model in models if model.path)]

    def _report(self, conversion: Conversion, curve: Curve, remarks: Sequence[str]) -> ReportRecord:
        report = self._judge.compare(conversion)
        if report.result is None:
            return report
        return report.led_by(replace(report.result, lines=[*report.lead, *remarks], curve=curve))


def _external(model: Model) -> Iterator[tuple[Path, int, int]]:
    for tensor in model.proto.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            yield locate_external(tensor, model.path)


def _size(model: Model) -> int:
    """In bytes, with its external weights."""
    return model.proto.ByteSize() + sum(length for _, _, length in _external(model))


def _frontier(points: Sequence[Point], chosen: Point) -> list[Point]:
    """Those that no smaller model beats, and the one that was chosen."""
    kept: list[Point] = []
    for point in sorted(set(points), key=lambda point: (point.restored, point.figure, point.size)):
        if point == chosen or not kept or point.figure < kept[-1].figure:
            kept.append(point)
    return kept
