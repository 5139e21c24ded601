"""A model whose IR version or opset is too new or too old, for the runtime or its own nodes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import onnx
import onnx.version_converter

from onnxdbg._analysis.explain.refusals import OLDEST_OPSET
from onnxdbg._analysis.explain.unknown_operators import first_opset
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.remedies.loading import cured_if_it_loads
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.execution import expansion
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import protos
from onnxdbg._model.editing import Editor
from onnxdbg._model.graph import Graph, Op
from onnxdbg._runtimes.failures import RunFailure, TooNew

# Before it, several operators changed their meaning and kept their inputs and attributes.
_SETTLED_OPSET = 13
_CHANGED_SINCE = ("DFT", "GridSample", "GroupNormalization", "RoiAlign")


def change_version(fault: Fault) -> FindingRecord | None:
    if fault.finding.kind != "error":
        return None
    if fault.step is not None:
        return _raise_opset(fault, fault.step)
    if fault.finding.suspect or fault.finding.nodes or fault.nodes.run.error:
        return None
    refusal = fault.experiment(Remedy("")).failure("none")
    if isinstance(refusal, TooNew):
        return _lower(fault, refusal)
    is_old = fault.nodes.run.graph.opsets.get("", OLDEST_OPSET) < OLDEST_OPSET
    return _convert_old(fault) if is_old else None


def _lower(fault: Fault, refusal: TooNew) -> FindingRecord:
    """Lowers the IR version and each opset to the newest that the runtime supports."""
    limits = {refusal.domain: refusal.newest}
    while True:
        new = _new_operators(fault, limits)
        remedy = Remedy(_told(limits, new), partial(_set_versions, dict(limits), new))
        failure = (experiment := fault.experiment(remedy)).failure("none")
        if not isinstance(failure, TooNew) or failure.domain in limits:
            break
        limits[failure.domain] = failure.newest
    upgrade = f"Upgrading {refusal.runtime} may cure it"
    if cured := cured_if_it_loads(fault, experiment, _is_no_version):
        return replace(cured, lines=[*cured.lines, f"{upgrade} too."])
    why = f"fails: {failure}" if failure else "gives other outputs"
    lines = [f"With a lower version the model {why}.", f"{upgrade}, or exporting at a lower opset."]
    return replace(fault.finding, lines=[*fault.finding.lines, *lines])


def _is_no_version(left: RunFailure) -> bool:
    return not isinstance(left, TooNew) and "No Op registered" not in left.reason


def _new_operators(fault: Fault, limits: dict[str | None, int]) -> list[tuple[Op, Graph]]:
    """The nodes whose operator the lower opset lacks, each with the function that defines it."""
    found: dict[Op, Graph] = {}
    for step in fault.nodes.run.steps:
        op = step.op
        if op.schema and op.domain in limits and op not in found:
            is_new = not onnx.defs.has(op.op_type, limits[op.domain], op.domain)
            if is_new and (body := expansion(op, step.inputs)):
                found[op] = body
    return list(found.items())


def _told(limits: dict[str | None, int], new: Sequence[tuple[Op, Graph]]) -> str:
    names = {None: "ir_version", "": "the opset"}
    each = (f"{names.get(d, f'the opset of {d}')} to {version}" for d, version in limits.items())
    types = " and ".join(dict.fromkeys(op.op_type for op, _ in new))
    return f"Set {' and '.join(each)}{types and f', and write {types} out in older operators'}."


def _set_versions(
    versions: dict[str | None, int], new: Sequence[tuple[Op, Graph]], editor: Editor
) -> None:
    proto = editor.proto
    proto.ir_version = versions.get(None, proto.ir_version)
    for entry in [*proto.opset_import, *(one for f in proto.functions for one in f.opset_import)]:
        entry.version = versions.get(protos.normal_domain(entry.domain), entry.version)
    for op, body in new:
        _inline(op, body, editor)


def _inline(op: Op, body: Graph, editor: Editor) -> None:
    """Inlines a node's function. The node stays, as an Identity of the first result."""
    names = dict(zip(body.inputs, op.inputs, strict=False)) | {"": ""}
    for inner in body.ops:
        node = onnx.NodeProto()
        node.CopyFrom(inner.proto)
        names |= {one: editor.new_name(f"{op.outputs[0]}_{one}") for one in inner.outputs if one}
        node.input[:] = [names.get(name, "") for name in inner.inputs]
        node.output[:] = [names[name] for name in inner.outputs]
        editor.insert(op, node)
    results = zip(op.outputs, body.outputs, strict=False)
    (first, result), *more = ((name, names[inner]) for name, inner in results if name)
    for output, other in more:
        editor.after(op, "Identity", [other], output)
    node = editor.node(op)
    node.op_type, node.input[:], node.output[:] = "Identity", [result], [first]
    del node.attribute[:]


def _convert_old(fault: Fault) -> FindingRecord | None:
    def convert(editor: Editor) -> None:
        converted = onnx.version_converter.convert_version(editor.proto, OLDEST_OPSET)
        editor.proto.graph.CopyFrom(converted.graph)
        _set_versions({"": OLDEST_OPSET}, (), editor)

    text = f"Convert it with onnx.version_converter.convert_version(model, {OLDEST_OPSET})."
    try:
        experiment = fault.experiment(Remedy(text, convert))
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError):
        return None
    return cured_if_it_loads(fault, experiment, lambda left: False)


def _raise_opset(fault: Fault, step: StepRecord) -> FindingRecord | None:
    """Raises the opset to one that has the operator, unless that changes another node's meaning."""
    op = step.op
    now, needed = op.graph.opsets.get(op.domain), first_opset(op)
    if now is None or needed is None:
        return None
    nodes = protos.all_nodes(op.graph.model.proto)
    own = (node for node in nodes if protos.normal_domain(node.domain) == op.domain)
    if not all(_means_the_same(node, op.domain, now, needed) for node in own):
        return None
    versions: dict[str | None, int] = {op.domain: needed}
    experiment = fault.experiment(Remedy(_told(versions, ()), partial(_set_versions, versions, ())))
    if not experiment.gets_past(step):
        return None
    return replace(fault, finding=fault.finding.without_advice()).cured_by(experiment)


def _means_the_same(node: onnx.NodeProto, domain: str, old: int, new: int) -> bool:
    if not onnx.defs.has(node.op_type, old, domain):
        return True
    before, after = (onnx.defs.get_schema(node.op_type, one, domain) for one in (old, new))
    if before.since_version == after.since_version:
        return True
    kept = all(attribute.name in after.attributes for attribute in node.attribute)
    return kept and old >= _SETTLED_OPSET and node.op_type not in _CHANGED_SINCE
