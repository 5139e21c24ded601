"""Inputs whose element types the schema does not allow."""

from collections.abc import Sequence

import numpy as np
import onnx

from onnxdbg._analysis.explain.invalid.breach import DType, WrongType
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.graph import Op
from onnxdbg._model.values import dtype_name, numpy_dtype
from onnxdbg._runtimes.typing_rules import TypingRules, forbidden_type, type_parameters

_TYPES_LISTED = 6
# The types that people use, first.
_USUAL = ("float32", "int64", "float16", "float64", "int32", "bool", "uint8", "int8")


def wrong_type(step: StepRecord) -> WrongType | None:
    op = step.op
    values = [step.input_values[name] if name else None for name in op.inputs]
    groups = type_groups(step)
    try:
        TypingRules(op).bind(op.inputs, values)
    except TypeError as error:
        mixed = next(g for g in groups if len({np.asarray(values[n]).dtype for n in g}) > 1)
        return WrongType(step, str(error), mixed, allowed_types(op, mixed[0]))
    if (forbidden := forbidden_type(op, values)) is None:
        return None
    name, dtype = forbidden
    group = next((g for g in groups if name in (op.inputs[n] for n in g)), [op.inputs.index(name)])
    allowed = allowed_types(op, group[0])
    text = f"{quoted(name)} is {dtype_name(dtype)}, which it does not take"
    return WrongType(
        step, f"{text}. It takes {either(allowed)}" if allowed else text, group, allowed
    )


def type_groups(step: StepRecord) -> list[list[int]]:
    """The positions of the input tensors, grouped by the type parameter that they share."""
    op, groups = step.op, dict[str | int, list[int]]()
    parameters = type_parameters(op.schema.inputs, len(op.inputs)) if op.schema else []
    for position, (name, parameter) in enumerate(zip(op.inputs, parameters, strict=False)):
        if name and isinstance(step.input_values[name], np.ndarray):
            groups.setdefault(parameter or position, []).append(position)
    return list(groups.values())


def outputs_typed_by(op: Op, position: int) -> list[str]:
    """The outputs that have the same type as the input at `position`."""
    if op.schema is None or not op.schema.inputs:
        return []
    parameter = type_parameters(op.schema.inputs, len(op.inputs))[position]
    pairs = zip(op.outputs, type_parameters(op.schema.outputs, len(op.outputs)), strict=False)
    return [name for name, other in pairs if name and parameter and other == parameter]


def allowed_types(op: Op, position: int) -> list[DType]:
    formals = op.schema.inputs if op.schema else []
    names = formals[min(position, len(formals) - 1)].types if formals else ()
    elements = (name[7:-1].upper() for name in names if name.startswith("tensor("))
    dtypes = [numpy_dtype(onnx.TensorProto.DataType.Value(element)) for element in elements]
    return sorted(dtypes, key=lambda one: ((*_USUAL, one.name).index(one.name), one.name))


def either(dtypes: Sequence[DType]) -> str:
    *first, last = map(dtype_name, dtypes[:_TYPES_LISTED])
    if dtypes[_TYPES_LISTED:]:
        first, last = [*first, last], "others"
    return f"{', '.join(first)} or {last}" if first else last
