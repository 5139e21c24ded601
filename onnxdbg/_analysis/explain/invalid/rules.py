"""Finds the rule that a failing node breaks, if it breaks one."""

from collections.abc import Callable

import onnx

from onnxdbg._analysis.explain.invalid.attributes import wrong_attribute, wrong_length
from onnxdbg._analysis.explain.invalid.bodies import wrong_in_body
from onnxdbg._analysis.explain.invalid.breach import Breach
from onnxdbg._analysis.explain.invalid.ranks import wrong_rank
from onnxdbg._analysis.explain.invalid.types import wrong_type
from onnxdbg._analysis.explain.misfits import find_misfit
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.inference import inference_error

Rule = Callable[[StepRecord], Breach | None]


def find_breach(step: StepRecord) -> Breach | None:
    """The first rule that the node breaks.

    Ranks are checked only if the sizes fit, since runtimes accept some wrong ranks and a size is
    the likelier cause.
    """
    if breach := _whatever_the_shapes(step):
        return breach
    return None if find_misfit(step) else _first(step, wrong_rank, wrong_length, _inference)


def _whatever_the_shapes(step: StepRecord) -> Breach | None:
    return _first(step, wrong_attribute, _checker, wrong_type, _bodies)


def _first(step: StepRecord, *rules: Rule) -> Breach | None:
    op = step.op
    if op.schema is None or op.function or any(name not in step.inputs for name in op.reads):
        return None
    for rule in rules:
        try:
            if breach := rule(step):
                return breach
        except (IndexError, KeyError, ValueError, TypeError):
            continue  # the node is too malformed for this rule to apply
    return None


def _bodies(step: StepRecord) -> Breach | None:
    return wrong_in_body(step, _whatever_the_shapes)


def _checker(step: StepRecord) -> Breach | None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = dict(step.op.graph.opsets)
    try:
        if not step.op.roles:
            onnx.checker.check_node(step.op.proto, context)
    except onnx.checker.ValidationError as error:
        return Breach(step, f"it is not a valid node. {str(error).splitlines()[0]}")
    return None


def _inference(step: StepRecord) -> Breach | None:
    error = None if step.op.roles else inference_error(step.op, step.inputs)
    return Breach(step, f"onnx's shape inference rejects it: {error}") if error else None
