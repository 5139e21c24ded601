"""One finding for each cause, however many pieces it makes differ."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.counterparts.eager.following import Following, with_originals
from onnxdbg._analysis.counterparts.eager.recording import Operation, Tensor, made_from
from onnxdbg._analysis.exports import capture, ties, translation, weights
from onnxdbg._analysis.exports.code import Code, text_at
from onnxdbg._analysis.exports.coverage import weighted_layers
from onnxdbg._analysis.exports.piece import Cause, Piece
from onnxdbg._analysis.exports.trees import moved_thresholds
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._errors import counted, listed, quoted
from onnxdbg._model.source import NOWHERE, Source

_LISTED = 3


class Fault(NamedTuple):
    piece: Piece
    cause: Cause


def faults_in(nodes: Comparison, following: Following) -> list[Fault]:
    code = Code(following.recording)
    faults = []
    for piece in _pieces(nodes, following):
        cause = _cause(piece, code)
        # Weights and attributes are read from the file, so one piece can show both to be wrong.
        if cause.stale and (second := translation.other_attribute(piece)):
            faults.append(Fault(piece, second))
        faults.append(Fault(piece, cause))
    return faults


def _pieces(nodes: Comparison, following: Following) -> Iterator[Piece]:
    differing = {
        (address, name): verdict
        for address, verdict in nodes.verdicts.items()
        for name in verdict.differences
    }
    # A later view of a tensor that was put in agrees, and clears nothing.
    wrong: set[Tensor] = set()
    right: list[Tensor] = []
    for key, partner in following.pairs.items():
        if key in differing or not partner.agrees:
            wrong.update(with_originals(partner.tensor))
        elif wrong.isdisjoint(with_originals(partner.tensor)):
            right.append(partner.tensor)
    cleared = set(made_from(right, wrong.__contains__)) - {tensor.maker for tensor in wrong}
    known, judged = set(following.recording.inputs.values()), set[str]()
    for (address, name), partner in following.pairs.items():
        if (verdict := differing.get((address, name))) and address not in judged:
            judged.add(address)
            step = following.run.by_address[address]
            yield Piece(following, step, name, partner, verdict.suspects, set(known), cleared)
        known.update(with_originals(partner.tensor))
    if (error := following.run.error) and error.step and nodes.run.error:
        yield Piece(following, error.step, "", None, [error.step], known, cleared)


def _cause(piece: Piece, code: Code) -> Cause:
    if not piece.following.recording.operations:
        return moved_thresholds(piece) or translation.training_mode(piece) or _at_the_output(piece)
    return (
        ties.broken_ties(piece)
        or translation.training_mode(piece)
        or weights.other_weights(piece)
        or translation.other_attribute(piece)
        or capture.branch_on_data(piece, code)
        or capture.loop_on_size(piece, code)
        or capture.baked_number(piece, code)
        or capture.branch_on_size(piece, code)
        or capture.branch_on_setting(piece, code)
        or translation.other_number(piece)
        or translation.other_constant(piece)
        or translation.other_operand(piece)
        or translation.other_computation(piece)
    )


def _at_the_output(piece: Piece) -> Cause:
    if piece.partner is None:
        return Cause("The graph fails on inputs that the function accepts.", None, "outputs")
    text = f"The graph's output {quoted(piece.name)} differs from the function's."
    lines = ["A function is compared only at its outputs, so any node before may be the cause."]
    return Cause(text, NOWHERE, "outputs", lines)


def findings_of(
    faults: Sequence[Fault], nodes: Comparison, crash: FindingRecord | None = None
) -> list[FindingRecord]:
    """`crash` is what `diagnose` says, if the graph fails on its own values."""
    groups: dict[Hashable, list[Fault]] = {}
    stale = {layer: text for fault in faults for layer, text in fault.cause.stale.items()}
    layers = weighted_layers(faults[0].piece.following) if stale else {}
    for fault in faults:
        if fault.cause.stale:
            fault = fault._replace(cause=_with_its_block(fault.cause, stale, layers))
        groups.setdefault(fault.cause.key, []).append(fault)
    return [_finding(group, nodes, crash) for group in groups.values()]


def _with_its_block(
    cause: Cause, stale: Mapping[str, str], layers: Mapping[str, Operation]
) -> Cause:
    """Names the largest module of which most layers have other weights, if there is one."""
    parts = next(iter(cause.stale)).split(".")
    for depth in range(len(parts) + 1):
        block = ".".join(parts[:depth])
        inside = [layer for layer in layers if _lies_in(layer, block)]
        changed = [layer for layer in inside if layer in stale]
        is_all = bool(block) and len(changed) == len(inside) > 1
        if is_all or (len(changed) > 2 and 2 * len(changed) >= len(inside)):
            # The smallest module that has them all.
            paths = zip(*(layer.split(".") for layer in changed), strict=False)
            shared = [len(set(names)) == 1 for names in paths]
            block = ".".join(changed[0].split(".")[: [*shared, False].index(False)])
            inside = [layer for layer in inside if _lies_in(layer, block)]
            place = layers[changed[0]].place
            line = next((one for one in place.stack if one.module == block), None)
            source = Source(line.file, line.number, block) if line else place.source
            name = quoted(block) if block else "the module"
            text = f"The weights of {name} are not those in the graph, in {len(changed):,} of its "
            return replace(
                cause,
                headline=f"{text}{counted(len(inside), 'layer')}.",
                source=replace(source, module=block or None),
                key=("weights", block),
                details=[stale[layer] for layer in changed[:_LISTED]],
            )
    return cause


def _lies_in(layer: str, block: str) -> bool:
    return not block or f"{layer}.".startswith(f"{block}.")


def _finding(
    group: Sequence[Fault], nodes: Comparison, crash: FindingRecord | None
) -> FindingRecord:
    (piece, cause), *others = group
    lines, node = list(cause.details[: 2 * _LISTED + 1]), piece.last.node
    advice = [cause.advice] if cause.advice else []
    if piece.partner is None and crash and crash.nodes[0].address == node.address:
        lines += crash.without_advice().lines
        advice = advice or ["diagnose(model, inputs) looks for a repair."]
    elif piece.partner is None:
        lines.append(str(piece.following.run.error))
    else:
        difference = nodes.verdicts[node.address].differences[piece.name]
        told = difference.told("the graph", f"the {nodes.other.name}")
        lines.append(f"On identical inputs, {quoted(piece.name)} {told}.")
        if error := nodes.run.error:
            lines.append(f"On the graph's own values, {crash.lines[0] if crash else error}")
    modules = [one.cause.source.module for one in others if one.cause.source and not cause.stale]
    first = cause.source.module if cause.source else None
    if modules := [module for module in dict.fromkeys(modules) if module and module != first]:
        lines.append(f"The same goes for {listed(filter(None, modules), _LISTED)}.")
    steps = [piece.last, *(one.piece.last for one in others), *piece.computing]
    # Only a place at which the module ran is read from its file.
    code = text_at(cause.source.file, cause.source.line) if cause.source else None
    return FindingRecord(
        "error" if piece.partner is None else "mismatch",
        [cause.headline, *(f"  {line}" for line in lines), *advice],
        tuple(dict.fromkeys(step.node for step in steps)),
        suspect=None if cause.key in ("training", "outputs") or cause.stale else "model",
        value=piece.name or None,
        advice=advice,
        origin=cause.source,
        code=code,
    )
