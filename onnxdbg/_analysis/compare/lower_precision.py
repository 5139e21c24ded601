"""Recognises a side that computes in lower precision on purpose, as most accelerators do.

A difference that is merely small proves nothing. Each cause needs evidence of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from onnxdbg._analysis.compare.criterion import Criterion
from onnxdbg._analysis.compare.noise import WrappedLeaves, is_rounded
from onnxdbg._analysis.compare.region import Region
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.numerics.tolerance import Tolerance, inner, ulp
from onnxdbg._engine.execution import Leaves, run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._engine.sums import terms
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Ref, Value, frozen
from onnxdbg._runtimes.base import Outcome
from onnxdbg._runtimes.failures import RunFailure

_FLOAT16, _BFLOAT16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "FusedMatMul", "FusedConv")


@dataclass(frozen=True)
class Cause:
    """A kind of lower precision. `precision` is the type whose rounding has a similar effect."""

    name: str
    precision: np.dtype[Any]
    op_types: Sequence[str] = ()

    def among(self, region: Region) -> Sequence[StepRecord]:
        """The steps that can have it: those of `op_types`, or else all that compute floats."""
        floats = [
            step
            for step in region.computing
            if any(not ref.constant and is_rounded(ref.get()) for ref in step.outputs.values())
        ]
        named = [step for step in region.steps if step.op.op_type in self.op_types]
        return named or floats or region.steps[-1:]


TF32 = Cause("TF32", _FLOAT16, _PRODUCTS)
BFLOAT16_PRODUCTS = Cause("bfloat16 products", _BFLOAT16, _PRODUCTS)
IN_FLOAT16 = Cause("float16 arithmetic", _FLOAT16)
IN_BFLOAT16 = Cause("bfloat16 arithmetic", _BFLOAT16)
FLOAT16_SUMS = Cause("float16 accumulation", _BFLOAT16)
APPROXIMATION = Cause("approximate functions", _FLOAT16)

_NARROW_TYPES = (BFLOAT16_PRODUCTS, IN_FLOAT16, IN_BFLOAT16)

_MEANS = ("ReduceMean", "GlobalAveragePool", "AveragePool")
# WebGPU's shading language allows Sin and Cos this absolute error.
_APPROXIMATE_WITHIN = 2.0**-11
_APPROXIMATED = frozenset({
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh"),
    *("Atanh", "Exp", "Log", "Pow", "Erf", "Gelu", "Sigmoid", "Softplus", "Mish", "Elu", "Selu"),
    *("Celu", "Swish"),
})  # fmt: skip
_LARGEST_ERROR = 0.25
# With fewer elements, a pattern in their errors can be chance.
_FEWEST_ELEMENTS = 16


class Sides(NamedTuple):
    """Two results to explain: `exact` from the kernels of `region`, `low` from the other side."""

    region: Region
    name: str
    exact: Array
    low: Array
    on_accelerator: bool


def cause_of(
    region: Region, name: str, exact: Value, low: Value, *, on_accelerator: bool
) -> Cause | None:
    if not (is_rounded(exact) and is_rounded(low) and exact.dtype == low.dtype):
        return None
    if not relative_error(low, exact) < _LARGEST_ERROR:
        return None
    sides = Sides(region, name, exact, low, on_accelerator)
    for cause, has_evidence in _EVIDENCE:
        with suppress(RunFailure), np.errstate(all="ignore"):
            if has_evidence(sides):
                return cause
    return None


def may_hide_in(cause: Cause, region: Region, name: str, exact: Value, low: Value) -> bool:
    """Whether a cause that was found elsewhere could explain the gap of a region.

    Inside a region, the other side's narrow values are not seen, so there is no evidence of them.
    """
    if cause not in _NARROW_TYPES or region.is_one_kernel:
        return False
    if not (is_rounded(exact) and is_rounded(low) and relative_error(low, exact) < _LARGEST_ERROR):
        return False
    with np.errstate(all="ignore"):
        sides = Sides(region, name, exact, low, on_accelerator=False)
        return _is_scattered(sides) and _is_within(cause.precision, sides)


def _is_scattered(sides: Sides) -> bool:
    exact = sides.exact.astype(float)
    return _is_noise(np.nan_to_num(sides.low.astype(float) - exact), exact, sides)


def _has_short_factors(bits: int, dtype: np.dtype[Any], sides: Sides) -> bool:
    """Whether rounding the factors of each product to `bits` bits explains most of the gap."""
    region = sides.region
    multiplies = any(s.entered or s.op.op_type in _PRODUCTS for s in region.steps)
    if sides.exact.dtype != np.float32 or not multiplies:
        return False
    # Cutting bits off shrinks every product a little, so a wrong factor would pass for it.
    exact, low = (
        np.nan_to_num(one.ravel(), posinf=0, neginf=0).astype(float)
        for one in (sides.exact, sides.low)
    )
    scaled = exact * inner(low, exact) / (inner(exact, exact) or 1)
    bar = relative_error(sides.low, sides.exact) / 2
    if low.size >= _FEWEST_ELEMENTS:
        bar = min(bar, relative_error(low, scaled))
    for truncates in (False, True):
        imitated = region.on(_ShortFactors(region.leaves, bits, truncates))
        if relative_error(sides.low, imitated[sides.name].get()) < bar:
            return _is_within(dtype, sides)
    return False


def _is_computed_in(dtype: np.dtype[Any], sides: Sides) -> bool:
    """Whether all of `low` is representable in the narrower `dtype`, while `exact` is not."""
    if sides.exact.itemsize <= dtype.itemsize or not _fits(sides.low, dtype):
        return False
    inexact = int(np.count_nonzero(sides.exact.astype(dtype) != sides.exact))
    if inexact < (1 if sides.on_accelerator else 3):
        return False
    # Rounding in many nodes allows a large gap, which a wrong factor or offset must not pass for.
    is_large = relative_error(sides.low, sides.exact) > 2 * ulp(dtype)
    if is_large and sides.low.size >= _FEWEST_ELEMENTS and not _is_scattered(sides):
        return False
    return _is_within(dtype, sides)


def _sums_in_float16(sides: Sides) -> bool:
    """Whether the gap is noise, no larger than rounding each partial sum to float16 would give."""
    region = sides.region
    if not (region.is_one_kernel and len(region.steps) == 1 and _fits(sides.low, _FLOAT16)):
        return False
    (step,) = region.steps
    if step.op.op_type not in (*_PRODUCTS, *_MEANS, "ReduceSum"):
        return False
    squares = {
        name: Ref(frozen(np.square(value, dtype=np.float32)))
        if is_rounded(value := ref.get())
        else ref
        for name, ref in step.inputs.items()
    }
    count, exact = terms(step), sides.exact.astype(float)
    of_terms = np.abs(
        np.asarray(run_alone(step.node, squares, region.leaves).output_values[sides.name])
    )
    partial_sums = np.sqrt(of_terms / (count if step.op.op_type in _MEANS else 1)) + np.abs(exact)
    gap = sides.low.astype(float) - exact
    allowed = 2.0**-10 * np.sqrt(count) * partial_sums
    return bool((np.abs(gap) <= allowed).all()) and _is_noise(gap, exact, sides)


def _is_approximate(sides: Sides) -> bool:
    steps = sides.region.computing
    if len(steps) != 1 or not steps[0].op.is_standard(*_APPROXIMATED):
        return False
    exact = sides.exact.astype(float)
    gap = np.nan_to_num(sides.low.astype(float) - exact)
    within = np.abs(gap) <= _APPROXIMATE_WITHIN * np.fmax(np.abs(exact), 1)
    return bool(within.all()) and (sides.on_accelerator or _is_noise(gap, exact, sides))


def _is_noise(gap: Array, exact: Array, sides: Sides) -> bool:
    """Whether the gap looks like noise: not a few wrong elements, a wrong factor or an offset."""
    if gap.size < _FEWEST_ELEMENTS:
        return sides.on_accelerator
    gap, exact = gap.ravel(), np.nan_to_num(exact, posinf=0, neginf=0).ravel()
    rest, centred = gap - gap.mean(), exact - exact.mean()
    rest = rest - centred * inner(rest, centred) / (inner(centred, centred) or 1)
    is_widespread = np.quantile(np.abs(gap), 0.75) > np.abs(gap).max() / 100
    return bool(is_widespread) and inner(rest, rest) > inner(gap, gap) / 4


def _is_within(dtype: np.dtype[Any], sides: Sides) -> bool:
    """Whether every element is within what rounding to `dtype` can cause."""
    region = replace(sides.region, precision=dtype)
    return Criterion(Tolerance()).judge(region, sides.name, sides.exact, sides.low) is None


def _fits(value: Array, dtype: np.dtype[Any]) -> bool:
    return np.array_equal(value.astype(dtype).astype(value.dtype), value, equal_nan=True)


_EVIDENCE: tuple[tuple[Cause, Callable[[Sides], bool]], ...] = (
    (IN_BFLOAT16, partial(_is_computed_in, _BFLOAT16)),
    (IN_FLOAT16, partial(_is_computed_in, _FLOAT16)),
    (TF32, partial(_has_short_factors, 10, _FLOAT16)),
    (BFLOAT16_PRODUCTS, partial(_has_short_factors, 7, _BFLOAT16)),
    (FLOAT16_SUMS, _sums_in_float16),
    (APPROXIMATION, _is_approximate),
)


class _ShortFactors(WrappedLeaves):
    """Runs nodes with the mantissa of each float32 factor cut to `bits` bits, as TF32 does."""

    def __init__(self, leaves: Leaves, bits: int, truncates: bool) -> None:
        super().__init__(leaves)
        self._step, self._truncates = 1 << (23 - bits), truncates

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        factors = node.op.inputs[:2] if node.op.op_type in _PRODUCTS else ()
        return self._leaves.run(node, {**values, **{n: self._short(values[n]) for n in factors}})

    def _short(self, ref: Ref) -> Ref:
        if not (is_rounded(value := ref.get()) and value.dtype == np.float32):
            return ref
        bits = value.view(np.uint32) + np.uint32(0 if self._truncates else self._step // 2)
        return Ref(frozen(np.asarray(bits & ~np.uint32(self._step - 1)).view(np.float32)))
