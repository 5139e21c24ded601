"""The shapes that the specification fixes for a node's outputs, whatever a runtime makes."""

from onnxdbg._engine.step import StepRecord
from onnxdbg._model.inference import output_types
from onnxdbg._model.values import declared_shape
from onnxdbg._runtimes.corrections.windows import slides

Shapes = dict[str, tuple[object, ...]]


def specified_shapes(step: StepRecord) -> tuple[str, Shapes]:
    """The name of the rule that fixes the output shapes, and the shapes that it fixes."""
    if step.op.is_standard("MaxPool", "AveragePool", "LpPool"):
        return "the specification's formula for the output's size", _pooled(step)
    inferred = output_types(step.op, step.inputs)
    shapes = {name: declared_shape(kind) for name, kind in inferred.items()}
    known: Shapes = {
        name: tuple(shape)
        for name, shape in shapes.items()
        if shape is not None and all(isinstance(size, int) for size in shape)
    }
    return "onnx's shape inference", known


def _pooled(step: StepRecord) -> Shapes:
    """The pooling formula's shapes. onnx's inference wrongly applies ceil_mode with auto_pad."""
    given, shape = step.op.attributes, getattr(step.inputs[step.op.inputs[0]].get(), "shape", ())
    if given.get("auto_pad", "NOTSET") == "NOTSET" and given.get("ceil_mode"):
        return {}  # The versions of the specification disagree on the last window.
    names = ("auto_pad", "pads", "strides", "dilations")
    try:
        axes = slides(shape, given["kernel_shape"], **{n: given[n] for n in names if n in given})
    except (KeyError, ValueError):
        return {}
    return dict.fromkeys(step.outputs, (*shape[:2], *(axis.count for axis in axes)))
