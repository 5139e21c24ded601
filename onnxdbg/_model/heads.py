"""The sizes that onnxruntime's attention operators require of a KV cache."""

from collections.abc import Callable, Mapping

import onnx

from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.operators import MICROSOFT
from onnxdbg._model.values import declared_shape

Types = Callable[[], Mapping[str, onnx.TypeProto]]
# The places of the cached keys and values among the inputs.
_CACHES = {"GroupQueryAttention": slice(3, 5), "MultiHeadAttention": slice(6, 8)}


def fixed_by_heads(graph: Graph, name: str, types: Types) -> dict[int, int]:
    """The cache's sizes by axis. onnxruntime-genai's builder leaves some of them symbolic."""
    for op in graph.consumers.get(name, ()):
        if op.domain == MICROSOFT and name in op.inputs[_CACHES.get(op.op_type, slice(0))]:
            heads = op.attributes.get("num_heads", 0)
            groups = op.attributes.get("kv_num_heads", heads)
            in_query = heads if op.inputs[1] else heads + 2 * groups
            if in_query > 0 and (width := _width(op, types)):
                return {-3: groups, -1: width // in_query} | _window(op)
            return _window(op)
    return {}


def _window(op: Op) -> dict[int, int]:
    """A windowed cache does not grow. It has room for one window from the start."""
    size = op.attributes.get("local_window_size", 0)
    return {-2: size} if op.attributes.get("sliding_window_cache") and size > 0 else {}


def _width(op: Op, types: Types) -> int | None:
    """The last size of the node's first input, from its type or from the product that makes it."""
    graph, name = op.graph, op.inputs[0]
    size = (declared_shape(types().get(name, onnx.TypeProto())) or (None,))[-1]
    maker = graph.producers.get(name)
    if isinstance(size, int) or maker is None or not maker.inputs or maker.index >= op.index:
        return size if isinstance(size, int) else None
    if maker.op_type == "MatMulNBits":
        return maker.attributes.get("N")
    if maker.op_type == "MatMul":
        weights = (t.dims for t in graph.proto.initializer if t.name == maker.inputs[-1])
        return next((dims[-1] for dims in weights if dims), None)
    return _width(maker, types) if maker.op_type in ("Add", "Cast", "RotaryEmbedding") else None
