"""Weights of a few bits, with a scale and a zero point for each block."""

import math

import numpy as np

from onnxdbg._model.graph import Op
from onnxdbg._model.operators import MICROSOFT
from onnxdbg._model.values import is_integer
from onnxdbg._runtimes.microsoft.body import Body, Input, NotCovered, Tensor
from onnxdbg._runtimes.microsoft.registry import defines

# By accuracy_level.
_LOWERED_TYPES = {2: "float16", 3: "bfloat16", 4: "int8"}
_ULPS = {2: 2.0**-10, 3: 2.0**-7}
# A sum of many independent roundings goes this many deviations astray once in 10^10 times.
_DEVIATIONS = 6.5


def lowered_type(op: Op) -> str | None:
    """The type in which the node allows a kernel to compute, whatever its inputs have."""
    if (op.domain, op.op_type) != (MICROSOFT, "MatMulNBits"):
        return None
    level = op.attributes.get("accuracy_level")
    return _LOWERED_TYPES.get(level) if isinstance(level, int) else None


def quantises(op: Op) -> bool:
    """Whether it rounds values to steps, so that the least change in its inputs can flip a tie."""
    own = op.domain == MICROSOFT and op.op_type.startswith(("QLinear", "QGemm", "DynamicQuantize"))
    return own or "QuantizeLinear" in op.op_type or lowered_type(op) is not None


@defines("MatMulNBits", weight_prepacked=0)
def matmul_nbits(
    body: Body,
    A: Input,
    B: Input,
    scales: Input,
    zero_points: Input | None = None,
    g_idx: Input | None = None,
    bias: Input | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """Always at full precision. What `accuracy_level` allows is the leeway."""
    if g_idx is not None or not B.value.size:
        raise NotCovered("MatMulNBits with g_idx or without weights")
    blocks = math.ceil(K / block_size)
    A.require_axis(-1, K, f"its attribute K is {K}")
    sizes = f"N = {N}, K = {K} and block_size = {block_size}"
    B.require_count(N * blocks * block_size * bits // 8, f"{sizes} at {bits} bits need")
    scales.require_count(N * blocks, f"{sizes} need")
    if bias is not None:
        bias.require_count(N, "N is")
    codes = _unpacked(body, B, bits, 0 if zero_points else 1 << (bits - 1))
    codes = codes.reshape(N, blocks, block_size)
    if zero_points is not None and is_integer(zero_points.dtype):
        zero_points.require_count(N * math.ceil(blocks * bits / 8), f"{sizes} need")
        zeros = _unpacked(body, zero_points, bits).reshape(N, -1).slice(1, 0, blocks)
        codes -= zeros.reshape(N, blocks, 1)
    elif zero_points is not None:
        zero_points.require_count(N * blocks, f"{sizes} need")
        codes -= zero_points.reshape(N, blocks, 1)
    weights = (codes * scales.reshape(N, blocks, 1)).reshape(N, blocks * block_size)
    weights = (weights.slice(1, 0, K) if K % block_size else weights).named("weights")
    rows = A.reshape(math.prod(A.shape[:-1]), K)

    def times(left: Tensor, right: Tensor) -> Tensor:
        return body.node("Gemm", left, right, transB=1).reshape(*A.shape[:-1], N)

    def leeway() -> list[Tensor]:
        if accuracy_level in _ULPS:
            step = body.node("Abs", rows) * _ULPS[accuracy_level]
            return [body.node("Sqrt", times(step * step, weights * weights)) * _DEVIATIONS]
        step = _int8_steps(body, rows, K, block_size)
        deviation = body.node("Sqrt", times(step * step / 12.0, weights * weights))
        # Equal inputs all round the same way, and then their errors add up.
        divisor = body.node("Max", step, float(np.finfo(np.float32).tiny))
        rounding = body.node("Round", rows / divisor) * step - rows
        in_step = body.node("Abs", times(rounding, weights)) + deviation
        return [body.node("Max", deviation * _DEVIATIONS, in_step)]

    if accuracy_level in _LOWERED_TYPES and A.value.size:
        body.leeway = leeway
    return (times(rows, weights) + bias).typed_as(A)


def _int8_steps(body: Body, rows: Tensor, length: int, block_size: int) -> Tensor:
    """For each element, the step of int8 when that spans the largest in its block."""
    padding = -length % block_size
    sizes = body.node("Pad", body.node("Abs", rows), [0, 0, 0, padding]).reshape(-1, block_size)
    steps = body.node("Expand", body.node("ReduceMax", sizes, [1]) / 127.0, [1, block_size])
    return steps.reshape(-1, length + padding).slice(1, 0, length)


@defines("GatherBlockQuantized")
def gather_block_quantized(
    body: Body,
    data: Input,
    indices: Input,
    scales: Input,
    zero_points: Input | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    """It gathers first, so that only the rows in use are made floats."""
    gather_axis, quantize_axis = range(data.rank)[gather_axis], range(data.rank)[quantize_axis]
    in_bytes = data.dtype == np.uint8
    if not is_integer(data.dtype) or gather_axis == quantize_axis:
        raise NotCovered("GatherBlockQuantized on floats, or with blocks along gather_axis")
    if in_bytes and quantize_axis != data.rank - 1:
        raise NotCovered(
            "GatherBlockQuantized on bytes with blocks along another axis than the last"
        )
    rows = data.shape[gather_axis]
    indices.require_below(rows, "rows in the table", -rows)
    length = data.shape[quantize_axis] * (8 // bits if in_bytes else 1)
    blocks = math.ceil(length / block_size)
    scales.require_rank(data.rank)
    scales.require_same(gather_axis, data, gather_axis, "the number of rows")
    scales.require_axis(quantize_axis, blocks, f"{length} elements make {blocks} blocks")
    axis = quantize_axis + (indices.rank - 1 if quantize_axis > gather_axis else 0)
    block_of = body.constant(np.arange(length) // block_size, "block_of_element")

    def codes(table: Input, offset: int = 0) -> Tensor:
        picked = body.node("Gather", table, indices, axis=gather_axis)
        if not in_bytes:
            return picked.cast(body.dtype)
        shape = (*table.shape[:gather_axis], *indices.shape, *table.shape[gather_axis + 1 :])
        return _unpacked(body, picked, bits, offset).reshape(*shape[:-1], shape[-1] * 8 // bits)

    centred = codes(data, 0 if zero_points else 1 << (bits - 1))
    if zero_points is not None:
        centred -= body.node("Gather", codes(zero_points), block_of, axis=axis)
    picked = body.node("Gather", scales, indices, axis=gather_axis)
    return (centred * body.node("Gather", picked, block_of, axis=axis)).typed_as(scales)


def _unpacked(body: Body, packed: Tensor, bits: int, offset: int = 0) -> Tensor:
    """The numbers in each byte, the lowest bits first and less `offset`, along a new last axis."""
    if bits not in (2, 4, 8):
        raise NotCovered(f"weights of {bits} bits")
    table = (np.arange(256)[:, None] >> np.arange(0, 8, bits)) % (1 << bits) - offset
    numbers = body.constant(table.astype(body.dtype), "numbers_in_byte")
    return body.node("Gather", numbers, packed.cast(np.int64)).named("unpacked")
