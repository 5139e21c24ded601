"""Measures of how far apart two values are. They are only shown: `Criterion` gives verdicts."""

import math
from typing import NamedTuple, TypeGuard

import numpy as np

from onnxdbg._analysis.numerics.tolerance import inner, ordinary
from onnxdbg._model.values import Array, Value, is_float, tensors_in


class Distance(NamedTuple):
    """`error` is the largest gap, relative to the largest element.

    `sqnr` is in decibels, with the first of the two values as the signal.
    """

    error: float
    cosine: float
    sqnr: float

    @property
    def relative(self) -> float:
        """The norm of the difference over that of the signal, as `relative_error` gives it."""
        if not math.isfinite(self.error):
            return self.error
        return 1.0 if self.sqnr == -math.inf else math.pow(10, -self.sqnr / 20)


SAME = Distance(0.0, 1.0, math.inf)
UNKNOWN = Distance(math.nan, math.nan, math.nan)
_INCOMPARABLE = Distance(math.inf, math.nan, math.nan)
_SAFE_SUMS = (1e-15, 1e30)


def distance(a: Value, b: Value) -> Distance:
    """The distance between two values. Infinite if their shapes, NaNs or Infs do not match."""
    if a is b:
        return SAME
    pair = _comparable(a, b)
    if pair is None:
        return _INCOMPARABLE
    x, y = pair
    size = max(np.abs(x).max(initial=0), np.abs(y).max(initial=0))
    if np.array_equal(x, y):
        return SAME
    x, y = x / size, y / size
    gap = x - y
    signal = np.float64(inner(x, x))
    with np.errstate(all="ignore"):
        cosine = inner(x, y) / np.sqrt(signal * inner(y, y))
        sqnr = 10 * np.log10(signal / inner(gap, gap))
    return Distance(float(np.abs(gap).max()), float(np.clip(cosine, -1, 1)), float(sqnr))


def relative_error(ours: Value, theirs: Value) -> float:
    """The norm of the difference over that of `theirs`. Infinite for a new NaN or shape."""
    if _is_plain(ours) and _is_plain(theirs) and ours.shape == theirs.shape:
        # Without masks, NaN or very small numbers, float32 is precise enough and much quicker.
        with np.errstate(all="ignore"):
            gap, y = (ours - theirs).ravel("K"), theirs.ravel("K")
            gaps, size = inner(gap, gap), inner(y, y)
        if _SAFE_SUMS[0] < size < _SAFE_SUMS[1] and gaps < _SAFE_SUMS[1]:
            return math.sqrt(gaps / size)
    pair = _comparable(theirs, ours)
    if pair is None:
        return math.inf
    y, x = pair
    gap = x - y
    with np.errstate(all="ignore"):
        error = math.sqrt(inner(gap, gap) / (inner(y, y) or inner(x, x) or 1))
    return math.inf if math.isnan(error) else error


def shapes_differ(a: Value, b: Value) -> bool:
    return [tensor.shape for tensor in tensors_in(a)] != [tensor.shape for tensor in tensors_in(b)]


def percent(error: float) -> str:
    if error >= 100:
        return f"a factor of {error:.3g}"
    return np.format_float_positional(100 * error, 3, fractional=False, trim="-") + "%"


def _is_plain(value: Value) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and value.dtype == np.float32


def _comparable(a: Value, b: Value) -> tuple[Array, Array] | None:
    """Both values as flat float64, without the masks and non-finite elements that they share."""
    if shapes_differ(a, b):
        return None
    xs, ys = [np.empty(0)], [np.empty(0)]
    for first, second in zip(tensors_in(a), tensors_in(b), strict=True):
        if first.dtype.kind in "OU" or second.dtype.kind in "OU":
            x, y = np.ones(first.size), np.ravel(first == second).astype(np.float64)
        else:
            x, y = _flat(first), _flat(second)
        if is_float(first.dtype) and is_float(second.dtype):
            finite = np.isfinite(x) & np.isfinite(y)
            if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
                return None
            keep = np.ravel(ordinary(first)) | (finite & (x != y))
            x, y = (x, y) if keep.all() else (x[keep], y[keep])
        xs.append(x)
        ys.append(y)
    return (xs[-1], ys[-1]) if len(xs) <= 2 else (np.concatenate(xs), np.concatenate(ys))


def _flat(tensor: Array) -> Array:
    if tensor.dtype.kind == "c":
        return tensor.astype(np.complex128).ravel().view(np.float64)
    return tensor.astype(np.float64).ravel()
