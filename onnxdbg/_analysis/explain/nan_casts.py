"""Follows the integers that a NaN or Inf was cast to. They look valid, but are undefined."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

import numpy as np

from onnxdbg._analysis.explain.movement import move, moved_inputs
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.graph import FUNCTION, Op
from onnxdbg._model.values import Array, Ref, is_float, is_integer

Cause = TypeVar("Cause", bound=Hashable)


def casts_to_integer(step: StepRecord) -> bool:
    results = (value for value in step.output_values.values() if isinstance(value, np.ndarray))
    return step.op.is_standard("Cast", "CastLike") and any(
        is_integer(result.dtype) for result in results
    )


class CastIntegers(Generic[Cause]):
    """Tracks such integers through a run.

    A cause is `used` once its integers affect a result. A Where or an index may discard them first.
    """

    def __init__(self) -> None:
        self.casts: dict[Cause, StepRecord] = {}
        self.used: set[Cause] = set()
        self._marks: dict[Ref, dict[Cause, Array]] = {}

    def start(self, cast: StepRecord, marks: Mapping[Cause, Array]) -> None:
        for cause, mark in marks.items():
            self.casts.setdefault(cause, cast)
            self._mark(cast, cause, {cast.node.op.outputs[0]: mark})

    def causes_in(self, ref: Ref) -> list[Cause]:
        return list(self._marks.get(ref, ()))

    def read_by(self, step: StepRecord) -> list[Cause]:
        return [cause for ref in step.inputs.values() for cause in self.causes_in(ref)]

    def visit(self, step: StepRecord) -> None:
        op = step.op
        if not self._marks or op.is_standard("Shape", "Size"):
            return
        for name, ref in step.outputs.items():
            self.used.update(self.causes_in(ref) if _leaves_sight(op, name) else [])
        for cause in dict.fromkeys(self.read_by(step)):
            refs = {name: step.inputs[name] for name in op.inputs if name}
            marks = {
                n: self._marks[r][cause] for n, r in refs.items() if cause in self.causes_in(r)
            }
            if step.entered:
                # What a body captures, or a function is passed, has been followed inside it.
                self.used.update([cause] if marks and op.function is None else [])
            elif marks:
                self._mark(step, cause, self._carry(step, cause, marks))

    def _carry(self, step: StepRecord, cause: Cause, marks: dict[str, Array]) -> dict[str, Array]:
        op, moved = step.op, moved_inputs(step)
        results = {n: v for n, v in step.output_values.items() if isinstance(v, np.ndarray)}
        if all(name in moved for name in marks):
            blank = {
                name: np.zeros_like(np.asarray(step.input_values[name]), np.uint8) for name in moved
            }
            arrived = move(step, blank | {n: mark.astype(np.uint8) for n, mark in marks.items()})
            return {name: mark.astype(bool) for name, mark in arrived.items()}
        if op.is_standard(*operators.ELEMENTWISE, "CastLike"):
            reached = {name: np.zeros(result.shape, bool) for name, result in results.items()}
            for name in op.inputs[:1] if op.op_type == "CastLike" else op.inputs:
                reached = {key: mark | marks.get(name, False) for key, mark in reached.items()}
            return reached
        self.used.add(cause)
        # Only an integer can go on to break a later node, as an index or a size.
        return {n: np.ones(v.shape, bool) for n, v in results.items() if not is_float(v.dtype)}

    def _mark(self, step: StepRecord, cause: Cause, marks: Mapping[str, Array]) -> None:
        for name, mark in marks.items():
            if name in step.outputs and mark.any():
                self._marks.setdefault(step.outputs[name], {})[cause] = np.asarray(mark)
                if _leaves_sight(step.op, name):
                    self.used.add(cause)


def _leaves_sight(op: Op, name: str) -> bool:
    """Whether a value escapes tracking, as an output of the model or of a loop's body."""
    graph = op.graph
    handed_on = graph.role in (FUNCTION, "then_branch", "else_branch")
    return name in graph.outputs and not handed_on
