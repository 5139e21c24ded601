"""Turns a prompt into the inputs of turn 0, for one model or for two."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnxdbg._analysis.comparing_generations import compare_generations, paired_inputs
from onnxdbg._analysis.counterparts.eager.baseline import PythonBaseline
from onnxdbg._analysis.generation.prompt import first_turn, read_prompt
from onnxdbg._analysis.report import ReportRecord
from onnxdbg._analysis.samples.metrics import Metric
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.step import Values
from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.decoder import Decoder
from onnxdbg._model.inputs import Inputs
from onnxdbg._progress import Progress


def with_prompt(
    subject: Subject, inputs: Any, dims: Mapping[str, int] | None, seed: int
) -> Subject:
    decoder, limits = Decoder(subject.model.graph), subject.resources.limits
    given, notes = read_prompt(decoder, inputs, limits, dims, seed)
    first = first_turn(decoder, given, limits)
    return replace(subject, inputs=Inputs(first.values, (*notes, *first.notes)))


def compare_prompted(
    baseline: Subject | PythonBaseline,
    candidate: Subject,
    inputs: Any,
    dims: Mapping[str, int] | None,
    seed: int,
    turns: int,
    metric: Metric,
    progress: Progress,
) -> ReportRecord:
    """The inputs have the baseline's names. Either model may lack some, such as a mask."""
    if not isinstance(baseline, Subject):
        candidate = with_prompt(candidate, inputs, dims, seed)
        return compare_generations(baseline, candidate, turns, metric, progress)
    limits, theirs = baseline.resources.limits, _decoder("baseline", baseline)
    ours = _decoder("candidate", candidate)
    given, notes = read_prompt(theirs, inputs, limits, dims, seed)
    extra = {n: given[n] for n in given if n in ours.graph.inputs and n not in theirs.graph.inputs}
    first = first_turn(theirs, {n: given[n] for n in given if n not in extra}, limits)
    values = Values(first.values)
    shared = {
        name: values[its] for name, its in paired_inputs(ours, theirs).items() if its in given
    }
    try:
        second = first_turn(ours, shared | extra, limits)
    except OnnxDbgError as error:
        raise OnnxDbgError(f"The candidate cannot take the baseline's prompt. {error}") from error
    baseline = replace(baseline, inputs=first)
    candidate = replace(candidate, inputs=Inputs(second.values, (*notes, *first.notes)))
    return compare_generations(baseline, candidate, turns, metric, progress)


def _decoder(side: str, subject: Subject) -> Decoder:
    try:
        return Decoder(subject.model.graph)
    except OnnxDbgError as error:
        raise OnnxDbgError(f"In the {side}: {error}") from error
