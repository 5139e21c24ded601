"""A cache that is stored in lower precision on purpose, which one pass never reads back."""

import numpy as np

from onnxdbg._analysis.compare import Run, Verdict
from onnxdbg._analysis.numerics.tolerance import ulp
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.decoder import Cache
from onnxdbg._model.values import Array, float_info, is_float

_ON_THE_WAY = operators.DATA_MOVEMENT | {"Cast", "DequantizeLinear"}
# Half a step, and a little for a tie that falls the other way.
_OF_A_STEP = 0.55


def rounding_store(run: Run, verdict: Verdict, cache: Cache) -> StepRecord | None:
    """The node that rounds the cache, if the region reads it and differs by no more than that."""
    if not any(run.inputs[cache.past] in step.inputs.values() for step in verdict.suspects):
        return None
    if (store := _store(run, cache)) is None:
        return None
    for name in verdict.differences:
        ours, theirs = (np.asarray(side[name].get()) for side in (verdict.ours, verdict.theirs))
        theirs = theirs.astype(np.float64)
        if not (np.abs(ours - theirs) <= _OF_A_STEP * _step_size(store, theirs)).all():
            return None
    return store


def _store(run: Run, cache: Cache) -> StepRecord | None:
    refs = [run.outputs[cache.present]]
    while refs:
        if (step := run.producers.get(refs.pop())) is None:
            continue
        if step.op.op_type == "QuantizeLinear" or _narrows(step):
            return step
        if step.op.op_type in _ON_THE_WAY:
            count = None if step.op.op_type == "Concat" else 1
            refs += [step.inputs[name] for name in step.op.inputs[:count]]
    return None


def _narrows(step: StepRecord) -> bool:
    if not step.op.is_standard("Cast"):
        return False
    before, after = (
        np.asarray(next(iter(side.values()))).dtype
        for side in (step.input_values, step.output_values)
    )
    return is_float(before) and is_float(after) and ulp(after) > ulp(before)


def _step_size(store: StepRecord, values: Array) -> float:
    if store.op.op_type == "QuantizeLinear":
        return float(np.max(np.asarray(store.input_values[store.op.inputs[1]])))
    dtype = np.asarray(store.output_values[store.op.outputs[0]]).dtype
    # By the largest element, since the two runs' own rounding does not shrink with a small one.
    return ulp(dtype) * max(float(np.abs(values).max()), float(float_info(dtype).tiny))
