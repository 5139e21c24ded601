"""Asks further witnesses which of two disagreeing runtimes is wrong. It never guesses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from onnxdbg._analysis.finding import FindingRecord
from onnxdbg._analysis.judge import Verdict
from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.noise import in_float64
from onnxdbg._analysis.tolerance import difference
from onnxdbg._engine.execution import expansion
from onnxdbg._engine.kernels import Kernels, run_function
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import Ref, Value, is_float
from onnxdbg._runtimes import openvino
from onnxdbg._runtimes.base import RunFailure
from onnxdbg._runtimes.reference import ReferenceRunner

# What it is, the side whose code or habits it shares (and so cannot clear), and how to hear it.
_Witness = tuple[str, Kernels | None, Callable[[], Sequence[Value]]]


def with_suspect(
    runs: Runs, finding: FindingRecord, step: StepRecord, verdict: Verdict
) -> FindingRecord:
    """For a node that differs, or that raises in just one runtime."""
    ours, theirs = runs.judge.ours, runs.judge.theirs
    if finding.suspect or step.entered or ours.name == theirs.name or verdict.judged:
        return finding
    results = {ours: step.outputs, theirs: verdict.theirs}
    if step.runtime != ours.name:
        results = {ours: {}, theirs: step.outputs}
    heard, accused = [], set()
    for description, partial_to, hear in _witnesses(runs, step):
        try:
            testimony = dict(zip(step.op.outputs, hear(), strict=False))
        except RunFailure:
            continue
        backed = [side for side, made in results.items() if _backs(runs, step, testimony, made)]
        if len(backed) == 1 and backed[0] is not partial_to:
            accused.add(theirs.name if backed[0] is ours else ours.name)
            heard.append(f"{description} agrees with {backed[0].name}")
    conclusion = "Nothing settles which is right."
    if heard:
        conclusion = f"{'The evidence conflicts' if len(accused) > 1 else 'Evidence'}: "
        conclusion += f"{'; '.join(heard)}."
    suspect = accused.pop() if len(accused) == 1 else None
    return replace(finding, message=f"{finding.message}\n{conclusion}", suspect=suspect)


def _witnesses(runs: Runs, step: StepRecord) -> Iterator[_Witness]:
    node, values, op = step.node, step.inputs, step.op
    sides = runs.judge.ours, runs.judge.theirs
    wide = in_float64(values)
    if any(wide[name].get() is not ref.get() for name, ref in values.items()):
        for side in sides:
            yield f"{side.name} in float64", side, _outputs(side, step, wide)
    stock = Kernels(ReferenceRunner({}, corrections=True))
    if function := expansion(op, values):
        body = function
        yield (
            "the operator's function body",
            None,
            lambda: run_function(op, body, values, stock).outputs,
        )
    if all(side.runner.kernel_id(op) != stock.runner.kernel_id(op) for side in sides):
        yield "the corrected, built-in operator", None, lambda: stock.run(node, values).outputs
    if openvino.is_installed() and openvino.OpenVino.name not in (side.name for side in sides):
        # It follows onnxruntime in places where that departs from the specification.
        yield "OpenVINO", runs.judge.native, partial(_ask_openvino, runs, step)


def _ask_openvino(runs: Runs, step: StepRecord) -> Sequence[Value]:
    with closing(openvino.OpenVino().open(runs.subject.model, runs.interrupt)) as runner:
        return runner.run_node(step.op, step.inputs).outputs


def _outputs(
    side: Kernels, step: StepRecord, values: Mapping[str, Ref]
) -> Callable[[], Sequence[Value]]:
    return lambda: side.run(step.node, values).outputs


def _backs(
    runs: Runs, step: StepRecord, testimony: Mapping[str, Value], made: Mapping[str, Ref]
) -> bool:
    agreed = (_agrees(runs, step, testimony.get(name), ref.get()) for name, ref in made.items())
    return bool(made) and all(agreed)


def _agrees(runs: Runs, step: StepRecord, testimony: Value, result: Value) -> bool:
    if (
        isinstance(testimony, np.ndarray)
        and isinstance(result, np.ndarray)
        and is_float(result.dtype)
    ):
        with np.errstate(all="ignore"):
            testimony = testimony.astype(result.dtype)
    return difference(result, testimony, runs.subject.tolerance, step.op) is None
