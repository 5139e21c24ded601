"""How much a correct kernel rounds, where that depends on the operator or on a tensor's size."""

import math
import re
from typing import Any

import numpy as np

from onnxdbg._analysis.numerics.tolerance import typical_size, ulp
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.values import Array, as_native, is_float, is_integer

# Fast kernels for these are accurate to a few ulps of 1, however small the result is.
_SATURATING = (
    *("Sigmoid", "Tanh", "Erf", "Softplus", "Elu", "Selu", "Celu", "Sin", "Cos", "Gelu", "Mish"),
    *("Swish", "HardSigmoid", "HardSwish", "LogSoftmax", "GRU", "LSTM", "RNN"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "LinearClassifier", "SVMClassifier"),
    *("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
)
_SUMS_FROM_AXIS = ("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization")
_SUMS_OVER_SPACE = ("InstanceNormalization", "GroupNormalization", "GlobalAveragePool")
_INTERPOLATES = ("Resize", "Upsample", "GridSample", "RoiAlign")
# Noise on their inputs reaches every term. Others have constants inside, or terms that cancel.
_TRANSPARENT = re.compile(
    "MatMul|Gemm|Conv|Einsum|Reduce|Pool|Norm|Softmax|CumSum|Attention|uantize"
)
_ULPS_OF_OPAQUE = 256


def accumulator_ulp(dtype: np.dtype[Any]) -> float:
    """Kernels add up narrower floats in float32."""
    return min(ulp(dtype), ulp(np.dtype(np.float32)))


def terms(step: StepRecord) -> float:
    """About how many numbers are added up for one result."""
    op = step.op
    shapes = [np.shape(v) for v in step.input_values.values() if isinstance(v, np.ndarray)]
    if not shapes or op.op_type in operators.ELEMENTWISE | operators.EXACT:
        return 1
    if op.op_type.startswith("Reduce"):
        result = next(iter(step.output_values.values()), None)
        return math.prod(shapes[0]) / max(getattr(result, "size", 1), 1)
    if op.is_standard(*_SUMS_FROM_AXIS):
        return math.prod(shapes[0][op.attributes.get("axis", -1) :])
    if op.is_standard(*_SUMS_OVER_SPACE):
        return math.prod(shapes[0][2:])
    if op.is_standard("Conv", "ConvTranspose", "DeformConv") and len(shapes) > 1:
        return math.prod(shapes[1]) / max(shapes[1][op.op_type == "ConvTranspose"], 1)
    if op.is_standard("MatMul"):
        return math.prod(shapes[0][-1:])
    return 1 if "Linear" in op.op_type or "Batch" in op.op_type else max(shapes[0], default=1)


def own_error(step: StepRecord, output: Array) -> tuple[float, float]:
    """What the kernel may be off by even on exact inputs: relative to a result, and absolute."""
    op, data = step.op, step.input_values.get("".join(step.op.inputs[:1]))
    if step.entered or not (isinstance(data, np.ndarray) and output.size):
        return 0, 0
    interpolates = op.is_standard(*_INTERPOLATES) and op.attributes.get("mode") != "nearest"
    if is_integer(output.dtype):
        # The specification does not say how an interpolated integer is rounded.
        return 0, int(interpolates and "mode" in op.attributes)
    if not is_float(output.dtype):
        return 0, 0
    unit = accumulator_ulp(output.dtype)
    if interpolates:
        ulps = float(max(data.shape, default=0))  # of a position, counted in pixels
    elif op.is_standard("DFT", "STFT"):
        length = _transform_length(step, data.shape)
        # Any length but a power of two needs phases up to that many turns.
        ulps = 4 * math.pi * length if length & (length - 1) else _ULPS_OF_OPAQUE
    elif op.is_standard("Range"):
        ulps = output.size  # a kernel may add up its steps
    else:
        absolute = 4 * ulp(output.dtype) if op.op_type in _SATURATING else 0
        if not (
            op.op_type in operators.ELEMENTWISE | operators.EXACT or _TRANSPARENT.search(op.op_type)
        ):
            absolute += _ULPS_OF_OPAQUE * unit * _median_size(output)
        return max(math.sqrt(terms(step)) - 1, 0) * unit, absolute
    return ulps * unit, ulps * unit * typical_size(as_native(output))


def _median_size(tensor: Array) -> float:
    sizes = np.abs(as_native(tensor.flat[:: tensor.size // 1024 | 1]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0


def _transform_length(step: StepRecord, shape: tuple[int, ...]) -> int:
    op, values = step.op, step.input_values
    given = [np.asarray(values[name]) if name else None for name in (*op.inputs, "", "", "")]
    if op.op_type == "STFT":
        window, length = given[2:4]
        return int(
            length.item() if length is not None else shape[1] if window is None else window.size
        )
    length, axis = given[1:3]
    default = -2 if op.graph.opsets[""] >= 20 else op.attributes.get("axis", 1)
    return int(shape[default if axis is None else axis.item()] if length is None else length.item())
