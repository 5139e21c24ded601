"""A small index over raw protos. It checks nothing, since a debugger must open broken models."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import onnx

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model import protos
from onnxdbg._model.stamps import Stamps
from onnxdbg._model.values import Ref, Value, frozen, type_of
from onnxdbg._model.weights import read_sparse, read_tensor, tensor_bytes

# The role of a graph that is the body of a local function or of an operator's schema function.
FUNCTION = "function"
_LARGEST_SIGNATURE = 4096


class Model:
    """External data lies beside `path`. `file` is that path, if it is in ONNX's binary form."""

    def __init__(
        self,
        proto: onnx.ModelProto,
        path: Path | None = None,
        *,
        file: Path | None = None,
        name: str = "",
        sort: bool = False,
        sparse: Sequence[onnx.SparseTensorProto] = (),
    ) -> None:
        # Those at any depth. They are made dense when read, so a run checks their sizes first.
        self.sparse = sparse
        self.sort = sort
        self.proto = proto
        self.path = path
        self._file = file
        self.stamps = Stamps(path, proto.graph)
        self.name = name or (path.name if path else proto.graph.name or "model")
        self.functions = {
            (protos.normal_domain(function.domain), function.name, function.overload): function
            for function in proto.functions
        }
        self.graph = Graph(self, proto.graph, protos.opsets_of(proto))

    @property
    def file(self) -> Path | None:
        """What a runtime can load in place of `proto`."""
        return self._file if self.stamps.model_is_unchanged else None

    def read_weight(self, tensor: onnx.TensorProto) -> Value:
        self.stamps.require_same_weights(tensor)
        return read_tensor(tensor, self.path)

    def read_sparse(self, sparse: onnx.SparseTensorProto) -> Value:
        return read_sparse(sparse, self.path)

    @cached_property
    def weight_bytes(self) -> int:
        """About the size of the main graph's weights, which are not read for it."""
        return sum(map(tensor_bytes, self.proto.graph.initializer))

    def in_dependency_order(self) -> Model:
        """The same model and addresses, with nodes that run after those that they read from."""
        model = Model(
            self.proto, self.path, file=self.file, name=self.name, sort=True, sparse=self.sparse
        )
        model.stamps = self.stamps
        return model


class Graph:
    """The main graph, or a body. `owner` is the node that a body belongs to, `role` how."""

    def __init__(
        self,
        model: Model,
        proto: onnx.GraphProto,
        opsets: Mapping[str, int],
        owner: Op | None = None,
        role: str = "",
    ) -> None:
        self.model = model
        self.proto = proto
        self.opsets = opsets
        self.owner = owner
        self.role = role
        self.schemas: dict[tuple[str, str], onnx.defs.OpSchema | None] = {}
        # One object for each, which thousands of nodes may share.
        self.signatures: dict[Hashable, Hashable] = {}
        self.inputs = tuple(value.name for value in proto.input)
        self.outputs = tuple(value.name for value in proto.output)
        order = protos.dependency_order(proto.node) if model.sort else range(len(proto.node))
        self.ops = tuple(Op(self, index, number) for index, number in enumerate(order))
        self.producers = {name: op for op in reversed(self.ops) for name in op.outputs if name}
        self.initializers = {
            tensor.name: Ref.lazy(partial(model.read_weight, tensor), constant=True)
            for tensor in proto.initializer
        } | {
            sparse.values.name: Ref.lazy(partial(model.read_sparse, sparse), constant=True)
            for sparse in proto.sparse_initializer
        }

    @cached_property
    def numbered(self) -> Sequence[Op]:
        """The nodes in the order of the file, by which addresses count."""
        return sorted(self.ops, key=lambda op: op.number)

    @cached_property
    def consumers(self) -> Mapping[str, Sequence[Op]]:
        readers: dict[str, list[Op]] = {}
        for op in self.ops:
            for name in op.reads:
                readers.setdefault(name, []).append(op)
        return readers

    @cached_property
    def annotations(self) -> Mapping[str, onnx.TypeProto]:
        """The types that the file declares. They may be stale."""
        declared = (*self.proto.value_info, *self.proto.output, *self.proto.input)
        return {value.name: value.type for value in declared if value.type.WhichOneof("value")}


class Op:
    """A node as it stands in the file. `Node` is an `Op` in one particular frame."""

    def __init__(self, graph: Graph, index: int, number: int) -> None:
        self.graph = graph
        # Its place in the order of running, and in the file. Only sorting makes them differ.
        self.index = index
        self.number = number
        self.label = f"#{number}"
        self.proto = proto = graph.proto.node[number]
        self.name: str = proto.name
        self.op_type: str = proto.op_type
        self.domain = protos.normal_domain(proto.domain)
        self.inputs: tuple[str, ...] = tuple(proto.input)
        self.outputs: tuple[str, ...] = tuple(proto.output)
        # Protobuf gives bytes for text that is not UTF-8.
        if bytes in map(type, (self.op_type, self.domain, *self.inputs, *self.outputs)):
            raise OnnxDbgError(
                f"Node {number} is damaged: a name in it is not UTF-8. Export the model again."
            )
        # The local function that the node calls, and the names of its bodies, for `body`.
        self.function = graph.model.functions.get((self.domain, self.op_type, proto.overload))
        bodies = tuple([role for role, _ in protos.subgraphs(proto)])
        self.roles = bodies if self.function is None else (FUNCTION,)
        self.captures = protos.captured_names(proto) if bodies else ()
        # Every name that the node needs, once: its inputs, and what its bodies capture.
        self.reads = tuple(filter(None, dict.fromkeys(self.inputs + self.captures)))

    def is_standard(self, *op_types: str) -> bool:
        return self.op_type in op_types and not self.domain

    @cached_property
    def address(self) -> str:
        """The address without iterations, which stands for every execution of the node."""
        owner = self.graph.owner
        return f"{owner.address}/{self.graph.role}/#{self.number}" if owner else f"#{self.number}"

    @cached_property
    def signature(self) -> Hashable:
        """Equal for nodes that differ only in their names, and so can share a kernel."""
        attributes = [attribute.SerializeToString() for attribute in self.proto.attribute]
        if self.roles or sum(map(len, attributes)) > _LARGEST_SIGNATURE:
            return self
        opsets = self.graph.opsets
        signature = (
            *(self.domain, self.op_type, opsets.get(""), opsets.get(self.domain)),
            tuple([self.reads.index(name) if name else None for name in self.inputs]),
            tuple(map(bool, self.outputs)),
            *attributes,
        )
        return self.graph.signatures.setdefault(signature, signature)

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        model = self.graph.model
        return MappingProxyType(
            {
                attribute.name: _plain(onnx.helper.get_attribute_value(attribute), model)
                for attribute in self.proto.attribute
                if not attribute.ref_attr_name
            }
        )

    @cached_property
    def schema(self) -> onnx.defs.OpSchema | None:
        # Not cached beyond the graph, since a schema can be registered at any time.
        key, known = (self.domain, self.op_type), self.graph.schemas
        if key not in known:
            try:
                version = self.graph.opsets[self.domain]
                known[key] = onnx.defs.get_schema(self.op_type, version, self.domain)
            except (KeyError, onnx.defs.SchemaError):
                known[key] = None
        return known[key]

    @cached_property
    def _bodies(self) -> dict[str, Graph]:
        return {}

    def body(self, role: str) -> Graph:
        """Built when first asked for, so that a recursive function can be opened."""
        if role not in self._bodies:
            if self.function is not None:
                self._bodies[role] = self._bind(self.function)
            else:
                proto = dict(protos.subgraphs(self.proto))[role]
                self._bodies[role] = Graph(self.graph.model, proto, self.graph.opsets, self, role)
        return self._bodies[role]

    def expansion(self, inputs: Sequence[Value]) -> Graph | None:
        """The function that the operator's schema defines for inputs like these, if any."""
        schema: Any = self.schema
        if schema is None:
            return None
        opset = self.graph.opsets[self.domain]
        if schema.has_function:
            version = _nearest(schema.function_opset_versions, opset)
            body = schema.get_function_with_opset_version(version)
        elif schema.has_context_dependent_function:
            types = [onnx.TypeProto() if value is None else type_of(value) for value in inputs]
            body = schema.get_context_dependent_function_with_opset_version(
                _nearest(schema.context_dependent_function_opset_versions, opset),
                self.proto.SerializeToString(),
                [declared.SerializeToString() for declared in types],
            )
        else:
            return None
        if not body:
            return None
        defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
        return self._bind(onnx.FunctionProto.FromString(body), defaults)

    def _bind(
        self, function: onnx.FunctionProto, defaults: Sequence[onnx.AttributeProto] = ()
    ) -> Graph:
        opsets = {**self.graph.opsets, **protos.opsets_of(function)}
        proto = protos.bind_function(function, self.proto, defaults)
        return Graph(self.graph.model, proto, opsets, self, FUNCTION)


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _plain(value: Any, model: Model) -> Any:
    if isinstance(value, list):
        return [_plain(element, model) for element in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, onnx.TensorProto):
        return frozen(read_tensor(value, model.path))
    if isinstance(value, onnx.SparseTensorProto):
        return frozen(model.read_sparse(value))
    return value
