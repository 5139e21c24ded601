"""Counts each node's weights for the profile."""

import math
from collections.abc import Container

from onnxdbg._model.graph import Graph, Op
from onnxdbg._ui.workbench.boxes import category_of
from onnxdbg._ui.workbench.folding import constant_shapes, hosts_of


def parameters_of(graph: Graph, folded: Container[Op]) -> dict[Op, int]:
    """A weight counts for the first node that computes with it, so that the totals are right."""
    return _claimed(graph, folded, set())


def _claimed(graph: Graph, folded: Container[Op], called: set[int]) -> dict[Op, int]:
    """Counts weights by node. `called` holds the functions whose weights are already counted."""
    weights = {name: math.prod(shape) for name, shape in constant_shapes(graph).items() if shape}
    counts = {}
    for op in graph.ops:
        if op in folded:
            continue
        reads = op.inputs[:1] if category_of(op) == "movement" else op.reads
        counts[op] = sum(weights.pop(name, 0) for name in reads)
        if op.function is not None:
            if id(op.function) in called:
                continue
            called.add(id(op.function))
        for body in map(op.body, op.roles):
            counts[op] += sum(_claimed(body, hosts_of(body, arithmetic=True), called).values())
    return counts
