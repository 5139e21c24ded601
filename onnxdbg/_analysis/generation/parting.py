"""The finding for a turn that parts from one pass over the whole text."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.generation.choices import gap, told
from onnxdbg._analysis.generation.close_look import Parting
from onnxdbg._analysis.generation.decoding import as_refs
from onnxdbg._analysis.generation.prompt import Prompt
from onnxdbg._analysis.generation.screen import Screen
from onnxdbg._analysis.numerics.distances import percent, relative_error
from onnxdbg._analysis.numerics.gaps import Difference
from onnxdbg._analysis.report import Case, FindingRecord, Row, first_departure
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted, quoted
from onnxdbg._model import operators
from onnxdbg._model.decoder import Cache
from onnxdbg._model.extract import with_only_fed_inputs
from onnxdbg._model.loading import self_contained
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Ref, Value, frozen, is_integer
from onnxdbg._runtimes.ort import OnnxRuntime

_SIDES = "the turn", "one pass"
_WHOLE = "one pass over the whole text"
_SEES_LATER = "  So a token sees later ones, as when the causal mask is missing or wrong."
_BY_LENGTH = "  So that result depends on how long the whole text is."
_NODES_NAMED = 3
_SEQLENS = 5
_MOVES = operators.DATA_MOVEMENT | {"Cast"}


class Origin(NamedTuple):
    """A position or a mask that differs, though it depends on no token."""

    step: StepRecord
    name: str
    ours: Array
    expected: Array
    difference: Difference


def origin_of(parting: Parting, screen: Screen) -> Origin | None:
    """Follows what differs backwards. Integers end at arithmetic, as an offset may come later."""
    one_pass, run = parting.one_pass, parting.run

    def differing(step: StepRecord) -> Iterator[Origin]:
        for ref in step.inputs.values():
            maker = run.producers.get(ref)
            if maker is None or one_pass.carries_tokens(maker):
                continue
            name = next(name for name, made in maker.outputs.items() if made is ref)
            expected = one_pass.share(maker, name)
            if expected is not None and (found := gap(screen.criterion, ref.get(), expected)):
                yield Origin(maker, name, np.asarray(ref.get()), expected, found)

    steps = [run.by_address[step.node.address] for step in reversed(parting.verdict.suspects)]
    origin = next(
        (o for step in steps if one_pass.carries_tokens(step) for o in differing(step)), None
    )
    while origin is not None:
        moves = origin.step.op.op_type in _MOVES
        if is_integer(origin.ours.dtype) and not moves:
            break
        if (earlier := next(differing(origin.step), None)) is None:
            break
        origin = earlier
    return origin


def parting_finding(
    parting: Parting, origin: Origin | None, screen: Screen, subject: Subject
) -> FindingRecord:
    turn, verdict = parting.turn, parting.verdict
    last = verdict.suspects[-1].node
    (name, difference), *_ = verdict.differences.items()
    row = Row.between(_SIDES, last, name, verdict.ours[name], verdict.theirs[name])
    lines = [f"  On identical inputs, {quoted(name)} {difference.told(*_SIDES)}."]
    nodes, inputs = [last], screen.inputs_of(turn)
    if turn:
        lines.insert(0, f"With the cache, turn {turn} parts from {_WHOLE} at {last}.")
    else:
        lines.insert(0, f"The prompt's results change when more text follows, from {last} on.")
        lines.append(_SEES_LATER if parting.sees_later and origin is None else _BY_LENGTH)
    if origin is not None:
        nodes.insert(0, origin.step.node)
        measured = _caches_measured(origin.step, parting, screen.prompt) if turn else []
        cause, makers = wrong_length(screen.prompt, turn, inputs, measured)
        if cause:
            follows = _origin_told(origin, f"So in turn {turn},")
            lines = [cause[0].lstrip(), *cause[1:], f"  {follows}"]
            nodes = [*makers, *nodes]
        elif turn:
            start = f"With the cache, in turn {turn},"
            lines = [_origin_told(origin, start), f"  The tokens' values part from {last} on."]
        else:
            lines.insert(1, f"  {_origin_told(origin, 'On the prompt alone,')}")
        sides = Ref(origin.ours), Ref(frozen(origin.expected))
        row = Row.between(_SIDES, origin.step.node, origin.name, *sides)
    elif turn:
        more, makers = _about_the_cache(parting, screen.prompt, inputs)
        lines, nodes = lines + more, nodes + makers
    lines += _padding(screen.prompt, last) + _effect(screen, turn)
    return FindingRecord(
        "inconsistent",
        lines,
        tuple(dict.fromkeys(nodes))[:_NODES_NAMED],
        "model",
        value=row.name,
        row=row,
        case=partial(_case, parting, subject),
        effect=screen.choices[turn].error,
        inputs=as_refs(inputs),
        turn=turn,
    )


def _caches_measured(step: StepRecord, parting: Parting, prompt: Prompt) -> list[Cache]:
    """Those from whose length a position or a mask is computed."""
    run, seen, pending = parting.run, set[Ref](), [step]
    while pending:
        for ref in set(pending.pop().inputs.values()) - seen:
            seen.add(ref)
            if maker := run.producers.get(ref):
                moves = maker.op.op_type in _MOVES
                pending += [maker] if moves or not parting.one_pass.carries_tokens(maker) else []
    return [one for one in prompt.decoder.caches if run.inputs[one.past] in seen]


def _origin_told(origin: Origin, start: str) -> str:
    node, difference = origin.step.node, origin.difference
    if origin.ours.size == 1 or (is_integer(origin.ours.dtype) and np.ptp(origin.ours) == 0):
        what = "position " if is_integer(origin.ours.dtype) and origin.ours.itemsize > 1 else ""
        ours, theirs = difference.ours, difference.theirs
        return f"{start} {node} gives {what}{ours} where {_WHOLE} gives {theirs}."
    return (
        f"{start} {node} gives another mask or other positions than {_WHOLE}: "
        f"{quoted(origin.name)} {difference.told(*_SIDES)}."
    )


def _about_the_cache(
    parting: Parting, prompt: Prompt, inputs: Mapping[str, Value]
) -> tuple[list[str], list[NodeRecord]]:
    """For a region that reads the cache itself."""
    *inner, last = parting.verdict.suspects
    refs = {ref for step in (*inner, last) for ref in step.inputs.values()}
    read = [one for one in prompt.decoder.caches if _is_read(one, parting, refs, last)]
    lines, makers = wrong_length(prompt, parting.turn, inputs, read)
    if lines or not read:
        return lines, makers
    step = parting.run.by_address[last.node.address]
    if told_wrongly := _wrong_count(parting, prompt, step):
        return told_wrongly
    if crossed := _crossed(parting, prompt, step):
        return crossed, []
    on_the_way = [step.node for step in inner if parting.one_pass.carries_tokens(step)]
    computing = [node for node in on_the_way if node.op_type not in operators.DATA_MOVEMENT]
    if between := (computing or on_the_way)[:2]:
        through = " and ".join(map(str, between))
        return [f"  It reads the cache {quoted(read[0].past)} through {through}."], between
    name = next(iter(parting.verdict.differences))
    ours, theirs = (
        np.asarray(side[name].get()) for side in (parting.verdict.ours, parting.verdict.theirs)
    )
    cache, cached = read[0], read[0].length_of(inputs[read[0].past]) or 0
    if cache.length_of(ours) != cached + 1:
        return [f"  It reads the cache {quoted(cache.past)}."], []
    new = [np.take(one, cached, cache.axis) for one in (ours, theirs)]
    if relative_error(*new) * 100 > relative_error(ours, theirs):
        return [f"  It joins the cache {quoted(cache.past)} and the new token in another way."], []
    makers = _makers(prompt, cache)
    return [
        f"  The new token's part agrees, and the part from {quoted(cache.past)} does not. That is "
        f"what the turn before gave as {quoted(cache.present)}{_from(makers)}."
    ], makers


def _wrong_count(
    parting: Parting, prompt: Prompt, step: StepRecord
) -> tuple[list[str], list[NodeRecord]] | None:
    """GroupQueryAttention takes the new token's position and the cache's end from one input."""
    if step.op.op_type != "GroupQueryAttention":
        return None
    name, read = step.op.inputs[_SEQLENS], prompt.held + prompt.span(parting.turn)[1]
    if (count := int(np.max(np.asarray(step.input_values[name]))) + 1) == read:
        return None
    maker = parting.run.producers.get(step.inputs[name])
    while maker and maker.op.is_standard("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"):
        maker = parting.run.producers.get(maker.inputs[maker.op.inputs[0]])
    makers = [maker.node] if maker else []
    told = f"Its seqlens_k {quoted(name)}{_from(makers)}{',' * len(makers)} is {count - 1}"
    return [f"  {told}. With {counted(read, 'token')} so far, it should be {read - 1}."], makers


def _crossed(parting: Parting, prompt: Prompt, step: StepRecord) -> list[str]:
    """For a node that continues caches, and does not read just those, in the same order."""
    caches, run = prompt.decoder.caches, parting.run
    pasts = {run.inputs[one.past]: one.past for one in caches}
    presents = {run.outputs[one.present]: one for one in caches}
    read = [pasts[step.inputs[n]] for n in step.op.inputs if n and step.inputs[n] in pasts]
    given = [presents[ref] for ref in step.outputs.values() if ref in presents]
    if len(read) != len(given) or read == [one.past for one in given]:
        return []
    return [
        f"  It makes {quoted(one.present)} from {quoted(past)}, not from {quoted(one.past)}."
        for past, one in zip(read, given, strict=True)
        if past != one.past
    ]


def _is_read(cache: Cache, parting: Parting, refs: set[Ref], last: StepRecord) -> bool:
    return parting.run.inputs[cache.past] in refs and not last.entered


def wrong_length(
    prompt: Prompt, turn: int, inputs: Mapping[str, Value], caches: Sequence[Cache]
) -> tuple[list[str], list[NodeRecord]]:
    """Lines on the first cache that does not hold the tokens read so far, and what made it."""
    before = prompt.held + prompt.span(turn)[0]
    for cache in caches:
        length = cache.length_of(inputs[cache.past])
        if length is not None and length != before and not cache.is_made_once:
            makers = _makers(prompt, cache)
            how = "does not grow with the text" if length < before else "grows faster than the text"
            lines = [
                f"  The cache {quoted(cache.past)} {how}: in turn {turn} it holds "
                f"{counted(length, 'token')}, though {before} came before.",
                f"  The turn before gave it as {quoted(cache.present)}{_from(makers)}.",
            ]
            if length == 1 < turn:
                lines.append("  That output must hold the past tokens as well as the new one.")
            return lines, makers
    return [], []


def _makers(prompt: Prompt, cache: Cache) -> list[NodeRecord]:
    """The node that gives a cache, and the one behind it if that is only an Identity."""
    producers = prompt.decoder.graph.producers
    ops = [op for op in [producers.get(cache.present)] if op]
    if ops and ops[0].is_standard("Identity"):
        ops += filter(None, map(producers.get, ops[0].inputs))
    return list(map(NodeRecord, ops))


def _from(makers: Sequence[NodeRecord]) -> str:
    return f", from {' after '.join(map(str, makers))}" if makers else ""


def _padding(prompt: Prompt, node: NodeRecord) -> list[str]:
    masks = (np.asarray(prompt.first[name])[:, : prompt.length] for name in prompt.masks)
    if node.op_type == "GroupQueryAttention" and not all(mask.all() for mask in masks):
        return [
            "  GroupQueryAttention counts a mask's ones, so it cannot skip padding on the left."
        ]
    return []


def _effect(screen: Screen, turn: int) -> list[str]:
    choices = screen.choices
    which = "of that turn" if turn else "for the token after the prompt"
    lines = [f"  The logits {which} differ by {percent(choices[turn].error)}."]
    if not choices[turn].differs:
        lines = [f"  That shows in the logits of turn {screen.suspects[0]}."]
    if (later := first_departure(choices)) is not None:
        lines.append(f"  In turn {later}, {told(choices[later], 'one pass', 'the cache')}.")
    return lines


def _case(parting: Parting, subject: Subject) -> Case:
    """The turn, which is expected to give what one pass gives."""
    run, wrong = parting.run, parting.output
    piece = with_only_fed_inputs(self_contained(run.model), run.inputs)
    expected = [wrong.expected if n == wrong.name else ref.get() for n, ref in run.outputs.items()]
    sides = [*filter(None, (subject.against, subject.runtime)), OnnxRuntime()]
    runtime = next(side for side in sides if side.runs_models)
    return Case("mismatch", piece, runtime, subject.tolerance, expected, "none", wrong.difference)
