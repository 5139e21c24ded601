"""Walks and rewrites raw protos."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx


def normal_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {normal_domain(entry.domain): entry.version for entry in proto.opset_import}


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes and those of their bodies, at any depth."""
    for node in nodes:
        yield node
        for _, graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from nested_nodes(model.graph.node)
    for function in model.functions:
        yield from nested_nodes(function.node)


def minor_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto | onnx.SparseTensorProto]:
    """Every tensor that a run may read, but for the main graph's dense initializers."""
    yield from model.graph.sparse_initializer
    for node in model.graph.node:
        yield from _tensors_of(node.attribute)
    for function in model.functions:
        yield from _tensors_of(function.attribute_proto)
        for node in function.node:
            yield from _tensors_of(node.attribute)


def _tensors_of(
    attributes: Iterable[onnx.AttributeProto],
) -> Iterator[onnx.TensorProto | onnx.SparseTensorProto]:
    for attribute in attributes:
        # By what is there and not by the attribute's type, which may lie.
        for field, content in attribute.ListFields():
            items = [content] if field.name in ("t", "sparse_tensor", "g") else content
            if field.name in ("t", "tensors", "sparse_tensor", "sparse_tensors"):
                yield from items
            elif field.name in ("g", "graphs"):
                for graph in items:
                    yield from (*graph.initializer, *graph.sparse_initializer)
                    for node in graph.node:
                        yield from _tensors_of(node.attribute)


def _given_names(graph: onnx.GraphProto) -> set[str]:
    weights = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    return {value.name for value in graph.input} | {tensor.name for tensor in weights}


def captured_names(node: onnx.NodeProto) -> tuple[str, ...]:
    """The names that a node's bodies read from the scopes around it."""
    captured: dict[str, None] = {}
    for _, graph in subgraphs(node):
        own = {"", *_given_names(graph)}
        for inner in graph.node:
            reads = (*inner.input, *captured_names(inner))
            captured.update((name, None) for name in reads if name not in own)
            own.update(inner.output)
        captured.update((value.name, None) for value in graph.output if value.name not in own)
    return tuple(captured)


def dependency_order(nodes: Sequence[onnx.NodeProto]) -> list[int]:
    """The file's own order, but with each node's producers moved ahead of it."""
    producers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    order: dict[int, None] = {}
    pending, seen = list(reversed(range(len(nodes)))), set()
    while pending:
        number = pending[-1]
        if number in seen:
            order[pending.pop()] = None
            continue
        seen.add(number)
        reads = (*nodes[number].input, *captured_names(nodes[number]))
        pending += [producers[n] for n in reads if n in producers and producers[n] not in seen]
    return list(order)


def bind_function(
    function: onnx.FunctionProto,
    call: onnx.NodeProto,
    defaults: Iterable[onnx.AttributeProto] = (),
) -> onnx.GraphProto:
    """The function's body as a graph, with the call's attributes in place of the links."""
    given = {a.name: a for a in (*defaults, *function.attribute_proto, *call.attribute)}
    graph = onnx.GraphProto(
        name=function.name,
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in function.input],
        output=[onnx.ValueInfoProto(name=name) for name in function.output],
        value_info=function.value_info,
    )
    passed = {name for name, actual in zip(function.input, call.input, strict=False) if actual}
    _omit(graph, set(function.input) - passed)
    for node in list(nested_nodes(graph.node)):
        _resolve_links(node, given)
    return graph


def _omit(graph: onnx.GraphProto, omitted: set[str]) -> None:
    """An input that the call leaves out is left out wherever the body passes it on."""
    for node in graph.node if omitted else ():
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for _, body in subgraphs(node):
            _omit(body, omitted - _given_names(body))


def _resolve_links(node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto]) -> None:
    for position in reversed(range(len(node.attribute))):
        attribute = node.attribute[position]
        if attribute.ref_attr_name in given:
            name = attribute.name
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            # A link to an omitted attribute leaves the operator's own default in force.
            del node.attribute[position]
