"""Findings for a model that goes wrong only as a whole, with or without the optimiser."""

from dataclasses import replace
from functools import partial

from onnxdbg._analysis.experiments.annotations import blame_annotation
from onnxdbg._analysis.experiments.trial import Outputs, Trial
from onnxdbg._analysis.report import FindingRecord, Kind, Row
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref


def annotation_finding(whole: Trial, kind: Kind, message: str) -> FindingRecord | None:
    fails, every = Trial.fails if kind == "error" else Trial.differs_from_nodes, whole.computing_ops
    stale = blame_annotation(whole.stepped, lambda model: not fails(replace(whole, model=model)))
    if stale is None:
        return None
    lines = [
        f"A stale annotation breaks the model: {stale.text}.",
        f"  {message}",
        "Without the annotation the model is right (tried). Remove or correct it.",
    ]
    case = partial(whole.part(whole.smallest_part(fails, every) or every).case, kind)
    nodes = (stale.node,) if stale.node else ()
    return FindingRecord(kind, lines, nodes, "model", value=stale.name, case=case)


def located(
    whole: Trial, kind: Kind, message: str, outputs: Outputs | None = None
) -> FindingRecord:
    fails = Trial.fails if kind == "error" else Trial.differs_from_nodes
    group = whole.smallest_part(fails, whole.computing_ops)
    nodes = tuple(map(NodeRecord, group))
    shown = [f"These nodes alone show it: {', '.join(map(str, nodes[:6]))}."] if nodes else []
    case = partial(whole.part(group).case, kind) if group else None
    finding = FindingRecord(kind, [message, *shown], nodes, case=case)
    found = whole.difference(outputs, whole.node_by_node) if outputs else None
    if not (outputs and found and (maker := whole.region.maker(name := found.output))):
        return finding
    ours, theirs = whole.region.outputs[name], Ref(outputs[name])
    row = Row(maker.node, name, "differ", "run whole", ours, theirs, ours, lambda: theirs)
    row.sides = "node by node", "run whole"
    return replace(finding, value=name, row=row)
