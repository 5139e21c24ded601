"""Narrows a fault of the optimised model down to a level, a pass and a few nodes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onnxdbg._analysis.compare.noise import has_float16
from onnxdbg._analysis.counterparts.optimised_graph import Rewrite
from onnxdbg._analysis.experiments.annotations import (
    annotation_remedy,
    blame_annotations,
    others_told,
)
from onnxdbg._analysis.experiments.shrinking import fewest
from onnxdbg._analysis.experiments.trial import Trial
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._errors import quoted
from onnxdbg._model.extract import ancestors
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._runtimes.failures import RunFailure

_NODES_NAMED = 4
_QDQ_ACCURACY = "session.qdq_matmulnbits_accuracy_level"
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
_LEVEL_NAMES = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
}
_Nodes = tuple[NodeRecord, ...]


class _Cure(NamedTuple):
    culprits: Sequence[str]
    lines: Sequence[str]
    remedy: Remedy | None = None


def optimiser_finding(whole: Trial, symptom: str, rewrite: Rewrite | None) -> FindingRecord:
    """The finding for a fault that `whole` shows. `rewrite` is where it starts, if known."""
    outer, part = _smallest_part(whole, rewrite)
    nodes, part = _into_bodies(outer, part)
    levels = whole.runner.levels
    level = next((one for one in levels[1:-1] if part.breaks_when_optimised(one)), levels[-1])
    culprits = _passes_to_disable(part)

    user = replace(whole, must_fail=False)
    stale = blame_annotations(
        whole.stepped, lambda m: not replace(whole, model=m).breaks_when_optimised()
    )
    asked_for = None if stale else _without_a_config_entry(user, culprits)
    if stale:
        cure = _Cure(culprits, [], annotation_remedy(stale))
    else:
        cure = asked_for or _cure(user, part, culprits)
    random = tuple(node for node in nodes if node.address in whole.stepped.random)
    chief = random if random and whole.with_drawn else _chief_nodes(nodes, rewrite, symptom)

    agent = f"pass {' with '.join(cure.culprits)}" if cure.culprits else "optimiser"
    culprit = f'The {agent} of {whole.runner.label}, at the level "{level}",'
    verb = "changes" if asked_for else "breaks"
    lines = [f"{culprit} {verb} {', '.join(map(str, chief)) or 'the model'}."]
    if len(chief) < len(nodes):
        lines.append(f"  It takes {len(nodes)} nodes to show it, from {nodes[0]} to {nodes[-1]}.")
    if rewrite is not None:
        told = rewrite.difference.told("the original", "the optimised graph")
        lines.append(f"  On identical inputs, {quoted(rewrite.row.name)} {told}.")
    lines += [f"  {symptom}", *_by_accuracy_level(user, [node.op for node in outer]), *cure.lines]
    if stale:
        cause = f"{len(stale)} stale annotations" if stale[1:] else "a stale annotation"
        lines += [f"The cause is {cause}: {stale[0].text}.", *others_told(stale)]
        chief = tuple(dict.fromkeys([*filter(None, [stale[0].node]), *chief[-2:]]))
    return FindingRecord(
        "optimizer",
        lines,
        chief,
        "model" if stale else whole.runner.name,
        cure.culprits[-1] if cure.culprits else None,
        value=rewrite and rewrite.row.name,
        row=rewrite and rewrite.row,
        case=partial(part.case, "optimizer", level, rewrite.difference if rewrite else None),
        remedy=cure.remedy,
        effect=None if whole.must_fail else _effect(whole),
        advice=cure.lines,
    )


def fault_beside_float16(whole: Trial) -> bool:
    """Whether a pass breaks the nodes without float16. Float16 rounding can hide such a fault."""
    if len(ops := _without_float16(whole)) in (0, len(whole.computing_ops)):
        return False
    part = whole.part(ops)
    culprits = _passes_to_disable(part) if part.breaks_when_optimised() else []
    return bool(culprits) and _cures_model(whole, culprits)


def _without_float16(whole: Trial) -> list[Op]:
    steps = (whole.stepped.by_address[op.address] for op in whole.computing_ops)
    return [step.op for step in steps if not has_float16({**step.inputs, **step.outputs})]


def _chief_nodes(nodes: _Nodes, rewrite: Rewrite | None, symptom: str) -> _Nodes:
    """The nodes worth naming. In a large group, most only supply shapes or constants."""
    if len(nodes) <= _NODES_NAMED:
        return nodes
    # onnxruntime names what it adds after the node or the value that it starts from.
    mentioned = [
        node
        for node in (nodes if rewrite is None and "fails" in symptom else ())
        for name in (node.name, *node.op.outputs)
        if name and re.search(rf"[(\"']{re.escape(name)}(?![A-Za-z0-9])", symptom)
    ]
    rewritten = [node for node in nodes if rewrite and node.op in rewrite.ops]
    # The search cut the group from its end first, so the fault shows at its last node.
    named = tuple(dict.fromkeys(mentioned or rewritten or nodes))
    # Quantisers are fused into the operator between them.
    fused = [node for node in named if not node.op.is_standard(*_QUANTISERS)]
    return named[-2:] if mentioned or not fused else tuple(fused[-2:])


def _effect(whole: Trial) -> float | None:
    with suppress(RunFailure):
        errors = (relative_error(one, whole.unoptimised[n]) for n, one in whole.run().items())
        return max(errors, default=None)
    return None


def _cure(whole: Trial, part: Trial, culprits: Sequence[str]) -> _Cure:
    """Finds options that fix the whole model. Disabling `culprits` is known to fix `part`."""
    is_random = bool(whole.drawn)
    if not whole.node_by_node:
        whole = replace(whole, with_drawn=True)
    shows = whole.breaks_when_optimised()
    if not (culprits or shows or part.breaks_when_optimised()):
        # Rounding could explain the outputs' difference, but a rewrite is known to be wrong.
        if hidden := _passes_to_disable(whole, roughly=True):
            return _disabling(whole, hidden, hidden)
        return _Cure([], ["No pass could be named, as rounding hides its effect on the outputs."])
    if culprits and _cures_model(whole, culprits):
        return _disabling(whole, culprits, culprits)
    if culprits and is_random and _cures_all_but_draws(whole, culprits):
        return _disabling(
            whole, culprits, culprits, " Its random nodes were left out of the comparison."
        )
    if shows and (more := _passes_to_disable(whole, culprits)):
        if not culprits or _cures_model(whole, more):
            return _disabling(whole, more, more)
        told = f" {' with '.join(more)} has a fault of its own."
        return _disabling(whole, culprits, [*culprits, *more], told)
    for level in whole.runner.levels[-2::-1] if shows else ():
        if not whole.breaks_when_optimised(level, roughly=not shows):
            text = f"Run it with graph_optimization_level = {_LEVEL_NAMES[level]}."
            told = "No pass can be disabled to cure the whole model."
            return _Cure(culprits, [told], Remedy(text, options={"optimization": level}))
    told = (
        f"Disabling {' with '.join(culprits)} cures these nodes, but not the whole model (tried)."
    )
    return _Cure(culprits, [told] if culprits else [])


def _without_a_config_entry(whole: Trial, culprits: Sequence[str]) -> _Cure | None:
    """Finds a config entry that causes the fault, as some trade accuracy for speed."""
    config = whole.runner.runtime.options.get("config", {})
    for key in config if config and whole.breaks_when_optimised() else ():
        others = {other: config[other] for other in config if other != key}
        if not whole.breaks_with_config(others):
            entry = f"the session config entry {key}={config[key]}"
            remedy = Remedy(f"Leave out {entry}.", options={"config": others})
            return _Cure(culprits, [f"It happens only with {entry}."], remedy)
    return None


def _by_accuracy_level(whole: Trial, group: Sequence[Op]) -> list[str]:
    """The cause, if the model differs only since its fused MatMulNBits compute in int8."""
    config, types = whole.runner.runtime.options.get("config", {}), {op.op_type for op in group}
    if _QDQ_ACCURACY in config or not types >= {"DequantizeLinear", "MatMul"}:
        return []
    if not whole.breaks_when_optimised() or whole.breaks_with_config({**config, _QDQ_ACCURACY: 1}):
        return []
    return [
        "The fused MatMulNBits computes in int8 on purpose. With the session config entry "
        f"{_QDQ_ACCURACY}=1 it stays fused, and the outputs agree (tried)."
    ]


def _disabling(
    whole: Trial, culprits: Sequence[str], names: Sequence[str], more: str = ""
) -> _Cure:
    names = [*whole.runner.runtime.options.get("disabled_optimizers", ()), *names]
    text = f"Load it with ort.InferenceSession(model, disabled_optimizers={names})"
    remedy = Remedy(text, options={"disabled_optimizers": names})
    return _Cure(culprits, [text, f"That cures the model (tried).{more}"], remedy)


def _cures_model(whole: Trial, culprits: Sequence[str]) -> bool:
    """Whether disabling these passes fixes the whole model.

    If rounding hid the fault in the outputs anyway, the stricter, rough comparison is used.
    """
    hidden = not whole.breaks_when_optimised()
    return not whole.breaks_when_optimised(None, culprits, roughly=hidden)


def _cures_all_but_draws(whole: Trial, culprits: Sequence[str]) -> bool:
    """Other passes may move a random node. It then draws other numbers, which is no fault."""
    runs = not replace(whole, must_fail=True).breaks_when_optimised(None, culprits)
    parts = replace(whole, with_drawn=False).repeatable_parts()
    return runs and all(_cures_model(part, culprits) for part in parts)


def _smallest_part(whole: Trial, rewrite: Rewrite | None) -> tuple[_Nodes, Trial]:
    groups = [(ops, None) for ops in _starting_groups(whole, rewrite)]
    in_bodies = [(whole.repeatable_ops(end), end) for end in whole.ends_of_random_bodies()]
    for ops, end in (*groups, *in_bodies):
        if group := whole.smallest_part(Trial.breaks_when_optimised, ops, end):
            frame = end.frame.address if end else ""
            return tuple(NodeRecord(op, frame) for op in group), whole.part(group, end)
    return tuple(map(NodeRecord, rewrite.ops if rewrite else ())), whole


def _into_bodies(nodes: _Nodes, part: Trial) -> tuple[_Nodes, Trial]:
    """Where a loop, a branch or a call is at fault, looks for the nodes inside it that are."""
    ends = part.ends_of_bodies({node.address for node in nodes if node.op.roles})
    # Only the first and the last iteration of a loop are tried.
    for end in dict.fromkeys(ends[:1] + ends[-1:]):
        body = [op for op in end.frame.graph.ops if not op.is_standard("Constant")]
        if group := part.smallest_part(Trial.breaks_when_optimised, body, end):
            inner = tuple(NodeRecord(op, end.frame.address) for op in group)
            return _into_bodies(inner, part.part(group, end))
    return nodes, part


def _starting_groups(whole: Trial, rewrite: Rewrite | None) -> list[Sequence[Op]]:
    """Groups of nodes to start shrinking from, in the order in which to try them.

    A rewrite may need a node's neighbours, or shapes that only its ancestors give. Random numbers
    or float16 rounding in a group can hide the fault, so the last groups leave those out.
    """
    every, repeatable = whole.computing_ops, set(whole.repeatable_ops())
    groups = [set(every), repeatable, repeatable.intersection(_without_float16(whole))]
    if rewrite is not None:
        graph, core = whole.stepped.graph, set(rewrite.ops)
        after = {op for one in core for name in one.outputs for op in graph.consumers.get(name, ())}
        before = {op for one in core for name in one.reads if (op := graph.producers.get(name))}
        upstream = set(ancestors(rewrite.ops[-1], lambda op: True))
        groups[:0] = core, core | after | before, upstream | after
    return list(dict.fromkeys(tuple(op for op in every if op in group) for group in groups))


def _passes_to_disable(
    part: Trial, known: Sequence[str] = (), *, roughly: bool = False
) -> list[str]:
    """The fewest passes to disable, in addition to `known`, for the fault to go."""

    def cures(names: Sequence[str]) -> bool:
        return not part.breaks_when_optimised(None, [*known, *names], roughly=roughly)

    order = part.runner.passes(part.model, known)
    return fewest(order, cures) if order and cures(order) and not cures([]) else []
