"""Measures what rounding can explain, by adding one ulp of noise and running again."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from onnxdbg._engine.execution import Leaves
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import (
    Array,
    Ref,
    Value,
    as_native,
    element_dtype,
    float_info,
    frozen,
    is_float,
    is_integer,
)
from onnxdbg._runtimes.base import Outcome, RunFailure

# A real kernel rounds many times where the noise rounds once.
NOISE_FACTOR = 8
_SAMPLES = 4


def _is_rounded(value: Value) -> TypeGuard[Array]:
    """Float8 and smaller are storage types, in which nothing is computed."""
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.itemsize > 1


def _is_numeric(value: Value) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "Oc"


def jittered(value: Value, random: np.random.Generator, unit: float | None = None) -> Value:
    """Each float element moved up or down by one ulp, or by the relative amount `unit`."""
    if not _is_rounded(value):
        return value
    native = as_native(value)
    step = native.dtype.type(unit or float_info(value.dtype).eps)
    signs = random.integers(0, 2, value.shape, dtype=np.int8) * 2 - 1
    with np.errstate(all="ignore"):
        moved = np.asarray(native * (1 + step * signs)).astype(value.dtype)
    return frozen(np.where(np.isfinite(moved), moved, value))


def in_float64(values: Mapping[str, Ref]) -> dict[str, Ref]:
    return {name: Ref(_widened(ref.get()), constant=ref.constant) for name, ref in values.items()}


def _widened(value: Value) -> Value:
    if _is_rounded(value):
        return frozen(value.astype(np.float64))
    return value


def noise_effect(step: StepRecord, leaves: Leaves) -> dict[str, Array]:
    """For each output, how far one ulp of noise on the node's inputs moves each element."""
    floats = [value for value in step.input_values.values() if _is_rounded(value)]
    if not floats:
        return {}
    unit = max(float(float_info(value.dtype).eps) for value in floats)
    # In float64 the node's own rounding does not drown the effect, where the node allows it.
    for inputs in (in_float64(step.inputs), step.inputs):
        try:
            return _effect(step.node, inputs, leaves, unit)
        except RunFailure:
            continue
    return {}


def _effect(
    node: NodeRecord, inputs: Mapping[str, Ref], leaves: Leaves, unit: float
) -> dict[str, Array]:
    random = np.random.default_rng(0)
    clean = leaves.run(node, inputs).outputs
    effects: dict[str, Array] = {}
    for _ in range(_SAMPLES):
        noisy = {name: Ref(jittered(ref.get(), random, unit)) for name, ref in inputs.items()}
        for name, a, b in zip(
            node.op.outputs, clean, leaves.run(node, noisy).outputs, strict=False
        ):
            if _is_numeric(a) and _is_numeric(b) and a.shape == b.shape and name:
                with np.errstate(all="ignore"):
                    gap = np.abs(a.astype(np.float64) - b.astype(np.float64))
                effects[name] = np.maximum(effects.get(name, 0), np.nan_to_num(gap, posinf=0))
    return effects


class Altered:
    """Leaves whose every outcome passes through `alter`."""

    def __init__(self, leaves: Leaves, alter: Callable[[Op, Value], Value]) -> None:
        self._leaves = leaves
        self._alter = alter
        self.name = leaves.name
        self.overrides = leaves.overrides

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        outcome = self._leaves.run(node, values)
        return replace(outcome, outputs=[self._alter(node.op, v) for v in outcome.outputs])


def noisy(leaves: Leaves, *, requantise: bool = False) -> Altered:
    """Leaves that round differently wherever a correct kernel may.

    With `requantise`, a few quantised elements also land on the next integer, as they do when a
    fused kernel works in integers.
    """
    random = np.random.default_rng(0)

    def alter(op: Op, value: Value) -> Value:
        quantised = op.op_type == "QuantizeLinear" and is_integer(element_dtype(value))
        if requantise and quantised and isinstance(value, np.ndarray):
            flips = random.random(value.shape) < max(0.02, 4 / max(value.size, 1))
            return frozen(np.asarray(as_native(value) ^ flips).astype(value.dtype))
        return value if op.op_type in operators.EXACT else jittered(value, random)

    return Altered(leaves, alter)
