"""How far rounding alone moves a model's outputs, and which node amplifies it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxdbg._analysis.metrics import distance, largest_gap
from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.noise import NOISE_FACTOR, noisy
from onnxdbg._analysis.tolerance import difference
from onnxdbg._engine.execution import Execution, Leaves
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value

_ULP = float(np.finfo(np.float32).eps)
# Below this relative error a value is still as good as exact.
_NOTICEABLE = 1e-4
_SAMPLED_ELEMENTS = 50_000


@dataclass(frozen=True)
class Sensitivity:
    """For each output, the gap that rounding made. `error` is the largest, relative."""

    gaps: Sequence[float]
    error: float
    amplifier: NodeRecord | None

    def explains(self, runs: Runs, a: Sequence[Value], b: Sequence[Value]) -> bool:
        return not any(
            difference(x, y, runs.subject.tolerance, slack=NOISE_FACTOR * gap)
            for x, y, gap in zip(a, b, self.gaps, strict=True)
            if np.isfinite(gap)
        )

    def __str__(self) -> str:
        text = f"One ulp of noise on each node moves them by {self.error:.2g}"
        return f"{text}, amplified most by {self.amplifier}." if self.amplifier else f"{text}."


def measure_sensitivity(runs: Runs, clean: Execution, leaves: Leaves) -> Sensitivity:
    """Runs the model again with noise, on the `leaves` that gave `clean`."""
    shaken = Execution(clean.graph, clean.inputs, noisy(leaves))
    shaken.run(runs.interrupt, runs.progress, "Measuring the effect of rounding")
    # Where the two runtimes agree node by node, their own runs are a second sample.
    others = [shaken]
    if all(verdict.state != "differ" for verdict in runs.verdicts.values()):
        others += [run for run in (runs.ours, runs.theirs) if run and run is not clean]
    gaps, errors = [], [0.0]
    for name in clean.graph.outputs:
        value = clean.outputs[name].get()
        samples = [ref.get() for run in others if (ref := run.outputs.get(name))]
        gaps.append(max((largest_gap(value, sample) for sample in samples), default=0))
        errors += [distance(value, sample).error for sample in samples]
    return Sensitivity(gaps, max(errors), _amplifier(clean, shaken))


def _amplifier(clean: Execution, shaken: Execution) -> NodeRecord | None:
    """The node with the greatest gain in error, from its inputs to its outputs."""
    others = {step.node.address: step for step in shaken.steps}
    errors: dict[Ref, float] = {}
    best, greatest = None, 1.0
    for step in clean.steps:
        other = others.get(step.node.address)
        if other is None or step.entered:
            continue
        inherited = max((errors.get(ref, 0) for ref in step.inputs.values()), default=0)
        for name, ref in step.outputs.items():
            errors[ref] = error = min(_sampled_error(ref.get(), other.output_values[name]), 2)
            if error > _NOTICEABLE and (gain := error / max(inherited, _ULP)) > greatest:
                best, greatest = step.node, gain
    return best


def _sampled_error(a: Value, b: Value) -> float:
    """The same error in every value of a run takes longer than the run. It only picks a name."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape:
        # An odd stride, so that it does not keep to one channel.
        stride = a.size // _SAMPLED_ELEMENTS | 1
        a, b = a.flat[::stride], b.flat[::stride]
    return distance(a, b).error
