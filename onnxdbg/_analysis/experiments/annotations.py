"""Declared shapes that the run contradicts. A runtime trusts them, so they can break a model."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.experiments.shrinking import shortest_prefix
from onnxdbg._errors import quoted
from onnxdbg._model import protos
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import (
    Value,
    declared_shape,
    describe,
    describe_type,
    onnx_dtype,
    tensor_type_in,
)


class Stale(NamedTuple):
    name: str
    node: NodeRecord | None
    text: str


def stale_annotations(run: Run) -> list[Stale]:
    found: dict[str, Stale] = {}
    # In a body, a symbol may stand for another size in each iteration.
    symbols: dict[str, dict[str, int]] = {}
    for (frame, index), step, *_ in run.execution.moments:
        graph, sizes = frame.graph, symbols.setdefault(frame.address, {})
        values = step.outputs if step else frame.bound if index == 0 else {}
        for name, ref in values.items():
            text = _contradiction(graph.annotations.get(name), ref.get(), sizes)
            if not text or name in found:
                continue
            if step:
                found[name] = Stale(name, step.node, f"{quoted(name)}, from {step.node}, {text}")
            else:
                readers = (NodeRecord(op, frame.address) for op in graph.consumers.get(name, ()))
                found[name] = Stale(name, next(readers, None), f"the input {quoted(name)} {text}")
    return list(found.values())


def _contradiction(declared: onnx.TypeProto | None, value: Value, symbols: dict[str, int]) -> str:
    if declared is not None and isinstance(value, list):
        element = declared.sequence_type.elem_type
        texts = (_contradiction(element, item, {}) for item in value)
        return next((f"has an element that {text}" for text in texts if text), "")
    if (
        declared is None
        or not isinstance(value, np.ndarray)
        or not declared.HasField("tensor_type")
    ):
        return ""
    text = f"is annotated as {describe_type(declared)} but is {describe(value)}"
    shape = declared_shape(declared)
    if declared.tensor_type.elem_type not in (0, onnx_dtype(value.dtype)):
        return text
    if shape is None:
        return ""
    if len(shape) != value.ndim:
        return text
    for size, actual in zip(shape, value.shape, strict=True):
        if isinstance(size, str) and symbols.setdefault(size, actual) != actual:
            return f"{text}, while {size} is {symbols[size]} elsewhere"
        if isinstance(size, int) and size != actual:
            return text
    return ""


def blame_annotation(run: Run, healthy: Callable[[onnx.ModelProto], bool]) -> Stale | None:
    """The stale annotation whose removal makes the model healthy, if there is one."""

    def cures(stale: Sequence[Stale]) -> bool:
        return healthy(_without(run.model.proto, {one.name for one in stale}))

    stale = stale_annotations(run)
    if not stale or not cures(stale):
        return None
    # The shortest prefix ends in one that must go; the first is where the sizes start to be wrong.
    needed = shortest_prefix(stale, cures)
    return shortest_prefix(needed[::-1], cures)[-1]


def _without(model: onnx.ModelProto, names: set[str]) -> onnx.ModelProto:
    stripped = onnx.ModelProto()
    stripped.CopyFrom(model)
    for graph in _graphs(stripped):
        for value in graph.input:
            if value.name in names:
                tensor_type_in(value.type).tensor_type.ClearField("shape")
        for value in (*graph.value_info, *graph.output):
            if value.name in names and all(value.name != other.name for other in graph.input):
                value.ClearField("type")
    return stripped


def _graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for node in protos.all_nodes(model):
        yield from (graph for _, graph in protos.subgraphs(node))
