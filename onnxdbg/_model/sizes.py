"""Chooses sizes for the open dimensions of generated inputs."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np
import onnx

from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.heads import fixed_by_heads
from onnxdbg._model.inference import static_types
from onnxdbg._model.values import declared_shape

Declared = Sequence[int | str | None] | None

_DEFAULT_LENGTH = 8
_DEFAULT_IMAGE_SIDE = 224
LENGTH = re.compile("seq|len|time|step|frame|token")
_CACHE = re.compile(r"past|cache|\bkv")
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def choose_shapes(
    graph: Graph, declared: Mapping[str, Declared], dims: Mapping[str, int]
) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, list[int | str | None]] = {
        name: [None] if shape is None else list(shape) for name, shape in declared.items()
    }
    symbols = [size for shape in shapes.values() for size in shape if isinstance(size, str)]
    _check_dims(dims, symbols)
    sizes = dict(dims)
    types = cache(partial(static_types, graph.model))
    for name, shape in shapes.items():
        fixed = _fixed_by_joins(graph, name, len(shape), types) | fixed_by_heads(graph, name, types)
        for axis, needed in (fixed | _fixed_by_weights(graph, name, range(len(shape)))).items():
            if isinstance(symbol := shape[axis], str) and symbol:
                sizes.setdefault(symbol, needed)
            elif not isinstance(symbol, int) and declared[name] is not None:
                shape[axis] = needed
    # A mask for the cache and one more belongs to a decoder that takes one token at a time.
    one_step = any(re.fullmatch(r"past\w* ?\+ ?1", symbol) for symbol in symbols)
    length = 1 if one_step else _DEFAULT_LENGTH
    formulas = []
    for name, shape in shapes.items():
        image = len(shape) == 4 and not _CACHE.search(f"{name} {shape}".lower())
        for axis, size in enumerate(shape):
            if not isinstance(size, int):
                default = _default_size((size or "").lower(), axis, len(shape), length, image)
                if size and not size.isidentifier() and size not in sizes:
                    formulas.append(size)
                if size:
                    sizes.setdefault(size, default)
                else:
                    shape[axis] = default
    pasts = [sizes[one] for one in symbols if re.fullmatch(r"past_seq\w*", one)]
    for total in (one for one in symbols if one.startswith("total_seq") and one not in dims):
        sizes[total] = max(pasts, default=0) + sizes.get("sequence_length", length)
    for formula in formulas:
        if (result := evaluate_formula(formula, sizes)) is not None:
            sizes[formula] = result
    return {
        name: tuple(sizes[size] if isinstance(size, str) else size or 0 for size in shape)
        for name, shape in shapes.items()
    }


def _check_dims(dims: Mapping[str, int], symbols: Sequence[str]) -> None:
    if not isinstance(dims, Mapping):
        raise OnnxDbgError(f'dims takes a mapping, such as {{"batch": 2}}, not {dims!r}.')
    for name, size in dims.items():
        if name not in symbols:
            hint = suggestion(name, symbols) or " It has no named dimension."
            raise OnnxDbgError(f"No input has the dimension {quoted(name)}.{hint}")
        if not (isinstance(size, int | np.integer) and size >= 0):
            raise OnnxDbgError(f"The dimension {quoted(name)} needs a whole number, not {size!r}.")


def _default_size(symbol: str, axis: int, rank: int, length: int, image: bool) -> int:
    if symbol.startswith("past") and "+" not in symbol:
        return 0  # with an empty cache, a decoder's mask is as long as its ids
    if "batch" in symbol or (axis == 0 and rank > 1 and not LENGTH.search(symbol)):
        return 1
    if image and not re.search("seq|len|head", symbol):
        return 3 if axis == 1 else _DEFAULT_IMAGE_SIDE
    return length


def evaluate_formula(formula: str, sizes: Mapping[str, int]) -> int | None:
    """Exporters name a dimension after others, as in `past + tokens` or `2*frames`."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return int(_OPERATORS[type(node.op)](value(node.left), value(node.right)))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.Name):
            return sizes[node.id]
        raise ValueError(formula)

    try:
        result = value(ast.parse(formula, mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError, RecursionError, MemoryError):
        return None
    return result if result >= 0 else None


def _fixed_by_joins(
    graph: Graph, name: str, rank: int, types: Callable[[], Mapping[str, onnx.TypeProto]]
) -> dict[int, int]:
    """What is concatenated with the input, as new keys are with a cache, has its other sizes."""
    needed = {}
    for op in graph.consumers.get(name, ()):
        for other in op.inputs if op.is_standard("Concat") else ():
            shape = declared_shape(types().get(other, onnx.TypeProto())) or ()
            for axis, size in enumerate(shape if len(shape) == rank else ()):
                if isinstance(size, int) and op.attributes.get("axis") not in (axis, axis - rank):
                    needed[axis] = size
    return needed


def _fixed_by_weights(graph: Graph, name: str, axes: Sequence[int]) -> dict[int, int]:
    """The sizes that the first layers need. `axes` says which axis of the input each one is."""
    needed: dict[int, int] = {}
    for op in graph.consumers.get(name, ()):
        if op.inputs[:1] != (name,) or not op.outputs:
            continue
        if op.is_standard("Cast", "Identity", "Transpose"):
            order = op.attributes.get("perm", range(len(axes))[::-1])
            order = order if op.op_type == "Transpose" else range(len(axes))
            producer = graph.producers.get(name)
            in_order = producer is None or producer.index < op.index
            if in_order and op.outputs[0] != name and sorted(order) == list(range(len(axes))):
                needed |= _fixed_by_weights(graph, op.outputs[0], [axes[axis] for axis in order])
        elif len(op.inputs) > 1 and (found := _feature_axis(op, len(axes))):
            needed[axes[found[0]]] = found[1]
    return needed


def _feature_axis(op: Op, rank: int) -> tuple[int, int] | None:
    weight = constant_shape(op.graph, op.inputs[1])
    if op.is_standard("Conv") and rank == len(weight) > 2:
        return 1, weight[1] * op.attributes.get("group", 1)
    if op.is_standard("MatMul") and rank and len(weight) > 1:
        return -1, weight[-2]
    if op.is_standard("Gemm") and rank == len(weight) == 2:
        return 0 if op.attributes.get("transA") else 1, weight[bool(op.attributes.get("transB"))]
    if op.is_standard("GRU", "LSTM", "RNN") and rank == len(weight) == 3:
        return 2, weight[2]
    return None


def constant_shape(graph: Graph, name: str) -> Sequence[int]:
    """Empty for a value that is not a weight."""
    producer = graph.producers.get(name)
    if producer is None:
        return next((t.dims for t in graph.proto.initializer if t.name == name), ())
    if producer.is_standard("Constant"):
        return np.asarray(producer.attributes.get("value", 0)).shape
    if producer.is_standard("Cast", "DequantizeLinear"):
        source = graph.producers.get(producer.inputs[0])
        if source is None or source.index < producer.index:
            return constant_shape(graph, producer.inputs[0])
    return ()
