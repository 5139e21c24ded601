"""Says whether rounding, amplified by the model, accounts for a difference in its outputs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare.noise import NOISE_FACTOR, with_noise
from onnxdbg._analysis.experiments.trial import Outputs, Trial
from onnxdbg._analysis.numerics.distances import distance, shapes_differ
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.failures import RunFailure

_ULP = float(np.finfo(np.float32).eps)
# Below this relative error a value is still as good as exact.
_NOTICEABLE = 1e-4
_SAMPLED_ELEMENTS = 5000
_SAMPLES = 4


class Cause(NamedTuple):
    """Why outputs differ. `text` completes a sentence that says by how much."""

    text: str
    is_rounding: bool


def size_and_cause(whole: Trial, ours: Outputs, theirs: Outputs) -> str:
    return measured_cause(whole, ours, theirs).text


def measured_cause(whole: Trial, ours: Outputs, theirs: Outputs) -> Cause:
    errors = {name: distance(value, theirs[name]).error for name, value in ours.items()}
    moved, amplifier = dict.fromkeys(errors, 0.0), _Amplifier(whole)
    for sample in range(_SAMPLES):
        with suppress(RunFailure):
            noisy = with_noise(whole.region, sample, None if sample else amplifier.visit)
            for name in errors:
                clean = whole.region.outputs[name].get()
                moved[name] = max(moved[name], distance(clean, noisy[name].get()).error)
        unexplained = [name for name in errors if errors[name] > NOISE_FACTOR * moved[name]]
        if not unexplained:
            break
    name = max(unexplained or errors, key=errors.__getitem__)
    cause = "which rounding does not explain" if unexplained else "which is rounding"
    where = f", amplified most by {amplifier.node}" if amplifier.node else ""
    apart = how_far(errors[name])
    if np.isinf(errors[name]) and not shapes_differ(ours[name], theirs[name]):
        apart = "by NaN or Inf"
    noise = f"moves them {how_far(moved[name])}"
    if np.isinf(errors[name]) and np.isinf(moved[name]):
        noise = "does as much"
    text = f"{apart}, {cause}. Noise of that kind on each node {noise}{where}."
    return Cause(text, not unexplained)


def how_far(error: float) -> str:
    return f"by {error:.2g} of their size" if np.isfinite(error) else "in shape or by NaN or Inf"


class _Amplifier:
    """Finds the node with the greatest gain in error, from its inputs to its outputs."""

    def __init__(self, whole: Trial) -> None:
        self.node: NodeRecord | None = None
        self._whole, self._gain = whole, 1.0
        self._errors: dict[Ref, float] = {}

    def visit(self, step: StepRecord, noisy: Mapping[str, Ref]) -> None:
        stage = "Measuring the effect of rounding"
        self._whole.nodes.progress(stage, step.op.index, len(self._whole.region.steps))
        inherited = max((self._errors.get(ref, 0) for ref in step.inputs.values()), default=0)
        for name, ref in step.outputs.items():
            if noisy[name] is not ref:
                error = self._errors[ref] = min(_sampled_error(ref.get(), noisy[name].get()), 2)
                if error > _NOTICEABLE and (gain := error / max(inherited, _ULP)) > self._gain:
                    self.node, self._gain = step.node, gain


def _sampled_error(a: Value, b: Value) -> float:
    """The error of a sample of the elements.

    Measuring all of them would take longer than the run, and this only picks a node to name.
    """
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape:
        # An odd stride, so that it does not keep to one channel.
        stride = a.size // _SAMPLED_ELEMENTS | 1
        a, b = a.flat[::stride], b.flat[::stride]
    return distance(a, b).error
