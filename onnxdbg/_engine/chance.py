"""Finds the non-deterministic parts of a run: random numbers, and the order of an unsorted TopK."""

from collections.abc import Iterable, Mapping

import numpy as np

from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Ref, Value, element_dtype


def random_addresses(steps: Iterable[StepRecord]) -> set[str]:
    """The addresses of the steps that draw random numbers, themselves or in a body."""
    random = (step for step in steps if operators.is_random(step.op, step.inputs))
    return {address for step in random for address in with_callers(step.node.address)}


def with_callers(address: str) -> list[str]:
    """The addresses of the nodes that enclose `address`, outermost first, and then `address`."""
    parts = address.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1, 2)]


def drawn_values(steps: Iterable[StepRecord]) -> set[Ref]:
    """The values that depend on random numbers. A body's steps come before their node's."""
    drawn, made = set[Ref](), set[Ref]()
    # `drawing` holds the nodes whose body computes a random value. `steered` holds those whose
    # control flow may depend on a random condition.
    drawing, steered = set[str](), set[str]()
    for step in steps:
        address, outputs = step.node.address, step.outputs.values()
        inherits = not drawn.isdisjoint(step.inputs.values())
        if inherits or address in steered or operators.is_random(step.op, step.inputs):
            drawn.update(outputs)
            callers = with_callers(address) if step.node.frame else ()
            drawing.update(callers)
            if callers and any(element_dtype(ref.get()) == np.dtype(bool) for ref in outputs):
                steered.update(callers)
        elif address in drawing:
            drawn |= set(outputs) - made  # such as a scan output
        made.update(outputs)
    return drawn


def is_unordered(op: Op) -> bool:
    """TopK with sorted=0 may give its results in any order."""
    return op.is_standard("TopK") and op.attributes.get("sorted") == 0


def in_order(op: Op, value: Value, key: Value = None) -> Value:
    """Sorts an output of an unsorted TopK, by itself or by `key`. Other values are unchanged."""
    key, axis = value if key is None else key, op.attributes.get("axis", -1)
    if not (is_unordered(op) and isinstance(value, np.ndarray) and isinstance(key, np.ndarray)):
        return value
    fits = key.shape == value.shape and -value.ndim <= axis < value.ndim
    return np.take_along_axis(value, np.argsort(key, axis), axis) if fits else value


def values_by_index(op: Op, outputs: Mapping[str, Ref]) -> Value:
    return in_order(op, *(outputs[name].get() for name in op.outputs))
