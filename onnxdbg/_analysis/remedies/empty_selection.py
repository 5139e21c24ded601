"""A node that fails because a selection before it, such as a detector's threshold, kept nothing."""

from dataclasses import replace
from functools import partial

import numpy as np

from onnxdbg._analysis.explain.provenance import Provenance, empty_selection
from onnxdbg._analysis.remedies.baked.patches import Entries, Quotient
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.editing import Editor


def allow_empty(fault: Fault) -> FindingRecord | None:
    step, provenance = fault.step, Provenance(fault.nodes.run)
    if step is None or fault.finding.kind not in ("error", "nonfinite"):
        return None
    if (empty := empty_selection(provenance, step)) is None:
        return None
    name, selector = empty
    finding = fault.finding.without_advice()
    lines = [*finding.lines, f"{selector} selected nothing, so {quoted(name)} is empty."]
    fault = replace(fault, finding=replace(finding, lines=lines))
    if step.op.is_standard("Reshape") and fault.misfit and step.op.inputs[1:]:
        for remedy in _reshape_remedies(provenance, step):
            if (experiment := fault.experiment(remedy)).gets_past(step):
                return fault.cured_by(experiment)
    return fault.finding


def _reshape_remedies(provenance: Provenance, step: StepRecord) -> list[Remedy]:
    """Remedies that let a Reshape take an empty input, and change nothing for other inputs."""
    op = step.op
    (data_name, target_name), values = op.inputs, step.input_values
    shape, target = np.shape(np.asarray(values[data_name])), np.asarray(values[target_name])
    zeros = [int(n) for n in np.flatnonzero(target == 0)]
    empty = [axis for axis, size in enumerate(shape) if not size]
    if target.ndim != 1 or len(zeros) != 1 or len(empty) != 1:
        return []
    counted = provenance.follow(target_name, step.inputs[target_name], (zeros[0],))
    selected = provenance.follow(data_name, step.inputs[data_name], empty[0])
    copies = not op.attributes.get("allowzero")
    if counted and counted.constant:
        same_count = copies and zeros == empty
    else:
        same_count = bool(counted and selected and counted.node == selected.node)
        same_count = same_count and not any(one and one.derived for one in (counted, selected))
    # A count of 0 that is computed means "copy the input's size" to Reshape.
    allows_zero = copies and zeros != empty
    if not same_count or (allows_zero and op.graph.opsets.get("", 0) < 14):
        return []
    steps, entries = [], Entries(op, 1, target, step.inputs[target_name].constant)
    for position in map(int, np.flatnonzero(target == -1)):
        axes = tuple(axis for axis in range(len(shape)) if axis not in empty)
        others = tuple(n for n in range(len(target)) if n not in (position, *zeros))
        size = np.prod([shape[axis] for axis in axes], dtype=int) // target[list(others)].prod()
        origins = [provenance.follow(data_name, step.inputs[data_name], axis) for axis in axes]
        origins += [provenance.follow(target_name, step.inputs[target_name], (n,)) for n in others]
        is_static = all(
            one and not one.derived and (one.constant or (one.axis and not one.dimension))
            for one in origins
        )
        entries.sizes[position] = int(size) if is_static else Quotient(axes, others)
        steps.append(
            f"write the size, here {size}, in place of the -1, which 0 elements leave open"
        )
    steps += ["set allowzero=1"] if allows_zero else []
    text = f"In {step.node}, {', and '.join(steps)}."
    return [Remedy(text, partial(_edit, entries, allows_zero))] if steps else []


def _edit(entries: Entries, allows_zero: bool, editor: Editor) -> None:
    if entries.sizes:
        entries(editor)
    if allows_zero:
        editor.set_attribute(entries.op, "allowzero", 1)
