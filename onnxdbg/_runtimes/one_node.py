"""Wraps one node in a model of its own, for a runtime that runs only models."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np
import onnx

from onnxdbg._model import operators, protos
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Ref, is_from_ml_dtypes, is_small, type_of

# Runtimes refuse an opset newer than they know, even for operators that have not changed since.
_WIDELY_KNOWN_OPSET = 21
_IR_VERSION = 10
_LARGEST_EMBEDDED_BYTES = 4096


class OneNodeModel:
    """`key` is equal for nodes that can share a session. It costs far less than the model."""

    def __init__(self, op: Op, values: Mapping[str, Ref], *, on_cpu: bool = False) -> None:
        self.op, self.on_cpu = op, on_cpu
        self.feeds: dict[str, Ref] = {}
        self.weights: dict[str, Ref] = {}
        self.weight_bytes = 0
        self._embedded: dict[str, Array] = {}
        # Without their names, like nodes make the same model.
        self._keeps_names = bool(op.roles) or op.op_type == "EPContext"
        self._names = {n: n if self._keeps_names else f"in{at}" for at, n in enumerate(op.reads)}
        self._values = values
        # A session keeps the state of its generator.
        seeded = operators.is_random(op, values) and "seed" in op.attributes
        self.key = (
            op if seeded or self._keeps_names else op.signature,
            on_cpu,
            *map(self._sort, op.reads),
        )

    @property
    def small_question(self) -> Hashable:
        """All that decides a standard node's result, where that is little. Otherwise None."""
        op = self.op
        if self.weights or op.roles or op.domain or operators.is_random(op, self._values):
            return None
        feeds = [ref.get() for ref in self.feeds.values()]
        small = [feed.tobytes() for feed in feeds if is_small(feed)]
        return (self.key, *small) if len(small) == len(feeds) else None

    def serialised(self, initializer: Callable[[Array, str], onnx.TensorProto]) -> bytes:
        """`initializer` makes the tensor for each of `weights`."""
        op = self.op
        model = onnx.ModelProto(ir_version=_IR_VERSION)
        graph = model.graph
        graph.name = "node"
        node = graph.node.add()
        node.CopyFrom(op.proto)
        node.domain = op.domain
        if self._keeps_names:
            model.functions.extend(op.graph.model.proto.functions)
        else:
            node.input[:] = [self._names.get(name, "") for name in op.inputs]
            node.output[:] = [name and f"out{place}" for place, name in enumerate(op.outputs)]
            for field in ("name", "doc_string", "metadata_props"):
                node.ClearField(field)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        if op.op_type == "EPContext":
            # Nothing can infer the types of compiled code, so the declared ones are needed.
            for output, name in zip(graph.output, filter(None, op.outputs), strict=True):
                output.type.CopyFrom(op.graph.annotations.get(name, onnx.TypeProto()))
        if op.is_standard("Constant"):
            # A sparse constant is made dense only when a node reads it.
            node.output[0] = "constant"
            graph.node.append(onnx.helper.make_node("Identity", ["constant"], ["out0"]))
        for original, name in self._names.items():
            ref = self._values[original]
            if name in self.feeds:
                graph.input.add(name=name, type=_input_type(op, original, ref))
            elif name in self.weights:
                graph.initializer.append(initializer(np.asarray(ref.get()), name))
            else:
                graph.initializer.append(onnx.numpy_helper.from_array(self._embedded[name], name))
        for domain, version in _opsets(op).items():
            model.opset_import.add(domain=domain, version=version)
        return model.SerializeToString()

    def _sort(self, original: str) -> Hashable:
        """Makes an input a feed, a weight or part of the model, and gives its part of the key."""
        op, name, ref = self.op, self._names[original], self._values[original]
        value = ref.get()
        if not isinstance(value, np.ndarray):
            self.feeds[name] = ref
            return _input_type(op, original, ref).SerializeToString()
        # Weights stay constant: kernels prepack those, and then match the whole model bit for bit.
        only_read = op.op_type in operators.DATA_MOVEMENT and value.nbytes > _LARGEST_EMBEDDED_BYTES
        if only_read or not ref.constant:
            self.feeds[name] = ref
            return value.dtype, value.shape, _is_optional(op, original)
        if not _can_be_borrowed(value):
            self._embedded[name] = value
            return ref
        if value.nbytes <= _LARGEST_EMBEDDED_BYTES:
            self._embedded[name] = value
            return value.dtype, value.shape, value.tobytes()
        self.weights[name] = ref
        self.weight_bytes += value.nbytes
        return ref


def _can_be_borrowed(value: Array) -> bool:
    """onnxruntime reads a weight in place only from one of numpy's own numeric types."""
    return not is_from_ml_dtypes(value.dtype) and value.dtype.kind != "O"


def _input_type(op: Op, name: str, ref: Ref) -> onnx.TypeProto:
    value = ref.get()
    declared = op.graph.annotations.get(name)
    if declared is not None and (value is None or isinstance(value, dict)):
        return declared
    live = type_of(value)
    optional = value is not None and _is_optional(op, name)
    return onnx.helper.make_optional_type_proto(live) if optional else live


def _is_optional(op: Op, name: str) -> bool:
    declared = op.graph.annotations.get(name)
    return op.is_standard("OptionalGetElement", "OptionalHasElement") or (
        declared is not None and declared.HasField("optional_type")
    )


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
