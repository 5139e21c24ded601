"""Measures how far two values are apart, across precisions and without the padding."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from onnxdbg._analysis.tolerance import Difference, Tolerance, bounds, difference, inner, ordinary
from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._model.values import (
    Array,
    Ref,
    Value,
    as_native,
    describe,
    float_info,
    is_float,
    is_integer,
    tensors_in,
)

Precision = np.dtype[Any] | None


def lowest_precision(refs: Iterable[Ref]) -> Precision:
    """Of the float types that are computed in, which float8 and smaller are not."""
    types = {tensor.dtype for ref in refs for tensor in tensors_in(ref.get())}
    computed = [dtype for dtype in types if is_float(dtype) and dtype.itemsize > 1]
    return max(computed, key=lambda dtype: float(float_info(dtype).eps), default=None)


def read_mask(mask: Any, inputs: Mapping[str, Ref]) -> Array | None:
    """True where there is data."""
    if mask is None:
        return None
    if isinstance(mask, str):
        if mask not in inputs:
            hint = suggestion(mask, inputs)
            raise OnnxDbgError(f"The mask {quoted(mask)} is not an input of the baseline.{hint}")
        mask = inputs[mask].get()
    try:
        array = np.asarray(mask)
    except (TypeError, ValueError) as error:
        raise OnnxDbgError(f"The mask cannot be made an array: {error}") from error
    if array.dtype.kind in "OUS" or not array.ndim or not np.isin(array, (0, 1)).all():
        raise OnnxDbgError(
            "The mask is an array, or the name of an input, with 1 for data and 0 for padding. "
            f"This one is {describe(array)}, and is not that."
        )
    if not array.any():
        raise OnnxDbgError("The mask is 0 everywhere, which leaves nothing to compare.")
    return array.astype(bool)


@dataclass(frozen=True)
class Gauge:
    tolerance: Tolerance
    mask: Array | None = None

    def spread_mask(self, shape: tuple[int, ...]) -> Array | None:
        """The mask on the first axes of `shape` that have its sizes, apart or merged into one."""
        if self.mask is None:
            return None
        for mask in (self.mask, self.mask.T, self.mask.ravel()):
            for axes in combinations(range(len(shape)), mask.ndim):
                if axes[0] == 0 and tuple(shape[axis] for axis in axes) == mask.shape:
                    return mask.reshape([n if axis in axes else 1 for axis, n in enumerate(shape)])
        return None

    def unpadded(self, value: Value) -> Value:
        """With zeros for padding, so that each element keeps its place."""
        if isinstance(value, list):
            return [self.unpadded(element) for element in value]
        if not isinstance(value, np.ndarray) or value.dtype.kind == "O":
            return value
        keep = self.spread_mask(value.shape)
        return value if keep is None else np.where(keep, value, np.zeros((), value.dtype))

    def error(self, ours: Value, theirs: Value) -> float:
        """The norm of the difference over that of `theirs`. Infinite for a new NaN or shape."""
        left, right = (list(tensors_in(self.unpadded(value))) for value in (ours, theirs))
        if [tensor.shape for tensor in left] != [tensor.shape for tensor in right]:
            return math.inf
        gaps = sizes = own_sizes = 0.0
        for a, b in zip(left, right, strict=True):
            x, y = _numbers(a, b)
            with np.errstate(all="ignore"):
                gap = x - y
                gaps += inner(gap, gap)
                sizes += inner(y, y)
                own_sizes += 0 if sizes else inner(x, x)
        error = math.sqrt(gaps / (sizes or own_sizes)) if gaps else 0.0
        return math.inf if math.isnan(error) else error

    def rounding(self, precision: Precision) -> float:
        """The relative error that is allowed to floats of this precision."""
        return bounds(np.zeros(1, precision), self.tolerance)[0] if precision else 0.0

    def difference(self, ours: Value, theirs: Value, precision: Precision) -> Difference | None:
        """None where the values agree as well as floats of this precision can."""
        if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
            each = (self.difference(a, b, precision) for a, b in zip(ours, theirs, strict=True))
            return next(filter(None, each), None)
        a, b, tolerance = self.unpadded(ours), self.unpadded(theirs), self.tolerance
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            if is_float(a.dtype) and is_float(b.dtype):
                with np.errstate(all="ignore"):
                    rtol, atol = bounds(b.astype(precision or b.dtype, copy=False), tolerance)
                tolerance = Tolerance(rtol=rtol, atol=atol)
            if (is_float(a.dtype) and is_float(b.dtype)) or all(
                is_integer(x.dtype) for x in (a, b)
            ):
                common = np.result_type(as_native(a), as_native(b))
                a, b = a.astype(common, copy=False), b.astype(common, copy=False)
        return difference(a, b, tolerance)


def _numbers(a: Array, b: Array) -> tuple[Array, Array]:
    """Flat, and without the masks and non-finite elements that both have."""
    if "O" in (a.dtype.kind, b.dtype.kind):
        return np.ravel(a == b).astype(np.float64), np.ones(b.size)
    if "c" in (a.dtype.kind, b.dtype.kind):
        a, b = np.stack([a.real, a.imag]), np.stack([b.real, b.imag])
    x, y = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    if is_float(b.dtype) and not (usual := np.ravel(ordinary(b))).all():
        keep = usual | ~((x == y) | (np.isnan(x) & np.isnan(y)))
        return x[keep], y[keep]
    return x, y
