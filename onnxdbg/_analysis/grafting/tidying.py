"""Leaves of a grafted model only what its outputs need, in order and under plain names."""

from collections.abc import Iterator, Mapping

import onnx

from onnxdbg._model import protos
from onnxdbg._model.editing import remove_named


def value_names(graph: onnx.GraphProto) -> set[str]:
    """At any depth."""
    names = set()
    for one in _graphs(graph):
        names |= {value.name for value in (*one.input, *one.output)}
        names |= {tensor.name for tensor in one.initializer}
        names |= {sparse.values.name for sparse in one.sparse_initializer}
        names |= {name for node in one.node for name in (*node.input, *node.output)}
    return names - {""}


def rename_values(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for one in _graphs(graph):
        sparse = (tensor.values for tensor in one.sparse_initializer)
        for value in (*one.input, *one.output, *one.value_info):
            value.name = names.get(value.name, value.name)
        for tensor in (*one.initializer, *sparse):
            tensor.name = names.get(tensor.name, tensor.name)
        for node in one.node:
            for field in (node.input, node.output):
                if not names.keys().isdisjoint(field):
                    field[:] = [names.get(name, name) for name in field]


def prune(model: onnx.ModelProto, same: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    """Each value in `same` is made by an Identity of the other. `wanted` has better names."""
    graph = model.graph
    _remove_unread(graph)
    _skip_identities(graph, same)
    present = value_names(graph)
    remove_named(graph.value_info, {value.name for value in graph.value_info} - present)
    better = {}
    for name, plain in wanted.items():
        if name in present and plain not in present:
            better[name] = plain
            present.add(plain)
    rename_values(graph, better)
    _make_node_names_unique(graph)
    _remove_uncalled(model)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in protos.nested_nodes(graph.node):
        yield from (body for _, body in protos.subgraphs(node))


def _remove_unread(graph: onnx.GraphProto) -> None:
    nodes, needed, kept = list(graph.node), {value.name for value in graph.output}, []
    for number in reversed(protos.dependency_order(nodes)):
        if not needed.isdisjoint(filter(None, (node := nodes[number]).output)):
            needed.update(node.input, protos.captured_names(node))
            kept.append(node)
    graph.ClearField("node")
    graph.node.extend(reversed(kept))
    unread = {tensor.name for tensor in graph.initializer} - needed
    for entries in (graph.initializer, graph.input):
        remove_named(entries, unread)


def _skip_identities(graph: onnx.GraphProto, same: Mapping[str, str]) -> None:
    """An output keeps its name, so the value behind it takes that name if it is free to."""
    outputs = {value.name for value in graph.output}
    fixed = outputs | {value.name for value in graph.input} | {t.name for t in graph.initializer}
    merged: dict[str, str] = {}

    def final(name: str) -> str:
        while name in merged:
            name = merged[name]
        return name

    for place in reversed(range(len(graph.node))):
        if (name := graph.node[place].output[0]) not in same:
            continue
        if graph.node[place].op_type != "Identity":
            continue
        value, source = final(name), final(same[name])
        if value not in outputs:
            merged[value] = source
        elif source not in fixed:
            merged[source] = value
        else:
            continue
        del graph.node[place]
    remove_named(graph.value_info, set(merged))
    rename_values(graph, {name: final(name) for name in merged})


def _make_node_names_unique(graph: onnx.GraphProto) -> None:
    seen = set()
    for node in graph.node:
        while node.name and node.name in seen:
            node.name += "_"
        seen.add(node.name)


def _remove_uncalled(model: onnx.ModelProto) -> None:
    while model.functions:
        called = {node.op_type for node in protos.all_nodes(model)}
        if not (spare := {function.name for function in model.functions} - called):
            return
        remove_named(model.functions, spare)
