"""A pooling that covered the whole image at export, and whose kernel kept that size."""

from collections.abc import Iterator
from dataclasses import replace

from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.editing import Editor
from onnxdbg._model.graph import Op

_FLATTENING = ("Flatten", "Reshape", "Squeeze")


def pool_globally(fault: Fault) -> FindingRecord | None:
    """Tries global pooling before a dense layer, which then runs only if it takes one pixel."""
    if fault.step is None or fault.misfit is None:
        return None
    for pool in _pools_before_a_head(fault, fault.step):
        op, kind = pool.op, f"Global{pool.op.op_type}"

        def edit(editor: Editor, op: Op = op, kind: str = kind) -> None:
            editor.node(op).op_type = kind
            del editor.node(op).attribute[:]

        experiment = fault.experiment(Remedy(f"Make {pool.node} a {kind}.", edit))
        if experiment.runs_through:
            line = (
                f"The layers after {pool.node} take one pixel of each channel. So its kernel "
                f"{op.attributes['kernel_shape']} is the size of its input at export."
            )
            nodes = tuple(dict.fromkeys([*fault.finding.nodes[:1], pool.node]))
            finding = replace(fault.finding.without_advice(), nodes=nodes)
            return replace(fault, finding=finding).cured_by(experiment, line)
    return None


def _pools_before_a_head(fault: Fault, failing: StepRecord) -> Iterator[StepRecord]:
    """The poolings, flattened for a dense layer, where one of those three nodes fails."""
    for step in (*fault.nodes.run.steps, failing):
        op = step.op
        if not op.is_standard("AveragePool", "MaxPool") or op.outputs[1:]:
            continue
        padded = any(op.attributes.get("pads", ())) or "SAME" in op.attributes.get("auto_pad", "")
        flat = [one for one in _readers(op) if one.is_standard(*_FLATTENING)]
        dense = [one for f in flat for one in _readers(f) if one.is_standard("Gemm", "MatMul")]
        if dense and not padded and failing.op in (op, *flat, *dense):
            yield step


def _readers(op: Op) -> list[Op]:
    return list(op.graph.consumers.get(op.outputs[0], ()))
