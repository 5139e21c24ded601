"""Remedies for an invalid node, which rewrite it in a valid form with the same meaning."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.experiments.annotations import stale_annotations
from onnxdbg._analysis.experiments.experiment import Experiment
from onnxdbg._analysis.explain.errors import invalid_finding, shortened
from onnxdbg._analysis.explain.invalid.attributes import as_attribute, kind_of
from onnxdbg._analysis.explain.invalid.breach import (
    Breach,
    ExtraInput,
    WrongAttribute,
    WrongRank,
    WrongResult,
    WrongType,
)
from onnxdbg._analysis.explain.invalid.rules import find_breach
from onnxdbg._analysis.remedies.casts import result_remedies, type_remedies
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import one_line, quoted
from onnxdbg._model import protos
from onnxdbg._model.editing import Editor
from onnxdbg._model.values import element_dtype


def make_valid(fault: Fault) -> FindingRecord | None:
    if (found := _invalid_step(fault)) is None:
        return None
    step, breach = found
    given = fault.finding
    if given.kind == "optimizer" and fault.experiment(Remedy("")).failure() is None:
        return None
    if given.suspect != "model":
        # The node runs alone, so only a working remedy proves that it is why the whole model fails.
        explained = invalid_finding(fault.nodes, step, breach, [])
        fault = replace(fault, finding=replace(explained, case=given.case))
    partly = None
    for remedy in _remedies(fault.nodes.run, breach):
        experiment = fault.experiment(remedy)
        if given.kind == "optimizer":  # folding a constant can bring an invalid node to light
            if experiment.failure() is None:
                return fault.cured_by(experiment)
        elif experiment.runs_through:
            return fault.cured_by(experiment)
        elif partly is None and _leaves_only_other_faults(fault, step, experiment):
            partly = experiment
    if partly is None:
        return given
    if partly.run.error and fault.nodes.run.error:
        return fault.cured_by(partly)
    left = shortened(str(partly.run.error or partly.failure("none")))
    return fault.cured_by(
        partly, f"With the remedy this node is valid. Another fault is left: {left}."
    )


def _invalid_step(fault: Fault) -> tuple[StepRecord, Breach] | None:
    finding, run = fault.finding, fault.nodes.run
    is_open = finding.kind == "error" and finding.remedy is None
    if fault.step is None or not (is_open or (finding.optimizer and finding.suspect != "model")):
        return None
    verdict = fault.nodes.verdicts.get(fault.step.node.address)
    fails_alone = verdict is None or verdict.failure is not None
    if fails_alone and finding.suspect != "model":
        return None
    steps = [fault.step] if fails_alone else [run.by_address.get(n.address) for n in finding.nodes]
    return next(((s, breach) for s in steps if s and (breach := find_breach(s))), None)


def _leaves_only_other_faults(fault: Fault, step: StepRecord, experiment: Experiment) -> bool:
    """Whether all that still fails failed before too: not this node, a valid one or a new one."""
    before, run = fault.nodes, experiment.run
    own = {name for node in protos.all_nodes(before.run.model.proto) for name in node.output}
    ran = [s for s in before.run.steps if before.verdicts[s.node.address].state != "differ"]
    sound = {name for one in ran if not find_breach(one) for name in one.op.outputs}
    innocent = own - sound - set(step.op.outputs)
    firsts = {one.op: one for one in reversed(run.steps)}.values()
    failing = [one for one in firsts if find_breach(one)]
    if run.error is not None:
        failing += [run.error.step or step]
    if failing:
        return all(innocent.issuperset(one.op.outputs) for one in failing)
    stale = {one.name for one in stale_annotations(run)}
    if stale.isdisjoint(one.name for one in stale_annotations(before.run)):
        return False
    return str(experiment.failure("none")) != str(fault.experiment(Remedy("")).failure("none"))


def _remedies(run: Run, breach: Breach) -> Iterator[Remedy]:
    if isinstance(breach, WrongType):
        yield from type_remedies(run, breach)
    elif isinstance(breach, WrongResult):
        yield from result_remedies(breach)
    elif isinstance(breach, WrongRank):
        yield from _reshaped(breach)
    elif isinstance(breach, WrongAttribute):
        yield from _restated(breach)
    elif isinstance(breach, ExtraInput):
        yield from _as_attribute(breach)


def _reshaped(breach: WrongRank) -> Iterator[Remedy]:
    """The remedy for a wrong rank. It only adds or removes axes of size 1."""
    op, shapes = breach.step.op, {}
    for position, rank in breach.ranks.items():
        shape = np.asarray(breach.step.input_values[op.inputs[position]]).shape
        if rank > 1 or sum(size != 1 for size in shape) > rank:
            return
        shapes[position] = [-1] * rank

    def edit(editor: Editor) -> None:
        for position, shape in shapes.items():
            name = op.inputs[position]
            target = editor.constant(op, np.array(shape, np.int64), f"{name}_shape")
            flat = editor.before(op, "Reshape", [name, target], f"{name}_rank{len(shape)}")
            editor.node(op).input[position] = flat

    each = " and ".join(f"{quoted(op.inputs[at])} to {shape}" for at, shape in shapes.items())
    yield Remedy(f"Reshape {each} before {breach.step.node}.", edit)


def _restated(breach: WrongAttribute) -> Iterator[Remedy]:
    op, node, name = breach.step.op, breach.step.node, breach.name
    if breach.meant is not None:
        text = f"Set {name}={breach.meant!r} on {node}."
        yield Remedy(text, lambda editor: editor.set_attribute(op, name, breach.meant))
    elif breach.is_needless:
        text = f"Remove {one_line(name)}, which only states the default, from {node}."
        yield Remedy(text, lambda editor: editor.set_attribute(op, name, None))
    elif breach.position is not None:
        yield Remedy(f"Give {node} its {name} as an input.", partial(_to_inputs, breach.step))


def _to_inputs(step: StepRecord, editor: Editor) -> None:
    """Moves all attributes that became inputs, since Slice or Clip needs them together."""
    op, node = step.op, editor.node(step.op)
    assert op.schema is not None
    for position, formal in enumerate(op.schema.inputs):
        name = {"constant_value": "value"}.get(formal.name, formal.name.lower())
        if name not in op.attributes or name in op.schema.attributes:
            continue
        value = np.array(op.attributes[name], np.int64 if _is_whole(op.attributes[name]) else "f")
        if formal.type_str == op.schema.inputs[0].type_str:
            value = value.astype(element_dtype(step.input_values[op.inputs[0]]))
        node.input.extend([""] * (position + 1 - len(node.input)))
        shaped = value.reshape(-1) if name == "k" else value
        node.input[position] = editor.constant(op, shaped, f"{op.outputs[0]}_{name}")
        editor.set_attribute(op, name, None)


def _is_whole(attribute: object) -> bool:
    return np.asarray(attribute).dtype.kind == "i"


def _as_attribute(breach: ExtraInput) -> Iterator[Remedy]:
    op, name = breach.step.op, breach.name
    ref, schema = breach.step.inputs[op.inputs[breach.position]], op.schema
    assert schema is not None
    kind = kind_of(schema.attributes[name])
    if not ref.constant or (value := as_attribute(ref.get(), kind)) is None:
        return

    def edit(editor: Editor) -> None:
        del editor.node(op).input[breach.position]
        editor.set_attribute(op, name, value)

    yield Remedy(
        f"Give {breach.step.node} the attribute {name}={value} in place of the input.", edit
    )
