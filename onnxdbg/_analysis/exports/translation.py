"""Causes that lie in one operation: its mode, its attributes, or how it was translated."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from onnxdbg._analysis.counterparts.eager.counterpart import is_training_noise
from onnxdbg._analysis.counterparts.eager.recording import Operation, Place
from onnxdbg._analysis.explain.training import is_in_training
from onnxdbg._analysis.exports.capture import held, missing_numbers
from onnxdbg._analysis.exports.piece import Cause, Piece, functions, op_types, where
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.source import Source
from onnxdbg._model.values import is_small

_WINDOWS = {"stride": "strides", "dilation": "dilations", "padding": "pads"}
_POOLS = _WINDOWS | {"kernel_size": "kernel_shape", "ceil_mode": "ceil_mode"}
# For each operator, a word in the name of PyTorch's kernel, and the attribute for each argument.
_ATTRIBUTES: Mapping[str, tuple[str, Mapping[str, str]]] = {
    "AveragePool": ("avg_pool", _POOLS | {"count_include_pad": "count_include_pad"}),
    "BatchNormalization": ("batch_norm", {"eps": "epsilon"}),
    "Concat": ("cat", {"dim": "axis"}),
    "Conv": ("convolution", _WINDOWS | {"groups": "group"}),
    "ConvTranspose": ("convolution", _WINDOWS | {"groups": "group"}),
    "Elu": ("elu", {"alpha": "alpha"}),
    "Gelu": ("gelu", {"approximate": "approximate"}),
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
        text = (
            f"{_capital(where(theirs.place))} is in training mode, so {theirs.function} {effect}."
        )
        if ours is None:
            lines = ["The graph was exported in eval mode."]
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
        for operation in (op for op in piece.operations if word and word in op.name):
            if lines := list(_differing(step, operation, names)):
                place = operation.place
                text = f"An attribute of {where(place)} has another value in the graph."
                return Cause(text, place.source, (*_spot(place), *lines[0].split()[:2]), lines)
    return None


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
    ours = [array for array in piece.arrays_read(constant=False) if is_small(array)]
    for operation in piece.operations:
        place = operation.place
        for number in missing_numbers(operation, ours):
            name = next((key for key, value in place.attributes.items() if value == number), None)
            alone = len(piece.operations) == len(piece.computing) == 1 and "holds" in held(piece)
            if (name or alone) and not (piece.gap and operation is not piece.operations[0]):
                what = f"The attribute {name}" if name else "A number"
                text = f"{what} of {where(place)} has another value in the graph."
                lines = [f"{operation.function} uses {number:.6g}{held(piece)}."]
                return Cause(text, place.source, _spot(place), lines)
    return None


def other_computation(piece: Piece) -> Cause:
    """What is left when no cause is known: what each side computes."""
    place, ours = piece.place, op_types(piece.computing)
    theirs, key, source = functions(piece.operations), _spot(place), place.source
    if piece.partner is None:
        text = f"The graph fails where {where(place)} computes {theirs}."
        return Cause(text, source, key)
    if not piece.operations:
        told = next((one for step in piece.computing if (one := step.node.source)), None)
        if told is not None and told.module != source.module:
            source = replace(told, file=None, line=None)
        text = f"The graph computes {ours}, which the module does not."
        if piece.partner.reads_instead:
            text = f"The graph reads another value here than {where(place)} does."
        return Cause(text, source, (ours, *key))
    if place.in_autograd_function:
        text = f"The symbolic of the autograd.Function in {where(place)} is not its forward."
        lines = [f"forward computes {theirs}, and the graph has {ours}."]
        return Cause(text, source, key, lines)
    if piece.gap:
        text = f"The graph lacks the {theirs} that {where(place)} computes."
        if any(map(_writes_through_a_view, piece.operations)):
            lines = ["It writes in place through a view, which tracing does not follow."]
            advice = "Assign the result instead, as in x = x.clamp(min=0)."
            return Cause(text, source, key, lines, advice)
        return Cause(text, source, key)
    text = f"The graph's {ours} is a wrong translation of {theirs} in {where(place)}."
    recorded = [one for step in piece.computing if (one := step.node.source)]
    if not any(one.module == source.module or one.line == source.line for one in recorded):
        text = f"The graph computes {ours} where {where(place)} computes {theirs}."
    return Cause(text, source, key, list(_other_lines(piece, source)))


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
