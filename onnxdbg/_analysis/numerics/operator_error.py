"""How much a correct kernel rounds, where that depends on the operator or on a tensor's size."""

import math
import re
from typing import Any

import numpy as np

from onnxdbg._analysis.numerics.tolerance import MASK_BELOW, ulp
from onnxdbg._engine.step import StepRecord
from onnxdbg._engine.sums import terms, transform_axis_and_length
from onnxdbg._model import operators
from onnxdbg._model.values import Array, as_native, is_float, is_integer

# Fast kernels for these are accurate to a few ulps of 1, however small the result is.
_SATURATING = (
    *("Sigmoid", "Tanh", "Erf", "Softplus", "Elu", "Selu", "Celu", "Sin", "Cos", "Gelu", "Mish"),
    *("Swish", "HardSigmoid", "HardSwish", "LogSoftmax", "GRU", "LSTM", "RNN"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "LinearClassifier", "SVMClassifier"),
    *("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
    *("BiasGelu", "FastGelu", "QuickGelu"),
)
# In float16 too, these have no terms that cancel.
_ACCURATE_WHEN_SMALL = ("Tanh", "Erf", "Sin", "Sigmoid")
_INTERPOLATES = ("Resize", "Upsample", "GridSample", "RoiAlign")
# For these operators, noise on the inputs reaches every term of the sum. Others have internal
# constants, or terms that cancel.
_TRANSPARENT = re.compile(
    "MatMul|Gemm|Conv|Einsum|Reduce|Pool|Norm|Softmax|CumSum|Attention|Scatter|uantize"
)
_ULPS_OF_OPAQUE = 256
_GELU_TAIL = 6


def accumulator_ulp(dtype: np.dtype[Any]) -> float:
    """The unit of rounding in a sum. Kernels accumulate narrower floats in float32."""
    return min(ulp(dtype), ulp(np.dtype(np.float32)))


def own_error(step: StepRecord, output: Array) -> tuple[float, float | Array]:
    """The relative and absolute error that a correct kernel may have, even on exact inputs."""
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
        relative = unit * max(data.shape, default=0)  # of a position, counted in pixels
        return relative, relative * np.maximum(_largest_nearby(output), _median_size(output))
    if op.is_standard("DFT", "STFT"):
        axis, length = transform_axis_and_length(step, data.shape)
        # A length that is not a power of two needs phase angles of up to `length` turns, which lose
        # precision.
        relative = unit * (4 * math.pi * length if length & (length - 1) else _ULPS_OF_OPAQUE)
        sizes = np.sqrt(np.square(_sizes(output), dtype=float).mean((axis, -1), keepdims=True))
        return relative, np.broadcast_to(relative * sizes, output.shape)
    if op.is_standard("Range"):
        relative = unit * output.size  # a kernel may add up its steps
        return relative, relative * _median_size(output)
    of_one = unit if op.op_type in _ACCURATE_WHEN_SMALL else ulp(output.dtype)
    saturates = op.op_type in _SATURATING or op.attributes.get("activation") in _SATURATING
    absolute: float | Array = 4 * of_one if saturates else 0
    if op.is_standard("Gelu"):
        # It is x times such a function, until that has reached 0.
        absolute = absolute * np.fmax(np.fmin(-as_native(data), _GELU_TAIL), 1).astype(float)
    if not (
        op.op_type in operators.ELEMENTWISE | operators.EXACT or _TRANSPARENT.search(op.op_type)
    ):
        absolute += _ULPS_OF_OPAQUE * unit * _median_size(output)
    return max(math.sqrt(terms(step)) - 1, 0) * unit, absolute


def _sizes(tensor: Array) -> Array:
    sizes: Array = np.nan_to_num(np.abs(as_native(tensor)), posinf=0)
    return sizes


def _largest_nearby(image: Array) -> Array:
    sizes = _sizes(image)
    for axis in range(image.ndim)[2:] or range(image.ndim):
        sizes = np.maximum(sizes, np.maximum(np.roll(sizes, 1, axis), np.roll(sizes, -1, axis)))
    return sizes


def _median_size(tensor: Array) -> float:
    """The median magnitude of a sample of the elements, without zeros and masks."""
    sample = as_native(tensor.flat[:: tensor.size // 1024 | 1])
    sizes = _sizes(sample[sample > MASK_BELOW])
    return float(np.quantile(sizes[sizes > 0], 0.5, method="lower")) if sizes.any() else 0
