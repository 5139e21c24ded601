"""Compares a converted model with the one that it was made from: `compare_models`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from onnxdbg._analysis.drift.conversion import Conversion
from onnxdbg._analysis.drift.cost import cost_notes
from onnxdbg._analysis.drift.summary import drift_report
from onnxdbg._analysis.drift.untouched import check_untouched
from onnxdbg._analysis.report import FindingRecord, ReportRecord
from onnxdbg._analysis.samples.metrics import Metric
from onnxdbg._analysis.samples.running import has_float16, loaded
from onnxdbg._analysis.samples.spool import Spool
from onnxdbg._analysis.samples.wording import result_of
from onnxdbg._analysis.samples.yardstick import BaselineFails, Sample, Scores, Yardstick
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._model.graph import Graph
from onnxdbg._model.values import describe, tensors_in
from onnxdbg._progress import Progress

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
    yardstick = Yardstick(baseline, samples, metric)
    return _compare(Conversion(first, second, input_names, output_names, yardstick), progress)


def _compare(conversion: Conversion, progress: Progress) -> ReportRecord:
    """All samples run whole, and the worst is then examined node by node."""
    scores = None
    if len(conversion.yardstick.samples) > 1:
        try:
            scores = conversion.measure(progress, "Running the samples")
        except BaselineFails as failure:
            report, alone = _examine(conversion, failure.sample, progress)
            if alone is not None:
                raise
            return replace(report, notes=[f"This is sample {failure.sample}.", *report.notes])
    number = scores.worst if scores else 0
    report, alone = _examine(conversion, number, progress)
    scores = scores or alone
    return report.led_by(result_of(scores, number)) if scores else report


def _examine(
    conversion: Conversion, number: int, progress: Progress
) -> tuple[ReportRecord, Scores | None]:
    """One sample's report, and its scores if both models ran."""
    first, second = conversion.on_sample(number)
    padding = conversion.yardstick.samples[number].padding
    graphs = second.model.graph, first.model.graph
    notes = _unpaired_outputs(graphs, conversion.output_names)
    with closing(first.kernels()) as theirs, closing(second.kernels()) as ours:
        original, converted = first.execution(theirs), second.execution(ours)
        _run_both(original, converted, progress, at_once=first.runtime.runs_models)
        if failed := _failure("baseline", original):
            counts = Counter[pipeline.State]({"unchecked": len(graphs[1].ops)})
            notes = [*first.inputs.notes, *notes]
            sides = _SIDES[1], _SIDES[0]
            return ReportRecord(
                first.model, sides, failed, notes, counts, [], original, False
            ), None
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
        pairs, scores = align(baseline, candidate, ends, progress), None
        if not failed:
            _require_alignment(both, pairs, ends)
            progress("Running the untouched models", 0, 1)
            failed, remarks, whole = check_untouched(both, theirs.runner, ours.runner)
            notes += remarks
            notes += cost_notes([first.model, second.model], [original.steps, converted.steps])
            # Only node by node is float16 really rounded.
            values = whole if whole and not has_float16(second.model) else both.output_values()
            scores = Scores(conversion.yardstick.metric)
            found, expected = ({n: pair[side] for n, pair in values.items()} for side in (0, 1))
            scores.add(expected, found, padding)
        other = Baseline(both, pairs, progress)
        verdicts = pipeline.compare(candidate, other, both.criterion, progress)
        subject = replace(second, inputs=first.inputs)
        nodes = Comparison(
            subject, candidate, ours, other, both.criterion, verdicts, progress, _SIDES[0]
        )
        return drift_report(nodes, both, other.judged(verdicts), failed, notes), scores


def _run_both(original: Execution, converted: Execution, progress: Progress, at_once: bool) -> None:
    """Each of two workers can run its model while this process is busy with the other."""
    with ThreadPoolExecutor(1) as thread:
        try:
            begun = thread.submit(original.run) if at_once else None
            if begun is None:
                original.run(progress, "Running the baseline")
            converted.run(progress, "Running the candidate")
            if begun is not None:
                begun.result()
        except BaseException:
            original.resources.interrupt.set()
            raise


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
