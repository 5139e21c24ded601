"""Follows elements through operators that only move them."""

from collections.abc import Mapping

import numpy as np

from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Ref, frozen
from onnxdbg._runtimes.reference import Reference
from onnxdbg._runtimes.resources import Resources

# The inputs that hold what is moved. For other operators it is the first.
_MOVED_INPUTS = {"Concat": slice(None), "Where": slice(1, 3), "Pad": slice(0, 3, 2)}
_MOVERS = operators.DATA_MOVEMENT - {"ConstantOfShape", "OneHot", "Shape", "Size", "TensorScatter"}
_RESOURCES = Resources()


def moved_inputs(step: StepRecord) -> list[str]:
    """The tensors whose elements the node copies. Empty for a node that does anything else."""
    op = step.op
    names = [name for name in dict.fromkeys(_moved(op)) if name]
    values = [*(step.input_values[name] for name in names), *step.output_values.values()]
    plain = all(isinstance(value, np.ndarray) for value in values)
    return names if op.is_standard(*_MOVERS) and plain else []


def move(step: StepRecord, marks: Mapping[str, Array]) -> dict[str, Array]:
    """Runs the node with `marks` in place of its data, to see where each element goes."""
    op = step.op
    values = {**step.inputs, **{name: Ref(frozen(mark)) for name, mark in marks.items()}}
    outputs = Reference().open(op.graph.model, _RESOURCES).run_node(op, values).outputs
    return {name: np.asarray(mark) for name, mark in zip(op.outputs, outputs, strict=False)}


def _moved(op: Op) -> tuple[str, ...]:
    return op.inputs[_MOVED_INPUTS.get(op.op_type, slice(1))]
