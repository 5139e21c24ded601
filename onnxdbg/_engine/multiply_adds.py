"""The arithmetic that a step took."""

import math

from onnxdbg._engine.step import StepRecord


def multiply_adds(step: StepRecord) -> int:
    """Counted for matrix products, convolutions, attention and recurrent layers, else 0."""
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
    if kind in ("GRU", "LSTM", "RNN"):
        return math.prod(shape(0)[:2]) * (math.prod(shape(1)) + math.prod(shape(2)))
    if kind in ("Attention", "QAttention") and op.domain:  # onnxruntime's, with its projections
        return math.prod(shape(0)[:2]) * math.prod(shape(1)) + 2 * results * math.prod(
            shape(0)[1:2]
        )
    if kind in ("Attention", "MultiHeadAttention"):
        return (math.prod(shape(0)) + results) * math.prod(shape(1)[-2:-1])
    return 0
