"""Recognises a node that was exported in training mode."""

from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators


def is_in_training(step: StepRecord) -> bool:
    op = step.op
    if op.is_standard("Dropout"):
        has_inputs = all(name in step.inputs for name in op.reads)
        return has_inputs and operators.is_random(op, step.inputs)
    # Before opset 14 there is no attribute, and to ask for the statistics is to train.
    by_outputs = op.graph.opsets.get("", 0) < 14 and any(op.outputs[1:])
    is_set = by_outputs or bool(op.attributes.get("training_mode"))
    return op.is_standard("BatchNormalization") and is_set
