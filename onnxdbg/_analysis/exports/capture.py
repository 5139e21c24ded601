"""What an exporter froze: a branch, a loop, or a number that Python took from a tensor."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxdbg._analysis.counterparts.eager.following import is_size
from onnxdbg._analysis.counterparts.eager.recording import Line, Operation, Reading
from onnxdbg._analysis.exports.code import Code, Control, Conversion, lines_of
from onnxdbg._analysis.exports.piece import Cause, Piece, few, functions, op_types
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted, quoted
from onnxdbg._model.source import Source
from onnxdbg._model.values import Ref, as_native, declared_shape, element_dtype, is_float, is_small

_EXPORT_FLAGS = ("is_in_onnx_export", "is_tracing", "is_exporting", "is_compiling", "is_scripting")
# Arguments that a right graph need not hold as numbers.
_NEVER_STORED = ("dim", "dims", "dim0", "dim1", "step")
# Arguments for which 0, 1 and -1 are no defaults.
_ALWAYS_STORED = ("other", "value", "k", "end")


def branch_on_data(piece: Piece, code: Code) -> Cause | None:
    found = (one for one in _controls(piece, code) if one.by_data)
    return next((_frozen(piece, one, "a tensor's values") for one in found), None)


def loop_on_size(piece: Piece, code: Code) -> Cause | None:
    found = (one for one in _controls(piece, code) if one.drivers and one.is_loop)
    return next((_frozen(piece, one, "a tensor's size") for one in found), None)


def branch_on_size(piece: Piece, code: Code) -> Cause | None:
    found = (one for one in _controls(piece, code) if one.drivers)
    return next((_frozen(piece, one, "a tensor's size") for one in found), None)


def branch_on_setting(piece: Piece, code: Code) -> Cause | None:
    """With no tensor in the condition, only an operation that one side lacks points at it."""
    for control in _controls(piece, code):
        head = ast.unparse(control.head)
        inside = bool(piece.operations) and control.holds(piece.operations[0])
        if any(flag in head for flag in _EXPORT_FLAGS):
            text = "This condition has another value during an export, and the branches differ."
            return Cause(text, _source(control.line), control.line[:2], [_two_sides(piece)])
        if inside and "training" in head and piece.place.training and not control.is_loop:
            text = "The module is in training mode, where this branch runs. The graph lacks it."
            advice = "Call eval() on the module before you compare."
            return Cause(text, _source(control.line), "training", [_two_sides(piece)], advice)
    return None


def _controls(piece: Piece, code: Code) -> list[Control]:
    """Those that can have gone another way at export: around the piece first, innermost first."""
    start, end = piece.span
    recording = piece.following.recording
    recent = [reading for reading in recording.readings if start < reading.time < end]
    near = piece.operations[:1] or filter(None, [piece.next_operation])
    places = [*(op.place for op in near), *(reading.place for reading in reversed(recent))]
    calls = {line.call: line for place in reversed(places) for line in reversed(place.stack)}
    around, beside = list[Control](), list[Control]()
    for line in reversed(calls.values()):
        for control in reversed(list(code.controls(line))):
            if not _may_be_frozen(piece, control):
                continue
            if piece.operations and control.holds(piece.operations[0]):
                around.append(control)
            elif (
                any(one in recent for one in control.drivers)
                or _moves_within(piece, control)
                or _was_passed(piece, control, code)
            ):
                beside.append(control)
    return around + beside


def _moves_within(piece: Piece, control: Control) -> list[Operation]:
    """A branch may do no more than slice or transpose, which no piece is known by."""
    moves = () if control.is_loop else (op for op in piece.operations if op.moves)
    return list(filter(control.holds, moves))


def _was_passed(piece: Piece, control: Control, code: Code) -> bool:
    """Whether an earlier branch set a value that the piece uses, or might have returned."""
    first = piece.operations[0].place.line_in(control.line.call) if piece.operations else None
    if first is None or first.number <= control.line.number or control.is_loop:
        return False
    return control.leaves_early or not code.lines_feeding(first).isdisjoint(lines_of(control.node))


def _may_be_frozen(piece: Piece, control: Control) -> bool:
    if control.is_loop:
        return piece.gap is not None or piece.has_other_shape or not piece.operations
    if piece.gap or not piece.operations:
        return True
    if moves := _moves_within(piece, control):
        lines = {(s.file, s.line) for step in piece.steps if (s := step.node.source)}
        if any((op.place.source.file, op.place.source.line) not in lines for op in moves):
            return True
    # The exporter's own record may show that it came the same way.
    first = piece.operations[0].place.source
    sources = [source for step in piece.computing if (source := step.node.source)]
    line = piece.operations[0].place.line_in(control.line.call)
    is_deeper = line is not None and line.module != (first.module or "")
    # A line does not tell which half of a conditional expression ran.
    has_both = isinstance(control.node, ast.IfExp) and control.drivers and not is_deeper
    same_line = not (has_both and control.holds(piece.operations[0])) and any(
        one.file and (one.file, one.line) == (first.file, first.line) for one in sources
    )
    return not (same_line or (is_deeper and any(one.module == first.module for one in sources)))


def _frozen(piece: Piece, control: Control, what: str) -> Cause:
    if control.is_loop:
        text = f"Tracing unrolled this loop, whose number of turns depends on {what}."
        advice = "Write it with tensor operations, or script the function with torch.jit.script."
    else:
        text = f"Tracing froze this branch, which depends on {what}."
        advice = "Write it with torch.where or torch.cond."
        if piece.partner is not None and piece.has_other_shape:
            advice = "Its sides differ in shape, so write it with torch.cond, or export each side."
    is_certain = piece.gap is not None or not piece.operations or piece.has_other_shape
    text = text if is_certain else text.replace("Tracing", "Tracing probably")
    lines = [_two_sides(piece, control)]
    return Cause(text, _source(control.line), control.line[:2], lines, advice)


def _two_sides(piece: Piece, control: Control | None = None) -> str:
    if not piece.operations:
        return f"The graph computes {op_types(piece.computing)}, which the module does not here."
    ran = functions(piece.operations)
    if control and control.is_loop:
        first = piece.operations[0]
        turns = sum(
            (op.name, op.place.stack[0][:2]) == (first.name, first.place.stack[0][:2])
            for op in piece.following.recording.operations
            if control.holds(op) and control.holds(first) and not op.through_view
        )
        ran = f"{first.function} {counted(turns, 'time')}" if turns > 1 else ran
        return f"On these inputs the module runs {ran}. The graph keeps the turns of the export."
    if piece.gap:
        return f"On these inputs the module runs {ran}, which the graph lacks."
    steps, first = piece.computing, piece.operations[0]
    ordered = sorted(piece.operations, key=lambda op: op.time)
    if control and (moving := _moves_within(piece, control)):
        ran = few([op.function for op in ordered if op in moving or not op.moves])
        steps = [step for step in piece.suspects if step in steps or _gives_floats(step)]
    elif ran.lower() == op_types(steps).lower() and (missing := missing_numbers(first, piece)):
        return f"On these inputs {first.function} uses {_shown(missing)}{held(piece)}."
    return f"On these inputs the module runs {ran}, and the graph {op_types(steps)}."


def _shown(numbers: list[float]) -> str:
    return ", ".join(f"{number:.6g}" for number in numbers[:3])


def _gives_floats(step: StepRecord) -> bool:
    made = [ref for ref in step.outputs.values() if not ref.constant]
    return any(is_float(element_dtype(ref.get())) for ref in made)


def baked_number(piece: Piece, code: Code) -> Cause | None:
    recording = piece.following.recording
    for operation in piece.operations:
        calls = _conversions(piece, code, operation)
        missing = missing_numbers(operation, piece, as_operands=bool(calls))
        is_new = not any(tensor.varies for tensor in operation.inputs)
        looks = _looks(code, operation)
        # A number may also have come through other functions.
        taken = (r for r in recording.readings if r.kind == "number" and r.time < operation.time)
        looks += [r for r in taken if r.number in missing and not float(r.number or 0).is_integer()]
        is_cut_short = bool(missing) and operation.name == "slice"
        may_be_a_view = piece.has_other_shape or operation is piece.operations[0] or is_cut_short
        if operation.name == "numpy":
            looks = [r for r in recording.readings if r.place is operation.place]
        elif not (missing or is_new) or (operation.moves and not may_be_a_view):
            continue
        if of_data := [r for r in looks if r.kind in ("number", "array") and r.tensor.varies]:
            return _baked_value(piece, operation, of_data[-1], missing)
        if all(call.chooses for call in calls) and _size_went_elsewhere(piece, operation, missing):
            continue
        if looks and (calls or not _has(piece, "Shape") or looks[-1].kind == "length"):
            return _baked_size(piece, operation, calls, looks[-1], missing)
    return _baked_bound(piece, code)


def _baked_bound(piece: Piece, code: Code) -> Cause | None:
    """A slice that takes everything leaves no operation, so only the graph has one."""
    after = piece.next_operation
    if piece.operations or after is None or not piece.has_other_shape:
        return None
    looks, calls = _looks(code, after), _conversions(piece, code, after)
    if not (looks and calls and piece.last.op.is_standard("Slice")):
        return None
    lines = [f"{piece.last.node} keeps the length that it had at export."]
    return replace(_baked_size(piece, after, calls, looks[-1], []), details=lines)


def _looks(code: Code, operation: Operation) -> list[Reading]:
    looks = (look for line in operation.place.stack[:2] for look in code.readings_for(line))
    return [look for look in looks if look.time < operation.time and look.kind != "truth"]


def _conversions(piece: Piece, code: Code, operation: Operation) -> list[Conversion]:
    """On the way from a size to the operation, also in a function that returns the size."""
    lines = [*operation.place.stack[:2], *(r.place.stack[0] for r in _looks(code, operation))]
    found = {one.call: one for line in dict.fromkeys(lines) for one in code.conversions_for(line)}
    # The default exporter does translate min and max.
    return [one for one in found.values() if not (one.chooses and _has(piece, one.name.title()))]


def _size_went_elsewhere(piece: Piece, operation: Operation, missing: list[float]) -> bool:
    """Whether it lacks only floats, while another operation on its line takes an integer."""
    line, every = operation.place.stack[:1], piece.following.recording.operations
    beside = (op for op in every if op is not operation and op.place.stack[:1] == line)
    is_float_only = {type(number) for number in missing} == {float}
    return is_float_only and any(type(op.settings.get("other")) is int for op in beside)


def _sizes_taken(piece: Piece) -> list[float]:
    """The single numbers that the graph's side computes from sizes, and then uses."""
    paired = piece.following.tensor_of
    values = (ref.get() for ref in _operands(piece) if not (ref.constant or ref in paired))
    numbers = [as_native(one).item() for one in values if is_small(one) and one.size == 1]
    return numbers if _has(piece, "Shape") else []


def _has(piece: Piece, op_type: str) -> bool:
    return any(step.op.is_standard(op_type) for step in piece.steps)


def _baked_value(piece: Piece, operation: Operation, look: Reading, missing: list[float]) -> Cause:
    thing = "an array" if look.kind == "array" else "a number"
    text = f"The export baked in {thing} that Python takes from a tensor's values here."
    advice = f"Keep it in tensors: the exporter does not follow {thing} outside PyTorch."
    if look.kind == "number" and look.number is None:
        advice = "Join the tensors with torch.stack, which the exporter follows."
    source = look.place.source
    lines = _use(operation, source, missing, held(piece))
    return Cause(text, source, (source.file, source.line), lines, advice)


def _baked_size(
    piece: Piece,
    operation: Operation,
    calls: Sequence[Conversion],
    look: Reading,
    missing: list[float],
) -> Cause:
    text = "The export baked in a number that Python takes from a tensor's size here."
    source, instead = _source(calls[0].line) if calls else look.place.source, held(piece)
    if calls and all(call.chooses for call in calls):
        text = f"Tracing froze which argument {calls[0].name}() returns, which depends on a size."
        if sizes := _sizes_taken(piece):
            instead = f", and the graph takes {_shown(sizes[-1:])} from a size"
    lines = _use(operation, source, missing, instead)
    return Cause(text, source, (source.file, source.line), lines, _advice(piece, calls, missing))


def _use(operation: Operation, source: Source, missing: list[float], instead: str) -> list[str]:
    used = operation.place.source
    there = "" if (used.file, used.line) == (source.file, source.line) else f" on line {used.line}"
    if missing:
        return [f"On these inputs {operation.function}{there} uses {_shown(missing)}{instead}."]
    is_the_look = operation.name in ("numpy", "lift_fresh")
    return [] if is_the_look else [f"It goes into {operation.function}{there}."]


def _advice(piece: Piece, calls: Sequence[Conversion], missing: list[float]) -> str:
    fixed = list(_outgrown_axes(piece))
    axes = [f"Export {few(fixed)} as dynamic."] if fixed else []
    if not calls and axes:
        return " ".join(axes)
    names = few([f"{call.name}()" for call in calls]) if calls else "Python's"
    if calls and all(call.is_needless for call in calls):
        return " ".join([f"Use x.shape[i] as it is, without {names}.", *axes])
    means = "clamp()" if calls and all(call.chooses for call in calls) else "tensor operations"
    # Both exporters follow scalar_tensor, which is not so for tensor and as_tensor.
    text = f"Start from torch.scalar_tensor(x.shape[i]), and use {means} in place of {names}."
    if all(type(number) is int for number in missing):
        text += " End with long() to get an integer."
    return " ".join([text, *axes])


def _outgrown_axes(piece: Piece) -> Iterator[str]:
    """Those for which the graph declares another length than its input has."""
    run = piece.following.run
    for name in filter(run.graph.annotations.__contains__, run.inputs):
        declared = declared_shape(run.graph.annotations[name]) or ()
        given = getattr(run.inputs[name].get(), "shape", ())
        for axis, (length, actual) in enumerate(zip(declared, given, strict=False)):
            if isinstance(length, int) and length != actual:
                yield f"axis {axis} of {quoted(name)}"


def held(piece: Piece) -> str:
    """The end of a sentence on a number of the module's."""
    # A reduction's only constant is its axes.
    given = [s.inputs.values() for s in piece.computing if not s.op.op_type.startswith("Reduce")]
    arrays = [ref.get() for refs in given for ref in refs if ref.constant]
    numbers = [f"{n:.6g}" for a in arrays if is_small(a) for n in as_native(a).ravel().tolist()]
    if not numbers or len(numbers) > 4 or piece.gap:
        return ", which the graph does not have"
    return f", and the graph holds {', '.join(dict.fromkeys(numbers))}"


def _operands(piece: Piece) -> list[Ref]:
    """What the graph's side reads, except in order to compute a size."""
    steps = [s for s in piece.steps[:-1] if not all(is_size(r.get()) for r in s.outputs.values())]
    return [ref for step in (*steps, piece.steps[-1]) for ref in step.inputs.values()]


def missing_numbers(
    operation: Operation, piece: Piece, *, as_operands: bool = False
) -> list[float]:
    """Its Python numbers that the graph's side has in no form, such as the reciprocal.

    With `as_operands`, a number that only occurs on the way to a size is missing too.
    """
    if "batch_norm" in operation.name:  # momentum changes no result, and eps may have been folded
        return []
    read = (r.get() for r in _operands(piece)) if as_operands else piece.arrays_read(constant=False)
    arrays = (as_native(one) for one in read if is_small(one))
    attributes = [value for step in piece.steps for value in step.op.attributes.values()]
    # Whole-numbered attributes are left out, since an axis equals some other number too often.
    floats = [value for value in attributes if type(value) is float]
    known = np.array([*(n for array in arrays for n in array.ravel()), *floats], np.float64)
    theirs = [
        number
        for key, setting in operation.settings.items()
        if key not in _NEVER_STORED and (operation.name, key) != ("softplus", "threshold")
        for number in _numbers(setting)
        if abs(number) < 2**62 and (key in _ALWAYS_STORED or number not in (0, 1, -1))
    ]
    with np.errstate(all="ignore"):
        whole = np.concatenate([known, 1 / known, -known])
        # A scale may be stored as its root, and a count never is.
        forms = {int: whole, float: np.concatenate([whole, known**2])}
        return [n for n in theirs if not np.isclose(forms[type(n)], n, rtol=1e-6, atol=0).any()]


def _numbers(setting: Any) -> Iterator[float]:
    if isinstance(setting, list | tuple):
        for element in setting:
            yield from _numbers(element)
    elif type(setting) in (int, float):
        yield setting


def _source(line: Line) -> Source:
    return Source(line.file, line.number, line.module or None)
