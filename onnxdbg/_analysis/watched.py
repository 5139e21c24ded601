"""Runs the graph that onnxruntime's optimiser makes, with its values exposed.

Exposing a value of the original model stops the rewrites that would remove it. So the values are
exposed in the optimised graph instead, where many have kept their names.
"""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnxdbg._analysis.tolerance import identical
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.values import Ref, Value
from onnxdbg._model.weights import read_tensor
from onnxdbg._runtimes.ort import OrtRunner


@dataclass(frozen=True)
class Watched:
    """`values` are those that kept their names.

    `kept` has the nodes that kept their operator and attributes, with what they read now.
    """

    unwatched_outputs: list[Value]
    values: Mapping[str, Ref]
    kept: Mapping[Op, Sequence[Ref | None]]
    op_types: Collection[str]


def watch_optimised(runner: OrtRunner, graph: Graph, inputs: Mapping[str, Ref]) -> Watched:
    with tempfile.TemporaryDirectory(prefix="onnxdbg-") as folder:
        path = Path(folder, "optimised.onnx")
        unwatched = runner.save_optimised(path, inputs)
        model = onnx.load(path, load_external_data=False)
        names = _expose_survivors(graph, model.graph)
        path.write_bytes(model.SerializeToString())
        read = {value.name for value in model.graph.input}
        feeds = {name: ref for name, ref in inputs.items() if name in read}
        outputs = runner.run_model(feeds, model=path, optimization="none")
        weights = {one.name: _weight(one, path, graph) for one in model.graph.initializer}
    keep = graph.model.store.keep
    values = {name: keep(value) for name, value in zip(names, outputs, strict=True)}
    readable = {**feeds, **values, **weights}
    nodes = model.graph.node
    kept = {
        op: [readable.get(name) for name in node.input]
        for node in nodes
        if (op := _original_of(node, graph))
    }
    return Watched(unwatched, values, kept, {node.op_type for node in nodes})


def _expose_survivors(original: Graph, optimised: onnx.GraphProto) -> list[str]:
    present = [
        *(name for node in optimised.node for name in node.output),
        *(tensor.name for tensor in optimised.initializer),
    ]
    outputs = [value.name for value in optimised.output]
    survivors = dict.fromkeys(name for name in present if name in original.producers)
    extra = [name for name in survivors if name not in outputs and not _is_target(original, name)]
    optimised.output.extend(onnx.ValueInfoProto(name=name) for name in extra)
    return outputs + extra


def _is_target(graph: Graph, name: str) -> bool:
    """A Reshape's target keeps its name when sizes in it are rewritten as 0 or -1."""
    readers = graph.consumers.get(name, ())
    return all(op.is_standard("Reshape") and op.inputs[0] != name for op in readers)


def _weight(tensor: onnx.TensorProto, path: Path, original: Graph) -> Ref | None:
    """None for a large one that the optimiser made or changed, as its file is about to go."""
    value = read_tensor(tensor, path)
    known = original.initializers.get(tensor.name)
    if known is not None and identical(known.get(), value):
        return known
    return None if tensor.external_data else Ref(value, constant=True)


def _original_of(node: onnx.NodeProto, graph: Graph) -> Op | None:
    op = graph.producers.get(next(iter(node.output), ""))
    if op is None or op.roles or op.schema is None:
        return None
    if (node.domain, node.op_type, tuple(node.output)) != (op.domain, op.op_type, op.outputs):
        return None
    # onnxruntime writes out the attributes that were left to their defaults.
    defaults = {name: formal.default_value for name, formal in op.schema.attributes.items()}
    before, after = (defaults | {a.name: a for a in one.attribute} for one in (op.proto, node))
    return op if before == after else None
