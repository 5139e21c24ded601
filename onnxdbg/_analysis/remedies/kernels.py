"""A node that the runtime has no kernel for: the type at fault, and the types that have one."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product

import numpy as np

from onnxdbg._analysis.explain.invalid.breach import DType
from onnxdbg._analysis.explain.invalid.types import allowed_types, either, type_groups
from onnxdbg._analysis.remedies.casts import compute_in
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.remedies.loading import cured_if_it_loads
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import OnnxDbgError, counted, quoted
from onnxdbg._model.editing import Editor
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Ref, element_dtype, frozen, is_float, onnx_dtype
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure, TooNew, Unsupported
from onnxdbg._runtimes.ort import OnnxRuntime

_INT8, _UINT8, _FLOAT32 = map(np.dtype, ("int8", "uint8", "float32"))
# These operators subtract a zero point, which is two inputs after its value. So adding 128 to both
# changes nothing.
_WITH_ZERO_POINTS = ("ConvInteger", "MatMulInteger")
Groups = Sequence[Sequence[int]]


def use_another_type(fault: Fault) -> FindingRecord | None:
    step, nodes = fault.step, fault.nodes
    verdict = nodes.verdicts.get(step.node.address) if step else None
    lack = verdict.failure if verdict and fault.finding.kind == "error" else None
    if step is None or not isinstance(lack, Unsupported) or isinstance(lack, TooNew):
        return None
    sides = [side.runner for side in (nodes.other.kernels, nodes.kernels) if side]
    runner = next(side for side in sides if side.name == lack.runtime)
    groups, types = next(_types_with_kernels(runner, step), ((), []))
    lines = list(_in_this_environment(runner, step))
    if groups:
        names = " and ".join(quoted(step.op.inputs[group[0]]) for group in groups)
        own = " and ".join(dict.fromkeys(_dtype(step, group[0]).name for group in groups))
        lines.insert(
            0, f"The {own} of {names} has no kernel. With {either(types)} it runs (tried)."
        )
        of_weights = any(1 in group for group in groups)
        if step.op.is_standard(*_WITH_ZERO_POINTS) and _UINT8 in types and of_weights:
            lines.append("Quantising with weight_type=QuantType.QUInt8 should give such weights.")
    fault = replace(fault, finding=replace(fault.finding, lines=[*fault.finding.lines, *lines]))

    def is_another(left: RunFailure) -> bool:
        return f" {step.op.op_type}(" not in left.reason and " Cast(" not in left.reason

    for remedy, precision in _remedies(fault, step, groups, types):
        if cured := cured_if_it_loads(fault, fault.experiment(remedy), is_another, precision):
            return cured
    return fault.finding


def _dtype(step: StepRecord, position: int) -> DType:
    return element_dtype(step.input_values[step.op.inputs[position]])


def _types_with_kernels(runner: Runner, step: StepRecord) -> Iterator[tuple[Groups, list[DType]]]:
    """Finds input types that have a kernel.

    It changes one type parameter at a time, and then all that have the first input's type.
    """
    every = [] if step.entered else type_groups(step)
    alike = [group for group in every if _dtype(step, group[0]) == _dtype(step, every[0][0])]
    for groups in [*([group] for group in every), *([alike] if alike[1:] else [])]:
        others = (one for one in allowed_types(step.op, groups[0][0]) if one.kind != "O")
        if types := [dtype for dtype in others if _runs(runner, step, groups, dtype)]:
            yield groups, types


def _runs(runner: Runner, step: StepRecord, groups: Groups, dtype: DType) -> bool:
    values = dict(step.inputs)
    try:
        with np.errstate(all="ignore"):
            for name in {step.op.inputs[position] for group in groups for position in group}:
                cast = np.asarray(values[name].get()).astype(dtype)
                values[name] = Ref(frozen(cast), constant=values[name].constant)
        runner.run_node(step.op, values)
    except (RunFailure, OnnxDbgError, TypeError, ValueError):  # also: the device lacks the type
        return False
    return True


def _in_this_environment(runner: Runner, step: StepRecord) -> Iterator[str]:
    if "python" in runner.runtime.options:
        with closing(OnnxRuntime().open(runner.model, runner.resources)) as own:
            if _runs(own, step, (), _FLOAT32):
                yield f"{own.label} has the kernel (tried)."


def _remedies(
    fault: Fault, step: StepRecord, groups: Groups, types: Sequence[DType]
) -> Iterator[tuple[Remedy, DType | None]]:
    """The remedies, each with the coarser type that it computes in, or None if it is exact."""
    if not groups:
        return
    own, ops = _dtype(step, groups[0][0]), _alike(fault, step)
    who = f"{step.node}" + (f" and {counted(len(ops) - 1, 'more node')} like it" if ops[1:] else "")
    if step.op.is_standard(*_WITH_ZERO_POINTS) and own == _INT8 and _UINT8 in types:

        def shift(editor: Editor) -> None:
            for op, group in product(ops, groups):
                _shift_to_uint8(op, group[0], editor)

        text = f"Give {who} uint8 for int8, with 128 added to the values and their zero point."
        yield Remedy(f"{text} That changes no result.", shift), None
    wider = sorted((one for one in types if _holds_every(one, own)), key=lambda one: one.itemsize)
    wider.sort(key=lambda one: (one != _FLOAT32) if is_float(own) else is_float(one))
    coarser = [_FLOAT32] if own == np.float64 and _FLOAT32 in types else []
    for dtype in wider[:1] + coarser:

        def cast(editor: Editor, dtype: DType = dtype) -> None:
            for op, group in product(ops, groups):
                compute_in(op, group, dtype, own, editor)

        cost = f" It then has the precision of {dtype.name}." if dtype in coarser else ""
        text = f"Compute {who} in {dtype.name}, with a Cast from {own.name} and back.{cost}"
        yield Remedy(text, cast), dtype if dtype in coarser else None


def _holds_every(dtype: DType, own: DType) -> bool:
    """Whether `dtype` holds every value of `own`. numpy wrongly calls int64 to float64 safe."""
    return np.can_cast(own, dtype) and (is_float(own) or not is_float(dtype) or own.itemsize < 4)


def _alike(fault: Fault, step: StepRecord) -> list[Op]:
    """The nodes that lack the same kernel. A node in a function counts once for all calls."""

    def types(one: StepRecord) -> list[DType | None]:
        return [_dtype(one, at) if name else None for at, name in enumerate(one.op.inputs)]

    found: dict[object, Op] = {}
    for other in fault.nodes.run.steps:
        lacks = isinstance(fault.nodes.verdicts[other.node.address].failure, Unsupported)
        if lacks and other.op.op_type == step.op.op_type and types(other) == types(step):
            owner = other.op.graph.owner
            function = owner and owner.function and owner.op_type
            found.setdefault((function, other.op.number) if function else other.op, other.op)
    return list(found.values())


def _shift_to_uint8(op: Op, position: int, editor: Editor) -> None:
    node, int32 = editor.node(op), onnx_dtype(np.dtype("int32"))
    node.input.extend([""] * (position + 3 - len(node.input)))
    offset = editor.constant(op, np.array(128, np.int32), f"{op.outputs[0]}_offset")
    for at in (position, position + 2):
        moved = offset
        if name := node.input[at]:
            wide = editor.before(op, "Cast", [name], f"{name}_int32", to=int32)
            moved = editor.before(op, "Add", [wide, offset], f"{name}_shifted")
        unsigned = f"{name or offset}_uint8"
        node.input[at] = editor.before(op, "Cast", [moved], unsigned, to=onnx_dtype(_UINT8))
