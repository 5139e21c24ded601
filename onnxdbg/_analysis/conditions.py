"""The conditions that a watch can name."""

from collections.abc import Callable, Container, Iterable

import numpy as np

from onnxdbg._analysis.judge import Judge
from onnxdbg._engine.breakpoints import Predicate
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import OnnxDbgError, listed
from onnxdbg._model import operators
from onnxdbg._model.values import Array, Ref, as_native, is_float, tensors_in

# Anything from here up rounds to infinity in float16.
_FLOAT16_LIMIT = 65520


def _beyond_float16(tensor: Array) -> Array:
    size = np.abs(as_native(tensor))
    # A wider type's own infinity survives the conversion. In float16 it is the overflow itself.
    beyond: Array = (size >= _FLOAT16_LIMIT) & (np.isfinite(size) | (tensor.dtype == np.float16))
    return beyond


_ELEMENT_TESTS: dict[str, Callable[[Array], Array]] = {
    "nan": np.isnan,
    "inf": np.isinf,
    "fp16_overflow": _beyond_float16,
}
CONDITIONS = (*_ELEMENT_TESTS, "mismatch")


def holds(test: Callable[[Array], Array], refs: Iterable[Ref]) -> bool:
    tensors = (tensor for ref in refs for tensor in tensors_in(ref.get()))
    return any(is_float(tensor.dtype) and test(tensor).any() for tensor in tensors)


def watch_condition(
    condition: str | Predicate, judge: Judge, given: Container[Ref], *, only_new: bool
) -> Predicate:
    """`given` are the values that no node made, whose first reader is as new as it gets."""
    if callable(condition):
        return condition
    if condition not in CONDITIONS:
        raise OnnxDbgError(f"A watch takes {listed(CONDITIONS)} or a function, not {condition!r}.")
    if condition == "mismatch":
        return judge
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
