"""Declared shapes that the run contradicts. A runtime trusts them, so they can break a model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.experiments.shrinking import shortest_prefix
from onnxdbg._errors import quoted
from onnxdbg._model.annotations import contradiction, without_annotations
from onnxdbg._model.node import NodeRecord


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
            text = contradiction(graph.annotations.get(name), ref.get(), sizes)
            if not text or name in found:
                continue
            if step:
                found[name] = Stale(name, step.node, f"{quoted(name)}, from {step.node}, {text}")
            else:
                readers = (NodeRecord(op, frame.address) for op in graph.consumers.get(name, ()))
                found[name] = Stale(name, next(readers, None), f"the input {quoted(name)} {text}")
    return list(found.values())


def blame_annotation(run: Run, healthy: Callable[[onnx.ModelProto], bool]) -> Stale | None:
    """The stale annotation whose removal makes the model healthy, if there is one."""

    def cures(stale: Sequence[Stale]) -> bool:
        return healthy(without_annotations(run.model.proto, {one.name for one in stale}))

    stale = stale_annotations(run)
    if not stale or not cures(stale):
        return None
    # The shortest prefix ends in one that must go; the first is where the sizes start to be wrong.
    needed = shortest_prefix(stale, cures)
    return shortest_prefix(needed[::-1], cures)[-1]
