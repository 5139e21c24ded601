"""The types and shapes that a model declares for its values."""

from collections.abc import Mapping

import numpy as np
import onnx

from onnxdbg._model.editing import Editor, Scope, remove_named, scopes
from onnxdbg._model.values import (
    Value,
    declared_shape,
    describe,
    describe_type,
    element_dtype,
    onnx_dtype,
    tensor_type_in,
)


def contradiction(declared: onnx.TypeProto | None, value: Value, symbols: dict[str, int]) -> str:
    if declared is not None and isinstance(value, list):
        element = declared.sequence_type.elem_type
        texts = (contradiction(element, item, {}) for item in value)
        return next((f"has an element that {text}" for text in texts if text), "")
    if (
        declared is None
        or not isinstance(value, np.ndarray)
        or not declared.HasField("tensor_type")
    ):
        return ""
    text = f"is annotated as {describe_type(declared)} but is {describe(value)}"
    shape = declared_shape(declared)
    if declared.tensor_type.elem_type not in (0, onnx_dtype(value.dtype)):
        return text
    if shape is None:
        return ""
    if len(shape) != value.ndim:
        return text
    for size, actual in zip(shape, value.shape, strict=True):
        if isinstance(size, str) and symbols.setdefault(size, actual) != actual:
            return f"{text}, while {size} is {symbols[size]} elsewhere"
        if isinstance(size, int) and size != actual:
            return text
    return ""


def corrected(declared: onnx.TypeProto, value: Value, symbols: dict[str, int]) -> onnx.TypeProto:
    """With the value's element type, and with the axes that it contradicts left open."""
    result = onnx.TypeProto()
    result.CopyFrom(declared)
    tensor, shape = tensor_type_in(result).tensor_type, declared_shape(declared)
    tensor.elem_type = onnx_dtype(element_dtype(value))
    if shape is None or not isinstance(value, np.ndarray):
        tensor.ClearField("shape")
    elif len(shape) != value.ndim:
        del tensor.shape.dim[:]
        tensor.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in value.shape)
    else:
        for dim, size, actual in zip(tensor.shape.dim, shape, value.shape, strict=True):
            if (symbols.get(size) if isinstance(size, str) else size) not in (None, actual):
                dim.ClearField("value")
    return result


def retract(scope: Scope, types: Mapping[str, onnx.TypeProto]) -> None:
    """Removes the annotations of these values. An input or an output needs one, and gets this."""
    remove_named(scope.value_info, set(types))
    for value in (*scope.input, *scope.output):
        if not isinstance(value, str) and value.name in types:
            value.type.CopyFrom(types[value.name])


def without_shapes(editor: Editor) -> None:
    """Of the shapes, only those of bodies' inputs stay, which a runtime needs."""
    for scope in scopes(editor.proto):
        del scope.value_info[:]
        inputs = scope.input if scope is editor.proto.graph else ()
        for value in (*inputs, *scope.output):
            if not isinstance(value, str) and value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
