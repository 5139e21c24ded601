"""Causes that lie in one operation: its mode, its attributes, or how it was translated."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from onnxdbg._analysis.counterparts.eager.counterpart import is_training_noise
from onnxdbg._analysis.counterparts.eager.recording import Operation, Place, made_from
from onnxdbg._analysis.explain.training import is_in_training
from onnxdbg._analysis.exports.capture import held, missing_numbers
from onnxdbg._analysis.exports.piece import Cause, Piece, functions, op_types, where
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.source import Source

_WINDOWS = {"stride": "strides", "dilation": "dilations", "padding": "pads"}
_POOLS = _WINDOWS | {"kernel_size": "kernel_shape", "ceil_mode": "ceil_mode"}
_PADDING_MODES = {"reflection": "reflect", "replication": "replicate"}
# For each operator, a word in the name of PyTorch's kernel, and the attribute for each argument.
_ATTRIBUTES: Mapping[str, tuple[str, Mapping[str, str]]] = {
    "AveragePool": ("avg_pool", _POOLS | {"count_include_pad": "count_include_pad"}),
    "BatchNormalization": ("batch_norm", {"eps": "epsilon"}),
    "Conv": ("convolution", _WINDOWS | {"groups": "group"}),
    "ConvTranspose": ("convolution", _WINDOWS | {"groups": "group"}),
    "Elu": ("elu", {"alpha": "alpha"}),
    "Gelu": ("gelu", {"approximate": "approximate"}),
    "Gemm": ("addmm", {"alpha": "alpha", "beta": "beta"}),
    "GridSample": ("grid_sampler", {"align_corners": "align_corners"}),
    "GroupNormalization": ("group_norm", {"eps": "epsilon"}),
    "InstanceNormalization": ("_norm", {"eps": "epsilon"}),
    "LayerNormalization": ("layer_norm", {"eps": "epsilon"}),
    "LeakyRelu": ("leaky_relu", {"negative_slope": "alpha"}),
    "LogSoftmax": ("log_softmax", {"dim": "axis"}),
    "MaxPool": ("max_pool", _POOLS),
    "Resize": ("upsample", {"align_corners": "coordinate_transformation_mode"}),
    "Softmax": ("softmax", {"dim": "axis"}),
}


def training_mode(piece: Piece) -> Cause | None:
    ours = next((step for step in piece.suspects if is_in_training(step)), None)
    theirs = next((op for op in piece.every_operation if _is_training(op)), None)
    if theirs is not None:
        effect = "draws random numbers" if theirs.random else "uses the batch's own statistics"
        owner = _capital(where(theirs.place))
        if not theirs.place.training and (theirs.random or ours is None):
            text = f"{owner} is in eval mode, and its call of {theirs.function} still {effect}."
            lines = [f"{ours.node} has training_mode set too."] if ours else []
            advice = "Make that call depend on self.training, and export again."
            return Cause(text, theirs.place.source, _spot(theirs.place), lines, advice)
        text = f"{owner} is in training mode, so {theirs.function} {effect}."
        if ours is None:
            lines = ["The graph does not."]
            advice = "Call eval() on the module before you compare."
            return Cause(text, theirs.place.source, "training", lines, advice)
        if theirs.random:
            lines = [f"So is {ours.node} in the graph."]
            advice = "Call eval() on the module, and export it again."
            return Cause(text, theirs.place.source, "training", lines, advice)
    elif ours is not None:
        start, end = piece.span
        calls = [r.place for r in piece.following.recording.readings if start < r.time < end]
        drops = [r.place for r in piece.following.recording.readings if r.kind == "dropout"]
        places = [place for place in calls if any(place is one for one in drops)]
        place = places[0] if places and ours.op.op_type == "Dropout" else piece.place
        text = f"{_capital(where(place))} was exported in training mode."
        lines = [f"{ours.node} has training_mode set, and the module is in eval mode."]
        advice = "Call eval() on the module, and export it again."
        return Cause(text, place.source, "exported in training", lines, advice)
    return None


def _is_training(operation: Operation) -> bool:
    by_batch = operation.function == "batch_norm" and "running_mean" in operation.operands
    return is_training_noise(operation) or (by_batch and bool(operation.settings.get("training")))


def other_attribute(piece: Piece) -> Cause | None:
    for step in () if piece.gap else piece.suspects:
        word, names = _ATTRIBUTES.get(step.op.op_type, ("", {}))
        if any(op.function == "pad" for op in piece.operations):  # it does the layer's padding
            names = {theirs: ours for theirs, ours in names.items() if ours != "pads"}
        operations = [op for op in piece.operations if word and word in op.name]
        alike = [one for one in piece.suspects if one.op.op_type == step.op.op_type]
        if len(alike) == len(operations):
            operations = [operations[alike.index(step)]]
        differences = [
            [*_differing(step, op, names), *_other_padding(piece, step, op)] for op in operations
        ]
        # If any of the operations fits the node, the node may stand for that one.
        if differences and all(differences):
            place, lines = operations[0].place, differences[0]
            text = f"An attribute of {where(place)} has another value in the graph."
            return Cause(text, place.source, (*_spot(place), *lines[0].split()[:2]), lines)
    return None


def _other_padding(piece: Piece, step: StepRecord, operation: Operation) -> Iterator[str]:
    """PyTorch runs a kernel before a convolution for any `padding_mode` but zeros."""
    before = operation.inputs[0].maker
    mode = before and _PADDING_MODES.get(before.name.partition("_pad")[0])
    with_zeros = step.op.op_type == "Conv" and any(step.op.attributes.get("pads", ()))
    if mode and with_zeros and before in piece.operations:
        yield f"Its padding_mode is {mode}, and {step.node} pads with zeros."


def _differing(step: StepRecord, operation: Operation, names: Mapping[str, str]) -> Iterator[str]:
    schema, rank = step.op.schema, len(operation.inputs[0].shape)
    for theirs, name in names.items():
        default = schema.attributes[name].default_value if schema else None
        value, ours = operation.settings.get(theirs), step.op.attributes.get(name)
        if ours is None and default and default.type:
            ours = onnx.helper.get_attribute_value(default)
        ours = ours.decode() if isinstance(ours, bytes) else ours
        if ours is not None and value not in (None, []) and not _is_same(name, ours, value, rank):
            shown = f"{ours:.6g}" if isinstance(ours, float) else ours
            yield f"Its {theirs} is {value}, and the {name} of {step.node} is {shown}."


def _is_same(name: str, ours: Any, theirs: Any, rank: int) -> bool:
    if name == "axis":
        return bool(ours % max(rank, 1) == theirs % max(rank, 1))
    if name == "coordinate_transformation_mode":
        return bool(theirs == (ours == "align_corners"))
    if isinstance(ours, list):
        # ONNX has both ends of the padding, and PyTorch gives a 1-D pool a second axis.
        return any(ours == np.resize(form, len(ours)).tolist() for form in (theirs, theirs[-1:]))
    return bool(np.float32(ours) == np.float32(theirs) if type(ours) is float else ours == theirs)


def other_number(piece: Piece) -> Cause | None:
    """A number that is one of the module's attributes, or the only one that the graph has here."""
    for operation in (op for op in piece.operations if not op.moves or op.function == "getitem"):
        place = operation.place
        for number in missing_numbers(operation, piece):
            name = next((key for key, value in place.attributes.items() if value == number), None)
            alone = len(piece.operations) == len(piece.computing) == 1 and "holds" in held(piece)
            if (name or alone) and not (piece.gap and operation is not piece.operations[0]):
                what = f"The attribute {name} of" if name else "A number in"
                text = f"{what} {where(place)} has another value in the graph."
                lines = [f"{operation.function} uses {number:.6g}{held(piece)}."]
                return Cause(text, place.source, _spot(place), lines)
    return None


def other_constant(piece: Piece) -> Cause | None:
    """A tensor that the module makes without its inputs, and that the exporter has stored."""
    constants = list(piece.arrays_read(constant=True))
    for operation in piece.operations:
        if operation.name != "lift_fresh" and not operation.random:
            continue
        made = operation.outputs[0].array
        rivals = [one.reshape(made.shape) for one in constants if one.size == made.size]
        if rivals and not any(np.allclose(one, made.astype(one.dtype)) for one in rivals):
            text = "The export stored this tensor as a constant, and it has other values now."
            return Cause(text, operation.place.source, _spot(operation.place))
    return None


def other_operand(piece: Piece) -> Cause | None:
    """The graph's nodes are right, and one of them is given the wrong value."""
    if not (piece.partner and piece.partner.reads_instead) or piece.operations:
        return None
    recording, (ours, theirs) = piece.following.recording, piece.partner.reads_instead
    leading = made_from([piece.partner.tensor], lambda tensor: tensor is theirs)
    place = next((op.place for op in reversed(leading) if theirs in op.inputs), piece.place)
    names = {tensor: quoted(name) for name, tensor in recording.inputs.items()}
    if ours in names and theirs in names:
        text = (
            f"The graph reads the input {names[ours]} where {where(place)} reads {names[theirs]}."
        )
        advice = "Check the order of input_names, which the exporter assigns by position."
        return Cause(text, place.source, frozenset((ours, theirs)), advice=advice)
    text = f"The graph reads another value here than {where(place)} does."
    return Cause(text, place.source, _spot(place))


def other_computation(piece: Piece) -> Cause:
    """What is left when no cause is known: what each side computes."""
    place, ours = piece.place, op_types(piece.computing)
    theirs, key, source = functions(piece.operations), _spot(place), place.source
    if piece.partner is None:
        text = f"The graph fails where {where(place)} computes {theirs}."
        return Cause(text, source, key)
    if not piece.operations:
        told = (one.module for step in piece.computing if (one := step.node.source))
        module = next(filter(None, map(piece.following.recording.module_for, told)), None)
        if module not in (None, source.module):
            source = Source(None, None, module)
        return Cause(f"The graph computes {ours}, which the module does not.", source, (ours, *key))
    if place.in_autograd_function:
        text = f"The symbolic of the autograd.Function in {where(place)} is not its forward."
        instead = "which the graph lacks" if piece.gap else f"and the graph has {ours}"
        lines = [f"forward computes {theirs}, {instead}."]
        return Cause(text, source, key, lines)
    if piece.gap:
        text = f"The graph lacks the {theirs} that {where(place)} computes."
        if any(map(_writes_through_a_view, piece.operations)):
            lines = ["It writes in place through a view, which tracing does not follow."]
            advice = "Assign the result instead, as in x = x.clamp(min=0)."
            return Cause(text, source, key, lines, advice)
        return Cause(text, source, key)
    lines = list(_other_lines(piece, source))
    if any(_was_made_from(step, op) for step in piece.computing for op in piece.operations):
        text = f"The exporter translated {theirs} in {where(place)} wrongly, as {ours}."
    else:
        text = f"The graph computes {ours} where {where(place)} computes {theirs}."
        lines.insert(0, "The translation is wrong, or the module has changed since the export.")
    return Cause(text, source, key, lines)


def _was_made_from(step: StepRecord, operation: Operation) -> bool:
    """By the default exporter's record, and only of a kernel that has no setting to change."""
    entries = (entry.value for entry in step.op.proto.metadata_props if entry.key == "namespace")
    return not operation.settings and any(f"aten.{operation.name}." in one for one in entries)


def _writes_through_a_view(operation: Operation) -> bool:
    view = operation.inputs[0].maker if operation.inputs else None
    return operation.through_view or (operation.name.endswith("_") and bool(view and view.moves))


def _other_lines(piece: Piece, source: Source) -> Iterator[str]:
    sources = (op.place.source for op in piece.operations if not op.moves)
    numbers = sorted({one.line or 0 for one in sources if one.file == source.file} - {source.line})
    if numbers:
        yield f"The piece also covers line {', '.join(map(str, numbers[:6]))}."


def _spot(place: Place) -> tuple[object, ...]:
    """The same for all layers that run one line on the same kind of module."""
    return place.source.file, place.source.line, place.kind


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
