"""Dropout and BatchNormalization that were exported in training mode."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.explain.training import is_in_training
from onnxdbg._analysis.remedies.fault import Fault, named
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.editing import Editor, remove_named
from onnxdbg._model.graph import Op

_EXPORTED = "so the model was probably exported without model.eval()"
_EFFECTS = {
    "Dropout": "Dropout then zeroes elements at random",
    "BatchNormalization": "BatchNormalization then uses the batch's own statistics, and not the "
    "stored ones",
}


def switch_off(fault: Fault) -> FindingRecord | None:
    finding, run = fault.finding, fault.nodes.run
    if not any(node.op.is_standard(*_EFFECTS) for node in finding.nodes):
        return None
    training = _in_training(run)
    blamed = [training[node.op] for node in finding.nodes if node.op in training]
    if not blamed:
        return None
    step = blamed[0]
    lines = [f"{step.node} has training_mode set, {_EXPORTED}. {_EFFECTS[step.op.op_type]}."]
    if finding.kind == "optimizer" and step.op.op_type == "Dropout":
        lines.append("The pass removes it. With the pass disabled, the results would be random.")
        # The earlier advice, to disable the pass, would only replace a wrong result with a random
        # one.
        finding = finding.without_advice()
    finding = replace(finding, lines=[*finding.lines, *lines])
    if not all(map(_can_switch_off, blamed)):
        return finding
    steps = list(filter(_can_switch_off, training.values()))
    text = f"Switch training_mode off in {named([one.node for one in steps])}."
    experiment = fault.experiment(Remedy(text, partial(_switch_off, [one.op for one in steps])))
    if not fault.is_gone_in(experiment):
        return finding
    return replace(fault, finding=finding).cured_by(experiment)


def training_notes(run: Run, findings: Sequence[FindingRecord]) -> list[str]:
    """Notes on nodes in training mode. They are valid and may be intended, so not findings."""
    training = _in_training(run)
    blamed = {node.op.op_type for one in findings for node in one.nodes if node.op in training}
    return [
        f"training_mode is set in {named(nodes)}, {_EXPORTED}. {effect}."
        for op_type, effect in _EFFECTS.items()
        if op_type not in blamed
        if (nodes := [step.node for op, step in training.items() if op.op_type == op_type])
    ]


def _in_training(run: Run) -> dict[Op, StepRecord]:
    steps = [*run.steps, *([run.error.step] if run.error and run.error.step else [])]
    found: dict[Op, StepRecord] = {}
    for step in steps:
        if is_in_training(step):
            found.setdefault(step.op, step)
    return found


def _can_switch_off(step: StepRecord) -> bool:
    op = step.op
    if op.op_type == "Dropout":
        return step.inputs[op.inputs[2]].constant
    return not any(
        name in op.graph.consumers or name in op.graph.outputs for name in op.outputs[1:]
    )


def _switch_off(ops: Sequence[Op], editor: Editor) -> None:
    for op in ops:
        node = editor.node(op)
        if op.op_type == "Dropout":
            node.input[2] = editor.constant(op, np.array(False), "training_mode")
        else:
            editor.set_attribute(op, "training_mode", None)
            remove_named(editor.scope(op.graph).value_info, set(op.outputs[1:]))
            del node.output[1:]
