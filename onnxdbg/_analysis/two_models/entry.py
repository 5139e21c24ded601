"""Opens two models, pairs their inputs and outputs, and runs the comparison."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from threading import Event
from typing import Any

from onnx.reference import ReferenceEvaluator

from onnxdbg._analysis.finding import Finding
from onnxdbg._analysis.judge import State
from onnxdbg._analysis.report import Report
from onnxdbg._analysis.subject import Subject, without_inputs
from onnxdbg._analysis.tolerance import Tolerance
from onnxdbg._analysis.two_models.alignment import Pairs, align
from onnxdbg._analysis.two_models.cost import cost_notes
from onnxdbg._analysis.two_models.effects import output_values
from onnxdbg._analysis.two_models.flow import Flow
from onnxdbg._analysis.two_models.gauge import Gauge, read_mask
from onnxdbg._analysis.two_models.likeness import UNLIKE, form, sample, unlikeness
from onnxdbg._analysis.two_models.regions import Comparison, cut_into_regions
from onnxdbg._analysis.two_models.untouched import check_untouched
from onnxdbg._analysis.two_models.verdict import SIDES, Verdict
from onnxdbg._engine.execution import Execution
from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._model.graph import Graph
from onnxdbg._model.inputs import Inputs, prepare_inputs
from onnxdbg._model.limits import LimitsOption, parse_memory_limit
from onnxdbg._model.loading import ModelSource
from onnxdbg._model.store import Store
from onnxdbg._model.value_files import read_values
from onnxdbg._model.values import describe, tensors_in
from onnxdbg._progress import Progress, ProgressOption, reporting
from onnxdbg._runtimes.base import Runtime


def compare_models(
    baseline: ModelSource | ReferenceEvaluator,
    candidate: ModelSource | ReferenceEvaluator,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "onnxruntime",
    tolerance: Tolerance | None = None,
    mask: Any = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    limits: LimitsOption = None,
    progress: ProgressOption = None,
) -> Report:
    """Finds where a converted model departs from its original, worst for the outputs first.

    baseline, candidate: the original, and its quantised, float16, optimised or re-exported form.
    inputs: the baseline's, as a mapping or a path. None generates them from `dims` and `seed`.
    runtime: the one that runs both models.
    tolerance: how far the outputs may differ. By default, what the lower precision explains.
    mask: an array, or the name of an input, that is 0 at the padding to keep out of the figures.

    The findings' nodes are the candidate's. The nodes to keep in float are the baseline's.
    """
    notes: list[str] = []
    first, second = (
        without_inputs(model, runtime, "onnxruntime", tolerance, limits)
        for model in (baseline, candidate)
    )
    # Float16 converters append their casts at the end of the graph, which onnxruntime accepts.
    first, second = (replace(s, model=s.model.in_dependency_order()) for s in (first, second))
    first.model.store = second.model.store = Store(parse_memory_limit(memory_limit))
    theirs, ours = first.model.graph, second.model.graph
    if isinstance(inputs, str | os.PathLike):
        inputs = read_values(inputs, notes, theirs)
    extra: dict[str, Any] = {}
    if isinstance(inputs, Mapping):
        extra = {n: v for n, v in inputs.items() if n in ours.inputs and n not in theirs.inputs}
        inputs = {name: value for name, value in inputs.items() if name not in extra}
    prepared = prepare_inputs(theirs, inputs, dims, seed)
    values = prepared.values
    first = replace(first, inputs=Inputs(values, (*notes, *prepared.notes)))
    wanted = [
        name
        for name in ours.inputs
        if name in values or (name not in ours.initializers and name not in extra)
    ]
    input_names = _paired(wanted, list(values))
    given = {name: values[original].get() for name, original in input_names.items()}
    try:
        second = replace(second, inputs=prepare_inputs(ours, given | extra))
    except OnnxDbgError as error:
        raise OnnxDbgError(f"The candidate cannot take the baseline's inputs. {error}") from error
    gauge = Gauge(first.tolerance, read_mask(mask, first.inputs.values))
    with reporting(progress) as report:
        return _compare(first, second, input_names, gauge, report)


def _paired(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """By name, and the rest by position if as many are left on both sides."""
    left = [name for name in ours if name not in theirs]
    right = [name for name in theirs if name not in ours]
    by_position = dict(zip(left, right, strict=True)) if len(left) == len(right) else {}
    return {name: name for name in ours if name in theirs} | by_position


def _compare(
    first: Subject,
    second: Subject,
    input_names: Mapping[str, str],
    gauge: Gauge,
    progress: Progress,
) -> Report:
    graphs = second.model.graph, first.model.graph
    output_names = _paired(graphs[0].outputs, graphs[1].outputs)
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
            return Report(first.model, SIDES[::-1], failed, notes, counts, [], original.steps)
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


def _failure(side: str, run: Execution) -> list[Finding]:
    if run.error is None:
        return []
    message = f"In the {side}, {run.error}\nRun diagnose on the {side} for the cause."
    return [Finding("error", message, (run.error.node,) if run.error.node else ())]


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
