"""Opens two models, pairs their inputs and outputs, and runs the comparison."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from threading import Event

from onnxdbg._analysis.finding import FindingRecord
from onnxdbg._analysis.judge import State
from onnxdbg._analysis.report import ReportRecord
from onnxdbg._analysis.subject import Subject
from onnxdbg._analysis.two_models.alignment import Pairs, align
from onnxdbg._analysis.two_models.cost import cost_notes
from onnxdbg._analysis.two_models.effects import output_values
from onnxdbg._analysis.two_models.flow import Flow
from onnxdbg._analysis.two_models.gauge import Gauge
from onnxdbg._analysis.two_models.likeness import UNLIKE, form, sample, unlikeness
from onnxdbg._analysis.two_models.regions import Comparison, cut_into_regions
from onnxdbg._analysis.two_models.untouched import check_untouched
from onnxdbg._analysis.two_models.verdict import SIDES, Verdict
from onnxdbg._engine.execution import Execution
from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._model.graph import Graph
from onnxdbg._model.values import describe, tensors_in
from onnxdbg._progress import Progress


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
    gauge: Gauge,
    progress: Progress,
) -> ReportRecord:
    graphs = second.model.graph, first.model.graph
    output_names = paired_names(graphs[0].outputs, graphs[1].outputs)
    if not output_names:
        raise OnnxDbgError(
            f"Nothing could be aligned: the baseline gives {listed(graphs[1].outputs)} and the "
            f"candidate {listed(graphs[0].outputs)}. Give the outputs to compare the same names."
        )
    notes = [*first.inputs.notes, *_unpaired_outputs(graphs, output_names)]
    with closing(first.kernels(Event())) as theirs, closing(second.kernels(Event())) as ours:
        theirs.runner.start()
        ours.runner.start()
        original, converted = first.execution(theirs), second.execution(ours)
        original.run(None, progress, "Running the baseline")
        if failed := _failure("baseline", original):
            counts: dict[State, int] = {"unchecked": len(graphs[1].ops)}
            return ReportRecord(first.model, SIDES[::-1], failed, notes, counts, [], original.steps)
        converted.run(None, progress, "Running the candidate")
        failed = _failure("candidate", converted)
        baseline, candidate = Flow(original), Flow(converted)
        _check_mask(gauge, baseline)
        outputs = {
            theirs: (candidate.outputs[ours], baseline.outputs[theirs])
            for ours, theirs in output_names.items()
            if ours in candidate.outputs
        }
        both = Comparison(baseline, candidate, gauge, outputs)
        ends = {candidate.inputs[a]: baseline.inputs[b] for a, b in input_names.items()}
        ends |= dict(outputs.values())
        pairs = align(baseline, candidate, ends, progress)
        if not failed:
            _require_alignment(both, pairs, ends)
        runs = [original.steps, converted.steps]
        costs = [] if failed else cost_notes([first.model, second.model], runs)
        if not failed:
            progress("Running the untouched models", 0, 1)
            failed, remarks = check_untouched(both, theirs.runner, ours.runner)
            notes += remarks
        regions = cut_into_regions(both, pairs, progress)
        return Verdict(both, regions, progress).report(failed, notes, costs)


def _unpaired_outputs(graphs: Sequence[Graph], paired: Mapping[str, str]) -> list[str]:
    return [
        f"Only the {side} has the output {listed(alone)}, which is not compared."
        for side, graph, known in zip(SIDES, graphs, (paired, paired.values()), strict=True)
        if (alone := [name for name in graph.outputs if name not in known])
    ]


def _failure(side: str, run: Execution) -> list[FindingRecord]:
    if run.error is None:
        return []
    message = f"In the {side}, {run.error}\nRun diagnose on the {side} for the cause."
    return [FindingRecord("error", message, (run.error.node,) if run.error.node else ())]


def _check_mask(gauge: Gauge, baseline: Flow) -> None:
    shapes = {t.shape for ref in baseline.varying for t in tensors_in(ref.get())}
    if gauge.mask is not None and all(gauge.spread_mask(shape) is None for shape in shapes):
        raise OnnxDbgError(
            f"The mask has the shape {list(gauge.mask.shape)}, which fits no value of the "
            "baseline. Its axes are the leading ones of the data, such as batch and sequence."
        )


def _require_alignment(both: Comparison, pairs: Pairs, ends: Pairs) -> None:
    """Two models of one node each can be compared as they are. Larger ones must share something."""
    outputs = output_values(both)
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
