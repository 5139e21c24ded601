"""Traces a wrong type or rank back to the node that made it."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.explain.invalid.breach import Breach, DType, WrongRank, WrongType
from onnxdbg._analysis.explain.invalid.types import outputs_typed_by
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model import operators
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, describe, dtype_name, element_dtype, is_float, numpy_dtype


class Lineage(NamedTuple):
    """Where a value got its type or rank: `maker` set it, and the steps in `path` passed it on.

    If `maker` is None, `name` is an input or a weight.
    """

    name: str
    ref: Ref
    maker: StepRecord | None
    path: Sequence[StepRecord]

    @property
    def declared(self) -> list[DType]:
        """The type that the model's annotation gives it, if that is not the one that it has."""
        annotation = self.maker.op.graph.annotations.get(self.name) if self.maker else None
        code = annotation.tensor_type.elem_type if annotation else 0
        is_other = code and numpy_dtype(code) != element_dtype(self.ref.get())
        return [numpy_dtype(code)] if is_other else []


def type_lineage(run: Run, step: StepRecord, position: int) -> Lineage:
    def sources(maker: StepRecord, name: str) -> list[str]:
        op = maker.op
        return [one for at, one in enumerate(op.inputs) if one and name in outputs_typed_by(op, at)]

    return _lineage(run, step, position, sources)


def rank_lineage(run: Run, step: StepRecord, position: int) -> Lineage:
    def sources(maker: StepRecord, name: str) -> list[str]:
        op, rank = maker.op, np.asarray(maker.output_values[name]).ndim
        keeps = op.op_type in operators.ELEMENTWISE or op.is_standard("Concat", "Slice")
        ranks = {one: getattr(value, "ndim", None) for one, value in maker.input_values.items()}
        return [one for one in op.inputs if keeps and ranks.get(one) == rank]

    return _lineage(run, step, position, sources)


def _lineage(
    run: Run, step: StepRecord, position: int, sources: Callable[[StepRecord, str], list[str]]
) -> Lineage:
    name = step.op.inputs[position]
    ref, path = step.inputs[name], list[StepRecord]()
    while (maker := run.producers.get(ref)) is not None:
        name = next(one for one, made in maker.outputs.items() if made is ref)
        found = [] if maker.entered else sources(maker, name)
        if not found or maker in path:
            return Lineage(name, ref, maker, path)
        path.append(maker)
        name = min(found, key=lambda one: maker.inputs[one].constant)
        ref = maker.inputs[name]
    # A body or a function knows it by another name.
    return Lineage(next((n for n, one in run.inputs.items() if one is ref), name), ref, None, path)


def likeliest_types(run: Run, breach: WrongType) -> list[DType]:
    """The types that the inputs were probably meant to have, the likeliest first."""
    step = breach.step
    lineages = [type_lineage(run, step, position) for position in breach.positions]
    present = {element_dtype(one.ref.get()): one for one in lineages}
    declared = [dtype for one in lineages for dtype in one.declared]
    results = (step.op.graph.annotations.get(name) for name in step.op.outputs)
    codes = [one.tensor_type.elem_type for one in results if one]

    def doubt(dtype: DType) -> tuple[bool, ...]:
        refs = [step.inputs[step.op.inputs[position]] for position in breach.positions]
        own = [ref for ref in refs if element_dtype(ref.get()) == dtype]
        return (
            not is_float(dtype),
            dtype not in declared,
            dtype not in (numpy_dtype(code) for code in codes if code),
            dtype.itemsize < 8 and not is_float(dtype),
            all(ref.constant for ref in own),
            present[dtype].maker is not None,
        )

    return sorted((dtype for dtype in present if dtype in breach.allowed), key=doubt)


def has_type_from(run: Run, breach: Breach | None, steps: Collection[StepRecord]) -> bool:
    """Whether a type that is wrong here came through one of these steps."""
    if not isinstance(breach, WrongType):
        return False
    lineages = (type_lineage(run, breach.step, position) for position in breach.positions)
    return any(step in steps for one in lineages for step in one.path)


def traced(run: Run, breach: Breach) -> tuple[list[str], list[NodeRecord], str | None]:
    """Traces a breach's wrong inputs back.

    Returns the message lines, the nodes that produced the wrong type or rank, and the name of the
    first wrong input.
    """
    step, lines, nodes = breach.step, [], []
    if isinstance(breach, WrongType):
        meant = likeliest_types(run, breach)[:1]
        dtypes = {
            at: element_dtype(step.input_values[step.op.inputs[at]]) for at in breach.positions
        }
        wrong = {at: type_lineage(run, step, at) for at in dtypes if dtypes[at] not in meant}
    elif isinstance(breach, WrongRank):
        wrong = {at: rank_lineage(run, step, at) for at in breach.ranks}
    else:
        return [], [], None
    for position, lineage in list(wrong.items())[:2]:
        told = _type_told if isinstance(breach, WrongType) else _rank_told
        if line := told(run, step.op.inputs[position], lineage):
            lines.append(line)
        nodes += [lineage.maker.node] if lineage.maker else []
    first = step.op.inputs[next(iter(wrong))] if wrong else None
    return list(dict.fromkeys(lines)), list(dict.fromkeys(nodes)), first


def _type_told(run: Run, name: str, lineage: Lineage) -> str | None:
    dtype = element_dtype(lineage.ref.get())
    if (source := _source(run, name, lineage)) is None:
        return None
    line = f"{quoted(name)} has its {dtype_name(dtype)} from {source}"
    for declared in lineage.declared:
        line += f", whose result {quoted(lineage.name)} is declared {dtype_name(declared)}"
    return f"{line}."


def _rank_told(run: Run, name: str, lineage: Lineage) -> str | None:
    if (source := _source(run, name, lineage)) is None:
        return None
    line, maker = f"{quoted(name)} has its rank from {source}", lineage.maker
    if maker and maker.inputs:
        before = next(iter(maker.input_values.values()))
        line += f", which makes {describe(lineage.ref.get())} of {describe(before)}"
    return f"{line}."


def _source(run: Run, name: str, lineage: Lineage) -> str | None:
    if lineage.maker is not None:
        return str(lineage.maker.node)
    if lineage.name == name:
        return None
    kind = "input" if lineage.ref in run.inputs.values() else "constant"
    return f"the {kind} {quoted(lineage.name)}"
