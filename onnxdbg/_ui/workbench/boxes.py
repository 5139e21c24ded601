"""What is written in each box of the graph, and how much room that takes."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np

from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.operators import DATA_MOVEMENT
from onnxdbg._model.protos import subgraphs
from onnxdbg._model.values import as_native
from onnxdbg._runtimes.microsoft import input_names
from onnxdbg._ui.workbench.grouping import Group, ops_in
from onnxdbg._ui.workbench.protocol import Box, BoxRow

# In pixels. extension/src/graph/boxes.tsx draws to the same measures.
_TITLE_HEIGHT, _ROW_HEIGHT, _GROUP_HEIGHT = 26, 16, 42
_TITLE_CHARACTER, _SMALL_CHARACTER, _PADDING = 7.4, 6.0, 30
_MOST_ROWS = 4

_CATEGORIES = {
    "layer": "Attention Conv Einsum GRU Gemm LSTM MatMul RNN",
    "activation": "Celu Clip Elu Erf Gelu Hard LeakyRelu LogSoftmax Mish PRelu Relu Selu Sigmoid "
    "Softmax Softplus Softsign Swish Tanh",
    "normalisation": "Normalization LRN",
    "pooling": "Pool Reduce ArgMax ArgMin TopK Resize Upsample",
    "quantisation": "Quantize Dequantize",
}


def category_of(op: Op) -> str:
    if op.roles:
        return "control"
    return _category(op.op_type)


@lru_cache(maxsize=1024)
def _category(op_type: str) -> str:
    if op_type in DATA_MOVEMENT or op_type in ("Cast", "CastLike"):
        return "movement"
    for category, stems in _CATEGORIES.items():
        if any(stem in op_type for stem in stems.split()):
            return category
    return "arithmetic"


def parameter_name(op: Op, position: int) -> str:
    """What the operator's documentation calls an input."""
    formal = input_names(op)
    return formal[min(position, len(formal) - 1)] if formal else f"input {position}"


def node_box(op: Op, shapes: Mapping[str, Sequence[int]], hosts: Mapping[Op, Op]) -> Box:
    rows: list[BoxRow] = []
    for position, name in enumerate(op.inputs):
        producer = op.graph.producers.get(name)
        if producer in hosts if producer else name in shapes:
            text = _constant_text(op.graph, name, shapes[name]) if name in shapes else "computed"
            rows.append({"label": parameter_name(op, position), "text": text, "value": name})
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 1 :] = [{"label": "…", "text": f"{len(rows) - _MOST_ROWS + 1} more"}]
    sizes = {role: len(body.node) for role, body in subgraphs(op.proto)}
    for role in op.roles:
        size = len(op.function.node) if op.function is not None else sizes[role]
        rows.append({"label": _clipped(role, 16), "text": f"{size:,} ›", "role": role})

    title = _clipped(op.op_type, 28)
    own_name = op.name.rpartition("/")[2]
    note = "" if op.op_type.lower() in own_name.lower() else _clipped(own_name, 18)
    width = _length(title) * _TITLE_CHARACTER + (_length(note) + bool(note)) * _SMALL_CHARACTER
    for row in rows:
        width = max(width, _length(row["label"] + row["text"]) * _SMALL_CHARACTER)
    height = _TITLE_HEIGHT + (len(rows) * _ROW_HEIGHT + 4 if rows else 0)
    return {**_box("node", title, note, width, height), "index": op.number, "rows": rows}


def group_box(group: Group) -> Box:
    counts = Counter(op.op_type for op in ops_in(group) if category_of(op) == "layer")
    drawn = sum(1 for _ in ops_in(group))
    chief = "".join(f", {n} {_clipped(op_type, 14)}" for op_type, n in counts.most_common(1))
    title, note = _clipped(group.label, 32), f"{drawn + group.folded:,} nodes{chief}"
    width = max(_length(title) * _TITLE_CHARACTER, _length(note) * _SMALL_CHARACTER) + 16
    return {**_box("group", title, note, width, _GROUP_HEIGHT), "size": drawn}


def value_box(kind: Literal["input", "output"], name: str) -> Box:
    title = _clipped(name, 28)
    return {**_box(kind, title, "", _length(title) * 6.6 - 8, 22), "value": name}


def _box(
    kind: Literal["node", "group", "input", "output"],
    title: str,
    note: str,
    width: float,
    height: int,
) -> Box:
    even = 2 * round(max(width + _PADDING, 56) / 2)
    return {"kind": kind, "parent": "", "title": title, "note": note, "w": even, "h": height}


def _constant_text(graph: Graph, name: str, shape: Sequence[int]) -> str:
    dimensions = _clipped(f"⟨{'×'.join(map(str, shape))}⟩", 24)
    if len(shape) > 1 or (shape and shape[0] > 4):
        return dimensions
    try:
        producer = graph.producers.get(name)
        value = (
            next(iter(producer.attributes.values())) if producer else graph.initializers[name].get()
        )
        elements = as_native(np.asarray(value)).ravel().tolist()
    except Exception:  # A broken constant is reported by the node that reads it.
        return dimensions
    text = ", ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in elements)
    return _clipped(f"[{text}]" if shape else text, 20)


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def _length(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
