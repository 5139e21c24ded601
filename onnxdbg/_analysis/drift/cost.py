"""What a model costs: its operators, parameters and multiply-adds."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import onnx

from onnxdbg._engine.step import StepRecord
from onnxdbg._engine.sums import multiply_adds
from onnxdbg._errors import printable
from onnxdbg._model import protos
from onnxdbg._model.graph import Model

_OPERATORS_LISTED = 10


def cost_notes(models: Sequence[Model], runs: Sequence[Sequence[StepRecord]]) -> list[str]:
    """What changed from the first model and its run to the second."""
    before, after = (Counter(n.op_type for n in protos.all_nodes(m.proto)) for m in models)
    parameters = [sum(math.prod(t.dims) for t in _tensors(model.proto)) for model in models]
    work = [sum(multiply_adds(step) for step in steps if not step.entered) for steps in runs]
    totals = {"Nodes": [before.total(), after.total()], "parameters": parameters}
    figures = (totals | {"multiply-adds": work}).items()
    notes = ["; ".join(f"{what} {_change(*pair)}" for what, pair in figures) + "."]
    changed = [kind for kind in before | after if before[kind] != after[kind]]
    changed.sort(key=lambda kind: (-abs(before[kind] - after[kind]), kind))
    if changed:
        shown = [f"{printable(k)} {_change(before[k], after[k])}" for k in changed]
        rest = len(shown) - _OPERATORS_LISTED
        more = f" and {rest} more" if rest > 0 else ""
        notes.append(f"Operators: {', '.join(shown[:_OPERATORS_LISTED])}{more}.")
    return notes


def _change(before: int, after: int) -> str:
    return f"{before:,} in both" if before == after else f"{before:,} to {after:,}"


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for node in protos.all_nodes(model):
        yield from (a.t for a in node.attribute if node.op_type == "Constant" and a.HasField("t"))
        for _, graph in protos.subgraphs(node):
            yield from graph.initializer
