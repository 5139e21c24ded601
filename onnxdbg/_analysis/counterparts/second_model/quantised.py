"""Reads integers as the real numbers that they stand for."""

import numpy as np

from onnxdbg._analysis.counterparts.second_model.flow import Flow, input_at
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.grid import Grid
from onnxdbg._model.values import Array, Ref, Value, element_dtype, frozen, is_float, is_integer

ACCUMULATING = ("MatMulInteger", "ConvInteger")
QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
# The position of the result's scale among the inputs. For other QLinear operators it is last but 1.
_RESULT_SCALE = {"QuantizeLinear": 1, "QLinearConv": 6, "QGemm": 7, "QLinearConcat": 0}


def works_on_grids(step: StepRecord) -> bool:
    return _works_on_grids(step.node.op_type)


def _works_on_grids(op_type: str) -> bool:
    return op_type in QUANTISERS or op_type == "QGemm" or op_type.startswith("QLinear")


def is_quantised(step: StepRecord) -> bool:
    return is_quantised_type(step.node.op_type)


def is_quantised_type(op_type: str) -> bool:
    marks = ("Integer", "Quantize", "NBits", "Bnb4", "QAttention", "QEmbed")
    return _works_on_grids(op_type) or any(mark in op_type for mark in marks)


def grid_of(flow: Flow, ref: Ref) -> Grid | None:
    """From the node that made the integers, or else from one that reads them."""
    value = ref.get()
    if not isinstance(value, np.ndarray) or not is_integer(value.dtype) or value.itemsize > 4:
        return None
    maker = flow.producer.get(ref)
    if maker is not None and maker.node.op_type == "DynamicQuantizeLinear":
        stored, *parameters = maker.outputs.values()
        if ref is stored and len(parameters) == 2:
            scale, zero = (np.asarray(one.get(), np.float32) for one in parameters)
            return Grid(scale, zero, value.dtype)
    if maker is not None and works_on_grids(maker):
        position = _RESULT_SCALE.get(maker.node.op_type, len(maker.op.inputs) - 2)
        return _grid(maker, position, value)
    for reader in filter(works_on_grids, flow.consumers.get(ref, ())):
        places = range(len(reader.node.op.inputs))
        position = next(place for place in places if input_at(reader, place) is ref)
        before = input_at(reader, position - 1) if position else None
        is_zero_point = before is not None and is_float(element_dtype(before.get()))
        if not is_zero_point and (grid := _grid(reader, position + 1, value)):
            return grid
    while maker is not None and maker.node.op_type in operators.EXACT - {"Cast"}:
        source = next(
            (r for r in flow.sources(maker) if element_dtype(r.get()) == value.dtype), None
        )
        maker = flow.producer.get(source) if source else None
        if source and maker and works_on_grids(maker):
            grid = grid_of(flow, source)
            return grid if grid and grid.scale.size == 1 else None
    return None


def _grid(step: StepRecord, position: int, value: Array) -> Grid | None:
    scale_ref, zero_ref = input_at(step, position), input_at(step, position + 1)
    scale = np.asarray(scale_ref.get() if scale_ref else 0)
    if not is_float(scale.dtype):
        return None
    zero = np.asarray(zero_ref.get() if zero_ref else 0)
    shape = [1] * value.ndim
    if scale.size > 1:
        if step.node.op_type in QUANTISERS:
            axis = step.node.attributes.get("axis", 1)
        else:
            by_rows = step.node.op_type == "QLinearConv" or step.node.attributes.get("transB")
            axis = 0 if by_rows else -1
        if scale.ndim != 1 or not -value.ndim <= axis < value.ndim:
            return None
        shape[axis] = scale.size
        if value.shape[axis] != scale.size:
            return None
    # A bias may be followed by the result's scale, whose zero point has another type.
    if zero.size not in (1, scale.size) or (zero_ref and zero.dtype != value.dtype):
        return None
    zero = np.broadcast_to(zero.astype(np.float32).ravel(), scale.size).reshape(shape)
    return Grid(scale.astype(np.float32).reshape(shape), zero, value.dtype)


def real_value(flow: Flow, ref: Ref, stand_in: Ref | None = None) -> Value:
    """The value, or what stands in for it, dequantised if it is quantised."""
    value, grid = (stand_in or ref).get(), grid_of(flow, ref)
    return frozen(grid.real(value)) if grid and isinstance(value, np.ndarray) else value


def real_ref(flow: Flow, ref: Ref) -> Ref:
    value = real_value(flow, ref)
    return ref if value is ref.get() else Ref(value)


def stored_as(flow: Flow, ref: Ref, real: Value) -> Value:
    """`real` in the form in which the model holds `ref`."""
    like = ref.get()
    if isinstance(real, list) and real:
        return [_cast(element, element_dtype(like)) for element in real]
    if not (isinstance(real, np.ndarray) and isinstance(like, np.ndarray)):
        return real
    grid = grid_of(flow, ref)
    with np.errstate(all="ignore"):
        return frozen(grid.stored(real)) if grid else _cast(real, like.dtype)


def _cast(value: Value, dtype: np.dtype[np.generic]) -> Value:
    return frozen(value.astype(dtype, copy=False)) if isinstance(value, np.ndarray) else value


def is_internal(flow: Flow, ref: Ref) -> bool:
    """Whether the value lies inside a quantised operation, and so has no counterpart."""
    maker = flow.producer.get(ref)
    if maker is None or ref in flow.outputs.values():
        return False
    if maker.node.op_type == "QuantizeLinear":
        return all(s.node.op_type == "DequantizeLinear" for s in flow.consumers.get(ref, ()))
    if maker.node.op_type == "DynamicQuantizeLinear" or accumulator_of(flow, ref):
        return True
    # The product of a dynamic scale and a weight's.
    makers = [flow.producer.get(source) for source in flow.sources(maker)]
    return maker.node.op_type == "Mul" and [m and m.node.op_type for m in makers] == [
        "DynamicQuantizeLinear"
    ]


def accumulator_of(flow: Flow, ref: Ref) -> StepRecord | None:
    """The integer product whose sums these are, before they are scaled."""
    maker = flow.producer.get(ref)
    if maker is None or maker.node.op_type in ACCUMULATING:
        return maker
    first = input_at(maker, 0)
    if maker.node.op_type in ("Cast", "Add") and first and element_dtype(first.get()) == np.int32:
        return accumulator_of(flow, first)
    return None
