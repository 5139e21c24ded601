"""Declared shapes that the run contradicts. A runtime trusts them, so they can break a model."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import onnx

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.experiments.experiment import graph_key
from onnxdbg._analysis.experiments.shrinking import fewest
from onnxdbg._analysis.report import Remedy
from onnxdbg._errors import listed, quoted
from onnxdbg._model.annotations import contradiction, corrected, retract
from onnxdbg._model.editing import Editor, edited
from onnxdbg._model.graph import Graph
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import describe_type

# Proving that one annotation is at fault takes a bisection, and each trial loads the model. So only
# a few searches are made among many annotations.
_FEW, _SEARCHES_AMONG_MANY = 64, 3
# Where that takes seconds, one search is made. The others are wrong too, so they may go.
_SLOW_TO_LOAD, _FEW_IF_SLOW = 128 << 20, 8
_OTHERS_TOLD = 2


class Stale(NamedTuple):
    """An annotation that the run contradicts. `truth` is the part of it that still holds."""

    name: str
    node: NodeRecord | None
    text: str
    graph: Graph
    truth: onnx.TypeProto


def stale_annotations(*runs: Run) -> list[Stale]:
    found: dict[tuple[Hashable, str], Stale] = {}
    # In a body, a symbol may stand for another size in each iteration.
    symbols: dict[tuple[Run, str], dict[str, int]] = {}
    moments = ((run, moment) for run in runs for moment in run.execution.moments)
    for run, ((frame, index), step, *_) in moments:
        graph, sizes = frame.graph, symbols.setdefault((run, frame.address), {})
        values = step.outputs if step else frame.bound if index == 0 else {}
        for name, ref in values.items():
            known = found.get(key := (graph_key(graph), name))
            declared = known.truth if known else graph.annotations.get(name)
            if declared is None or not (text := contradiction(declared, ref.get(), sizes)):
                continue
            truth = corrected(declared, ref.get(), sizes)
            if known:
                found[key] = known._replace(truth=truth)
            elif step:
                text = f"{quoted(name)}, from {step.node}, {text}"
                found[key] = Stale(name, step.node, text, graph, truth)
            else:
                readers = (NodeRecord(op, frame.address) for op in graph.consumers.get(name, ()))
                text = f"the input {quoted(name)} {text}"
                found[key] = Stale(name, next(readers, None), text, graph, truth)
    return list(found.values())


def blame_annotations(run: Run, healthy: Callable[[onnx.ModelProto], bool]) -> list[Stale]:
    """The fewest stale annotations whose removal makes the model `healthy`. Empty if none do."""

    def cures(stale: Sequence[Stale]) -> bool:
        return healthy(edited(run.model, partial(retract_all, stale)).proto)

    stale = stale_annotations(run)
    if not stale or not cures(stale):
        return []
    # Those of shape computations are often many and harmless. One trial rules them all out.
    of_data = [one for one in stale if one.truth.tensor_type.elem_type != onnx.TensorProto.INT64]
    if 0 < len(of_data) < len(stale) - 1 and cures(of_data):
        stale = of_data
    few, searches = _FEW, _SEARCHES_AMONG_MANY
    if run.model.weight_bytes >= _SLOW_TO_LOAD:
        few, searches = _FEW_IF_SLOW, 1
    return fewest(stale, cures, None if len(stale) <= few else searches)


def retract_all(stale: Sequence[Stale], editor: Editor) -> None:
    by_graph: dict[Graph, dict[str, onnx.TypeProto]] = {}
    for one in stale:
        by_graph.setdefault(one.graph, {})[one.name] = one.truth
    for graph, types in by_graph.items():
        retract(editor.scope(graph), types)


def annotation_remedy(stale: Sequence[Stale]) -> Remedy:
    ends = [one for one in stale if one.name in (*one.graph.inputs, *one.graph.outputs)]
    inner = list(dict.fromkeys(one.name for one in stale if one not in ends))
    steps = [f"declare {quoted(one.name)} as {describe_type(one.truth)}" for one in ends]
    if inner:
        steps.insert(0, f"remove the annotation{'s' if inner[1:] else ''} of {listed(inner, 12)}")
    text = ", and ".join(dict.fromkeys(steps))
    return Remedy(f"{text[0].upper()}{text[1:]}.", partial(retract_all, stale))


def others_told(stale: Sequence[Stale]) -> list[str]:
    """The message lines for the stale annotations after the first."""
    lines = [f"  Also, {one.text}." for one in stale[1 : 1 + _OTHERS_TOLD]]
    if rest := [one.name for one in stale[1 + _OTHERS_TOLD :]]:
        lines.append(f"  The run also contradicts those of {listed(rest)}.")
    return lines
