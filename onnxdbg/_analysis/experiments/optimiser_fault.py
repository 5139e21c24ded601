"""Narrows a fault of the optimised model down to a level, a pass and a few nodes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxdbg._analysis.compare.noise import has_float16
from onnxdbg._analysis.counterparts.optimised_graph import Rewrite
from onnxdbg._analysis.experiments.annotations import blame_annotation
from onnxdbg._analysis.experiments.shrinking import shortest_prefix
from onnxdbg._analysis.experiments.trial import Trial
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._errors import quoted
from onnxdbg._model.extract import ancestors
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord

_NODES_NAMED = 6
_Nodes = tuple[NodeRecord, ...]


def optimiser_finding(whole: Trial, symptom: str, rewrite: Rewrite | None) -> FindingRecord:
    """`whole` is known to show the fault. `rewrite` is where it starts, if that is known."""
    group, part = _smallest_part(whole, rewrite)
    nodes, part = _into_bodies(tuple(map(NodeRecord, group)), part)
    levels = whole.runner.levels
    level = next((one for one in levels[1:-1] if part.breaks_when_optimised(one)), levels[-1])
    culprits = _passes_to_disable(part)

    agent = f"pass {' with '.join(culprits)}" if culprits else "optimiser"
    named = ", ".join(map(str, nodes[:_NODES_NAMED])) + (", ..." if nodes[_NODES_NAMED:] else "")
    culprit = f'The {agent} of {whole.runner.label}, at the level "{level}",'
    lines = [f"{culprit} breaks {named or 'the model'}."]
    if rewrite is not None:
        told = rewrite.difference.told("the original", "the optimised graph")
        lines.append(f"  On identical inputs, {quoted(rewrite.row.name)} {told}.")
    lines.append(f"  {symptom}")
    stale = blame_annotation(
        whole.stepped, lambda m: not replace(whole, model=m).breaks_when_optimised()
    )
    if stale is not None:
        lines.append(f"The cause is a stale annotation: {stale.text}. Remove or correct it.")
        nodes = tuple(dict.fromkeys([*filter(None, [stale.node]), *nodes[-2:]]))
    if culprits:
        lines += _remedy(replace(whole, must_fail=False), culprits)
    elif not part.breaks_when_optimised():
        lines.append("No pass could be named, as rounding hides its effect on the outputs.")
    else:
        lower = levels[levels.index(level) - 1]
        lines.append(f'No pass can be disabled to cure it. Use the level "{lower}".')

    case = partial(part.case, "optimizer", level, rewrite.difference if rewrite else None)
    suspect = "model" if stale else whole.runner.name
    finding = FindingRecord("optimizer", lines, nodes, suspect, culprits[-1] if culprits else None)
    return replace(
        finding, case=case, value=rewrite and rewrite.row.name, row=rewrite and rewrite.row
    )


def fault_beside_float16(whole: Trial) -> bool:
    """Float16 rounding can drown a fault of other nodes, so those are tried without it."""
    if len(ops := _without_float16(whole)) in (0, len(whole.computing_ops)):
        return False
    part = whole.part(ops)
    culprits = _passes_to_disable(part) if part.breaks_when_optimised() else []
    return bool(culprits) and _cures_model(whole, culprits)


def _without_float16(whole: Trial) -> list[Op]:
    steps = (whole.stepped.by_address[op.address] for op in whole.computing_ops)
    return [step.op for step in steps if not has_float16({**step.inputs, **step.outputs})]


def _remedy(whole: Trial, culprits: Sequence[str]) -> list[str]:
    if not whole.node_by_node:
        told = "That cures these nodes (tried). The outputs are random, and so unchecked."
    elif _cures_model(whole, culprits):
        told = "That cures the model (tried)."
    elif more := _passes_to_disable(whole, culprits):
        told = f"That cures the model (tried). {' with '.join(more)} has a fault of its own."
        culprits = [*culprits, *more]
    else:
        told = "That cures these nodes, but not the whole model (tried)."
    return [f"  ort.InferenceSession(model, disabled_optimizers={culprits})", told]


def _cures_model(whole: Trial, culprits: Sequence[str]) -> bool:
    """Where rounding hid the fault in the outputs, that it still does proves nothing."""
    hidden = not whole.breaks_when_optimised()
    return not whole.breaks_when_optimised(None, culprits, roughly=hidden)


def _smallest_part(whole: Trial, rewrite: Rewrite | None) -> tuple[Sequence[Op], Trial]:
    for ops in _starting_groups(whole, rewrite):
        if group := whole.smallest_part(Trial.breaks_when_optimised, ops):
            return group, whole.part(group)
    return (rewrite.ops if rewrite else ()), whole


def _into_bodies(nodes: _Nodes, part: Trial) -> tuple[_Nodes, Trial]:
    """Where a loop, a branch or a call is at fault, looks for the nodes inside it that are."""
    addresses = {node.address for node in nodes if node.op.roles}
    ends = [
        position
        for position, *_ in part.stepped.execution.moments
        if position.node is None and (caller := position.frame.caller) and caller.node
        if caller.node.address in addresses
    ]
    # Of a loop's iterations, the first and the last.
    for end in dict.fromkeys(ends[:1] + ends[-1:]):
        body = [op for op in end.frame.graph.ops if not op.is_standard("Constant")]
        if group := part.smallest_part(Trial.breaks_when_optimised, body, end):
            inner = tuple(NodeRecord(op, end.frame.address) for op in group)
            return _into_bodies(inner, part.part(group, end))
    return nodes, part


def _starting_groups(whole: Trial, rewrite: Rewrite | None) -> list[Sequence[Op]]:
    """A rewrite may need a node's neighbours, or shapes that only its ancestors give."""
    every = whole.computing_ops
    if rewrite is None:
        return [every, _without_float16(whole)]
    graph, core = whole.stepped.graph, set(rewrite.ops)
    after = {op for one in core for name in one.outputs for op in graph.consumers.get(name, ())}
    before = {graph.producers.get(name) for op in core for name in op.reads}
    upstream = set(ancestors(rewrite.ops[-1], lambda op: True))
    groups = (core, core | after | before, upstream | after, set(every))
    return [[op for op in every if op in group] for group in groups]


def _passes_to_disable(part: Trial, known: Sequence[str] = ()) -> list[str]:
    """Those that it takes besides the `known` ones."""

    def cures(names: Sequence[str]) -> bool:
        return not part.breaks_when_optimised(None, [*known, *names])

    order, needed = part.runner.passes(part.model, known), list[str]()
    if not (order and cures(order)):
        return []
    while order and not cures(needed):
        *order, last = shortest_prefix(order, lambda more: cures([*needed, *more]))
        needed.append(last)
    return needed[::-1]
