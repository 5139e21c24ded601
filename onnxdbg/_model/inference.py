"""Types that a file leaves out, from onnx's shape inference."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnxdbg._model.graph import Graph, Model, Op
from onnxdbg._model.values import Ref, declared_shape, numpy_dtype, onnx_dtype, type_of

# Inference reads the contents of small tensors only, so larger ones are not copied.
LARGEST_SHAPE_TENSOR = 64


def with_inferred_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model as it is, where it is too malformed to infer anything."""
    try:
        return onnx.shape_inference.infer_shapes(model)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return model


def output_types(op: Op, values: Mapping[str, Ref]) -> dict[str, onnx.TypeProto]:
    """What a node would give on these values. Nothing, where that cannot be told or it is wrong."""
    try:
        return _infer_node(op, values)
    except Exception:  # its C++ raises many kinds for a malformed node, which the kernel reports
        return {}


def inference_error(op: Op, values: Mapping[str, Ref]) -> str | None:
    """What onnx says against a node on these values."""
    try:
        _infer_node(op, values)
    except onnx.shape_inference.InferenceError as error:
        return str(error).splitlines()[0].rpartition("InferenceError] ")[2]
    except Exception:  # which is no verdict on the node
        return None
    return None


def _infer_node(op: Op, values: Mapping[str, Ref]) -> dict[str, onnx.TypeProto]:
    live = {name: values[name].get() for name in op.inputs if name}
    if op.schema is None:
        return {}
    return onnx.shape_inference.infer_node_outputs(
        op.schema,
        op.proto,
        {name: type_of(value) for name, value in live.items()},
        {
            name: onnx.numpy_helper.from_array(value)
            for name, value in live.items()
            if isinstance(value, np.ndarray) and value.size <= LARGEST_SHAPE_TENSOR
        },
        opset_imports=_imports(op.graph),
    )


def element_types_in(body: Graph, given: Mapping[str, np.dtype[Any]]) -> dict[str, np.dtype[Any]]:
    """Of the body's tensors, as its nodes make them from those given, whatever it declares."""
    codes = {info.name: info.type.tensor_type.elem_type for info in body.proto.input}
    codes |= {tensor.name: tensor.data_type for tensor in body.proto.initializer}
    codes |= {name: onnx_dtype(dtype) for name, dtype in given.items()}
    make_info = onnx.helper.make_tensor_value_info
    inputs = [make_info(name, code, None) for name, code in codes.items() if code]
    graph = onnx.helper.make_graph(body.proto.node, "body", inputs, [])
    functions = body.model.proto.functions
    model = onnx.helper.make_model(graph, opset_imports=_imports(body), functions=functions)
    inferred = with_inferred_types(model).graph.value_info
    codes |= {info.name: info.type.tensor_type.elem_type for info in inferred}
    return {name: numpy_dtype(code) for name, code in codes.items() if code}


def body_output_type(
    body: Graph, position: int, arguments: Sequence[Ref], captured: Mapping[str, Ref]
) -> onnx.TypeProto:
    """The type that a body's output would have on values like these."""
    declared = body.proto.output[position].type
    shape = declared_shape(declared)
    if shape is not None and all(isinstance(size, int) for size in shape):
        return declared
    live = {**captured, **dict(zip(body.inputs, arguments, strict=False))}
    if body.outputs[position] in live and body.outputs[position] not in body.producers:
        return type_of(live[body.outputs[position]].get())
    model = onnx.helper.make_model(
        body.proto,
        opset_imports=_imports(body),
        functions=body.model.proto.functions,
    )
    del model.graph.input[:]
    model.graph.input.extend(
        onnx.helper.make_value_info(name, type_of(ref.get())) for name, ref in live.items()
    )
    return with_inferred_types(model).graph.output[position].type


def static_types(model: Model) -> dict[str, onnx.TypeProto]:
    """What a runtime knows of the main graph's values before it runs: declared, or inferred."""
    source = model.proto
    light = onnx.ModelProto(
        ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions
    )
    for field in ("node", "input", "output", "value_info"):
        getattr(light.graph, field).extend(getattr(source.graph, field))
    for tensor in source.graph.initializer:
        if math.prod(tensor.dims) <= LARGEST_SHAPE_TENSOR and not tensor.external_data:
            light.graph.initializer.append(tensor)
        elif tensor.name not in model.graph.inputs:
            info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            light.graph.input.append(info)
    inferred = with_inferred_types(light).graph.value_info
    return {value.name: value.type for value in inferred} | dict(model.graph.annotations)


def _imports(graph: Graph) -> list[onnx.OperatorSetIdProto]:
    return [onnx.helper.make_opsetid(*opset) for opset in graph.opsets.items()]
