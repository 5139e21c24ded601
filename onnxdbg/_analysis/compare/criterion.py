"""Decides whether two results differ by more than rounding. No other module decides that."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from onnxdbg._analysis.compare.leeway import leeway, without_unspecified
from onnxdbg._analysis.compare.noise import (
    NOISE_FACTOR,
    has_float16,
    in_wider_type,
    is_rounded,
    with_noise,
)
from onnxdbg._analysis.compare.region import Region
from onnxdbg._analysis.numerics.gaps import Difference, Gaps, apart, tensor_pairs
from onnxdbg._analysis.numerics.operator_error import own_error
from onnxdbg._analysis.numerics.tolerance import Tolerance, bounds, coarsest, typical_size
from onnxdbg._engine.chance import in_order
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.values import Array, Value, identical, is_float
from onnxdbg._runtimes.failures import RunFailure

_FLOAT32, _FLOAT64 = np.dtype("float32"), np.dtype("float64")
# A linear kernel's only error is the rounding of its sums, so it need not be rerun in a wider type.
_LINEAR = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_WITHOUT_SUMS = operators.EXACT | operators.POINTWISE_ARITHMETIC
# How many runs with noise to make. A large region gets fewer.
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_NOISY_STEPS = 4, 16, 20_000
# With this many differing elements, it is not chance if the noise moves none of them nearly far
# enough.
_MANY_ELEMENTS = 32
_OUT_OF_REACH = 100
_RARE = 0.01
# With a user's rtol, the tensor's typical size excuses nothing in a part whose values are this many
# times smaller.
_FAR_QUIETER = 256


@dataclass(frozen=True)
class Criterion:
    """The rules for judging a difference, which docs/verdicts.md describes.

    A tolerance that the user gave overrides the automatic allowances.
    """

    tolerance: Tolerance
    # If set, every element gets the same allowance, from the tensor's typical size, and no noise is
    # measured.
    roughly: bool = False

    @property
    def is_automatic(self) -> bool:
        return self.tolerance == Tolerance() and not self.roughly

    def judge(self, region: Region, name: str, ours: Value, theirs: Value) -> Difference | None:
        """Compares two results for the region's output `name`.

        None if rounding explains the gap.
        """
        found = self._difference(region, name, ours, theirs)
        if found is None or not self._may_widen(region):
            return found
        own = (region.other_outputs or region.outputs)[name].get()
        others = [one for one in (ours, theirs) if self._difference(region, name, own, one)]
        widened = others and all(self.agrees_if_widened(region, name, one) for one in others)
        return None if widened else found

    def rough_difference(
        self, region: Region, name: str, ours: Value, theirs: Value
    ) -> Difference | None:
        """A difference that is large beside the tensor's typical element, whatever its cause."""
        return replace(self, roughly=True).judge(region, name, ours, theirs)

    def departure(self, region: Region, name: str, ours: Value, theirs: Value) -> Difference | None:
        """Like `judge`, but also reports rounding that has been amplified until it is large."""
        given = region, name, ours, theirs
        return self.rough_difference(*given) or self.judge(*given)

    def is_widened(self, region: Region, name: str, theirs: Value) -> bool:
        """Whether `theirs` matches the float16 nodes run with float32 intermediate results."""
        rough = replace(self, roughly=True)
        return self._may_widen(region) and rough.agrees_if_widened(region, name, theirs)

    def agrees_if_widened(self, region: Region, name: str, theirs: Value) -> bool:
        with suppress(RunFailure), np.errstate(all="ignore"):
            wide = in_wider_type(region, _FLOAT32)
            ours = (wide.other_outputs or wide.outputs)[name].get()
            if is_rounded(ours) and is_rounded(theirs):
                ours = ours.astype(theirs.dtype)
            return not self._difference(wide, name, ours, theirs)
        return False

    def _may_widen(self, region: Region) -> bool:
        chain = self.is_automatic and not region.is_one_kernel
        return chain and any(has_float16(step.outputs) for step in region.steps[:-1])

    def _difference(
        self, region: Region, name: str, ours: Value, theirs: Value
    ) -> Difference | None:
        if identical(ours, theirs):
            return None
        maker = region.maker(name)
        if maker is not None and _may_be_anything(maker, name, ours, theirs):
            return None
        if maker is not None:
            ours, theirs = without_unspecified(maker, name, ours, theirs, region.leaves.resources)
        pairs = tensor_pairs(_unordered(maker, ours), _unordered(maker, theirs))
        for position, pair in enumerate(pairs):
            if isinstance(pair, Difference):
                return pair
            where, *tensors = pair
            if gaps := self._gaps(region, name, position, *tensors):
                return gaps.difference(where)
        return None

    def _gaps(self, region: Region, name: str, position: int, ours: Array, theirs: Array) -> Gaps:
        """The elements that differ by more than all allowances.

        The allowances are tried from the cheapest to the dearest, each only on the elements that
        are still unexplained.
        """
        last = region.computing[-1] if region.computing else None
        types = {step.op.op_type for step in region.computing}
        plain = region.is_one_kernel and types <= _WITHOUT_SUMS and region.precision is None
        sums = self.roughly or not plain
        relative, absolute = own_error(last, theirs) if last and region.is_one_kernel else (0, 0)
        rtol = atol = 0.0
        if is_float(ours.dtype) or ours.dtype.kind == "c":
            # The coefficients of ai.onnx.ml are float32 in any model.
            of_ml = _FLOAT32 if last and last.op.domain == "ai.onnx.ml" else None
            dtype = coarsest(ours.dtype, region.precision, of_ml) if is_rounded(ours) else None
            rtol, atol = bounds(dtype or ours.dtype, self.tolerance)
        if not self.is_automatic:
            if self.tolerance.atol is not None or not rtol:
                return Gaps.beyond(ours, theirs, rtol, atol)
            atol += min(rtol, float(np.min(absolute)))
            of_terms = rtol * typical_size(theirs) if sums else 0
            gaps = Gaps.beyond(ours, theirs, rtol, atol + of_terms)
            if gaps or self.roughly or not sums:
                return gaps
            gross = _FAR_QUIETER * rtol
            return Gaps.beyond(ours, theirs, gross, atol).beyond_neighbours(gross)
        everywhere = float(np.min(absolute)) if rtol else 0
        gaps = Gaps.beyond(ours, theirs, rtol + relative, atol + everywhere)
        if gaps and np.max(absolute) > everywhere:
            allowed = gaps.at_places(np.broadcast_to(absolute, ours.shape))
            gaps = gaps.without(gaps.excess <= allowed - everywhere)
        if gaps and last is not None and region.is_one_kernel and last is region.maker(name):
            gaps = _beyond_leeway(gaps, last, name, region)
        if gaps and sums and rtol:
            gaps = gaps.allowing_for_neighbours(rtol)
        if gaps and (region.precision or not (region.is_one_kernel and types <= operators.EXACT)):
            left = _beyond_noise(gaps, _noise_effects(region, name, position, gaps), region)
            mostly_reached = 0 < len(left) <= len(gaps) / 3 and not position
            flipped = mostly_reached and _is_like_flipped_ties(gaps, region, name)
            gaps = left.without(np.full(len(left), flipped))
        return gaps.allowing_for_neighbours(rtol) if gaps and sums and rtol else gaps


def _beyond_leeway(gaps: Gaps, step: StepRecord, name: str, region: Region) -> Gaps:
    allowed = leeway(step.op, step.inputs, region.leaves.resources).get(name)
    if allowed is None or np.broadcast_shapes(allowed.shape, gaps.ours.shape) != gaps.ours.shape:
        return gaps
    return gaps.without(gaps.excess <= gaps.at_places(np.broadcast_to(allowed, gaps.ours.shape)))


def _beyond_noise(gaps: Gaps, effects: Iterator[Array], region: Region) -> Gaps:
    if not np.isfinite(gaps.excess).all():
        return gaps
    # For discrete results, noise can only flip a tie, so its effect gets no safety factor.
    factor = NOISE_FACTOR if gaps.ours.dtype.kind == "c" or is_rounded(gaps.ours) else 1
    # It takes four samples for a tie to have fallen both ways.
    fewest = 1 if region.is_one_kernel and factor > 1 else _FEWEST_SAMPLES
    allowed = np.zeros(len(gaps))
    for count, effect in enumerate(effects, 1):
        allowed = np.maximum(allowed, factor * effect)
        if (gaps.excess <= allowed).all():
            break
        hopeless = gaps.excess.max() > _OUT_OF_REACH * allowed.max()
        if hopeless and count >= fewest and len(gaps) >= _MANY_ELEMENTS:
            break
    excused = gaps.excess <= allowed
    if not region.is_one_kernel and 0 < (~excused).mean() <= _RARE:
        # If noise flips ties all over a tensor, a few samples will miss some. So the rare elements
        # that are left get the median allowance.
        excused |= gaps.excess <= np.median(allowed[excused])
    return gaps.without(excused)


def _is_like_flipped_ties(gaps: Gaps, region: Region, name: str) -> bool:
    """Whether a run with noise moved as many elements as differ, and as far.

    A tie that falls the other way flips further ties in later quantisers. No few samples cover all
    the places that this can reach.
    """
    clean = (region.other_outputs or region.outputs)[name].get()
    if sum("QuantizeLinear" in step.op.op_type for step in region.steps) < 2:
        return False
    if not (isinstance(clean, np.ndarray) and np.isfinite(gaps.excess).all()):
        return False
    samples = (np.asarray(sample[name].get()) for sample in region.noisy_outputs)
    effects = (apart(clean, one) for one in samples if one.shape == clean.shape)
    wanted = np.sort(gaps.excess)
    return any((np.sort(one, None)[-len(wanted) :] >= wanted).all() for one in effects)


def _noise_effects(region: Region, name: str, position: int, gaps: Gaps) -> Iterator[Array]:
    """Yields, for each run with noise, how far it moves the differing elements."""
    measured = _without_own_rounding(region)
    maker, samples = measured.maker(name), measured.noisy_outputs
    outputs = measured.other_outputs or measured.outputs
    clean = _unordered(maker, outputs[name].get())
    affordable = _MOST_NOISY_STEPS // max(len(region.steps), 1)
    for sample in range(min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES)):
        if sample == len(samples):
            try:
                samples.append(with_noise(measured, sample))
            except RunFailure:
                samples.append(outputs)
        pairs = list(tensor_pairs(clean, _unordered(maker, samples[sample][name].get())))
        pair = pairs[position] if position < len(pairs) else None
        if isinstance(pair, tuple) and pair[1].shape == gaps.ours.shape:
            yield np.nan_to_num(apart(*map(gaps.at_places, pair[1:])), posinf=0)


def _without_own_rounding(region: Region) -> Region:
    """The region on which to measure noise: a single kernel is run in float64 if it can be.

    Otherwise a kernel that loses precision would excuse its own error.
    """
    if region.precision or not region.is_one_kernel or not region.computing:
        return region
    (step,) = region.computing
    if step.op.is_standard(*_LINEAR) or step.op.domain:
        return region
    try:
        return in_wider_type(region, _FLOAT64)
    except RunFailure:
        return region


def _may_be_anything(maker: StepRecord, name: str, ours: Value, theirs: Value) -> bool:
    """Whether an output is exempt from comparison.

    That holds for an optional output that nothing reads, and for the shape of a scan output after
    zero iterations.
    """
    graph, several = maker.op.graph, maker.outputs if len(maker.outputs) > 1 else ()
    used = [one for one in several if one in graph.consumers or one in graph.outputs]
    empty = all(isinstance(one, np.ndarray) and one.shape[:1] == (0,) for one in (ours, theirs))
    return (name in maker.outputs and bool(used) and name not in used) or (maker.entered and empty)


def _unordered(maker: StepRecord | None, value: Value) -> Value:
    return in_order(maker.op, value) if maker else value
