"""Quantised operators, as the real numbers that their integers stand for."""

import ml_dtypes
import numpy as np

from tests.microsoft.nodes import Case, draws, softmax, wide


def packed(codes, bits):
    each = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % each)])
    return sum(codes[..., n::each] << (n * bits) for n in range(each)).astype(np.uint8)


@draws("MatMulNBits")
def nbits(draw, _):
    bits, k, n, block = draw.pick(4, 4, 8), draw.pick(64, 96, 80), 24, 32
    blocks = -(-k // block)
    a, scales, bias = draw.floats(2, 3, k), draw.scale(n, blocks), draw.maybe(n)
    codes = draw.random.integers(0, 2**bits, (n, blocks, block))
    zeros = draw.random.integers(0, 2**bits, (n, blocks))
    forms = [(None, 2 ** (bits - 1) + 0 * zeros), (packed(zeros, bits), zeros)]
    given, zeros = draw.pick(*forms, *([(zeros.astype(a.dtype), zeros)] if bits == 4 else []))
    weights = ((codes - zeros[..., None]) * wide(scales)[..., None]).reshape(n, -1)[:, :k]
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block}
    attributes["accuracy_level"] = draw.pick(0, 1, 2, 3, 4, 4)
    inputs = [a, packed(codes, bits), scales, given, None, bias]
    return Case(inputs, attributes, [a @ weights.T + wide(bias)])


@draws("GatherBlockQuantized")
def gather(draw, _):
    dtype, has_zeros = draw.pick(np.uint8, ml_dtypes.uint4, ml_dtypes.int4), draw.pick(True, False)
    low, indices = -8 if dtype == ml_dtypes.int4 else 0, np.array([[4, 0], [-1, 2]])
    codes, zeros = (draw.random.integers(low, low + 16, (5, n)) for n in (64, 4))
    stored = [packed(x, 4) if dtype == np.uint8 else x.astype(dtype) for x in (codes, zeros)]
    zeros = zeros if has_zeros else np.full_like(zeros, 8 if dtype == np.uint8 else 0)
    scales = draw.scale(5, 4)
    table = (codes - zeros.repeat(16, 1)) * wide(scales).repeat(16, 1)
    inputs = [stored[0], indices, scales, stored[1] if has_zeros else None]
    return Case(inputs, {"block_size": 16}, [table[indices]])


def tensor(draw, *shape, dtype=np.uint8):
    """A quantised tensor with its scale and zero point, and what it stands for."""
    stored = draw.codes(*shape, dtype=dtype), draw.scale(), draw.codes(dtype=dtype)
    return stored, (wide(stored[0]) - stored[2]) * wide(stored[1])


def result(real, dtype=np.uint8):
    """The scale and zero point of an output, and its codes. They are unspecified at a tie."""
    scale, zero = np.array(np.abs(real).max() / 130 + 1e-9, np.float32), 128 * (dtype == np.uint8)
    steps = real / wide(scale)
    codes = np.clip(np.round(steps) + zero, zero - 128, zero + 127)
    return (scale, np.array(zero, dtype)), np.where(abs(steps % 1 - 0.5) < 1e-3, np.nan, codes)


def weights(draw, k, n):
    dtype, shape = draw.pick(np.uint8, np.int8), draw.pick((), (n,))
    stored = draw.codes(k, n, dtype=dtype), draw.scale(*shape), draw.codes(*shape, dtype=dtype)
    return stored, (wide(stored[0]) - stored[2]) * wide(stored[1])


@draws("MatMulIntegerToFloat")
def integer_to_float(draw, _):
    (a, real_a), (b, real_b), bias = tensor(draw, 2, 3, 16), weights(draw, 16, 5), draw.maybe(5)
    return Case([a[0], b[0], a[1], b[1], a[2], b[2], bias], {}, [real_a @ real_b + wide(bias)])


@draws("DynamicQuantizeMatMul")
def dynamic(draw, _):
    a, (b, real_b), bias = draw.floats(2, 3, 16), weights(draw, 16, 5), draw.maybe(5)
    step = np.ptp(wide(a)) / 255
    zero = np.round(-a.min() / step)
    rounded = (np.clip(np.round(a / step) + zero, 0, 255) - zero) * step
    return Case([a, *b, bias], {}, [rounded @ real_b + wide(bias)])


@draws("QGemm")
def gemm(draw, _):
    (a, real_a), (b, real_b) = tensor(draw, 3, 16), weights(draw, 16, 5)
    bias = draw.pick(None, draw.random.integers(-999, 999, 5, np.int32))
    real = real_a @ real_b + wide(bias) * a[1] * b[1]
    inputs, (ends, codes) = [*a, np.ascontiguousarray(b[0].T), *b[1:], bias], result(real)
    return draw.pick(
        Case(inputs, {"transB": 1}, [real]), Case([*inputs, *ends], {"transB": 1}, [codes])
    )


@draws("QLinearAdd", "QLinearMul", "QLinearWhere", "QLinearConcat")
def binary(draw, op_type):
    dtype = draw.pick(np.uint8, np.int8)
    (a, x), (b, y) = tensor(draw, 4, 9, dtype=dtype), tensor(draw, 1, 9, dtype=dtype)
    if op_type == "QLinearConcat":
        ends, codes = result(np.concatenate([x, y]), dtype)
        return Case([*ends, *a, *b], {"axis": 0}, [codes])
    if op_type == "QLinearWhere":
        condition = draw.floats(4, 9) > 0
        ends, codes = result(np.where(condition, x, y), dtype)
        return Case([condition, *a, *b, *ends], {}, [codes])
    ends, codes = result(x + y if op_type == "QLinearAdd" else x * y, dtype)
    return Case([*a, *b, *ends], {}, [codes])


UNARY = {
    "QLinearLeakyRelu": ({"alpha": 0.25}, lambda x: np.maximum(x, x / 4)),
    "QLinearSigmoid": ({}, lambda x: 1 / (1 + np.exp(-x))),
    "QLinearGlobalAveragePool": ({}, lambda x: x.mean((2, 3), keepdims=True)),
    "QLinearAveragePool": (
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        lambda x: x.reshape(2, 3, 2, 2, 2, 2).mean((3, 5)),
    ),
}


@draws(*UNARY)
def unary(draw, op_type):
    dtype, (attributes, function) = draw.pick(np.uint8, np.int8), UNARY[op_type]
    stored, x = tensor(draw, 2, 3, 4, 4, dtype=dtype)
    ends, codes = result(function(x), dtype)
    if "Pool" in op_type and draw.pick(True, False):
        stored = np.ascontiguousarray(np.moveaxis(stored[0], 1, 3)), *stored[1:]
        return Case([*stored, *ends], attributes | {"channels_last": 1}, [np.moveaxis(codes, 1, 3)])
    return Case([*stored, *ends], attributes, [codes])


@draws("QLinearSoftmax")
def quantised_softmax(draw, _):
    (stored, x), opset = tensor(draw, 2, 3, 4), draw.pick(11, 13)
    steps = 256 * (softmax(x, 1) if opset == 13 else softmax(x, (1, 2)))
    codes = np.where(abs(steps % 1 - 0.5) < 1e-3, np.nan, np.minimum(np.round(steps), 255))
    ends = np.array(1 / 256, np.float32), np.array(0, np.uint8)
    return Case([*stored, *ends], {"opset": opset, "axis": 1}, [codes])


@draws("QuantizeLinear", "DequantizeLinear")
def conversion(draw, op_type):
    stored, x = tensor(draw, 4, 9)
    if op_type == "DequantizeLinear":
        return Case(list(stored), {}, [x])
    ends, codes = result(wide(data := draw.floats(4, 9)))
    return Case([data, *ends], {}, [codes])
