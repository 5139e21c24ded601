"""Compares a converted model with the one that it was made from: `compare_models`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from onnxdbg._analysis.compare import Comparison, Criterion, pipeline
from onnxdbg._analysis.counterparts.second_model.alignment import Pairs, align
from onnxdbg._analysis.counterparts.second_model.baseline import Baseline
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.likeness import UNLIKE, form, sample, unlikeness
from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.drift.blame import Blame
from onnxdbg._analysis.drift.conversion import Conversion
from onnxdbg._analysis.drift.cost import cost_notes
from onnxdbg._analysis.drift.examination import Examination, Place, places_of
from onnxdbg._analysis.drift.summary import Tried, drift_report
from onnxdbg._analysis.drift.untouched import check_untouched, run_whole
from onnxdbg._analysis.grafting.ranking import Ranking
from onnxdbg._analysis.grafting.restoring import Restorer
from onnxdbg._analysis.grafting.settings import other_settings
from onnxdbg._analysis.grafting.workshop import Workshop
from onnxdbg._analysis.report import FindingRecord, ReportRecord
from onnxdbg._analysis.samples.metrics import RELATIVE_ERROR, Metric
from onnxdbg._analysis.samples.running import has_float16, loaded
from onnxdbg._analysis.samples.spool import Spool
from onnxdbg._analysis.samples.yardstick import BaselineFails, Sample, Scores, Yardstick
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._model.graph import Graph
from onnxdbg._model.values import Ref, describe, frozen, tensors_in
from onnxdbg._progress import Progress, silent
from onnxdbg._runtimes.side_by_side import side_by_side

_SIDES = ("candidate", "baseline")


def paired_names(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """By name, and the rest by position if as many are left on both sides."""
    left = [name for name in ours if name not in theirs]
    right = [name for name in theirs if name not in ours]
    by_position = dict(zip(left, right, strict=True)) if len(left) == len(right) else {}
    return {name: name for name in ours if name in theirs} | by_position


def compare_subjects(
    first: Subject,
    second: Subject,
    input_names: Mapping[str, str],
    samples: Spool[Sample],
    metric: Metric,
    progress: Progress,
) -> ReportRecord:
    graphs = second.model.graph, first.model.graph
    output_names = paired_names(graphs[0].outputs, graphs[1].outputs)
    if not output_names:
        raise OnnxDbgError(
            f"Nothing could be aligned: the baseline gives {listed(graphs[1].outputs)} and the "
            f"candidate {listed(graphs[0].outputs)}. Give the outputs to compare the same names."
        )
    baseline = partial(loaded, first, {name: name for name in output_names.values()})
    yardstick = Yardstick(baseline, samples, metric.for_outputs_of(graphs[1]))
    return _compare(Conversion(first, second, input_names, output_names, yardstick), progress)


def _compare(conversion: Conversion, progress: Progress) -> ReportRecord:
    """All samples run whole. The worst is examined node by node, and its findings ranked on all."""
    scores, yardstick = None, conversion.yardstick
    if len(yardstick.samples) > 1:
        try:
            scores = conversion.measure(progress, "Running the samples")
        except BaselineFails as failure:
            if isinstance(report := _examine(conversion, failure.sample, progress), Examination):
                raise
            return replace(report, notes=[f"This is sample {failure.sample}.", *report.notes])
    seen = _examine(conversion, scores.worst if scores else 0, progress)
    if scores and isinstance(seen, Examination) and not (seen.places or seen.errors):
        # The metric may be blind to a difference that is beyond the tolerance.
        furthest = scores.errors.index(max(scores.errors))
        if scores.errors[furthest] > scores.errors[seen.sample]:
            seen = _examine(conversion, furthest, progress)
    if not isinstance(seen, Examination):
        return seen
    scores, places, tried, restore = scores or seen.scores, seen.places, Tried(), None
    if scores and seen.scores and not scores.failure:
        workshop = Workshop(conversion, seen)
        if places and (scores is not seen.scores or yardstick.metric is not RELATIVE_ERROR):
            examine = partial(_places_on, conversion, progress)
            places = Ranking(workshop, seen, examine, progress).places()
        tried = other_settings(workshop, seen, places, scores, progress)
        restore = Restorer(workshop, seen, places, scores, partial(_compare, progress=silent))
    with closing(seen.nodes.kernels):
        return drift_report(seen, scores, places, tried, restore)


def _places_on(conversion: Conversion, progress: Progress, number: int) -> Sequence[Place]:
    seen = _examine(conversion, number, progress)
    return seen.places if isinstance(seen, Examination) else ()


def _examine(conversion: Conversion, number: int, progress: Progress) -> Examination | ReportRecord:
    """Where the baseline fails there is nothing to compare, and the report says so."""
    first, second = conversion.on_sample(number)
    padding = conversion.yardstick.samples[number].padding
    graphs = second.model.graph, first.model.graph
    notes = _unpaired_outputs(graphs, conversion.output_names)
    with closing(first.kernels()) as theirs, closing(second.kernels()) as ours:
        original, converted = first.execution(theirs), second.execution(ours)
        # Only this thread reports progress.
        told = silent if first.runtime.runs_models else progress
        side_by_side(
            theirs.runner,
            partial(original.run, told, "Running the baseline"),
            partial(converted.run, progress, "Running the candidate"),
        )
        if failed := _failure("baseline", original):
            counts = Counter[pipeline.State]({"unchecked": len(graphs[1].ops)})
            notes = [*first.inputs.notes, *notes]
            sides = _SIDES[1], _SIDES[0]
            return ReportRecord(first.model, sides, failed, notes, counts, [], original, False)
        failed = _failure("candidate", converted)
        baseline, candidate = Flow(original, theirs.runner), Flow(converted, ours.runner)
        _check_mask(padding, baseline)
        outputs = {
            theirs: (candidate.outputs[ours], baseline.outputs[theirs])
            for ours, theirs in conversion.output_names.items()
            if ours in candidate.outputs
        }
        both = BothModels(baseline, candidate, Criterion(first.tolerance), padding, outputs)
        ends = {candidate.inputs[a]: baseline.inputs[b] for a, b in conversion.input_names.items()}
        ends |= dict(outputs.values())
        # Aligning reruns only the candidate's nodes, and `Baseline` only the baseline's.
        aligning = partial(align, baseline, candidate, ends, progress)
        their_whole, pairs = side_by_side(theirs.runner, partial(run_whole, baseline), aligning)
        if not failed:
            _require_alignment(both, pairs, ends)
        matching = partial(Baseline, both, pairs, progress)
        our_whole, other = side_by_side(ours.runner, partial(run_whole, candidate), matching)
        shipped: tuple[dict[str, Ref], dict[str, Ref]] = {}, {}
        scores = None
        if not failed:
            failed, remarks, whole = check_untouched(both, their_whole, our_whole)
            notes += remarks
            notes += cost_notes([first.model, second.model], [original.steps, converted.steps])
            # Only node by node is float16 really rounded.
            values = whole if whole and not has_float16(second.model) else both.output_values()
            for name, partner in conversion.output_names.items() if values is whole else ():
                for side, value in zip(shipped, values[partner], strict=True):
                    side[name] = second.resources.store.keep(frozen(value))
            scores = Scores(conversion.yardstick.metric)
            found, expected = ({n: pair[side] for n, pair in values.items()} for side in (0, 1))
            scores.add(expected, found, padding)
        verdicts = pipeline.compare(candidate, other, both.criterion, progress)
        subject = replace(second, inputs=first.inputs)
        nodes = Comparison(
            *(subject, candidate, ours, other, both.criterion, verdicts, progress, _SIDES[0]),
            whole=shipped,
            against_baseline=True,
        )
        matches = other.judged(verdicts)
        blame = Blame(both, matches, progress)
        places = places_of(nodes, both, matches, blame)
        return Examination(number, nodes, both, matches, blame, places, failed, notes, scores)


def _unpaired_outputs(graphs: Sequence[Graph], paired: Mapping[str, str]) -> list[str]:
    return [
        f"Only the {side} has the output {listed(alone)}, which is not compared."
        for side, graph, known in zip(_SIDES, graphs, (paired, paired.values()), strict=True)
        if (alone := [name for name in graph.outputs if name not in known])
    ]


def _failure(side: str, run: Execution) -> list[FindingRecord]:
    if run.error is None:
        return []
    lines = [f"In the {side}, {run.error}", f"Run diagnose on the {side} for the cause."]
    return [FindingRecord("error", lines, (run.error.node,) if run.error.node else ())]


def _check_mask(padding: Padding, baseline: Flow) -> None:
    shapes = {t.shape for ref in baseline.varying for t in tensors_in(ref.get())}
    if padding.mask is not None and all(padding.spread_mask(shape) is None for shape in shapes):
        raise OnnxDbgError(
            f"The mask has the shape {list(padding.mask.shape)}, which fits no value of the "
            "baseline. Its axes are the leading ones of the data, such as batch and sequence."
        )


def _require_alignment(both: BothModels, pairs: Pairs, ends: Pairs) -> None:
    """Two models of one node each can be compared as they are. Larger ones must share something."""
    outputs = both.output_values()
    fitting = [(a, b) for a, b in outputs.values() if form(a) == form(b)]
    alike = any(unlikeness(sample(a), sample(b)) < UNLIKE for a, b in fitting)
    small = min(len(both.baseline.steps), len(both.candidate.steps)) <= 1
    if pairs.keys() - ends.keys() or alike or (small and fitting):
        return
    name, (ours, theirs) = next(iter(outputs.items()))
    raise OnnxDbgError(
        "Nothing could be aligned: no value of the candidate has the place or the numbers of one "
        f"in the baseline, and the output {quoted(name)}, {describe(theirs)}, is unlike the "
        f"candidate's {describe(ours)}. Are these two forms of the same model?"
    )
