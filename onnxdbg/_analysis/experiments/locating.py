"""Findings for a model that goes wrong only as a whole, with or without the optimiser."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxdbg._analysis.experiments.annotations import (
    annotation_remedy,
    blame_annotations,
    others_told,
)
from onnxdbg._analysis.experiments.trial import Outputs, Trial
from onnxdbg._analysis.report import FindingRecord, Kind, Row
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref


def annotation_finding(whole: Trial, kind: Kind, message: str) -> FindingRecord | None:
    fails, every = Trial.fails if kind == "error" else Trial.differs_from_nodes, whole.computing_ops
    stale = blame_annotations(whole.stepped, lambda model: replace(whole, model=model).is_sound())
    told = "runs, and agrees with its nodes"
    if not stale and kind == "error":
        stale = blame_annotations(whole.stepped, lambda m: not replace(whole, model=m).fails())
        told = "runs"
    if not stale:
        return None
    first, *others = stale
    head = f"{len(stale)} stale annotations break" if others else "A stale annotation breaks"
    lines = [f"{head} the model: {first.text}.", *others_told(stale), f"  {message}"]
    lines.append(advice := f"Without {'all of them' if others else 'it'} the model {told} (tried).")
    case = partial(whole.part(whole.smallest_part(fails, every) or every).case, kind)
    nodes = tuple(dict.fromkeys(one.node for one in stale if one.node))[:3]
    finding = FindingRecord(kind, lines, nodes, "model", value=first.name, case=case)
    return replace(finding, remedy=annotation_remedy(stale), advice=[advice])


def located(
    whole: Trial,
    kind: Kind,
    message: str,
    outputs: Outputs | None = None,
    *,
    among: Sequence[Op] = (),
) -> FindingRecord:
    fails = Trial.fails if kind == "error" else Trial.differs_from_nodes
    group = whole.smallest_part(fails, among or whole.computing_ops)
    nodes = tuple(map(NodeRecord, group))
    lines, suspect = [message], None
    if nodes and kind == "mismatch":
        names = ", ".join(map(str, nodes[:6]))
        lines = [f"Run as one model, these nodes give other results: {names}.", f"  {message}"]
        # Its own kernels and the other side then outvote the whole.
        if whole.nodes.nodes_agree and whole.nodes.other.name != whole.nodes.kernels.name:
            suspect = whole.runner.name
    elif nodes:
        lines.append(f"These nodes alone show it: {', '.join(map(str, nodes[:6]))}.")
    case = partial(whole.part(group).case, kind) if group else None
    finding = FindingRecord(kind, lines, nodes, suspect, case=case)
    found = whole.difference(outputs, whole.node_by_node) if outputs else None
    if not (outputs and found and (maker := whole.region.maker(name := found.output))):
        return finding
    ours, theirs = whole.region.outputs[name], Ref(outputs[name])
    row = Row.between(("node by node", "run whole"), maker.node, name, ours, theirs)
    return replace(finding, value=name, row=row)
