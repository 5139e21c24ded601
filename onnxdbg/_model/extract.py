"""Cuts some nodes out of a graph, as a model that runs on the values that they read."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from onnxdbg._model import protos
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Ref, type_of

# From this version on, an initializer need not be listed as an input too.
_OLDEST_IR_VERSION = 4


class Extract(NamedTuple):
    model: onnx.ModelProto
    feeds: dict[str, Ref]


def extract(
    ops: Sequence[Op],
    lookup: Callable[[str], Ref | None],
    types: Mapping[str, onnx.TypeProto] | None = None,
) -> Extract:
    """Its outputs are what no node in it reads. `types` are the shapes for an optimiser to see."""
    source = ops[0].graph
    whole = source.model.proto
    model = onnx.ModelProto(ir_version=max(whole.ir_version, _OLDEST_IR_VERSION))
    graph = model.graph
    graph.name = "extract"
    graph.node.extend(op.proto for op in ops)
    made = dict.fromkeys(name for op in ops for name in op.outputs if name)
    read = dict.fromkeys(name for op in ops for name in op.reads)
    feeds = {}
    for name in read:
        ref = None if name in made else lookup(name)
        if ref is None:
            continue
        value = ref.get()
        if ref.constant and isinstance(value, np.ndarray):
            graph.initializer.append(onnx.numpy_helper.from_array(value, name))
            continue
        declared = (types or {}).get(name) or _rank_of(ref)
        graph.input.append(onnx.helper.make_value_info(name, declared))
        feeds[name] = ref
    for name in made:
        known = source.annotations.get(name) if types else None
        if name not in read or name in source.outputs:
            ref = lookup(name)
            graph.output.add(name=name, type=known or (_rank_of(ref) if ref else None))
        elif known:
            graph.value_info.append(onnx.helper.make_value_info(name, known))
    opsets = dict(source.opsets)
    if any(op.roles for op in ops):
        model.functions.extend(whole.functions)
        for function in whole.functions:
            opsets = protos.opsets_of(function) | opsets
    used = {"", *(protos.normal_domain(node.domain) for node in protos.all_nodes(model))}
    model.opset_import.extend(
        onnx.helper.make_opsetid(d, v) for d, v in opsets.items() if d in used
    )
    return Extract(model, feeds)


def with_only_fed_inputs(model: onnx.ModelProto, feeds: Mapping[str, Ref]) -> Extract:
    """Changes the model, in which weights may be listed as inputs too."""
    for position, info in reversed(list(enumerate(model.graph.input))):
        if info.name not in feeds:
            del model.graph.input[position]
    model.ir_version = max(model.ir_version, _OLDEST_IR_VERSION)
    return Extract(model, dict(feeds))


def _rank_of(ref: Ref) -> onnx.TypeProto:
    declared = type_of(ref.get())
    for dim in declared.tensor_type.shape.dim:
        dim.Clear()
    return declared


def ancestors(last: Op, among: Callable[[Op], bool]) -> list[Op]:
    """`last` and the nodes that feed it, as far back as `among` holds, in the graph's order."""
    found, pending = {last}, [last]
    while pending:
        for name in pending.pop().reads:
            producer = last.graph.producers.get(name)
            if producer and producer not in found and among(producer):
                found.add(producer)
                pending.append(producer)
    return sorted(found, key=lambda op: op.index)
