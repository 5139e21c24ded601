"""Consults other implementations to tell which of two disagreeing runtimes is wrong.

Without evidence, it names no suspect.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Comparison, Region
from onnxdbg._analysis.compare.noise import widened
from onnxdbg._analysis.explain.specified_shapes import Shapes, specified_shapes
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._engine.execution import expansion
from onnxdbg._engine.kernels import Kernels, run_function
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import Ref, Value, is_float
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.reference import Reference
from onnxdbg._runtimes.registry import third_opinions
from onnxdbg._runtimes.worker.ort_session import CPU

_ADMITS = re.compile(
    r"not (yet )?(supported|implemented)|unsupported|only supports?", re.IGNORECASE
)
# A witness has a description, the side whose code or behaviour it shares (and which it therefore
# cannot clear), and a function that runs it.
_Witness = tuple[str, Kernels | None, Callable[[], Sequence[Value]]]


def with_suspect(nodes: Comparison, finding: FindingRecord, step: StepRecord) -> FindingRecord:
    """Adds the evidence and the suspect, for a node that differs or fails in only one runtime."""
    ours, theirs = nodes.kernels, nodes.other.kernels
    if finding.suspect or step.entered or theirs is None:
        return finding
    names = dict(zip((ours, theirs), nodes.sides, strict=True))
    results = {ours: step.outputs, theirs: nodes.verdicts[step.node.address].theirs}
    if step.runtime != ours.name:
        results = {ours: {}, theirs: step.outputs}
    heard, accused = [], set()

    def note(description: str, backed: Sequence[Kernels], partial_to: Kernels | None) -> None:
        if len(backed) == 1 and backed[0] is not partial_to:
            accused.add(theirs if backed[0] is ours else ours)
            heard.append(f"{description} agrees with {names[backed[0]]}")

    if all(results.values()):
        rule, shapes = specified_shapes(step)
        note(rule, [side for side, made in results.items() if _has_shapes(made, shapes)], None)
    elif (failure := nodes.verdicts[step.node.address].failure) and _ADMITS.search(failure.reason):
        rule, shapes = specified_shapes(step)
        ran = [side for side, made in results.items() if made and _has_shapes(made, shapes)]
        note(f"the error says that it is not supported, and {rule}", ran if shapes else [], None)
    for description, partial_to, hear in _witnesses(nodes, step, (ours, theirs)):
        try:
            testimony = dict(zip(step.op.outputs, hear(), strict=False))
        except RunFailure:
            continue
        backed = [side for side, made in results.items() if _backs(nodes, step, testimony, made)]
        note(description, backed, partial_to)
    conclusion = "There is no evidence of which runtime is right."
    if heard:
        conclusion = f"{'The evidence conflicts' if len(accused) > 1 else 'Evidence'}: "
        conclusion += f"{'; '.join(heard)}."
    suspect = accused.pop().name if len(accused) == 1 else None
    return replace(finding, lines=[*finding.lines, conclusion], suspect=suspect)


def _witnesses(nodes: Comparison, step: StepRecord, sides: Sequence[Kernels]) -> Iterator[_Witness]:
    op, subject = step.op, nodes.subject

    def run(side: Kernels, values: Mapping[str, Ref]) -> Sequence[Value]:
        return Kernels(side.runner).run(step.node, values).outputs

    def ask(runtime: RuntimeRecord) -> Sequence[Value]:
        with closing(Kernels(runtime.open(subject.model, subject.resources))) as kernels:
            return kernels.run(step.node, step.inputs).outputs

    if (wide := widened(step.inputs, np.dtype(np.float64))) != step.inputs:
        for side, name in zip(sides, nodes.sides, strict=True):
            # An accelerator leaves float64 to the CPU, which is a separate witness below.
            if not side.runner.is_accelerated:
                yield f"{name} in float64", side, partial(run, side, wide)
    for side in sides:
        ran_there = side.runner.provider_alone(op) != CPU
        is_new = all(other is side or not other.runner.providers for other in sides)
        if ran_there and is_new and (on_cpu := side.runner.runtime.on_cpu()):
            yield f"{side.name} on the CPU", side, partial(ask, on_cpu)
    stock = Kernels(Reference().open(subject.model, subject.resources))
    # For onnxruntime's own operators the function body is the reference's kernel, so it is no
    # independent witness.
    if op.schema and (function := expansion(op, step.inputs)):
        body = partial(run_function, op, function, step.inputs, stock)
        yield "the operator's function body", None, lambda: body().outputs
    if all(side.runner.kernel_id(op) != stock.runner.kernel_id(op) for side in sides):
        yield "the corrected, built-in operator", None, partial(ask, Reference())
    # A third runtime often copies the popular ones where they depart from the specification, so it
    # cannot clear them.
    followed = next((side for side in reversed(sides) if side.runner.runtime.runs_models), None)
    for title, runtime in third_opinions().items():
        if all(side.name != runtime.name for side in sides):
            yield title, followed, partial(ask, runtime)


def _has_shapes(made: Mapping[str, Ref], shapes: Shapes) -> bool:
    return all(getattr(made[n].get(), "shape", None) == shapes[n] for n in shapes if n in made)


def _backs(
    nodes: Comparison, step: StepRecord, testimony: Mapping[str, Value], made: Mapping[str, Ref]
) -> bool:
    region = Region([step], step.outputs, nodes.run.leaves)

    def agrees(name: str, result: Value) -> bool:
        told = testimony.get(name)
        if (
            isinstance(told, np.ndarray)
            and isinstance(result, np.ndarray)
            and is_float(result.dtype)
        ):
            with np.errstate(all="ignore"):
                told = told.astype(result.dtype)
        return nodes.criterion.judge(region, name, result, told) is None

    return bool(made) and all(agrees(name, ref.get()) for name, ref in made.items())
