"""Tries other settings of the quantiser on the candidate: per-channel weights, and other ranges."""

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
from onnxdbg._analysis.drift.summary import Tried
from onnxdbg._analysis.grafting.workshop import Workshop
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._errors import counted, listed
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
    settings = [*_per_channel(seen.both, products, worst), *_ranges(seen.both, products, worst)]
    results = []
    for setting in settings:
        changed = conversion.with_candidate(edited(conversion.candidate.model, setting.edit))
        figure = changed.measure(progress, "Trying another setting").figure
        if figure <= _HELPS * before.figure:
            results.append((figure, setting))
    if not results:
        return Tried()
    pieces = {piece for place in worst for piece in workshop.move(place.effect.regions)}
    excluded = workshop.running(workshop.built(pieces)).measure(
        progress, "Trying the worst in float"
    )
    against = f"keeping the worst {counted(len(worst), 'place')} in float"
    remarks, notes = [], []
    for figure, setting in sorted(results, key=lambda result: result[0]):
        told = f"Tried {setting.what}: {before.metric.name} falls to {shown(figure)}."
        if not excluded.failure:
            better = "That does more than" if figure < excluded.figure else "That does less than"
            told += f" {better} {against}, which gives {shown(excluded.figure)}."
        (remarks if figure < excluded.figure else notes).append(
            f"{told} Give {tools[0]} {setting.argument}"
        )
    return Tried(remarks, notes)


def _per_channel(
    both: BothModels, products: Sequence[Product], worst: Sequence[Place]
) -> Iterator[_Setting]:
    shared = [
        product
        for product in products
        if product.grid.scale.size == 1 and product.step.op.op_type != "ConvInteger"
    ]
    blamed = {step for place in worst for region in place.effect.regions for step in region.steps}
    if any(product.step in blamed for product in shared):
        is_new_enough = both.candidate.graph.opsets.get("", 0) >= _PER_AXIS_OPSET
        shared = [one for one in shared if is_new_enough or one.weight.step is one.step]
        edit = partial(_give_each_channel_a_scale, shared)
        yield _Setting("a scale for each channel of the weights", "per_channel=True", edit)


def _give_each_channel_a_scale(products: Sequence[Product], editor: Editor) -> None:
    for product in products:
        was, others = product.was, tuple(n for n in range(product.was.ndim) if n != product.axis)
        low, high = was.min(others, keepdims=True), was.max(others, keepdims=True)
        stored, dtype = product.weight.array.astype(np.int32), product.grid.dtype
        if dtype.kind != "u" and not product.grid.zero.any():
            # The largest integer shows whether the range was reduced.
            scale = np.maximum(-low, high) / max(np.abs(stored).max(), 1)
            grid = Grid(np.where(scale > 0, scale, 1).astype(np.float32), 0 * scale, dtype)
        else:
            grid = _covering(low, high, dtype)
        _replace(editor, product.weight, grid.stored(was))
        _replace(editor, product.scale, grid.scale.ravel().astype(product.scale.array.dtype))
        if product.zero.name:
            _replace(editor, product.zero, grid.zero.ravel().astype(dtype))
        if product.weight.step is not product.step:
            editor.set_attribute(product.weight.step.op, "axis", product.axis)
        _rescale_bias(editor, product, (grid.scale / product.grid.scale).ravel())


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
    (ref, old), maker = stored, both.candidate.producer[stored[0]]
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
