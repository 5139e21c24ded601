"""Guesses the sizes that a model was exported with, from the node that fails."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.explain.provenance import Provenance
from onnxdbg._analysis.remedies.baked.earlier_shapes import shape_of
from onnxdbg._analysis.remedies.baked.reshapes import Shape, is_plain
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.remedies.size_trials import SizeFault, sizes_that_would_fit
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.dimensions import Dimension, Sizes
from onnxdbg._model.graph import Op

_MOST_GUESSES = 60
_MOST_EARLIER = 20


def export_sizes(fault: Fault, found: SizeFault) -> Iterator[Sizes]:
    """The sizes that the export may have had, the likeliest first."""
    step, misfit = fault.step, fault.misfit
    if step is None or misfit is None:
        return
    if declared := {one: one.declared for one in found.dimensions if one.declared is not None}:
        yield declared
        return
    if step.op.is_standard("Reshape") and step.op.inputs[1:] and misfit.sides:
        yield from stated_sizes(fault, found)
        yield from _square(step, found, misfit.sides[1])
    numbers = [
        int(value.shape[at] if isinstance(at, int) else value[at])
        for (name, at), origin in zip(misfit.parts, found.origins, strict=True)
        if origin and origin.constant
        for value in [np.asarray(step.input_values[name])]
    ]
    numbers += [origin.trips for origin in found.origins if origin and origin.trips]
    tables = [np.shape(np.asarray(r.get())) for r in step.inputs.values() if r.constant]
    heights = [shape[-2] for shape in tables if shape[1:] and shape[-2] > 1]
    spelt = [number for number in dict.fromkeys(numbers) if number > 0]
    suspects = sorted(found.suspects[:3], key=found.dimensions.index)
    options = [[one.size, *sizes_that_would_fit(fault, one), *spelt] for one in suspects]
    guesses = [
        dict(zip(suspects, g, strict=True)) for g in dict.fromkeys(itertools.product(*options))
    ]
    guesses.sort(key=partial(_unlikeliness, misfit.sides, numbers))
    if free := _left_free(step, found):
        guesses.sort(key=lambda guess: guess.get(free, free.size) != free.size)
    for guess in guesses[:_MOST_GUESSES]:
        changed = {one: size for one, size in guess.items() if size != one.size}
        yield changed
        # Also try changing dimensions that this node does not see: the other side of an image,
        # or a mask's length.
        for one, size in list(changed.items())[:1]:
            rest = [
                d
                for d in found.dimensions
                if d not in guess and d.places[0][1] and one.places[0][1]
            ]
            for other in dict.fromkeys([size, *heights]) if rest else ():
                yield changed | dict.fromkeys(rest, other)
    if len(suspects) == 2 and misfit.sides and all(misfit.sides):
        area = suspects[0].size * suspects[1].size * misfit.sides[1] // misfit.sides[0]
        yield dict.fromkeys(suspects, math.isqrt(area))


def stated_sizes(fault: Fault, found: SizeFault) -> Iterator[Sizes]:
    """The sizes that the model's own shapes point to, where a Reshape fails."""
    step, sides = fault.step, fault.misfit and fault.misfit.sides
    if step and sides and step.op.is_standard("Reshape") and step.op.inputs[1:]:
        yield from _from_shapes(step, found, sides[1])
        yield from _from_earlier_values(fault, step, found, sides[1])


def is_credible(fault: Fault, found: SizeFault, sizes: Sizes, run: Run) -> bool:
    """Whether the failing Reshape fits by more than chance in `run`, which had these sizes."""
    step = fault.step and run.by_address.get(fault.step.node.address)
    if not (step and step.outputs):
        return False
    data, result = step.input_values[step.op.inputs[0]], step.output_values[step.op.outputs[0]]
    shapes = np.asarray(data).shape, np.asarray(result).shape
    return is_plain(*shapes) or sizes in stated_sizes(fault, found)


def _left_free(step: StepRecord, found: SizeFault) -> Dimension | None:
    """The dimension in whose place a Reshape has -1, and which it therefore does not fix."""
    if not (step.op.is_standard("Reshape") and step.op.inputs[1:]):
        return None
    data, target = (np.asarray(step.input_values[name]) for name in step.op.inputs)
    places = zip(target.ravel()[: data.ndim], found.origins, strict=False)
    return next((found.dimension_of(origin) for entry, origin in places if entry == -1), None)


def _unlikeliness(
    sides: tuple[int, int] | None, numbers: Sequence[int], guess: Sizes
) -> tuple[object, ...]:
    then, now = math.prod(guess.values()), math.prod(one.size for one in guess)
    balances = sides is None or any(a * then == b * now for a, b in (sides, sides[::-1]))
    remaining = iter(numbers)
    in_order = sum(size in remaining for size in guess.values() if size in numbers)
    changed = [size for one, size in guess.items() if size != one.size]
    return not balances, -in_order, 1 in changed, len(changed)


def _from_shapes(step: StepRecord, found: SizeFault, total: int) -> Iterator[Sizes]:
    """The sizes at which a failing Reshape's data has a shape that the model itself states."""
    data, target = (np.asarray(step.input_values[name]) for name in step.op.inputs)
    origins = zip(range(data.ndim), found.origins, strict=False)
    dimensions = {axis: one for axis, origin in origins if (one := found.dimension_of(origin))}
    # The open axes may keep their places, as when heads are split off. Or a later Reshape undoes
    # this one, as after flattening an image.
    own = target.tolist()
    kept = [own[n] if n in dimensions and n < len(own) else s for n, s in enumerate(data.shape)]
    for shape in (kept, *_later_shapes(step.op)):
        if len(shape) != data.ndim or shape == own or min(shape) < 1 or math.prod(shape) != total:
            continue
        changed = [n for n, size in enumerate(data.shape) if shape[n] != size]
        # Only a batch is commonly 1.
        if not all(n in dimensions for n in changed) or any(
            shape[n] == 1 and dimensions[n].places[0][1] for n in changed
        ):
            continue
        yield from _input_sizes({dimensions[n]: (data.shape[n], shape[n]) for n in changed})


def _from_earlier_values(
    fault: Fault, step: StepRecord, found: SizeFault, total: int
) -> Iterator[Sizes]:
    """The sizes at which a failing Reshape's target repeats the open axes of an earlier value.

    So it is in `view(b, c, h, w)`, where many other sizes give the same number of elements.
    """
    data, target = (np.asarray(step.input_values[name]) for name in step.op.inputs)
    own, run = target.tolist(), fault.nodes.run
    follow = Provenance(run).follow
    made = [pair for one in run.steps for pair in one.outputs.items()]
    by_shape = {shape_of(ref): (name, ref) for name, ref in [*run.inputs.items(), *made]}
    for shape, (name, ref) in list(by_shape.items())[: -_MOST_EARLIER - 1 : -1]:
        axes = {n: found.dimension_of(follow(name, ref, n)) for n in range(len(shape))}
        opened = {one: n for n, one in axes.items() if one}
        batch = {one: (shape[0], own[0]) for one, n in opened.items() if n == 0}
        sides = {one: n for one, n in opened.items() if n}
        last = len(own) - len(sides)
        for start in sorted(range(1, last + 1), key=lambda n: n != min(sides.values(), default=0)):
            entries = zip(sides.items(), own[start:], strict=False)
            pairs = batch | {one: (shape[n], entry) for (one, n), entry in entries}
            now, then = (math.prod(pair[n] for pair in pairs.values()) for n in (0, 1))
            if len(sides) > 1 and now and not data.size % now and data.size * then == total * now:
                yield from _input_sizes({one: (a, b) for one, (a, b) in pairs.items() if a != b})


def _square(step: StepRecord, found: SizeFault, total: int) -> Iterator[Sizes]:
    """The square image for which a failing Reshape's data has the elements that are asked for."""
    data, target = (np.asarray(step.input_values[name]) for name in step.op.inputs)
    pairs = zip(map(found.dimension_of, found.origins), data.shape, strict=False)
    opened = {one: size for one, size in pairs if one}
    sides = [one for one in opened if one.places[0][1]]
    if len(sides) != 2 or not data.size or not target.size:
        return
    batch = {one: int(target[0]) for one in opened if one not in sides}
    closed = data.size // math.prod(opened.values())
    area, rest = divmod(total, closed * max(math.prod(batch.values()), 1))
    if not rest and (side := math.isqrt(area)) ** 2 == area:
        then = batch | dict.fromkeys(sides, side)
        yield from _input_sizes(
            {one: (n, then[one]) for one, n in opened.items() if n != then[one]}
        )


def _input_sizes(axes: Mapping[Dimension, tuple[int, int]]) -> Iterator[Sizes]:
    """The sizes of dimensions, given the size of a later axis of each, now and at export."""
    strides = {one: max(round(one.size / max(now, 1)), 1) for one, (now, _) in axes.items()}
    yield {one: then * strides[one] for one, (_, then) in axes.items()}
    # Convolutions without padding remove a border.
    yield {one: one.size + (then - now) * strides[one] for one, (now, then) in axes.items()}


def _later_shapes(reshape: Op) -> Iterator[Shape]:
    graph = reshape.graph
    for op in graph.ops[reshape.index + 1 :]:
        name = op.inputs[-1] if op.is_standard("Reshape") else ""
        if (maker := graph.producers.get(name)) and maker.is_standard("Constant"):
            yield np.ravel(next(iter(maker.attributes.values()))).tolist()
        elif name in graph.initializers:
            yield np.ravel(np.asarray(graph.initializers[name].get())).tolist()
