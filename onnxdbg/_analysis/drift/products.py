"""Finds the weight, the scales and the bias of a quantised MatMul or Conv, in any of its forms."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.counterparts.second_model.alignment import family
from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.flow import Flow, input_at
from onnxdbg._analysis.counterparts.second_model.quantised import ACCUMULATING, is_quantised
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.grid import Grid
from onnxdbg._model.values import Array, is_float, is_integer

# Where the weight, its scale and its zero point lie among a node's inputs.
_PLACES = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (3, 4, 5)),
    "DynamicQuantizeMatMul": (1, 2, 3),
    "MatMulIntegerToFloat": (1, 3, 5),
    "DequantizeLinear": (0, 1, 2),
}
_BIAS = {"QLinearConv": 8, "QGemm": 6}


class Slot(NamedTuple):
    """One input of a node, which may be left out."""

    step: StepRecord
    position: int

    @property
    def name(self) -> str:
        return "".join(self.step.op.inputs[self.position : self.position + 1])

    @property
    def array(self) -> Array:
        ref = input_at(self.step, self.position)
        return np.asarray(ref.get() if ref else 0)


@dataclass(frozen=True)
class Product:
    """`was` is the weight of the baseline's `original`, `turned` if need be to lie as ours does.

    The result's channels are on `axis` of it. `bias` holds integers.
    """

    step: StepRecord
    original: StepRecord
    weight: Slot
    scale: Slot
    zero: Slot
    grid: Grid
    axis: int
    was: Array
    turned: bool
    bias: Slot | None
    input_scale: Slot | None

    @property
    def real(self) -> Array:
        return self.grid.real(self.weight.array)


def is_product(step: StepRecord) -> bool:
    return is_product_type(step.node.op_type)


def is_product_type(op_type: str) -> bool:
    return family(op_type) in ("MatMul", "Conv")


def product_of(both: BothModels, region: Match) -> Product | None:
    """None unless the region has one product, whose weight is on a grid without blocks."""
    flow = both.candidate
    ours, theirs = (list(filter(is_product, steps)) for steps in (region.steps, region.originals))
    if len(ours) != 1 or len(theirs) != 1 or is_quantised(theirs[0]):
        return None
    step, was = ours[0], Slot(theirs[0], 1).array
    if (slots := _weight_slots(flow, step)) is None:
        return None
    stored, scale, zero = (slot.array for slot in slots)
    by_rows = family(step.node.op_type) == "Conv" or step.node.attributes.get("transB")
    axis = 0 if by_rows else stored.ndim - 1
    if not (is_integer(stored.dtype) and is_float(was.dtype) and stored.ndim > 1):
        return None
    own_axis = slots[0].step.node.attributes.get("axis", 1) % stored.ndim
    if scale.size > 1 and slots[0].step is not step and own_axis != axis:
        return None
    if scale.ndim > 1 or not {scale.size, zero.size} <= {1, stored.shape[axis]}:
        return None
    shape = [-1 if n == axis else 1 for n in range(stored.ndim)]
    scale, zero = (array.astype(np.float32).reshape(shape) for array in (scale, zero))
    grid = Grid(scale, zero, stored.dtype)
    layouts = [(False, was), (True, was.T)][: 1 + (was.ndim == 2)]
    if not (fitting := [pair for pair in layouts if pair[1].shape == stored.shape]):
        return None
    turned, was = min(fitting, key=lambda pair: relative_error(grid.real(stored), pair[1]))
    return Product(step, theirs[0], *slots, grid, axis, was, turned, *_bias_and_scale(flow, step))


def _dequantiser(flow: Flow, step: StepRecord, position: int) -> StepRecord | None:
    ref = input_at(step, position)
    maker = flow.producer.get(ref) if ref else None
    return maker if maker and maker.node.op_type == "DequantizeLinear" else None


def _weight_slots(flow: Flow, step: StepRecord) -> tuple[Slot, Slot, Slot] | None:
    holder = step if is_quantised(step) else _dequantiser(flow, step, 1)
    if holder is None:
        return None
    if holder.node.op_type in _PLACES:
        weight, scale, zero = (Slot(holder, n) for n in _PLACES[holder.node.op_type])
    elif holder.node.op_type in ACCUMULATING and (factor := _dynamic_scale(flow, step)):
        weight, scale, zero = Slot(step, 1), factor, Slot(step, 3)
    else:
        return None
    return None if input_at(holder, weight.position) in flow.varying else (weight, scale, zero)


def _dynamic_scale(flow: Flow, step: StepRecord) -> Slot | None:
    """The sums are cast, and multiplied by the product of the input's scale and the weight's."""
    while step.node.op_type != "Mul":
        readers = flow.consumers.get(next(iter(step.outputs.values())), ())
        if len(readers) != 1 or readers[0].node.op_type not in ("Add", "Cast", "Mul"):
            return None
        step = readers[0]
    for maker in filter(None, map(flow.producer.get, step.inputs.values())):
        constants = [n for n in (0, 1) if input_at(maker, n) not in flow.varying]
        if maker.node.op_type == "Mul" and len(constants) == 1:
            return Slot(maker, constants[0])
    return None


def _bias_and_scale(flow: Flow, step: StepRecord) -> tuple[Slot | None, Slot | None]:
    if step.node.op_type in _BIAS:
        bias = Slot(step, _BIAS[step.node.op_type])
        return bias if bias.name else None, Slot(step, 1)
    data, biases = (None if is_quantised(step) else _dequantiser(flow, step, n) for n in (0, 2))
    return Slot(biases, 0) if biases else None, Slot(data, 1) if data else None
