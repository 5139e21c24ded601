"""Measures what rounding can do, by running a region again with noise of that size."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from onnxdbg._analysis.compare.leeway import leeway
from onnxdbg._analysis.compare.region import Region
from onnxdbg._analysis.numerics.operator_error import accumulator_ulp, own_error
from onnxdbg._analysis.numerics.tolerance import coarsest, is_computed_in, ulp
from onnxdbg._engine.execution import Leaves, run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._engine.sums import terms
from onnxdbg._model import operators
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Ref, Value, as_native, element_dtype, float_info, frozen
from onnxdbg._runtimes.base import Outcome
from onnxdbg._runtimes.microsoft import lowered_type
from onnxdbg._runtimes.reference import Reference

# A real kernel may be off by this many times the effect of the noise.
NOISE_FACTOR = 4
_ULPS = 2
# A fused integer kernel rounds once where separate nodes round several times, so results differ
# near a tie. This is how near, as a share of one quantisation step.
_OF_A_QUANTISATION_STEP = 0.02
# A larger weight gets no noise. That saves time, and the activations that it multiplies get noise
# anyway.
_LARGEST_NOISY_WEIGHT = 1 << 16
# How many of the first inputs get noise. The others set a size or must stay whole numbers.
_NOISY_INPUTS = {"Pow": 1, "Resize": 1, "Upsample": 1, "Range": 0, "QuantizeLinear": 1}
_SHORT_MANTISSA = 1 << 4
_QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
# Random signs repeat with this period, since drawing one for each element would take longer than
# the kernels. It is prime so that it lines up with no axis.
_PERIOD = 65521
_SIGNS = np.tile(np.random.default_rng(0).choice(np.array([-1, 1], np.float32), _PERIOD), 2)

Watcher = Callable[[StepRecord, Mapping[str, Ref]], object]


def with_noise(region: Region, sample: int, watch: Watcher | None = None) -> dict[str, Ref]:
    """Runs the region with rounding noise, and returns its outputs. `sample` seeds the noise."""
    leaves = _Noisy(region, sample)

    def run(step: StepRecord, inputs: Mapping[str, Ref]) -> Mapping[str, Ref]:
        outputs = step.outputs
        if step.op.op_type != "Constant" and not operators.is_random(step.op, step.inputs):
            leaves.step = step
            outputs = run_alone(step.node, inputs, leaves).outputs
        if watch is not None:
            watch(step, outputs)
        return outputs

    return region.rerun(run)


def in_wider_type(region: Region, dtype: np.dtype[Any]) -> Region:
    """Reruns the region with no float narrower than `dtype`. Raises `RunFailure` if it fails."""
    leaves = Widening(region.leaves, dtype)
    return replace(region, leaves=leaves, other_outputs=region.on(leaves))


def widened(values: Mapping[str, Ref], dtype: np.dtype[Any]) -> dict[str, Ref]:
    return {
        name: Ref(frozen(value.astype(dtype)), constant=ref.constant)
        if is_rounded(value := ref.get()) and value.itemsize < dtype.itemsize
        else ref
        for name, ref in values.items()
    }


def is_rounded(value: Value) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and is_computed_in(value.dtype)


def has_float16(values: Mapping[str, Ref]) -> bool:
    return any(is_rounded(one := ref.get()) and one.dtype == np.float16 for ref in values.values())


class WrappedLeaves:
    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        self.name, self.resources, self.overrides = leaves.name, leaves.resources, leaves.overrides


class Widening(WrappedLeaves):
    """Runs nodes with every float that is narrower than `dtype` converted to `dtype`."""

    def __init__(self, leaves: Leaves, dtype: np.dtype[Any]) -> None:
        super().__init__(leaves)
        self._dtype = dtype

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        values = widened(values, self._dtype)
        outcome = self._leaves.run(node, values)
        if node.op.is_standard("Cast") and outcome.outputs and is_rounded(outcome.outputs[0]):
            source = values[node.op.inputs[0]].get()
            exact = isinstance(source, np.ndarray) and source.dtype.kind in "iu"
            narrows = outcome.outputs[0].itemsize < self._dtype.itemsize
            if narrows and (exact or is_rounded(source)):
                return outcome._replace(outputs=[frozen(np.asarray(source, self._dtype))])
        return outcome


class _Noisy(WrappedLeaves):
    """Runs nodes with noise added wherever a correct kernel may round differently.

    Two random signs cancel half of the time. So for a node without sums, four consecutive samples
    use the same signs, and flip them in each of the four possible ways.
    """

    # The region's step that is running: the leaf itself, or a node whose body holds it.
    step: StepRecord

    def __init__(self, region: Region, sample: int) -> None:
        super().__init__(region.leaves)
        self._region = region
        self._fresh, self._shared = (np.random.default_rng(s) for s in (sample, [1, sample // 4]))
        self._first_sign, self._other_sign = ((1, 1), (-1, 1), (-1, -1), (1, -1))[sample % 4]
        # The values that arithmetic in the region has made since the last quantiser.
        self._computed: set[tuple[str, str]] = set()

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        op, step = node.op, StepRecord(node, values) if self.step.entered else self.step
        exact = op.op_type in operators.EXACT
        computed = any((node.frame, name) in self._computed for name in op.inputs[:1])
        if computed if exact else "uantizeLinear" not in op.op_type:
            self._computed.update((node.frame, name) for name in op.outputs)
        if not exact or self._region.precision is not None:
            values = {**values, **self._noisy_inputs(step, values, computed)}
        outcome = self._leaves.run(node, values)
        # A single kernel's output needs no noise, since the criterion allows for its error
        # directly.
        if self._region.is_one_kernel or (exact and op.op_type != "Cast"):
            return outcome
        made = outcome.recorded
        outputs = [made[n].get() if n else None for n in op.outputs] if made else outcome.outputs
        noisy = [self._noisy_output(step, one) if is_rounded(one) else one for one in outputs]
        # The reference keeps full precision where a real kernel need not.
        if outcome.runtime == Reference.name and lowered_type(op) and is_rounded(noisy[0]):
            allowed = leeway(op, values, self.resources).get(op.outputs[0], 0.0)
            noisy = [_moved(noisy[0], 0, allowed / NOISE_FACTOR, self._fresh.integers(_PERIOD))]
        return outcome._replace(outputs=noisy, recorded=None)

    def _noisy_inputs(
        self, step: StepRecord, values: Mapping[str, Ref], computed: bool
    ) -> dict[str, Ref]:
        op, count, noisy = step.op, terms(step), dict[str, Ref]()
        names = dict.fromkeys(filter(None, op.inputs[: _NOISY_INPUTS.get(op.op_type)]))
        only_weights = all(values[name].constant for name in names)
        # A sum's error grows with the root of its length. Without cancellation it stays relative.
        growth = 0 if "Softmax" in op.op_type else math.sqrt(count) / 2
        for position, name in enumerate(names):
            ref = values[name]
            if not (is_rounded(value := ref.get()) and value.size):
                continue
            if ref.constant and value.size > _LARGEST_NOISY_WEIGHT and not only_weights:
                continue
            pointwise = position or op.op_type in operators.ELEMENTWISE
            if pointwise and not self._region.is_one_kernel and _is_exact(value):
                continue
            if self._region.is_one_kernel and _divides_exactly(step, value):
                continue
            recorded = element_dtype(step.inputs[name].get())
            own = coarsest(value.dtype, recorded) or value.dtype
            dtype = coarsest(own, self._region.precision) or own
            # Converting to a coarser type costs half an ulp of that.
            relative = max(_ULPS * ulp(own), ulp(dtype) / 2, growth * accumulator_ulp(dtype))
            # Near zero, float16 rounds to a fixed step.
            absolute = float(float_info(dtype).smallest_subnormal) if dtype == np.float16 else 0
            if computed and op.op_type in _QUANTISERS:
                absolute = _OF_A_QUANTISATION_STEP * _quantisation_step(step, value)
            sign = self._other_sign if noisy else self._first_sign
            start = (self._shared if count == 1 else self._fresh).integers(_PERIOD)
            noisy[name] = Ref(_moved(value, sign * relative, sign * absolute, start))
        return noisy

    def _noisy_output(self, step: StepRecord, output: Array) -> Value:
        relative, absolute = own_error(step, output)
        relative, absolute = relative / NOISE_FACTOR, absolute / NOISE_FACTOR
        if step.op.op_type == "Cast" and not _is_exact(output):
            # An optimiser may drop a cast to a narrower float, and with it the rounding.
            recorded = map(element_dtype, step.output_values.values())
            relative = ulp(coarsest(output.dtype, *recorded) or output.dtype)
        if not (relative or np.any(absolute)):
            return output
        return _moved(output, relative, absolute, self._fresh.integers(_PERIOD))


def _divides_exactly(step: StepRecord, data: Array) -> bool:
    """Whether a quantiser's ties are exact in any kernel, so that they must go to even."""
    if not step.op.is_standard("QuantizeLinear"):
        return False
    scale = as_native(np.asarray(step.input_values[step.op.inputs[1]]))
    return bool((np.frexp(scale)[0] == 0.5).all()) and _is_exact(data)


def _quantisation_step(step: StepRecord, data: Array) -> float:
    scales = [np.asarray(step.input_values[name]) for name in step.op.inputs[1:2]]
    return float(scales[0].min()) if scales else float(np.ptp(as_native(data))) / 255


def _moved(value: Array, relative: float, absolute: float | Array, start: Any) -> Value:
    """Adds relative and absolute noise to each element, unless that would overflow.

    `start` is the position in `_SIGNS` from which the directions are taken.
    """
    flat = as_native(value).reshape(-1)
    signs = _SIGNS[start : start + min(_PERIOD, flat.size)].astype(flat.dtype, copy=False)
    factors, moved = 1 + relative * signs, np.empty(flat.shape, value.dtype)
    added = np.broadcast_to(np.ravel(absolute), flat.shape) if np.any(absolute) else None
    with np.errstate(all="ignore"):
        for at in range(0, flat.size, _PERIOD):
            block, target = flat[at : at + _PERIOD], moved[at : at + _PERIOD]
            scaled = block * factors[: len(block)]
            if added is not None:
                scaled = scaled + added[at : at + _PERIOD] * signs[: len(block)]
            target[...] = scaled
            np.copyto(target, block, "unsafe", where=np.isinf(target))
    return frozen(moved.reshape(value.shape))


def _is_exact(value: Array) -> bool:
    """Whether all elements are round numbers, as in a mask or a size computed in floats."""
    flat = as_native(value).reshape(-1)
    whole_below = 1 / (8 * ulp(value.dtype))
    with np.errstate(all="ignore"):
        for part in (flat[:: max(flat.size // 64, 1)], flat):
            whole = (part == np.rint(part)) & (np.abs(part) < whole_below)
            if not (whole | (np.frexp(part)[0] * _SHORT_MANTISSA % 1 == 0)).all():
                return False
    return True
