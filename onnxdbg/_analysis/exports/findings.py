"""One finding for each cause, however many pieces it makes differ."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.counterparts.eager.following import Following
from onnxdbg._analysis.counterparts.eager.recording import Operation, made_from
from onnxdbg._analysis.exports import capture, translation, weights
from onnxdbg._analysis.exports.code import Code, text_at
from onnxdbg._analysis.exports.coverage import weighted_layers
from onnxdbg._analysis.exports.piece import Cause, Piece
from onnxdbg._analysis.exports.trees import moved_thresholds
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._errors import counted, listed, quoted
from onnxdbg._model.source import Source

_LISTED = 3
# A module's weights are stale as a whole if those of this share of its layers are.
_MOST_OF_IT = 0.8


class Fault(NamedTuple):
    piece: Piece
    cause: Cause


def faults_in(nodes: Comparison, following: Following) -> list[Fault]:
    code = Code(following.recording)
    return [Fault(piece, _cause(piece, code)) for piece in _pieces(nodes, following)]


def _pieces(nodes: Comparison, following: Following) -> Iterator[Piece]:
    agreeing = [partner.tensor for partner in following.pairs.values() if partner.agrees]
    cut = {partner.tensor for partner in following.pairs.values() if not partner.agrees}
    cleared = set(made_from(agreeing, cut.__contains__))
    for step in following.run.steps:
        verdict = nodes.verdicts.get(address := step.node.address)
        for name in list(verdict.differences)[:1] if verdict else ():
            assert verdict is not None
            partner = following.pairs[address, name]
            # It may have passed the rough test by which values are paired.
            own = set(made_from([partner.tensor], following.known.__contains__))
            rest = cleared - own if partner.agrees else cleared
            yield Piece(following, step, name, partner, verdict.suspects, rest)
    if (error := following.run.error) and error.step and nodes.run.error:
        yield Piece(following, error.step, "", None, [error.step], cleared)


def _cause(piece: Piece, code: Code) -> Cause:
    if not piece.following.recording.operations:
        what = "fails" if piece.partner is None else f"gives another {quoted(piece.name)}"
        plain = Cause(f"The graph {what} on the inputs that the function takes.", None, "outputs")
        return moved_thresholds(piece) or translation.training_mode(piece) or plain
    return (
        translation.training_mode(piece)
        or weights.other_weights(piece)
        or translation.other_attribute(piece)
        or capture.branch_on_data(piece, code)
        or capture.loop_on_size(piece, code)
        or capture.baked_number(piece, code)
        or capture.branch_on_size(piece, code)
        or capture.branch_on_setting(piece, code)
        or translation.other_number(piece)
        or translation.other_computation(piece)
    )


def findings_of(faults: Sequence[Fault], nodes: Comparison) -> list[FindingRecord]:
    groups: dict[Hashable, list[Fault]] = {}
    stale = {layer: text for fault in faults for layer, text in fault.cause.stale.items()}
    layers = weighted_layers(faults[0].piece.following) if stale else {}
    for fault in faults:
        if fault.cause.stale:
            fault = fault._replace(cause=_with_its_block(fault.cause, stale, layers))
        groups.setdefault(fault.cause.key, []).append(fault)
    return [_finding(group, nodes) for group in groups.values()]


def _with_its_block(
    cause: Cause, stale: Mapping[str, str], layers: Mapping[str, Operation]
) -> Cause:
    """Names the largest module of which nearly all layers have other weights, if there is one."""
    parts = next(iter(cause.stale)).split(".")
    for depth in range(len(parts)):
        block = ".".join(parts[:depth])
        inside = [layer for layer in layers if f"{layer}.".startswith(block and f"{block}.")]
        changed = [layer for layer in inside if layer in stale]
        if len(changed) > 1 and len(changed) >= _MOST_OF_IT * len(inside):
            # The smallest module that has them all.
            paths = zip(*(layer.split(".") for layer in changed), strict=False)
            shared = [len(set(names)) == 1 for names in paths]
            block = ".".join(changed[0].split(".")[: [*shared, False].index(False)])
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


def _finding(group: Sequence[Fault], nodes: Comparison) -> FindingRecord:
    (piece, cause), *others = group
    lines, node = list(cause.details[: 2 * _LISTED + 1]), piece.last.node
    if piece.partner is None:
        lines.append(str(piece.following.run.error))
    else:
        difference = nodes.verdicts[node.address].differences[piece.name]
        told = difference.told("the graph", f"the {nodes.other.name}")
        lines.append(f"On identical inputs, {quoted(piece.name)} {told}.")
        if error := nodes.run.error:
            lines.append(f"On the graph's own values, {error}")
    modules = [one.cause.source.module for one in others if one.cause.source and not cause.stale]
    first = cause.source.module if cause.source else None
    if modules := [module for module in dict.fromkeys(modules) if module and module != first]:
        lines.append(f"The same goes for {listed(filter(None, modules), _LISTED)}.")
    advice = [cause.advice] if cause.advice else []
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
