"""Reads from a graph on which axis each output has its classes."""

from onnxdbg._model import operators
from onnxdbg._model.graph import Graph

_CHANNELS_FIRST = ("Conv", "ConvTranspose", "ConvInteger", "FusedConv", "QLinearConv")
# Their result has the axes of their first input.
_KEEP_AXES = (
    *("AveragePool", "BatchNormalization", "DepthToSpace", "DequantizeLinear", "Dropout"),
    *("GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Pad", "QuantizeLinear", "Resize"),
    *("Slice", "Upsample"),
)


def class_axis(graph: Graph, output: str) -> int:
    """The axis of the Softmax, or the channels of the Conv, that makes it. Otherwise the last."""
    # Each value comes with the permutations between it and the output, the nearest first.
    pending: list[tuple[str, list[list[int]]]] = [(output, [])]
    seen = set()
    while pending:
        name, turns = pending.pop()
        if name in seen or (op := graph.producers.get(name)) is None:
            continue
        seen.add(name)
        if op.is_standard("Softmax", "LogSoftmax"):
            return _turned(op.attributes.get("axis", -1), turns)
        if op.op_type in _CHANNELS_FIRST:
            return _turned(1, turns)
        if op.is_standard("MatMul", "Gemm"):
            return _turned(-1, turns)
        if op.is_standard("Transpose") and (order := op.attributes.get("perm")):
            pending += [(source, [list(order), *turns]) for source in op.inputs]
        elif op.op_type in operators.ELEMENTWISE:
            pending += [(source, turns) for source in reversed(op.inputs)]
        elif op.op_type in _KEEP_AXES:
            pending += [(source, turns) for source in op.inputs[:1]]
    return -1


def _turned(axis: int, turns: list[list[int]]) -> int:
    for order in turns:
        axis = order.index(axis % len(order)) if axis % len(order) in order else -1
    return axis
