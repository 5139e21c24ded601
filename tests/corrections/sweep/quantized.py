"""Nodes that quantise, or compute on quantised tensors."""

import numpy as np
from onnx import helper

from tests.corrections.sweep.draw import generates
from tests.corrections.sweep.spatial import conv_shapes


def _codes(d, shape, dtype):
    # Seven bits: without VNNI, onnxruntime adds pairs of products in 16 bits and saturates.
    low = 0 if np.dtype(dtype).kind == "u" else -64
    return d.integers(low, low + 127, shape, dtype)


def _scales(d, shape):
    """Powers of two make ties, which show the order of rounding."""
    if d.chance():
        return np.asarray(2.0 ** d.integers(-3, 0, shape), np.float32)
    return d.uniform(0.01, 0.2, shape)


def _granularity(d, shape):
    """The shape of a scale by tensor, by axis or by block, and the attributes that say which."""
    if not shape or not d.has("axis") or d.chance(0.3):
        return d.pick([], [1]), {}
    axis = d.axis(len(shape))
    if not d.has("block_size") or d.chance():
        return [shape[axis]], {"axis": axis}
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // 2)
    return blocked, {"axis": axis, "block_size": 2}


@generates("QuantizeLinear")
def quantize(d):
    x = np.asarray(np.round(d.tensor(d.shape(), scale=40)) / 8)
    if x.size and d.chance(0.3):
        x.flat[0] = d.pick(1e12, -1e12, np.inf, -np.inf)
    shape, attributes = _granularity(d, x.shape)
    dtype = np.dtype(d.pick(np.int8, np.uint8, *([np.int16, np.uint16] if d.opset >= 21 else [])))
    output_dtype = d.maybe(helper.np_dtype_to_tensor_dtype(dtype))
    zero_point = d.maybe(_codes(d, shape, dtype), 0.7)
    scale = _scales(d, shape)
    if d.opset >= 19 and d.chance(0.3):
        x, scale = x.clip(-1e3, 1e3).astype(np.float16), scale.astype(np.float16)
    return d.case(np.asarray(x), scale, zero_point, output_dtype=output_dtype, **attributes)


@generates("DequantizeLinear")
def dequantize(d):
    x = _codes(d, d.shape(), d.dtype())
    shape, attributes = _granularity(d, x.shape)
    zero_point = None if x.dtype == np.int32 else d.maybe(_codes(d, shape, x.dtype))
    return d.case(x, _scales(d, shape), zero_point, **attributes)


@generates("DynamicQuantizeLinear")
def dynamic_quantize(d):
    x = d.tensor(d.shape())
    return d.case(np.asarray(d.pick(x, x, np.abs(x), -np.abs(x), x * 0, np.round(x))), outputs=3)


def _operands(d, x_shape, w_shape, channels):
    """The arguments of a QLinear operator, with the weights quantised by tensor or by channel."""
    x_type, w_type = d.pick((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))
    per_channel = d.pick([], [channels])
    w_zero_point = _codes(d, per_channel, w_type)
    if d.chance():
        w_zero_point[...] = 0
    x = [_codes(d, x_shape, x_type), _scales(d, []), _codes(d, [], x_type)]
    w = [_codes(d, w_shape, w_type), _scales(d, per_channel), w_zero_point]
    if d.op_type.endswith("Integer"):
        return [x[0], w[0], d.maybe(x[2]), d.maybe(w[2])]
    return [*x, *w, np.asarray(_scales(d, []) * 16), _codes(d, [], x_type)]


@generates("MatMulInteger QLinearMatMul")
def matmul(d):
    m, k, n = d.ints(1, 5, 3)
    return d.case(*_operands(d, [*d.shape(0, 2, empty=0), m, k], [k, n], n))


@generates("ConvInteger QLinearConv")
def conv(d):
    x, w, attributes = conv_shapes(d)
    bias = d.maybe(d.integers(-500, 500, w[0], np.int32))
    return d.case(*_operands(d, x, w, w[0]), B=bias, **attributes)
