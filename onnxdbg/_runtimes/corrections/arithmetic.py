"""Pointwise arithmetic, and matrix products."""

import functools
import math
from typing import Any

import numpy as np

from onnxdbg._model.values import Array, float_info
from onnxdbg._runtimes.corrections.axes import check_broadcasts_to
from onnxdbg._runtimes.corrections.registry import Call, corrects

_ERF_STEPS = 2048  # Table entries for each unit of the argument.
_ERF_LIMIT = 6  # From here on erf rounds to 1, even in float64.
_ERF_BLOCK = 16384  # Elements whose dozen temporaries fit in the processor's cache.


@corrects("Div", since=7)
def div(a: Array, b: Array) -> Array:
    """An integer quotient is truncated, and has no value for a divisor of 0. Upstream gives 0."""
    _check_divisor(a, b)
    quotient: Array = (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b
    return quotient


@corrects("Mod")
def mod(a: Array, b: Array, *, fmod: int) -> Array:
    """An integer remainder has no value for a divisor of 0. Upstream gives 0."""
    _check_divisor(a, b)
    remainder: Array = np.fmod(a, b) if fmod else np.mod(a, b)
    return remainder


def _check_divisor(a: Array, b: Array) -> None:
    if b.dtype.kind in "iu" and np.broadcast(a, b).size and not b.all():
        place = f" at {np.argwhere(b == 0)[0].tolist()}" if b.ndim else ""
        raise ZeroDivisionError(f"integer division by zero: the divisor is 0{place}")


@corrects("Pow", since=7)
def power(x: Array, y: Array) -> Array:
    """The exponent of an integer may be negative. Upstream raises."""
    result: Array
    if x.dtype.kind == "i" and y.dtype.kind in "iu":
        exponent = y.astype(np.int64)
        # Truncated, the reciprocal of a power is 0 unless the base is 1 or -1.
        result = np.where((exponent < 0) & (np.abs(x) != 1), 0, x ** np.abs(exponent))
    elif x.dtype.kind == "f" and y.size == 1 and y.item() > 2 and y.item() % 1 == 0:
        # numpy takes twenty times as long for a negative base, and GELU cubes many.
        result = np.power(np.abs(x), y)
        result = np.copysign(result, x) if y.item() % 2 else result
    else:
        result = np.power(x, y)
    return result.astype(x.dtype, copy=False)


@corrects("Erf")
def erf(x: Array) -> Array:
    """A Taylor series around the nearest entry of a table.

    Upstream calls Python for each element, and rounds float64 to float32.
    """
    flat = x.ravel()
    result = np.empty_like(flat)
    for start in range(0, flat.size, _ERF_BLOCK):
        result[start : start + _ERF_BLOCK] = _erf_block(flat[start : start + _ERF_BLOCK])
    return result.reshape(x.shape)


def _erf_block(x: Array) -> Array:
    dtype = np.dtype(np.float64 if x.dtype == np.float64 else np.float32)
    values, slopes = _erf_table(dtype)
    magnitude = np.minimum(np.abs(x.astype(dtype, copy=False)), _ERF_LIMIT)
    # fmin gives a NaN a valid entry, and it comes back through `h`.
    entry = np.rint(np.fmin(magnitude, _ERF_LIMIT) * _ERF_STEPS)
    a = entry / _ERF_STEPS
    h = magnitude - a
    series = 1 - a * h
    if dtype == np.float64:
        series += h * h * ((2 * a * a - 1) / 3 - h * a * (2 * a * a - 3) / 6)
    index = entry.astype(np.intp)
    result: Array = np.copysign(values.take(index) + slopes.take(index) * h * series, x)
    return result.astype(x.dtype, copy=False)


@functools.cache
def _erf_table(dtype: np.dtype[Any]) -> tuple[Array, Array]:
    points = np.arange(_ERF_LIMIT * _ERF_STEPS + 1) / _ERF_STEPS
    slopes = 2 / math.sqrt(math.pi) * np.exp(-points * points)
    return np.array([math.erf(point) for point in points], dtype), slopes.astype(dtype)


@corrects("LeakyRelu", since=6)
def leaky_relu(x: Array, *, alpha: float) -> Array:
    """In two passes, where upstream takes many."""
    scaled = np.asarray(x * x.dtype.type(alpha))
    return np.maximum(x, scaled, out=scaled) if 0 < alpha <= 1 else np.where(x < 0, scaled, x)


@corrects("Softsign")
def softsign(x: Array) -> Array:
    """The input may be a scalar. Upstream raises."""
    result: Array = x / (1 + np.abs(x))
    return result.astype(x.dtype, copy=False)


@corrects("PRelu", since=7)
def prelu(x: Array, slope: Array) -> Array:
    """The slope must broadcast to the input. Upstream guesses an axis for one that does not."""
    check_broadcasts_to(slope, "the slope", x.shape)
    return np.where(x < 0, x * slope, x)


@corrects("Clip", since=11)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    """An omitted bound is the type's finite limit, so it clips Inf. Upstream lets Inf pass."""
    for bound in (low, high):
        if bound is not None and bound.size != 1:
            raise ValueError(f"a bound must be a scalar, but has the shape {list(bound.shape)}")
    limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else float_info(x.dtype)
    raised = np.maximum(x, limits.min if low is None else low.reshape(()))
    result: Array = np.minimum(raised, limits.max if high is None else high.reshape(()))
    return result


@corrects("Gemm", since=7, before=29)
def gemm(a: Array, b: Array, c: Array | None = None, *, call: Call, **_: Any) -> tuple[Any, ...]:
    """A and B are matrices. Upstream multiplies tensors of any rank."""
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"A and B must be matrices, but are {list(a.shape)} and {list(b.shape)}")
    return call.upstream(a, b, c)
