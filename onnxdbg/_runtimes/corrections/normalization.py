"""Normalisation, and the softmax family."""

import math
from typing import Any

import numpy as np

from onnxdbg._model.values import Array, numpy_dtype
from onnxdbg._runtimes.corrections.axes import (
    along,
    check_broadcasts_to,
    checked_axes,
    checked_axis,
)
from onnxdbg._runtimes.corrections.registry import Call, corrects


@corrects("BatchNormalization", since=7)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    call: Call,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int | None = None,
) -> tuple[Array, ...]:
    """Before opset 14 a node with one output uses the given statistics, and only those.

    Upstream raises at opset 7, and mixes in the batch's statistics from 9 to 13.
    """
    # A vector is a batch with one channel.
    shape = (x.shape[1:2] if spatial else x.shape[1:]) or (1,)
    for name, parameter in {"scale": scale, "B": bias, "mean": mean, "var": variance}.items():
        if parameter.shape != shape:
            raise ValueError(
                f"{name} is {list(parameter.shape)}, but the input {list(x.shape)} "
                f"needs {list(shape)}"
            )

    def normalized(center: Array, spread: Array) -> Array:
        parameters = [center, scale / np.sqrt(spread + epsilon), bias]
        if spatial and x.ndim > 1:
            parameters = [along(parameter, 1, x.ndim) for parameter in parameters]
        shift, factor, offset = parameters
        y: Array = (x - shift) * factor + offset
        return y.astype(x.dtype, copy=False)

    if training_mode is None:
        training_mode = any(call.node.output[1:])
    if not training_mode:
        return (normalized(mean, variance),)
    axes = (0, *range(2, x.ndim)) if spatial else (0,)
    batch_mean, batch_variance = x.mean(axes).reshape(shape), x.var(axes).reshape(shape)
    return (
        normalized(batch_mean, batch_variance),
        (mean * momentum + batch_mean * (1 - momentum)).astype(mean.dtype),
        (variance * momentum + batch_variance * (1 - momentum)).astype(variance.dtype),
        batch_mean,
        batch_variance,
    )


@corrects("LayerNormalization")
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Array, Array, Array]:
    """The statistics have the type `stash_type`. Upstream raises for any but float32."""
    axes = tuple(range(checked_axis(axis, x.ndim), x.ndim))
    check_broadcasts_to(scale, "the scale", x.shape)
    stash = numpy_dtype(stash_type)
    wide = _for_statistics(x, stash_type)
    count = math.prod(x.shape[axes[0] :])
    mean = wide.sum(axes, keepdims=True) / count
    centered = wide - mean
    inverse = 1 / np.sqrt(np.square(centered).sum(axes, keepdims=True) / count + epsilon)
    y = (centered * inverse).astype(x.dtype, copy=False) * scale
    if bias is not None:
        check_broadcasts_to(bias, "the bias", x.shape)
        y += bias
    return y, mean.astype(stash), inverse.astype(stash)


@corrects("RMSNormalization")
def rms_normalization(
    x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> Array:
    """As for LayerNormalization."""
    axes = tuple(range(checked_axis(axis, x.ndim), x.ndim))
    check_broadcasts_to(scale, "the scale", x.shape)
    wide = _for_statistics(x, stash_type)
    mean_square = np.square(wide).sum(axes, keepdims=True) / math.prod(x.shape[axes[0] :])
    y: Array = (wide / np.sqrt(mean_square + epsilon)).astype(scale.dtype, copy=False) * scale
    return y


def _for_statistics(x: Array, stash_type: int) -> Array:
    # Rounding float64 data to float32 would show as a fault of the more exact runtime.
    is_double = np.float64 in (x.dtype, numpy_dtype(stash_type))
    return x.astype(np.float64 if is_double else np.float32, copy=False)


@corrects("MeanVarianceNormalization", before=29)
def mean_variance_normalization(x: Array, *, axes: list[int]) -> Array:
    """Centres first. Upstream subtracts two large squares, and loses a variance that is small."""
    chosen = checked_axes(axes, x.ndim) or None
    centered = x - x.mean(chosen, np.float64, keepdims=True)
    y: Array = centered / (np.sqrt(np.square(centered).mean(chosen, keepdims=True)) + 1e-9)
    return y.astype(x.dtype)


@corrects("Softmax", before=13)
@corrects("LogSoftmax", before=13)
@corrects("Hardmax", before=13)
def over_flattened_axes(x: Array, *, call: Call, axis: int) -> Any:
    """Before opset 13 these work on all axes from `axis` on, and `axis` defaults to 1.

    Upstream works on that one axis, and defaults to the last.
    """
    axis = checked_axis(axis, x.ndim)
    if not x.size:
        return x
    rows = x.reshape(math.prod(x.shape[:axis]), -1)
    if call.node.op_type == "Hardmax":
        result = np.arange(rows.shape[1]) == rows.argmax(axis=1, keepdims=True)
    elif call.node.op_type == "Softmax":
        result = softmax(rows, axis=1)
    else:
        shifted = rows - rows.max(axis=1, keepdims=True)
        result = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result.astype(x.dtype, copy=False).reshape(x.shape)


@corrects("Softmax", since=13)
def softmax(x: Array, *, axis: int) -> Any:
    """Its function takes each step in the input's type, and onnx's tests hold float16 to that.

    Upstream also accumulates the sum in that type, where a long row stalls or overflows.
    """
    axis = checked_axis(axis, x.ndim)
    if not x.size:
        return x
    # In place, as attention scores are large and fresh memory costs more than the arithmetic.
    powers = x - x.max(axis=axis, keepdims=True)
    np.exp(powers, out=powers)
    total = powers.sum(axis=axis, keepdims=True, dtype=np.float32 if x.itemsize < 4 else None)
    rounded = total.astype(x.dtype)
    divisor = np.where(np.isinf(rounded), total, rounded)
    return np.divide(powers, divisor, out=powers, casting="unsafe")
