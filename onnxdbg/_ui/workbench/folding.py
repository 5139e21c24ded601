"""Finds the constants and the shape arithmetic, which are drawn inside the nodes that read them."""

import math

from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.operators import EXACT

_ARITHMETIC = EXACT | {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Sqrt", "Range", "ReduceProd"}
# A constant with more elements is a weight, and what is computed from it deserves a box.
_SHAPE_SIZE = 16


def constant_shapes(graph: Graph) -> dict[str, tuple[int, ...]]:
    """The shapes of the weights and of the Constant nodes' tensors, read without their data."""
    proto = graph.proto
    shapes = {tensor.name: tuple(tensor.dims) for tensor in proto.initializer}
    shapes |= {sparse.values.name: tuple(sparse.dims) for sparse in proto.sparse_initializer}
    for op in graph.ops:
        if op.is_standard("Constant") and op.outputs and op.proto.attribute:
            attribute = op.proto.attribute[0]
            length = len(attribute.ints) + len(attribute.floats) + len(attribute.strings)
            shapes[op.outputs[0]] = (length,) if length else tuple(attribute.t.dims)
    return shapes


def hosts_of(graph: Graph, *, arithmetic: bool) -> dict[Op, Op]:
    """Maps each folded node to its host: the first drawn node that needs its result."""
    small = {
        name for name, shape in constant_shapes(graph).items() if math.prod(shape) <= _SHAPE_SIZE
    }
    foldable: list[Op] = []
    for op in graph.ops:
        if op.is_standard("Constant"):
            foldable.append(op)
        elif arithmetic and _is_shape_arithmetic(op, small):
            foldable.append(op)
            small.update(op.outputs)

    hosts: dict[Op, Op] = {}
    results = set(graph.outputs)
    for op in reversed(foldable):
        readers = [reader for name in op.outputs for reader in graph.consumers.get(name, ())]
        if readers and all(r.index > op.index for r in readers) and results.isdisjoint(op.outputs):
            hosts[op] = min((hosts.get(r, r) for r in readers), key=lambda host: host.index)
    return hosts


def _is_shape_arithmetic(op: Op, small: set[str]) -> bool:
    if op.is_standard("Shape", "Size"):
        return True
    return not op.domain and op.op_type in _ARITHMETIC and small.issuperset(op.reads)
