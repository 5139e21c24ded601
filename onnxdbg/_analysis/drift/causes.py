"""Says why a region loses precision: its range, its step, an outlier, its weights or its kernel."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from onnxdbg._analysis.compare import Changes
from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.flow import input_at
from onnxdbg._analysis.counterparts.second_model.quantised import grid_of, real_value
from onnxdbg._analysis.drift.effects import measured
from onnxdbg._analysis.drift.products import Product, Slot, is_product, product_of
from onnxdbg._analysis.drift.recurrent import gates_of
from onnxdbg._analysis.drift.weighing import Selected
from onnxdbg._analysis.numerics.channels import hidden_channels
from onnxdbg._analysis.numerics.distances import percent, relative_error
from onnxdbg._analysis.numerics.tolerance import typical_size
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.grid import Grid
from onnxdbg._model.values import Array, Ref, Value, dtype_name, float_info, frozen, is_float
from onnxdbg._progress import silent
from onnxdbg._runtimes.failures import RunFailure

# A channel this many times the median one is an outlier, if few others are.
_OUTLIER, _FEW = 6, 0.1
# Eight bits cost about 1% of values that fill their range.
_COARSE = 0.03
# Among weights that suit their scale, far fewer than this share lie within half a step of 0.
_MANY_ZEROS = 0.1
_INT16 = 32767
_WEIGHTS, _ACTIVATIONS, _RESULT = "the weights", "the activations", "the result"


def inserted_steps(region: Match) -> list[StepRecord]:
    """The nodes that only the candidate has, where both models quantise alike.

    The quantiser is then innocent, though it makes the value that differs.
    """
    ours, theirs = _quantisers(region.steps), _quantisers(region.originals)
    known = {"Constant", *(step.op.op_type for step in region.originals)}
    return [s for s in region.steps if s.op.op_type not in known] if ours == theirs != [] else []


def _quantisers(steps: Sequence[StepRecord]) -> list[object]:
    def parameters(step: StepRecord) -> list[bytes]:
        return [np.asarray(step.inputs[n].get()).tobytes() for n in step.op.inputs[1:] if n]

    return [(s.op.signature, parameters(s)) for s in steps if s.op.op_type == "QuantizeLinear"]


def result_grid(both: BothModels, region: Match) -> tuple[Ref, Grid] | None:
    """The integers in which the region stores its result, if one fixed scale serves them all."""
    quantisers = [step for step in region.steps if step.node.op_type == "QuantizeLinear"]
    for ref in (region.value, *(ref for step in quantisers for ref in step.outputs.values())):
        if grid := grid_of(both.candidate, ref):
            return (ref, grid) if grid.scale.size == 1 else None
    return None


def causes(both: BothModels, region: Match, in_depth: bool) -> Iterator[str]:
    """`in_depth` allows running the baseline's nodes again."""
    ours, expected = region.unspoilt.ours, region.unspoilt.theirs
    if not (isinstance(ours, np.ndarray) and isinstance(expected, np.ndarray)):
        return
    if ours.shape != expected.shape or not is_float(expected.dtype) or not ours.size:
        return
    wanted = np.asarray(both.padding.zeroed(expected)).astype(np.float32)
    stored = None if inserted_steps(region) else result_grid(both, region)
    worst = None
    if in_depth and (product := product_of(both, region)):
        with suppress(RunFailure):
            worst = yield from _of_product(both, region, product, stored and stored[1])
    if blocks := list(filter(None, map(_of_blocks, region.steps))):
        yield from blocks
        yield from _of_outlier_in_blocks(region) if in_depth else ()
    yield from _of_gates(region) if in_depth else ()
    if stored and np.isfinite(wanted).all():
        may_be_the_cause = in_depth and worst in (None, _RESULT)
        yield from _of_grid(stored[1], wanted, region.unspoilt.error if may_be_the_cause else None)
    elif region.precision is not None and is_float(ours.dtype):
        yield from _of_float(region.precision, ours, wanted)


def _of_float(precision: np.dtype[np.generic], ours: Array, wanted: Array) -> Iterator[str]:
    limits = float_info(precision)
    lost = np.isfinite(wanted) & np.isinf(ours)
    if lost.any() and (peak := np.abs(wanted[lost]).max()) > (largest := float(limits.max)):
        yield f"It overflows {precision.name}: {peak:.3g} is beyond {largest:g}."
    elif 0 < (size := typical_size(wanted)) < (tiny := float(limits.tiny)):
        yield (
            f"It underflows {precision.name}: its values are about {size:.3g}, and digits are "
            f"lost below {tiny:.3g}."
        )


def _of_grid(grid: Grid, wanted: Array, own: float | None) -> Iterator[str]:
    low, high, step = (float(array.ravel()[0]) for array in (*grid.span, grid.scale))
    clipped = np.count_nonzero((wanted < low - step) | (wanted > high + step))
    told = f"It holds {low:.3g} to {high:.3g} in steps of {step:.3g}"
    seen = f"the values go from {wanted.min():.3g} to {wanted.max():.3g}"
    yield f"{told}, and {seen}{f': {clipped:,} of {wanted.size:,} are clipped' if clipped else ''}."
    if own is None:
        return
    rounded = grid.real(grid.stored(wanted)).reshape(wanted.shape)
    error = relative_error(rounded, wanted)
    clipping = relative_error(np.clip(wanted, low, high), wanted)
    width = max(wanted.max(), 0) - min(wanted.min(), 0)
    if error < own / 2:
        return
    if clipped and 2 * clipping**2 > error**2:
        yield f"The cause is clipping, which alone changes the result by {percent(clipping)}."
    elif 0 < 4 * width < high - low:
        yield f"The step is too coarse: the range is {(high - low) / width:.3g} times too wide."
    elif outlier := _outlier_in(wanted):
        yield f"An outlier sets the range, so the step is too coarse for the rest: {outlier}."
    elif hidden := hidden_channels(rounded, wanted, error):
        peak = np.abs(wanted.take(hidden.channels, hidden.axis)).max()
        yield (
            f"The step is too coarse for {hidden.place}, where the values reach only {peak:.3g}. "
            "They share one scale with far larger ones."
        )
    elif error > _COARSE:
        yield f"The step is too coarse for values that are typically {typical_size(wanted):.3g}."
    else:
        yield f"That is the ordinary rounding of {dtype_name(grid.dtype)}."


def _outlier_in(value: Array, axes: tuple[int, ...] = (1, -1)) -> str:
    found = []
    for axis in {axis % value.ndim for axis in axes} if value.ndim > 1 else ():
        peaks = np.abs(value).max(tuple(n for n in range(value.ndim) if n != axis))
        if np.count_nonzero(peaks) < 3:
            continue
        usual, channel = np.median(peaks[peaks > 0]), int(peaks.argmax())
        if 0 < np.count_nonzero(peaks > _OUTLIER * usual) <= max(1, _FEW * peaks.size):
            told = f"channel {channel} on axis {axis} reaches {peaks[channel]:.3g}"
            found.append((peaks[channel] / usual, f"{told}, and the median channel {usual:.3g}"))
    return max(found)[1] if found else ""


def _of_blocks(step: StepRecord) -> str:
    attributes = step.node.attributes
    if "block_size" not in attributes or not any(m in step.op.op_type for m in ("NBits", "Bnb4")):
        return ""
    bits, block = attributes.get("bits", 4), attributes["block_size"]
    also = " Its activations may be rounded to int8 too (accuracy_level=4)."
    told = f"Its weights have {bits} bits, with one scale for each block of {block}."
    return told + (also if attributes.get("accuracy_level") == 4 else "")


def _of_outlier_in_blocks(region: Match) -> Iterator[str]:
    """A block runs along the axis that is summed over, so only an outlier on that axis hurts."""
    products = list(filter(is_product, region.originals))
    if len(products) != 1 or (weight := Slot(products[0], 1).array).ndim != 2:
        return
    axis = 1 if products[0].node.attributes.get("transB") else 0
    if is_float(weight.dtype) and (outlier := _outlier_in(weight.astype(np.float32), (axis,))):
        yield f"An outlier in the weights sets the scale of each block that holds it: {outlier}."


def _of_gates(region: Match) -> Iterator[str]:
    for one in gates_of(region):
        if (error := relative_error(one.real, one.was)) > _COARSE:
            yield f"Quantising changes its {one.role} by {percent(error)}."
            if one.shares_a_scale and (outlier := _outlier_in(one.was.swapaxes(1, 2), (1,))):
                yield f"All channels share one scale, and an outlier sets it: {outlier}."


def _of_product(
    both: BothModels, region: Match, product: Product, result: Grid | None
) -> Generator[str, None, str | None]:
    """Runs the baseline's nodes with one part quantised at a time, and returns the worst part."""
    ran, exact = region.unspoilt.region, region.unspoilt.theirs
    address = product.original.node.address
    original = next((s for s in (ran.steps if ran else ()) if s.node.address == address), None)
    data, weight = (input_at(original, n) if original else None for n in (0, 1))
    if ran is None or original is None or data is None or weight is None:
        return None

    def run(given: dict[Ref, Array]) -> Value:
        changes: Changes = {
            ref: Ref(frozen(array.astype(np.asarray(ref.get()).dtype, order="C")))
            for ref, array in given.items()
        }
        for step in ran.steps:
            both.baseline.rerun(step, changes)
        return changes.get(ran.outputs[""], ran.outputs[""]).get()

    def on_grid(value: Value) -> Value:
        array = np.asarray(value)
        return result.real(result.stored(array)).reshape(array.shape) if result else value

    rounded = {weight: product.real.T if product.turned else product.real}
    results = {_WEIGHTS: run(rounded)}
    read, integers = np.asarray(data.get()), input_at(product.step, 0)
    maker = both.candidate.producer.get(integers) if integers else None
    is_own = region.unspoilt is region.found or region.unspoilt.ours is region.found.ours
    if integers and is_own and maker and maker.node.op_type == "DynamicQuantizeLinear":
        if (real := np.asarray(real_value(both.candidate, integers))).size != read.size:
            return None
        rounded[data] = real.reshape(read.shape)
        results[_ACTIVATIONS] = run({data: rounded[data]})
    if result:
        results[_RESULT] = on_grid(exact)
    parts = {name: both.error(value, exact) for name, value in results.items()}
    if is_own and _may_saturate(product):
        if product.bias and product.input_scale and (bias := input_at(original, 2)):
            scales = product.input_scale.array * product.scale.array
            rounded[bias] = product.bias.array * scales
        left = both.error(region.unspoilt.ours, on_grid(run(rounded)))
        if left > max(parts.values()):
            yield (
                f"Its kernel is {percent(left)} off exact arithmetic on the same integers. That is "
                "u8s8 saturation, as on x86 without VNNI. Try reduce_range=True or uint8 weights."
            )
    worst = max(parts, key=parts.__getitem__)
    if parts[worst] < region.unspoilt.error / 3:
        return None
    where = ""
    if worst == _RESULT and parts[worst] > _COARSE:
        # Clipping may be on purpose, where the next node flattens large values anyway.
        effects = _at_the_outputs(both, region, results)
        if all(map(math.isfinite, effects.values())):
            parts, where = effects, " at the outputs"
        worst = max(parts, key=parts.__getitem__)
    each = ", ".join(f"{name} {percent(error)}" for name, error in parts.items())
    yield f"The error{where} comes {'mostly ' * (len(parts) > 1)}from quantising {worst}" + (
        f": {each}." if len(parts) > 1 else "."
    )
    if worst == _ACTIVATIONS and (outlier := _outlier_in(read)):
        yield f"An outlier sets their range, so the step is too coarse for the rest: {outlier}."
    shared = worst == _WEIGHTS and product.grid.scale.size == 1
    if shared and (outlier := _outlier_in(product.was, (product.axis,))):
        yield f"All channels share one scale, and an outlier sets it: {outlier}."
    elif worst == _WEIGHTS:
        yield from _of_small_weights(product)
    return worst


def _at_the_outputs(
    both: BothModels, region: Match, results: Mapping[str, Value]
) -> dict[str, float]:
    """The outputs' error with each of these in place of the region's result."""
    trials = [
        [replace(region, unspoilt=region.unspoilt._replace(ours=value))]
        for value in results.values()
    ]
    effects = measured(both, trials, Selected(both.baseline), silent)
    return {name: effect.error for name, effect in zip(results, effects, strict=True)}


def _of_small_weights(product: Product) -> Iterator[str]:
    lost = np.count_nonzero((product.was != 0) & (product.real == 0))
    if lost > _MANY_ZEROS * product.was.size:
        whose = "Their one scale is" if product.grid.scale.size == 1 else "Their scales are"
        yield f"{whose} too coarse for the small ones: {lost:,} of {product.was.size:,} become 0."


def _may_saturate(product: Product) -> bool:
    """AVX2 adds each two products of uint8 and int8 in 16 bits."""
    data, weight = input_at(product.step, 0), product.weight.array
    values = np.asarray(data.get() if data else 0)
    if values.dtype != np.uint8 or weight.dtype != np.int8:
        return False
    return 2 * int(values.max(initial=0)) * int(np.abs(weight.astype(int)).max(initial=0)) > _INT16
