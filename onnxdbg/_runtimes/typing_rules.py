"""Holds reference kernels to the element types of their schema, which numpy does not know of."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from onnxdbg._errors import quoted
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Value, dtype_name, onnx_dtype

_HALF = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
# These look at the type itself, or define their own precision.
_TYPE_SENSITIVE = {
    *("BitCast", "Cast", "CastLike", "DequantizeLinear", "QuantizeLinear", "EyeLike"),
    *("Bernoulli", "RandomNormalLike", "RandomUniformLike", "Multinomial", "Range"),
    *("Clip", "Softmax"),
}


class TypingRules:
    """Computes float16 and bfloat16 in float32 and rounds once: more accurate, and far faster."""

    def __init__(self, op: Op) -> None:
        schema = op.schema
        self._inputs = type_parameters(schema.inputs, len(op.inputs)) if schema else []
        self._outputs = type_parameters(schema.outputs, len(op.outputs)) if schema else []
        self._widens = not (
            op.domain or op.op_type in _TYPE_SENSITIVE or op.op_type in operators.DATA_MOVEMENT
        )
        given = {
            parameter for parameter, name in zip(self._inputs, op.inputs, strict=False) if name
        }
        for formal in schema.outputs[: len(op.outputs)] if schema else ():
            # The kernel chooses this output's type by its inputs', so it must see the real ones.
            if formal.type_str not in given and "tensor(float16)" in formal.types:
                self._widens = False

    def bind(self, names: Sequence[str], inputs: Sequence[Value]) -> dict[str, np.dtype[Any]]:
        """The type of each type parameter. Inputs that share one must agree."""
        bound: dict[str, np.dtype[Any]] = {}
        for position, (parameter, value) in enumerate(zip(self._inputs, inputs, strict=False)):
            if not (parameter and isinstance(value, np.ndarray)):
                continue
            if bound.setdefault(parameter, value.dtype) != value.dtype:
                first, name = names[self._inputs.index(parameter)], names[position]
                raise TypeError(
                    f"{quoted(first)} is {dtype_name(bound[parameter])} and {quoted(name)} is "
                    f"{dtype_name(value.dtype)}, but they must have the same type"
                )
        return bound

    def widen(self, inputs: Sequence[Value]) -> Sequence[Value]:
        if not self._widens:
            return inputs
        return [
            value.astype(np.float32)
            if isinstance(value, np.ndarray) and value.dtype in _HALF
            else value
            for value in inputs
        ]

    def narrow(self, outputs: Sequence[Any], bound: dict[str, np.dtype[Any]]) -> list[Value]:
        narrowed = list(outputs)
        for position, (parameter, value) in enumerate(zip(self._outputs, outputs, strict=False)):
            if parameter in bound and isinstance(value, np.ndarray | np.generic):
                narrowed[position] = np.asarray(value).astype(bound[parameter], copy=False)
        return narrowed


def type_parameters(formals: Sequence[onnx.defs.OpSchema.FormalParameter], count: int) -> list[str]:
    """The type parameter of each actual input or output; empty where types may be mixed."""
    names = [formal.type_str if formal.is_homogeneous else "" for formal in formals]
    return names + names[-1:] * (count - len(names))


def forbidden_type(op: Op, inputs: Sequence[Value]) -> tuple[str, np.dtype[Any]] | None:
    """The first input tensor whose element type the schema does not allow."""
    formals = op.schema.inputs if op.schema else []
    for position, (name, value) in enumerate(zip(op.inputs, inputs, strict=True)):
        if formals and isinstance(value, np.ndarray):
            element = onnx.TensorProto.DataType.Name(onnx_dtype(value.dtype)).lower()
            allowed = formals[min(position, len(formals) - 1)].types
            if not any(f"tensor({element})" in one for one in allowed):
                return name, value.dtype
    return None
