"""Warns of constants that may be fixed sizes too, such as a divisor or a Resize's target.

They make no node fail and may be intended, so they are not patched.
"""

from collections.abc import Collection

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.experiments.experiment import node_key
from onnxdbg._analysis.remedies.baked.adaptation import Adaptation
from onnxdbg._analysis.remedies.baked.earlier_shapes import shape_of
from onnxdbg._analysis.remedies.fault import named
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.dimensions import Sizes
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import is_small

_SILENT = ("Add", "Div", "Gather", "Mul", "Slice", "Sub")


def left_alone(adaptation: Adaptation, patched: Run, exported: Sizes) -> list[str]:
    """`patched` is a run of the repaired model at other sizes."""
    sizes = [size for size in exported.values() if size > 2]
    later = {node_key(step.op): step for step in patched.steps}
    nodes: dict[Op, NodeRecord] = {}
    for step in adaptation.export.steps:
        now = later.get(node_key(step.op))
        if _reads_a_size(adaptation, step, sizes) or (now and _keeps_a_size(step, now, sizes)):
            nodes.setdefault(step.op, step.node)
    if not nodes:
        return []
    return [
        f"A constant of {named(list(nodes.values()), 3)} may come from that size too. It was not "
        "changed. Compare the results with the original's."
    ]


def _reads_a_size(adaptation: Adaptation, step: StepRecord, sizes: Collection[int]) -> bool:
    op = step.op
    indexes = op.is_standard("Gather", "Slice")
    telling = [*sizes, *(size - 1 if indexes else 1 / size for size in sizes)]
    left = (
        step.input_values[name]
        for position, name in enumerate(op.inputs if op.is_standard(*_SILENT) else ())
        if name and step.inputs[name].constant and (op, position) not in adaptation.patches
    )
    return any(
        is_small(value) and value.size <= 2 and np.isclose(value.reshape(-1, 1), telling).any()
        for value in left
    )


def _keeps_a_size(then: StepRecord, now: StepRecord, sizes: Collection[int]) -> bool:
    """Whether a pooling covered its whole input, or a Resize still makes the export's size."""
    op = then.op
    if not op.is_standard("AveragePool", "MaxPool", "Resize"):
        return False
    before, after = (shape_of(step.inputs[step.op.inputs[0]])[2:] for step in (then, now))
    if op.op_type != "Resize":
        return before != after and tuple(op.attributes["kernel_shape"]) == before
    was, made = (shape_of(step.outputs[step.op.outputs[0]])[2:] for step in (then, now))
    axes = zip(before, after, was, made, strict=True)
    return any(old != new and kept == still in sizes for old, new, kept, still in axes)
