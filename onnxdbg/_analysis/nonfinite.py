"""Finds the nodes that make NaN and Inf, and tells them from those that pass them on."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.provenance import Index, first_index
from onnxdbg._analysis.tolerance import ordinary
from onnxdbg._engine.step import Step
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Ref, as_native, is_float, tensors_in

# They leave out or test an element without computing anything from it.
_SELECTING = operators.DATA_MOVEMENT | {"IsNaN", "IsInf", "Imputer"}
# Here an infinite constant is a mask or a bound. In a MatMul it is a broken weight.
_TAKES_INFINITY = operators.EXACT | operators.ELEMENTWISE | {"ScatterND", "ScatterElements"}
_TAKES_INFINITY |= {"Attention", "MultiHeadAttention", "Softmax", "LogSoftmax", "ReduceLogSumExp"}
# Models write -10000 or less where they mean minus infinity.
_MASK_BELOW = -1e4


@dataclass(eq=False)
class Birth:
    """A node that made NaN or Inf out of sound values, or read it from `weight`."""

    step: Step
    name: str
    tensor: Array
    index: Index
    weight: str | None = None
    repeats: int = 0
    # The first node that computed sound-looking numbers from it.
    absorbed_by: Step | None = None
    # The output that it reaches, and the steps that carry it there.
    output: str | None = None
    path: list[Step] = field(default_factory=list)


@dataclass(frozen=True)
class _Taint:
    """Why a value is not finite. Without a birth it is a mask's, or the user's own input's."""

    birth: Birth | None
    has_nan: bool
    step: Step | None = None
    parent: _Taint | None = None


class NonFinite:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._taints: dict[Ref, _Taint | None] = {}
        self._births: dict[Op, Birth] = {}
        self._latest: _Taint | None = None
        self.inputs_with_nan = [
            name
            for name, ref in runs.ours.inputs.items()
            if (taint := self._taint_of(ref)) and taint.has_nan
        ]
        for done, step in enumerate(runs.steps):
            runs.tick("Looking for NaN and Inf", done, len(runs.steps))
            self._visit(step)
        for name, ref in runs.ours.outputs.items():
            self._mark_path(name, self._taints.get(ref))
        error = runs.ours.error
        self._read_by_failure = self._births_read_by(error._step) if error and error._step else []

    @property
    def births(self) -> list[Birth]:
        return list(self._births.values())

    def does_harm(self, birth: Birth) -> bool:
        return bool(birth.path or birth.absorbed_by or birth.weight) or (
            birth in self._read_by_failure
        )

    def follows(self, step: Step) -> bool:
        """Whether the step reads a NaN or Inf that a finding accounts for."""
        return any(map(self.does_harm, self._births_read_by(step)))

    def _births_read_by(self, step: Step) -> list[Birth]:
        taints = (self._taints.get(ref) for ref in step._inputs.values())
        return [taint.birth for taint in taints if taint and taint.birth]

    def _taint_of(self, ref: Ref) -> _Taint | None:
        """A value that no step made is an input, a weight, or a slice that a Scan took."""
        if ref not in self._taints:
            spoilt = _spoilt(ref)
            birth = None if ref.constant or self._latest is None else self._latest.birth
            self._taints[ref] = None if spoilt is None else _Taint(birth, _has_nan(spoilt))
        return self._taints[ref]

    def _visit(self, step: Step) -> None:
        fresh = {name: ref for name, ref in step._outputs.items() if ref not in self._taints}
        if step.node.op_type == "Constant" or not fresh:
            return
        spoilt = {name: t for name, ref in fresh.items() if (t := _spoilt(ref)) is not None}
        self._taints |= dict.fromkeys(fresh.values())
        if not spoilt:
            self._absorb(step)
            return
        inherited = [taint for ref in step._inputs.values() if (taint := self._taint_of(ref))]
        if step._entered and self._latest:
            inherited.append(self._latest)
        for name, tensor in spoilt.items():
            self._taints[fresh[name]] = self._latest = self._explain(step, name, tensor, inherited)

    def _absorb(self, step: Step) -> None:
        if step._entered or step.node.op_type in _SELECTING:
            return
        for ref in step._inputs.values():
            taint = self._taints.get(ref)
            if taint and taint.birth and not taint.birth.absorbed_by:
                # atan(y / 0) is how exporters write atan2, and is exact.
                exact = step.node.op_type == "Atan" and taint.birth.step.node.op_type == "Div"
                taint.birth.absorbed_by = None if exact else step

    def _explain(self, step: Step, name: str, tensor: Array, inherited: list[_Taint]) -> _Taint:
        has_nan = _has_nan(tensor)
        parent = max(inherited, key=lambda t: (t.birth is not None, t.has_nan), default=None)
        passed_on = _Taint(parent.birth if parent else None, has_nan, step, parent)
        if step._entered or passed_on.birth is not None:
            return passed_on
        bad = np.isnan(tensor) if has_nan else np.isinf(tensor)
        weight = self._broken_weight(step)
        if weight is None:
            bad = _not_from_operands(step, bad, has_nan, inherited)
            if not bad.any() or (not has_nan and _is_mask(step, tensor, bad)):
                return passed_on
        new = Birth(step, name, tensor, first_index(bad), weight)
        birth = self._births.setdefault(step.node._op, new)
        birth.repeats += birth.step is not step
        return _Taint(birth, has_nan, step)

    def _broken_weight(self, step: Step) -> str | None:
        op_type = step.node.op_type
        for name, tensor in operands(step).items():
            ref = step._inputs[name]
            taint = self._taints[ref] if ref.constant else None
            # A single NaN that is filled in is deliberate, like a mask.
            filled_in = tensor.size == 1 and op_type in operators.DATA_MOVEMENT
            if taint and not filled_in and (taint.has_nan or op_type not in _TAKES_INFINITY):
                return name
        return None

    def _mark_path(self, output: str, taint: _Taint | None) -> None:
        birth = taint.birth if taint else None
        if birth is not None and not birth.path:
            birth.output = output
            while taint is not None:
                birth.path += [taint.step] if taint.step else []
                taint = taint.parent
            birth.path.reverse()


def operands(step: Step) -> dict[str, Array]:
    tensors = {name: value for name, value in step.inputs.items() if isinstance(value, np.ndarray)}
    return {name: tensor for name, tensor in tensors.items() if tensor.dtype.kind != "O"}


def _spoilt(ref: Ref) -> Array | None:
    """The value's first tensor that is not finite."""
    floats = (tensor for tensor in tensors_in(ref.get()) if is_float(tensor.dtype))
    return next((tensor for tensor in floats if not np.isfinite(tensor).all()), None)


def _has_nan(tensor: Array) -> bool:
    return bool(np.isnan(tensor).any())


def _not_from_operands(step: Step, bad: Array, has_nan: bool, inherited: list[_Taint]) -> Array:
    """The bad elements that no input accounts for. A mask's Inf accounts for no NaN."""
    if step.node.op_type in operators.DATA_MOVEMENT:
        return np.zeros_like(bad)
    if step.node.op_type not in operators.ELEMENTWISE:
        return bad & (not any(taint.has_nan or not has_nan for taint in inherited))
    for operand in operands(step).values():
        bad = bad & ~(np.isnan(operand) if has_nan else ~np.isfinite(operand))
    return bad


def _is_mask(step: Step, output: Array, bad: Array) -> bool:
    """Minus infinity from a mask's own fill value, or as the logarithm of a mask's zeros."""
    op_type = step.node.op_type
    if op_type not in operators.ELEMENTWISE or not np.all(as_native(output)[bad] < 0):
        return False
    for operand in operands(step).values():
        if not is_float(operand.dtype):
            continue
        values = as_native(operand)
        fill = np.unique(np.broadcast_to(values, bad.shape)[bad])
        huge = not np.broadcast_to(ordinary(operand), bad.shape)[bad].any()
        # A fill value is one number. Values that have merely grown large are all different.
        if len(fill) == 1 and fill[0] < 0 and huge:
            return True
        levels = set(np.unique(values).tolist())
        if op_type == "Log" and levels == {0, 1}:
            return True
        is_two_level = levels == {0, fill[0]} or values.size == 1
        if op_type == "Cast" and fill[0] <= _MASK_BELOW and is_two_level:
            return True
    return False
