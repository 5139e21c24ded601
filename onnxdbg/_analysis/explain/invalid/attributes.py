"""Attributes that the operator lacks at the model's opset, or whose values it does not know."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from onnxdbg._analysis.explain.invalid.breach import Breach, ExtraInput, WrongAttribute
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import listed, one_line, suggestion
from onnxdbg._model.graph import Op
from onnxdbg._model.values import describe

_LONGEST_VALUE = 80
_REDUCTIONS = ("none", "add", "mul", "max", "min")
_CHOICES: dict[tuple[str | None, str], tuple[str, ...]] = {
    (None, "auto_pad"): ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    ("BitShift", "direction"): ("LEFT", "RIGHT"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("Gelu", "approximate"): ("none", "tanh"),
    ("GridSample", "padding_mode"): ("zeros", "border", "reflection"),
    ("Pad", "mode"): ("constant", "reflect", "edge", "wrap"),
    ("Resize", "mode"): ("nearest", "linear", "cubic"),
    ("Resize", "nearest_mode"): ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    ("Resize", "coordinate_transformation_mode"): (
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
        *("asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
    ),
    ("RoiAlign", "mode"): ("avg", "max"),
    ("ScatterElements", "reduction"): _REDUCTIONS,
    ("ScatterND", "reduction"): _REDUCTIONS,
    ("Upsample", "mode"): ("nearest", "linear"),
    **{(op, "direction"): ("forward", "reverse", "bidirectional") for op in ("GRU", "LSTM", "RNN")},
}
# What PyTorch, or another opset, calls the same thing.
_SYNONYMS = (
    {"linear", "bilinear", "trilinear"},
    {"cubic", "bicubic"},
    {"edge", "replicate"},
    {"wrap", "circular"},
    {"add", "sum"},
)
# How many numbers each holds for one spatial axis.
_PER_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 2, "output_padding": 1}
_WINDOWED = ("AveragePool", "Conv", "ConvInteger", "ConvTranspose", "LpPool", "MaxPool")


def wrong_attribute(step: StepRecord) -> Breach | None:
    rules = (_unknown, _extra_input, _of_another_type, _not_a_choice)
    return next((breach for rule in rules for breach in rule(step)), None)


def wrong_length(step: StepRecord) -> Breach | None:
    op = step.op
    data = step.input_values.get(op.inputs[0]) if op.is_standard(*_WINDOWED) else None
    if not isinstance(data, np.ndarray):
        return None
    # An input of the wrong rank is the likelier fault, where the kernel's shape says so.
    if (axes := len(op.attributes.get("kernel_shape") or data.shape[2:])) != data.ndim - 2:
        return None
    for name, each in _PER_AXIS.items():
        if (given := op.attributes.get(name)) is not None and len(given) != each * axes:
            return _breach(step, name, f"must hold {each * axes} numbers for {describe(data)}")
    return None


def _breach(step: StepRecord, name: str, why: str, **meant: Any) -> WrongAttribute:
    value = step.op.attributes[name]
    shown = str(np.float32(value)) if isinstance(value, float) else repr(value)[:_LONGEST_VALUE]
    shown = describe(value) if isinstance(value, np.ndarray) else shown
    text = f"it is not a valid node: its attribute {one_line(name)} = {shown} {why}"
    return WrongAttribute(step, text, name, **meant)


def _other_schemas(op: Op) -> list[onnx.defs.OpSchema]:
    every = onnx.defs.get_all_schemas_with_history()
    same = (one for one in every if (one.name, one.domain) == (op.op_type, op.domain))
    return sorted(same, key=lambda one: one.since_version)


def _unknown(step: StepRecord) -> Iterator[Breach]:
    op, schema = step.op, step.op.schema
    assert schema is not None
    opset = op.graph.opsets[op.domain]
    for name, value in op.attributes.items():
        if name in schema.attributes or name.startswith("__"):
            continue
        others = [one for one in _other_schemas(op) if name in one.attributes]
        inputs = [formal.name.lower() for formal in schema.inputs]
        if others and name in inputs and not any(op.inputs[(at := inputs.index(name)) :][:1]):
            yield _breach(step, name, f"must be an input at opset {opset}", position=at)
        elif later := [one for one in others if one.since_version > opset]:
            default = later[0].attributes[name].default_value
            needless = default.type and np.array_equal(_plain(default), value)
            why = f"is new in opset {later[0].since_version}, and the model has opset {opset}"
            yield _breach(step, name, why, is_needless=bool(needless))
        else:
            hint = suggestion(name, schema.attributes).removesuffix(".")
            yield _breach(step, name, f"does not exist at opset {opset}.{hint}")


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def _extra_input(step: StepRecord) -> Iterator[Breach]:
    op, schema = step.op, step.op.schema
    assert schema is not None
    if len(op.inputs) != schema.max_input + 1 or not op.inputs[-1]:
        return
    later = [one for one in _other_schemas(op) if len(one.inputs) >= len(op.inputs)]
    name = later[0].inputs[len(op.inputs) - 1].name.lower() if later else ""
    if name in schema.attributes:
        text = (
            f"it is not a valid node: {name} is an input only from opset {later[0].since_version}, "
            f"and an attribute at the model's opset {op.graph.opsets[op.domain]}"
        )
        yield ExtraInput(step, text, len(op.inputs) - 1, name)


def _of_another_type(step: StepRecord) -> Iterator[Breach]:
    op = step.op
    formals, kinds = op.schema.attributes if op.schema else {}, onnx.AttributeProto.AttributeType
    for attribute in op.proto.attribute:
        formal = formals.get(attribute.name)
        if (
            formal
            and attribute.name in op.attributes
            and attribute.type != kinds.Value(kind := kind_of(formal))
        ):
            value = op.attributes[attribute.name]
            why = f"must be of the type {kind}"
            yield _breach(step, attribute.name, why, meant=as_attribute(value, kind))


def kind_of(formal: Any) -> str:
    """The name of the type that a schema gives an attribute."""
    return str(formal.type.name)


def as_attribute(value: Any, kind: str) -> Any:
    """Converts numbers to an attribute of type FLOAT, INTS or so on. None if that changes them."""
    number = {"FLOAT": float, "INT": int}.get(kind.removesuffix("S"))
    given = np.ravel(value)
    if number is None or given.dtype.kind not in "biuf" or not np.isfinite(given).all():
        return None
    numbers = [number(one) for one in given]
    if not numbers or numbers != given.tolist():
        return None
    return numbers if kind.endswith("S") else numbers[0] if len(numbers) == 1 else None


def _not_a_choice(step: StepRecord) -> Iterator[Breach]:
    op = step.op
    for name, value in op.attributes.items():
        choices = _CHOICES.get((op.op_type, name)) or _CHOICES.get((None, name))
        if (op.op_type, name) == ("GridSample", "mode"):
            old = op.graph.opsets[""] < 20
            choices = ("bilinear", "nearest", "bicubic") if old else _CHOICES["Resize", "mode"]
        if choices and isinstance(value, str) and value and value not in choices:
            alike = next((one for one in _SYNONYMS if value.lower() in one), {value.lower()})
            meant = next((choice for choice in choices if choice.lower() in alike), None)
            yield _breach(step, name, f"is not one of {listed(choices)}", meant=meant)
