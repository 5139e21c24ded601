"""Runs both models whole, as the user does. Node by node, nothing is fused or checked on load."""

from collections.abc import Mapping
from typing import NamedTuple

from onnxdbg._analysis.compare import Changes
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.numerics.distances import shapes_differ
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._analysis.samples.running import has_float16
from onnxdbg._analysis.samples.wording import by
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure

# Errors within this factor of each other tell the same story.
_ALIKE, _FAR_WORSE = 2, 8
# A whole model's outputs, or why it fails. None if it was not run.
Whole = Changes | RunFailure | None


class Remarks(NamedTuple):
    """`outputs` has the candidate's and the baseline's, where both ran whole."""

    findings: list[FindingRecord]
    notes: list[str]
    outputs: Mapping[str, tuple[Value, Value]] | None = None


def run_whole(flow: Flow) -> Whole:
    if flow.error or not flow.runner.runtime.runs_models:
        return None
    try:
        outputs = zip(flow.model.graph.outputs, flow.runner.run_model(flow.inputs), strict=True)
    except RunFailure as failure:
        return failure
    return {flow.outputs[name]: Ref(value) for name, value in outputs}


def check_untouched(both: BothModels, original: Whole, converted: Whole) -> Remarks:
    ours = both.candidate.runner
    if original is None or converted is None:
        return Remarks([], [])
    if isinstance(original, RunFailure):
        note = f"The baseline runs only node by node. As a whole it fails: {original.reason}"
        return Remarks([], [note])
    if isinstance(converted, RunFailure):
        head = f"Each node of the candidate runs, but {ours.name} fails on the whole model"
        lines = [f"{head}: {converted.reason}", "Run diagnose on the candidate for the cause."]
        return Remarks([FindingRecord("error", lines)], [])
    remarks = _against_nodes(both, ours, converted, original)
    return remarks._replace(outputs=both.output_values(converted, original))


def _against_nodes(
    both: BothModels, ours: Runner, converted: Changes, original: Changes
) -> Remarks:
    flow, stepped = both.candidate, both.output_values()
    drawn = {side.outputs[n] for side in (both.baseline, flow) for n in side.drawn(side.whole)}
    whole = both.output_values(converted, original)
    whole = {name: whole[name] for name, pair in both.outputs.items() if drawn.isdisjoint(pair)}
    if not (stepped := {name: stepped[name] for name in whole}):
        return Remarks([], [])
    apart, fused = (max(both.error(*pair) for pair in each.values()) for each in (stepped, whole))
    worse = whole if fused > apart else stepped
    alike = max(apart, fused) <= _ALIKE * min(apart, fused)
    if alike or not any(both.departs(name, *pair) for name, pair in worse.items()):
        return Remarks([], [])
    first, second = (
        by(error, any(shapes_differ(*pair) for pair in outputs.values()))
        for error, outputs in ((fused, whole), (apart, stepped))
    )
    told = f"Run whole in {ours.name}, the outputs differ {first}, and node by node {second}."
    each = ((n, converted[r].get(), r.get()) for n, r in flow.outputs.items() if r not in drawn)
    if fused > _FAR_WORSE * apart and any(both.criterion.judge(flow.whole, *one) for one in each):
        lines = [told, "Run diagnose on the candidate for the rewrite that does this."]
        return Remarks([FindingRecord("optimizer", lines)], [])
    guess = "Fusion may be why: diagnose each model."
    if apart > fused and has_float16(flow.model):
        guess = (
            "A runtime may compute a chain of float16 nodes in float32, as onnxruntime does on a "
            "CPU. This report rounds each result to float16."
        )
    return Remarks([], [f"{told} {guess}"])
