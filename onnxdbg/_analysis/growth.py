"""Rounding that grows with a tensor's size, which noise on the inputs does not show."""

import math
from typing import Any

import numpy as np

from onnxdbg._analysis.tolerance import typical_size
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import Value, as_native, is_float, is_integer

_SUMS = ("ReduceMean", "ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
_SUMS_FROM_AXIS = ("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization")
_SUMS_OVER_SPACE = ("InstanceNormalization", "GroupNormalization", "GlobalAveragePool")
_INTERPOLATES = ("Resize", "Upsample", "GridSample", "RoiAlign")


def size_allowance(step: StepRecord, output: Value) -> Any:
    """What each element of the output may be off by, on top of the tolerance."""
    op = step.op
    data = step.input_values.get(op.inputs[0]) if op.inputs else None
    if not (isinstance(output, np.ndarray) and isinstance(data, np.ndarray) and output.size):
        return 0
    interpolates = op.is_standard(*_INTERPOLATES) and op.attributes.get("mode") != "nearest"
    if is_integer(output.dtype):
        # The specification does not say how an interpolated integer is rounded.
        return int(interpolates and "mode" in op.attributes)
    if not is_float(output.dtype):
        return 0
    if interpolates:
        ulps = float(max(data.shape, default=0))  # of a position, counted in pixels
    elif op.is_standard("DFT", "STFT"):
        length = _transform_length(step, data.shape)
        # Any length but a power of two needs phases up to that many turns.
        ulps = 4 * math.pi * length if length & (length - 1) else 0
    else:
        ulps = math.sqrt(_terms(step, data.shape, output.size))
    unit = float(np.finfo(np.float64 if output.dtype == np.float64 else np.float32).eps)
    size = np.nan_to_num(np.abs(as_native(output)), posinf=0)
    return ulps * unit * size + ulps * unit * typical_size(output)


def _terms(step: StepRecord, shape: tuple[int, ...], results: int) -> float:
    op = step.op
    if op.is_standard(*_SUMS):
        return math.prod(shape) / results
    if op.is_standard(*_SUMS_FROM_AXIS):
        return math.prod(shape[op.attributes.get("axis", -1) :])
    return math.prod(shape[2:]) if op.is_standard(*_SUMS_OVER_SPACE) else 0


def _transform_length(step: StepRecord, shape: tuple[int, ...]) -> int:
    op = step.op
    given = [
        np.asarray(step.input_values[name]) if name else None for name in (*op.inputs, "", "", "")
    ]
    if op.op_type == "STFT":
        window, length = given[2:4]
        return int(
            length.item() if length is not None else shape[1] if window is None else window.size
        )
    length, axis = given[1:3]
    default = -2 if op.graph.opsets[""] >= 20 else op.attributes.get("axis", 1)
    return int(shape[default if axis is None else axis.item()] if length is None else length.item())
