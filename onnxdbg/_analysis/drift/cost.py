"""What a model costs: its operators, parameters and multiply-adds."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import onnx

from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import printable
from onnxdbg._model import protos
from onnxdbg._model.graph import Model

_OPERATORS_LISTED = 10


def multiply_adds(step: StepRecord) -> int:
    """Counted for matrix products, convolutions, attention and recurrent layers, else 0."""
    op = step.op
    kind = op.op_type

    def shape(position: int) -> tuple[int, ...]:
        return getattr(
            step.input_values.get("".join(op.inputs[position : position + 1])), "shape", ()
        )

    results: int = getattr(next(iter(step.output_values.values()), None), "size", 0)
    if "MatMul" in kind or "Gemm" in kind:
        return results * math.prod(
            shape(0)[-2:-1] if op.attributes.get("transA") else shape(0)[-1:]
        )
    if kind == "ConvTranspose":
        return math.prod(shape(0)) * math.prod(shape(1)[1:])
    if kind.endswith("Conv") or kind == "ConvInteger":
        return results * math.prod(shape(3 if kind == "QLinearConv" else 1)[1:])
    if kind in ("GRU", "LSTM", "RNN"):
        return math.prod(shape(0)[:2]) * (math.prod(shape(1)) + math.prod(shape(2)))
    if kind in ("Attention", "QAttention") and op.domain:  # onnxruntime's, with its projections
        return math.prod(shape(0)[:2]) * math.prod(shape(1)) + 2 * results * math.prod(
            shape(0)[1:2]
        )
    if kind in ("Attention", "MultiHeadAttention"):
        return (math.prod(shape(0)) + results) * math.prod(shape(1)[-2:-1])
    return 0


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
