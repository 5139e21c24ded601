"""The types and shapes that a model declares for its values."""

from collections.abc import Iterator

import numpy as np
import onnx

from onnxdbg._model import protos
from onnxdbg._model.values import (
    Value,
    declared_shape,
    describe,
    describe_type,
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


def without_annotations(model: onnx.ModelProto, names: set[str]) -> onnx.ModelProto:
    stripped = onnx.ModelProto()
    stripped.CopyFrom(model)
    for graph in _graphs(stripped):
        for value in graph.input:
            if value.name in names:
                tensor_type_in(value.type).tensor_type.ClearField("shape")
        for value in (*graph.value_info, *graph.output):
            if value.name in names and all(value.name != other.name for other in graph.input):
                value.ClearField("type")
    return stripped


def _graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for node in protos.all_nodes(model):
        yield from (graph for _, graph in protos.subgraphs(node))
