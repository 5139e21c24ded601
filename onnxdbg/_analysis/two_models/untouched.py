"""Runs both models whole, as the user does. Node by node, nothing is fused or checked on load."""

from typing import NamedTuple

from onnxdbg._analysis.finding import FindingRecord
from onnxdbg._analysis.noise import NOISE_FACTOR
from onnxdbg._analysis.two_models.effects import output_values
from onnxdbg._analysis.two_models.flow import Changes, Flow
from onnxdbg._analysis.two_models.gauge import lowest_precision
from onnxdbg._analysis.two_models.quantised import real_value
from onnxdbg._analysis.two_models.regions import Comparison
from onnxdbg._analysis.two_models.wording import by
from onnxdbg._model.values import Ref
from onnxdbg._runtimes.base import RunFailure, Runner
from onnxdbg._runtimes.native import NativeRunner

# Errors within this factor of each other tell the same story.
_ALIKE = 2


class Remarks(NamedTuple):
    findings: list[FindingRecord]
    notes: list[str]


def check_untouched(both: Comparison, theirs: Runner, ours: Runner) -> Remarks:
    if not (isinstance(theirs, NativeRunner) and isinstance(ours, NativeRunner)):
        return Remarks([], [])
    try:
        original = _run_whole(both.baseline, theirs)
    except RunFailure as failure:
        note = f"The baseline runs only node by node. As a whole it fails: {failure.reason}"
        return Remarks([], [note])
    try:
        converted = _run_whole(both.candidate, ours)
    except RunFailure as failure:
        message = (
            f"Each node of the candidate runs, but {ours.name} fails on the whole model: "
            f"{failure.reason}\nRun diagnose on the candidate for the cause."
        )
        return Remarks([FindingRecord("error", message)], [])
    if both.baseline.random or both.candidate.random:
        return Remarks([], [])
    gauge = both.gauge
    stepped, whole = output_values(both).values(), output_values(both, converted, original).values()
    apart, fused = (max(gauge.error(*pair) for pair in pairs) for pairs in (stepped, whole))
    precision = lowest_precision(both.candidate.varying)
    worse = whole if fused > apart else stepped
    if max(apart, fused) <= _ALIKE * min(apart, fused) or not any(
        gauge.difference(*pair, precision) for pair in worse
    ):
        return Remarks([], [])
    told = (
        f"Run whole in {ours.name}, the outputs differ {by(fused)}, and node by node {by(apart)}."
    )
    # What fusing does to the baseline is what rounding can explain.
    noise = max(
        gauge.error(real_value(both.baseline, ref, original[ref]), real_value(both.baseline, ref))
        for _, ref in both.outputs.values()
    )
    if fused > NOISE_FACTOR * max(apart, noise, gauge.rounding(precision)):
        message = f"{told}\nRun diagnose on the candidate for the rewrite that does this."
        return Remarks([FindingRecord("optimizer", message)], [])
    return Remarks([], [f"{told} Fused nodes round otherwise, and a CPU widens float16 chains."])


def _run_whole(flow: Flow, runner: NativeRunner) -> Changes:
    outputs = zip(flow.model.graph.outputs, runner.run_model(flow.inputs), strict=True)
    return {flow.outputs[name]: Ref(value) for name, value in outputs}
