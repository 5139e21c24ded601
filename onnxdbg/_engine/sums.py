"""How many numbers a step multiplies and adds up."""

import math

import numpy as np

from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators

_SUMS_FROM_AXIS = ("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization")
_SUMS_OVER_SPACE = ("InstanceNormalization", "GroupNormalization", "GlobalAveragePool")


def multiply_adds(step: StepRecord) -> int:
    """The multiply-adds of a matrix product, convolution, attention or recurrent layer, else 0."""
    op = step.op
    kind = op.op_type

    def shape(position: int) -> tuple[int, ...]:
        return getattr(
            step.input_values.get("".join(op.inputs[position : position + 1])), "shape", ()
        )

    results: int = getattr(next(iter(step.output_values.values()), None), "size", 0)
    if "MatMul" in kind or "Gemm" in kind:
        return results * math.prod(
            shape(0)[-2:-1] if op.attributes.get("transA") else shape(0)[-1:]
        )
    if kind == "ConvTranspose":
        return math.prod(shape(0)) * math.prod(shape(1)[1:])
    if kind.endswith("Conv") or kind == "ConvInteger":
        return results * math.prod(shape(3 if kind == "QLinearConv" else 1)[1:])
    if kind in ("GRU", "LSTM", "RNN", "DynamicQuantizeLSTM"):
        return math.prod(shape(0)[:2]) * (math.prod(shape(1)) + math.prod(shape(2)))
    if kind in ("Attention", "QAttention") and op.domain:  # onnxruntime's, with its projections
        return math.prod(shape(0)[:2]) * math.prod(shape(1)) + 2 * results * math.prod(
            shape(0)[1:2]
        )
    if kind in ("Attention", "MultiHeadAttention"):
        return (math.prod(shape(0)) + results) * math.prod(shape(1)[-2:-1])
    if kind == "GroupQueryAttention":
        return 2 * results * (math.prod(shape(3)[2:3]) + math.prod(shape(0)[1:2]))
    return 0


def work_of(step: StepRecord) -> int:
    """Estimates a step's multiply-adds. An unknown operator is assumed to use each weight once."""
    if (known := multiply_adds(step)) or step.op.schema or "Gather" in step.op.op_type:
        return known
    return sum(getattr(ref.get(), "size", 0) for ref in step.inputs.values() if ref.constant)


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


def transform_axis_and_length(step: StepRecord, shape: tuple[int, ...]) -> tuple[int, int]:
    """The result's transform axis and the transform's length, for a DFT or STFT of this shape."""
    op, values = step.op, step.input_values
    given = [np.asarray(values[name]) if name else None for name in (*op.inputs, "", "", "")]
    if op.op_type == "STFT":
        window, length = given[2:4]
        of_window = shape[1] if window is None else window.size
        return -2, int(of_window if length is None else length.item())
    length, named = given[1:3]
    default = -2 if op.graph.opsets[""] >= 20 else op.attributes.get("axis", 1)
    axis = int(default if named is None else named.item())
    return axis, int(shape[axis] if length is None else length.item())
