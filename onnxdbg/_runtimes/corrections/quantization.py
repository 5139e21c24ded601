"""Quantisation, and products of quantised tensors."""

from typing import Any

import ml_dtypes
import numpy as np

from onnxdbg._model.values import Array, is_integer, numpy_dtype
from onnxdbg._runtimes.corrections.axes import along, checked_axis
from onnxdbg._runtimes.corrections.convolution import conv
from onnxdbg._runtimes.corrections.registry import Call, corrects


@corrects("DequantizeLinear", before=19)
def dequantize_linear(
    x: Array, scale: Array, zero_point: Array | None = None, *, axis: int = 1
) -> Array:
    """`(x - zero_point) * scale`. Upstream has no kernel before opset 19."""
    shifted = x.astype(np.int32)
    if zero_point is not None:
        shifted -= _spread(zero_point, x.shape, axis)
    y: Array = shifted.astype(scale.dtype) * _spread(scale, x.shape, axis)
    return y


@corrects("QuantizeLinear")
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    call: Call,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    """The result saturates. Upstream overflows int32 first, so a large value changes sign."""
    dtype = numpy_dtype(output_dtype) if output_dtype else np.dtype(np.uint8)
    if zero_point is not None:
        if output_dtype and zero_point.dtype != dtype:
            raise ValueError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
        dtype = zero_point.dtype
    if not is_integer(dtype):
        return call.upstream(x, scale, zero_point)
    divisor = _spread(scale, x.shape, axis, block_size)
    if precision:
        x, divisor = x.astype(numpy_dtype(precision)), divisor.astype(numpy_dtype(precision))
    elif call.opset < 23:  # From 23 on, the division has the precision of the scale.
        divisor = divisor.astype(np.float32)
    offset = 0 if zero_point is None else _spread(zero_point, x.shape, axis, block_size)
    return _saturated(x / divisor, offset, dtype)


@corrects("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array, *, call: Call) -> tuple[Any, ...]:
    """The range always includes 0, so an empty tensor has one. Upstream raises."""
    if x.any():
        return call.upstream(x)
    # For zeros, onnx 1.19 gives a scale of 1/255.
    return x.astype(np.uint8), np.ones((), x.dtype), np.zeros((), np.uint8)


@corrects("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    """A vector of zero points for A has one for each row. Upstream applies it to the columns."""
    if a_zero_point is not None:
        a_zero_point = _per_row(a_zero_point)
    return _as_int32(_centered(a, a_zero_point) @ _centered(b, b_zero_point))


@corrects("QLinearMatMul")
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    *,
    call: Call,
) -> Any:
    """A vector of scales for A has one for each row. Upstream applies it to the columns."""
    if not all(is_integer(tensor.dtype) for tensor in (a, b, y_zero_point)):
        return call.upstream(
            a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point
        )
    total = matmul_integer(a, b, a_zero_point, b_zero_point)
    return _requantized(total, _per_row(a_scale) * b_scale / y_scale, y_zero_point)


@corrects("ConvInteger")
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    **attributes: Any,
) -> Array:
    """The weights may have a zero point for each output channel. Upstream needs 2-D for that."""
    if w_zero_point is not None:
        w_zero_point = _spread(w_zero_point, w.shape, 0)
    return _as_int32(conv(_centered(x, x_zero_point), _centered(w, w_zero_point), **attributes))


@corrects("QLinearConv")
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    **attributes: Any,
) -> Array:
    """The zero point is added after rounding. Upstream adds it before, which moves ties.

    It also needs 2-D for a scale on each output channel.
    """
    total = conv_integer(x, w, x_zero_point, w_zero_point, **attributes)
    if bias is not None:
        total += _spread(bias, total.shape, 1)
    return _requantized(total, x_scale * _spread(w_scale, total.shape, 1) / y_scale, y_zero_point)


def _spread(parameter: Array, shape: tuple[int, ...], axis: int, block_size: int = 0) -> Array:
    """A scale or zero point, by tensor, axis or block, in a shape that broadcasts."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = checked_axis(axis, len(shape))
    needed = [shape[axis]]
    if block_size:
        needed = [-(-size // block_size) if i == axis else size for i, size in enumerate(shape)]
    if list(parameter.shape) != needed:
        raise ValueError(
            f"a scale or zero point is {list(parameter.shape)}, "
            f"but axis {axis} of {list(shape)} needs {needed}"
        )
    if block_size:
        return parameter.take(np.arange(shape[axis]) // block_size, axis=axis)
    return along(parameter, axis, len(shape))


def _per_row(parameter: Array) -> Array:
    return parameter[:, None] if parameter.ndim == 1 and parameter.size > 1 else parameter


def _centered(x: Array, zero_point: Array | None) -> Array:
    """In float64, which sums 8-bit products exactly and has a fast matrix product."""
    centered = x.astype(np.float64)
    if zero_point is not None:
        centered -= zero_point
    return centered


def _as_int32(total: Array) -> Array:
    # Through int64, so that an overflow wraps as a 32-bit accumulator does.
    return total.astype(np.int64).astype(np.int32)


def _requantized(total: Array, factor: Array, zero_point: Array) -> Array:
    # The scales are float32 at most. In float64, values next to a tie would round the other way.
    return _saturated(total.astype(np.float32) * factor, zero_point, zero_point.dtype)


def _saturated(values: Array, zero_point: Array | int, dtype: np.dtype[Any]) -> Array:
    limits = ml_dtypes.iinfo(dtype)
    rounded = np.rint(values).astype(np.float32) + np.asarray(zero_point).astype(np.float32)
    # fmax turns a NaN into the lowest value, where a cast would depend on the processor.
    clipped: Array = np.minimum(np.fmax(rounded, limits.min), limits.max)
    return clipped.astype(dtype)
