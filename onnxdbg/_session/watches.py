"""The conditions that a watch can name."""

from collections.abc import Callable, Container

import numpy as np

from onnxdbg._analysis.compare import Criterion, Region, judge_region
from onnxdbg._analysis.counterparts.runtime import LiveRuntime
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.breakpoints import Predicate
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import OnnxDbgError, listed
from onnxdbg._model import operators
from onnxdbg._model.values import Array, Ref, as_native, holds
from onnxdbg._runtimes.base import RuntimeRecord

# Anything from here up rounds to infinity in float16.
_FLOAT16_LIMIT = 65520


def _beyond_float16(tensor: Array) -> Array:
    size = np.abs(as_native(tensor))
    # An infinity in a wider type is not an overflow of float16, but one in float16 is.
    beyond: Array = (size >= _FLOAT16_LIMIT) & (np.isfinite(size) | (tensor.dtype == np.float16))
    return beyond


_ELEMENT_TESTS: dict[str, Callable[[Array], Array]] = {
    "nan": np.isnan,
    "inf": np.isinf,
    "fp16_overflow": _beyond_float16,
}
CONDITIONS = (*_ELEMENT_TESTS, "mismatch")


class Mismatch:
    """Whether the second runtime gives another result for a step, on identical inputs."""

    def __init__(self, subject: Subject, against: RuntimeRecord, kernels: Kernels) -> None:
        self._other = LiveRuntime(subject, against, kernels)
        self._kernels, self._criterion = kernels, Criterion(subject.tolerance)
        self.close = self._other.close

    def __call__(self, step: StepRecord) -> bool:
        if step.entered or operators.is_random(step.op, step.inputs):
            return False
        region = Region([step], step.outputs, self._kernels)
        return judge_region(region, self._other, self._criterion).state == "differ"


def watch_condition(
    condition: str | Predicate, mismatch: Mismatch | None, given: Container[Ref], *, only_new: bool
) -> Predicate:
    """Turns a watch's condition into a predicate on steps.

    With `only_new`, it matches only the node that creates a NaN, Inf or overflow. `given` are the
    model's inputs. They have no producer, so a NaN in one is blamed on the node that reads it.
    """
    if callable(condition):
        return condition
    if condition not in CONDITIONS:
        raise OnnxDbgError(f"A watch takes {listed(CONDITIONS)} or a function, not {condition!r}.")
    if condition == "mismatch":
        if mismatch is None:
            raise OnnxDbgError("A mismatch watch needs a runtime, not a dump. Use compare().")
        return mismatch
    test = _ELEMENT_TESTS[condition]

    def arises(step: StepRecord) -> bool:
        if step.entered or step.node.op_type == "Constant":
            return False
        if not holds(test, step.outputs.values()):
            return False
        computed = [ref for ref in step.inputs.values() if not ref.constant and ref not in given]
        if step.node.op_type not in operators.ELEMENTWISE:
            return not holds(test, computed)
        (new,) = (test(np.asarray(value)) for value in step.output_values.values())
        for ref in computed:
            new = new & ~test(np.asarray(ref.get())) if holds(test, [ref]) else new
        return bool(new.any())

    return arises if only_new else lambda step: holds(test, step.outputs.values())
