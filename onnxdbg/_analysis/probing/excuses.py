"""Why a model may fail at another size through no fault of its own."""

import numpy as np

from onnxdbg._analysis.explain.misfits import find_misfit
from onnxdbg._analysis.explain.provenance import Provenance
from onnxdbg._analysis.probing.attempt import Attempt
from onnxdbg._analysis.probing.parting import TwoSizes
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.dimensions import Dimension
from onnxdbg._model.operators import WEIGHTED
from onnxdbg._model.values import is_float
from onnxdbg._runtimes.failures import OverLimit, Unsupported


def excuse(failed: Attempt, dimension: Dimension, two: TwoSizes) -> str | None:
    """A sentence that says why it is no fault that only one size works, or None if it is one."""
    probe, error = failed.probe, failed.run.error
    if error is None or (step := error.step) is None:
        return None
    if isinstance(error.failure, OverLimit | Unsupported):
        return f"It could not be probed: {error}."
    if _depends_on_other_inputs(failed, step, dimension):
        return f"{step.node} needs other inputs to change with it."
    if dimension == probe.open.batch or two.pinner():
        return None
    joins_input = step.op.is_standard("Concat") and any(
        name in step.op.inputs and axis for name, axis in dimension.places
    )
    weighted = step.op.domain or step.op.is_standard(*WEIGHTED)
    if weighted or joins_input or probe.open.counts_features(dimension):
        return f"{step.node} is made for that size."
    return None


def is_unrolled(failed: Attempt, dimension: Dimension) -> bool:
    """Whether a constant index reads the last element, as in a loop unrolled at export."""
    step = failed.run.error.step if failed.run.error else None
    misfit = find_misfit(step) if step else None
    if not (step and misfit and misfit.needs == dimension.size > 2):
        return False
    name, axis = dimension.places[0]
    value = np.asarray(failed.run.inputs[name].get())
    # Columns of a table are picked by constants too.
    is_column = axis == value.ndim - 1 and is_float(value.dtype)
    constant = step.inputs[misfit.parts[0][0]].constant
    return constant and not is_column and not failed.probe.open.counts_features(dimension)


def _depends_on_other_inputs(failed: Attempt, step: StepRecord, dimension: Dimension) -> bool:
    """Whether the failure comes from an index or a size of an input that was not resized."""
    if (misfit := find_misfit(step)) is None:
        return False
    provenance = Provenance(failed.run)
    origins = [provenance.follow(name, step.inputs[name], target) for name, target in misfit.parts]
    from_inputs = [one for one in origins if one and not one.constant and one.node is None]
    if any(one.size is None for one in from_inputs):
        return True
    if any(one and one.constant for one in origins):
        return False
    others = (one for one in from_inputs if one.size != failed.sizes[dimension])
    return any(one.dimension for one in others)
