"""Edits that give a value another element type."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import onnx

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.explain.invalid.breach import DType, WrongResult, WrongType
from onnxdbg._analysis.explain.invalid.origins import Lineage, likeliest_types, type_lineage
from onnxdbg._analysis.explain.invalid.types import outputs_typed_by
from onnxdbg._analysis.report import Remedy
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model import operators
from onnxdbg._model.editing import Editor
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.values import Ref, as_native, element_dtype, is_float, onnx_dtype

_OTHER_TYPES_TRIED = 3
# The attribute that chooses the type of the result.
_CHOSEN_BY = {"Cast": "to", "EyeLike": "dtype", **dict.fromkeys(operators.RANDOM_OPS, "dtype")}


def type_remedies(run: Run, breach: WrongType) -> Iterator[Remedy]:
    """Remedies for a wrong type, likeliest first. None of them drops a fraction or overflows."""
    step = breach.step
    refs = {position: step.inputs[step.op.inputs[position]] for position in breach.positions}
    present = likeliest_types(run, breach)
    others = [] if present else list(breach.allowed)
    for dtype in [one for one in present + others if _holds_all(one, refs)][:_OTHER_TYPES_TRIED]:
        wrong = [at for at, ref in refs.items() if element_dtype(ref.get()) != dtype]
        if present and not is_float(dtype) and any(_is_computed_float(refs[at]) for at in wrong):
            continue  # it may be whole on these inputs only
        lineages = [type_lineage(run, step, position) for position in wrong]
        if all(_can_retype(one, dtype) for one in lineages):
            yield _at_the_origin(lineages, dtype)
        names = " and ".join(dict.fromkeys(quoted(step.op.inputs[at]) for at in wrong))
        text = f"Cast {names} to {dtype.name} before {step.node}"
        yield Remedy(f"{text}.", partial(cast_inputs, step.op, wrong, dtype))
        before = element_dtype(refs[wrong[0]].get())
        exact = step.op.op_type in operators.EXACT or is_float(before)
        if others and exact and outputs_typed_by(step.op, wrong[0]):
            back = partial(compute_in, step.op, wrong, dtype, before)
            yield Remedy(f"{text}, and its result back to {before.name}.", back)


def result_remedies(breach: WrongResult) -> Iterator[Remedy]:
    for wanted in sorted(breach.wanted, key=lambda one: (not is_float(one), -one.itemsize)):
        for body, dtype in breach.bodies:
            if dtype != wanted and (is_float(wanted) or np.can_cast(dtype, wanted)):
                name, node = quoted(body.outputs[breach.position]), breach.step.node
                text = f"Cast {name} to {wanted.name} at the end of the {body.role} of {node}."
                yield Remedy(text, partial(_cast_result, body, breach.position, wanted))


def holds(dtype: DType, ref: Ref) -> bool:
    """Whether `dtype` can hold the value: integers exactly, and floats approximately."""
    value = ref.get()
    if not isinstance(value, np.ndarray) or "O" in (value.dtype.kind, dtype.kind):
        return False
    if not value.size:  # which tells nothing of the numbers
        return is_float(dtype) or np.can_cast(value.dtype, dtype)
    if dtype.kind == "b" and not is_float(value.dtype):
        return True
    with np.errstate(all="ignore"):
        before, after = as_native(value), as_native(value.astype(dtype))
        if is_float(value.dtype) and is_float(dtype):
            vanishes = value.size == 1 and before.any() and not after.any()  # as an epsilon may
            return not vanishes and np.array_equal(np.isfinite(before), np.isfinite(after))
        return np.array_equal(before, after) and np.array_equal(before, after.astype(before.dtype))


def cast_inputs(op: Op, positions: Sequence[int], dtype: DType, editor: Editor) -> None:
    cast = {
        name: editor.before(op, "Cast", [name], f"{name}_{dtype.name}", to=onnx_dtype(dtype))
        for name in dict.fromkeys(op.inputs[position] for position in positions)
    }
    for position in positions:
        editor.node(op).input[position] = cast[op.inputs[position]]


def compute_in(op: Op, positions: Sequence[int], dtype: DType, back: DType, editor: Editor) -> None:
    """Makes a node compute in `dtype`: casts these inputs, and casts its results to `back`."""
    cast_inputs(op, positions, dtype, editor)
    for name in outputs_typed_by(op, positions[0]):
        inner = editor.new_name(f"{name}_{dtype.name}")
        editor.node(op).output[op.outputs.index(name)] = inner
        editor.after(op, "Cast", [inner], name, to=onnx_dtype(back))


def _holds_all(dtype: DType, refs: dict[int, Ref]) -> bool:
    return all(element_dtype(ref.get()) == dtype or holds(dtype, ref) for ref in refs.values())


def _is_computed_float(ref: Ref) -> bool:
    return is_float(element_dtype(ref.get())) and not ref.constant


def _can_retype(lineage: Lineage, dtype: DType) -> bool:
    """Whether the type can be changed at its origin.

    It may be there on purpose, unless the value is only passed on or is declared with the new type.
    """
    maker = lineage.maker
    if maker is None or not maker.op.is_standard(*_CHOSEN_BY, "ConstantOfShape"):
        return False
    handed_on = all(step.op.op_type in operators.EXACT for step in lineage.path)
    made = (ref for step in (maker, *lineage.path) for ref in step.outputs.values())
    # A cast to an integer or a bool also rounds, which another type would not do.
    rounds = maker.op.op_type == "Cast" and not is_float(before := element_dtype(lineage.ref.get()))
    rounds = rounds and (is_float(dtype) or before.kind == "b")
    meant = handed_on or dtype in lineage.declared
    return meant and not rounds and all(holds(dtype, ref) for ref in made)


def _at_the_origin(lineages: Sequence[Lineage], dtype: DType) -> Remedy:
    makers = {one.maker.op: one.maker for one in lineages if one.maker}
    code = onnx_dtype(dtype)

    def edit(editor: Editor) -> None:
        for op in makers:
            if op.op_type in _CHOSEN_BY:
                editor.set_attribute(op, _CHOSEN_BY[op.op_type], code)
            else:
                fill = np.reshape(op.attributes.get("value", 0), 1).astype(dtype)
                editor.set_attribute(op, "value", onnx.numpy_helper.from_array(fill))
        for step in (*makers.values(), *(step for one in lineages for step in one.path)):
            for info in editor.scope(step.op.graph).value_info:
                if info.name == step.op.outputs[0] and info.type.HasField("tensor_type"):
                    info.type.tensor_type.elem_type = code

    def told(maker: StepRecord) -> str:
        name = _CHOSEN_BY.get(maker.op.op_type)
        setting = f"{name}={onnx.TensorProto.DataType.Name(code)}" if name else f"a {dtype} value"
        return f"{setting} on {maker.node}"

    return Remedy(f"Set {' and '.join(map(told, makers.values()))}.", edit)


def _cast_result(body: Graph, position: int, dtype: DType, editor: Editor) -> None:
    name, scope = body.outputs[position], editor.scope(body)
    assert isinstance(scope, onnx.GraphProto)
    output = scope.output[position]
    output.name = editor.at_end(body, "Cast", [name], f"{name}_{dtype.name}", to=onnx_dtype(dtype))
    if output.type.HasField("tensor_type"):
        output.type.tensor_type.elem_type = onnx_dtype(dtype)
