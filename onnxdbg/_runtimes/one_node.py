"""Wraps one node in a model of its own, for a runtime that runs only models."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from onnxdbg._model import protos
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Ref, onnx_dtype, type_of

# Runtimes refuse an opset newer than they know, even for operators that have not changed since.
_WIDELY_KNOWN_OPSET = 21
_IR_VERSION = 10
_LARGEST_EMBEDDED_BYTES = 4096


@dataclass(frozen=True)
class OneNodeModel:
    """`weights` are placeholders in `serialised`, to be handed to the runtime beside it."""

    serialised: bytes
    weights: dict[str, Ref]
    feeds: dict[str, Ref]

    def with_weights(self) -> bytes:
        model = onnx.load_model_from_string(self.serialised)
        for tensor in model.graph.initializer:
            if tensor.name in self.weights:
                array = np.asarray(self.weights[tensor.name].get())
                tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        return model.SerializeToString()


def one_node_model(op: Op, values: Mapping[str, Ref]) -> OneNodeModel:
    model = onnx.ModelProto(ir_version=_IR_VERSION)
    graph = model.graph
    graph.name = "node"
    node = graph.node.add()
    node.CopyFrom(op.proto)
    node.domain = op.domain
    names = {name: name for name in op.reads}
    if not op.roles:
        # Without their names, like nodes make the same model and can share a session.
        names = {name: f"in{position}" for position, name in enumerate(op.reads)}
        node.input[:] = [names.get(name, "") for name in op.inputs]
        node.output[:] = [name and f"out{position}" for position, name in enumerate(op.outputs)]
        for field in ("name", "doc_string", "metadata_props"):
            node.ClearField(field)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    if op.is_standard("Constant"):
        # A sparse constant is made dense only when a node reads it.
        node.output[0] = "constant"
        graph.node.append(onnx.helper.make_node("Identity", ["constant"], ["out0"]))

    weights, feeds = {}, {}
    for original, name in names.items():
        ref = values[original]
        value = ref.get()
        # Weights stay constant: kernels prepack those, and then match the whole model bit for bit.
        if not (ref.constant and isinstance(value, np.ndarray)):
            graph.input.append(onnx.helper.make_value_info(name, _input_type(op, original, ref)))
            feeds[name] = ref
        elif value.nbytes <= _LARGEST_EMBEDDED_BYTES or not _can_be_borrowed(value):
            graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        else:
            graph.initializer.append(_placeholder(name, value))
            weights[name] = ref
    if op.roles:
        model.functions.extend(op.graph.model.proto.functions)
    for domain, version in _opsets(op).items():
        model.opset_import.add(domain=domain, version=version)
    return OneNodeModel(model.SerializeToString(), weights, feeds)


def _can_be_borrowed(value: Array) -> bool:
    """onnxruntime reads a weight in place only from one of numpy's own numeric types."""
    return value.dtype.isbuiltin != 2 and value.dtype.kind != "O"


def _input_type(op: Op, name: str, ref: Ref) -> onnx.TypeProto:
    value = ref.get()
    declared = op.graph.annotations.get(name)
    if declared is not None and (value is None or isinstance(value, dict)):
        return declared
    live = type_of(value)
    optional = op.is_standard("OptionalGetElement", "OptionalHasElement") or (
        declared is not None and declared.HasField("optional_type")
    )
    return onnx.helper.make_optional_type_proto(live) if optional and value is not None else live


def _placeholder(name: str, value: Array) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, dims=value.shape, data_type=onnx_dtype(value.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="in-memory")
    return tensor


def _opsets(op: Op) -> dict[str, int]:
    opsets = {"": _WIDELY_KNOWN_OPSET, **op.graph.opsets}
    if op.roles:
        for function in op.graph.model.proto.functions:
            opsets = protos.opsets_of(function) | opsets
        return opsets
    needed = {domain: opsets[domain] for domain in ("", op.domain) if domain in opsets}
    oldest = op.schema.since_version if op.schema and not op.domain else 0
    needed[""] = max(oldest, min(needed[""], _WIDELY_KNOWN_OPSET))
    return needed
