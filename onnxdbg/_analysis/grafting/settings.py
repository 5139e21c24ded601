"""Tries other settings of the quantiser: finer or smaller weights, other ranges."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx

from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.quantised import works_on_grids
from onnxdbg._analysis.drift.advice import worst_few
from onnxdbg._analysis.drift.causes import result_grid
from onnxdbg._analysis.drift.examination import Examination, Place
from onnxdbg._analysis.drift.products import Product, Slot, product_of
from onnxdbg._analysis.drift.recurrent import Gates, gates_of
from onnxdbg._analysis.drift.summary import Tried
from onnxdbg._analysis.grafting.workshop import Workshop
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._errors import listed
from onnxdbg._model.editing import Edit, Editor, edited
from onnxdbg._model.grid import Grid
from onnxdbg._model.values import Array
from onnxdbg._progress import Progress

# A setting is told of if it leaves at most this share of the figure.
_HELPS = 0.8
# A range is tried if it leaves at most this share of its own quantiser's error.
_BETTER_RANGE = 0.6
_SHRINKINGS = (1, 0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.05)
_PER_AXIS_OPSET = 13
# The largest int8 weight under `reduce_range`, at which no two products overflow 16 bits.
_REDUCED = 64
# Figures within this factor are about the same.
_ALIKE = 1.05


class _Setting(NamedTuple):
    what: str
    argument: str
    edit: Edit


class _Range(NamedTuple):
    """`scale` names the candidate's constant, and `value` is the baseline's name for the tensor."""

    scale: str
    value: str
    old: Grid
    new: Grid


def other_settings(
    workshop: Workshop,
    seen: Examination,
    places: Sequence[Place],
    before: Scores,
    progress: Progress,
) -> Tried:
    tools = [place.kept.tool for place in places if place.kept.tool.startswith("quantize_")]
    if not tools or not 0 < before.figure < math.inf:
        return Tried()
    conversion, shown = workshop.conversion, before.metric.shown
    each = (product_of(seen.both, match) for match in seen.matches)
    products = [one for one in each if one and one.step.op.graph.owner is None]
    worst = places[: worst_few([place.size for place in places])]
    results = []
    gates = [one for match in seen.matches for one in gates_of(match)]
    gates = [one for one in gates if one.weight.step.op.graph.owner is None]
    weights = _weights(seen.both, products, gates, worst)
    for choices in (weights, _ranges(seen.both, products, worst)):
        best, bar = None, _HELPS * before.figure
        for setting in choices:
            changed = conversion.with_candidate(edited(conversion.candidate.model, setting.edit))
            if (figure := changed.measure(progress, "Trying another setting").figure) <= bar:
                best, bar = (figure, setting), figure / _ALIKE
        results += [best] if best else []
    if not results:
        return Tried()
    pieces = {piece for place in worst for piece in workshop.move(place.effect.regions)}
    in_float = workshop.running(workshop.built(pieces))
    excluded = in_float.measure(progress, "Trying the worst in float")
    against = f"repairing only the worst {f'{len(worst)} places' if worst[1:] else 'place'}"
    remarks: list[str] = []
    notes: list[str] = []
    for figure, setting in sorted(results, key=lambda result: result[0]):
        told = f"Tried {setting.what}: {before.metric.name} falls to {shown(figure)}."
        is_worse = figure > _ALIKE * excluded.figure
        if not excluded.failure:
            how = "more than" if _ALIKE * figure < excluded.figure else "as much as"
            how = "less than" if is_worse else how
            told += f" That does {how} {against}, which gives {shown(excluded.figure)}."
        (notes if is_worse else remarks).append(f"{told} Give {tools[0]} {setting.argument}")
    return Tried(remarks, notes)


def _weights(
    both: BothModels, products: Sequence[Product], gates: Sequence[Gates], worst: Sequence[Place]
) -> Iterator[_Setting]:
    """Weights that fill their range saturate more often, so a scale each may need 7 bits too."""
    steps = {step for place in worst for region in place.effect.regions for step in region.steps}
    blamed = [product for product in products if product.step in steps]
    is_new_enough = both.candidate.graph.opsets.get("", 0) >= _PER_AXIS_OPSET

    def can_have_channels(product: Product) -> bool:
        is_fused = product.weight.step is product.step
        return product.step.op.op_type != "ConvInteger" and (is_new_enough or is_fused)

    finer = [one for one in products if one.grid.scale.size == 1 and can_have_channels(one)]
    coarse = [one for one in gates if one.shares_a_scale]
    has_finer = not steps.isdisjoint([*(p.step for p in finer), *(g.weight.step for g in coarse)])
    finer, coarse = (finer, coarse) if has_finer else ([], [])

    def edit(again: Sequence[Product], largest: int | None, editor: Editor) -> None:
        _quantise_again(again, finer, largest, editor)
        _quantise_gates(coarse, largest, editor)

    what, argument = "a scale for each channel of the weights", "per_channel=True"
    if has_finer:
        yield _Setting(what, argument, partial(edit, finer, None))
    if any(map(_fills_int8, blamed)) or any(one.weight.step in steps for one in coarse):
        yield _Setting(
            f"{what}, in 7 bits" if has_finer else "weights of 7 bits",
            f"{argument}, reduce_range=True" if has_finer else "reduce_range=True",
            partial(edit, list(filter(_is_symmetric, products)), _REDUCED),
        )


def _is_symmetric(product: Product) -> bool:
    return product.grid.dtype.kind != "u" and not product.grid.zero.any()


def _largest(product: Product) -> int:
    return int(np.abs(product.weight.array.astype(np.int32)).max(initial=1))


def _fills_int8(product: Product) -> bool:
    return _is_symmetric(product) and _REDUCED < _largest(product) <= 2 * _REDUCED


def _quantise_again(
    products: Sequence[Product], finer: Sequence[Product], largest: int | None, editor: Editor
) -> None:
    """The `finer` products get a scale for each channel."""
    steps = {product.step for product in finer}
    for product in products:
        was, dtype = product.was, product.grid.dtype
        has_channels = product.step in steps or product.grid.scale.size > 1
        others = tuple(n for n in range(was.ndim) if n != product.axis or not has_channels)
        low, high = was.min(others, keepdims=True), was.max(others, keepdims=True)
        if _is_symmetric(product):
            scale = np.maximum(-low, high) / (largest or _largest(product))
            grid = Grid(np.where(scale > 0, scale, 1).astype(np.float32), 0 * scale, dtype)
        else:
            grid = _covering(low, high, dtype)
        shape = (-1,) if has_channels else product.scale.array.shape
        _replace(editor, product.weight, grid.stored(was))
        _replace(editor, product.scale, grid.scale.reshape(shape).astype(product.scale.array.dtype))
        if product.zero.name:
            _replace(editor, product.zero, grid.zero.reshape(shape).astype(dtype))
        if has_channels and product.weight.step is not product.step:
            editor.set_attribute(product.weight.step.op, "axis", product.axis)
        _rescale_bias(editor, product, (grid.scale / product.grid.scale).reshape(shape))


def _quantise_gates(gates: Sequence[Gates], largest: int | None, editor: Editor) -> None:
    """Each channel gets its own scale. The quantiser stores an LSTM's weights symmetrically."""
    for one in gates:
        stored = one.weight.array
        if stored.dtype.kind == "u" or one.zero.array.any():
            continue
        steps = largest or int(np.abs(stored.astype(np.int32)).max(initial=1))
        scale = np.abs(one.was).max(1, keepdims=True) / steps
        grid = Grid(np.where(scale > 0, scale, 1).astype(np.float32), 0 * scale, stored.dtype)
        _replace(editor, one.weight, grid.stored(one.was))
        _replace(editor, one.scale, grid.scale[:, 0])
        _replace(editor, one.zero, grid.zero[:, 0].astype(stored.dtype))


def _ranges(
    both: BothModels, products: Sequence[Product], worst: Sequence[Place]
) -> Iterator[_Setting]:
    each = (_better_range(both, place.effect.regions[0]) for place in worst)
    if not (ranges := {one.scale: one for one in each if one}):
        return
    entries = []
    for one in ranges.values():
        low, high = (f"np.float32({float(end.ravel()[0]):.4g})" for end in one.new.span)
        entries.append(f"{one.value!r}: [{{'rmin': {low}, 'rmax': {high}}}]")
    yield _Setting(
        f"another range for {listed(one.value for one in ranges.values())}",
        f"extra_options={{'TensorQuantOverrides': {{{', '.join(entries)}}}}}",
        partial(_change_ranges, both, ranges, products),
    )


def _better_range(both: BothModels, region: Match) -> _Range | None:
    """The one with the least squared error, on the sample that was examined."""
    wanted = both.padding.zeroed(region.partner.get())
    if not (stored := result_grid(both, region)) or not isinstance(wanted, np.ndarray):
        return None
    old, maker = stored[1], both.candidate.producer[stored[0]]
    if not works_on_grids(maker) or not wanted.size or not np.isfinite(wanted).all():
        return None

    def error(grid: Grid) -> float:
        return relative_error(grid.real(grid.stored(wanted)).reshape(wanted.shape), wanted)

    low, high = wanted.min(), wanted.max()
    new = min((_covering(low * k, high * k, old.dtype) for k in _SHRINKINGS), key=error)
    slots = (Slot(maker, position) for position in reversed(range(len(maker.op.inputs) - 1)))
    scale = next((slot.name for slot in slots if np.array_equal(slot.array, old.scale.item())), "")
    if not (scale and error(new) < _BETTER_RANGE * error(old)):
        return None
    # The quantiser names each scale after the tensor whose range it is.
    named = scale.removesuffix("_scale")
    is_value = named in both.baseline.graph.producers or named in both.baseline.inputs
    return _Range(scale, named if is_value else both.baseline.name(region.partner), old, new)


def _change_ranges(
    both: BothModels, ranges: dict[str, _Range], products: Sequence[Product], editor: Editor
) -> None:
    for step in filter(works_on_grids, both.candidate.steps):
        for position, name in enumerate(step.op.inputs):
            if (one := ranges.get(name)) and step.op.graph.owner is None:
                scale, zero = Slot(step, position), Slot(step, position + 1)
                _replace(editor, scale, one.new.scale.astype(scale.array.dtype))
                if zero.name:
                    _replace(editor, zero, one.new.zero.astype(one.new.dtype))
    for product in products:
        if product.input_scale and (one := ranges.get(product.input_scale.name)):
            _rescale_bias(editor, product, (one.new.scale / one.old.scale).reshape(()))


def _covering(low: Array, high: Array, dtype: np.dtype[np.generic]) -> Grid:
    limits, low, high = ml_dtypes.iinfo(dtype), np.minimum(low, 0), np.maximum(high, 0)
    scale = np.where(high > low, (high - low) / (int(limits.max) - int(limits.min)), 1)
    zero = np.asarray(np.rint(int(limits.min) - low / scale), np.float32)
    return Grid(scale.astype(np.float32), zero, dtype)


def _rescale_bias(editor: Editor, product: Product, factor: Array) -> None:
    """A bias is stored in steps of the input's scale times the weight's."""
    if (bias := product.bias) is None:
        return
    limits = np.iinfo(np.int32)
    steps = np.clip(np.rint(bias.array / factor.astype(np.float64)), limits.min, limits.max)
    _replace(editor, bias, steps.astype(np.int32))
    if bias.step is not product.step:
        scale, zero = Slot(bias.step, 1), Slot(bias.step, 2)
        new = np.asarray(scale.array * factor, scale.array.dtype)
        _replace(editor, scale, new)
        if zero.name:
            _replace(editor, zero, np.zeros(new.shape, np.int32))
        if new.size > 1:
            editor.set_attribute(bias.step.op, "axis", 0)


def _replace(editor: Editor, slot: Slot, value: Array) -> None:
    name = editor.new_name(f"{slot.name}_tried")
    editor.proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    editor.node(slot.step.op).input[slot.position] = name
