"""Follows each NaN and Inf, element by element, from the node that makes it to where it ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxdbg._analysis.misfits import find_misfit
from onnxdbg._analysis.movement import move, moved_inputs
from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.provenance import Index, first_index
from onnxdbg._analysis.tolerance import ordinary
from onnxdbg._analysis.undefined import Undefined, casts_to_integer
from onnxdbg._engine.execution import run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Ref, as_native, frozen, is_float, tensors_in
from onnxdbg._runtimes.base import RunFailure, Unsupported

# They leave out or test an element without computing anything from it.
_SELECTING = operators.DATA_MOVEMENT | {"IsNaN", "IsInf", "Imputer"}
# They treat minus infinity as "not there", which is what a mask wants.
_APPLY_MASKS = {"Softmax", "LogSoftmax", "ReduceLogSumExp", "Attention", "MultiHeadAttention"}
_APPLY_MASKS |= {"Exp", "Max", "ReduceMax", "ArgMax", "TopK", "Clip", "Equal", "Less", "Greater"}
# Here an infinite constant is a mask or a bound. In a MatMul it is a broken weight.
_TAKES_INFINITY = operators.EXACT | operators.ELEMENTWISE | _APPLY_MASKS
_TAKES_INFINITY |= {"ScatterND", "ScatterElements"}
# atan(y / 0) is how exporters write atan2, and a logarithm of 0 is clamped on purpose.
_EXACT_AT_A_POLE = {("Div", "Atan"), ("Log", "Max"), ("Log", "Clip")}
# Models write -10000 or less where they mean minus infinity.
_MASK_BELOW = -1e4


@dataclass(eq=False)
class Birth:
    """A node that made NaN or Inf out of sound values, or read it from `weight`."""

    step: StepRecord
    name: str
    tensor: Array
    bad: Array
    weight: str | None = None
    # It looks like a mask's, and is one if only operators that apply masks consume it.
    like_mask: bool = False
    repeats: int = 0
    # The first node that computed sound-looking numbers from it.
    absorbed_by: StepRecord | None = None
    # The node at which the run ends because of it.
    breaks: StepRecord | None = None
    # The output that it reaches, and the steps that carry it there.
    output: str | None = None
    path: list[StepRecord] = field(default_factory=list)

    @property
    def index(self) -> Index:
        return first_index(self.bad)


class _Trail(NamedTuple):
    """The elements of a value that one birth accounts for, and how it got there."""

    where: Array
    step: StepRecord | None = None
    before: _Trail | None = None


# None stands for what was given: an input's NaN, or a constant's Inf.
_Taint: TypeAlias = dict[Birth | None, _Trail]


class NonFinite:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._taints: dict[Ref, _Taint] = {}
        self._births: dict[Op | Ref, Birth] = {}
        self._latest: _Taint = {}
        self._undefined: Undefined[Birth] = Undefined()
        self.inputs_with_nan = [
            name
            for name, ref in runs.ours.inputs.items()
            if self._taint_of(ref) and np.isnan(_spoilt(ref)).any()
        ]
        for done, step in enumerate(runs.steps):
            runs.tick("Looking for NaN and Inf", done, len(runs.steps))
            self._undefined.visit(step)
            self._visit(step)
        for name, ref in runs.ours.outputs.items():
            self._mark_paths(name, self._taints.get(ref, {}))
        self._read_by_failure: list[Birth] = []
        if runs.ours.error and (failing := runs.ours.error.step):
            self._read_by_failure = self._births_read_by(failing)
            self._undefined.used.update(self._undefined.read_by(failing))
            if not isinstance(runs.ours.error.failure, Unsupported):
                for birth in self._causes(failing, fails=True):
                    birth.breaks = failing
        for birth in self._undefined.used:
            birth.absorbed_by = birth.absorbed_by or self._undefined.casts[birth]

    @property
    def births(self) -> list[Birth]:
        return [b for b in self._births.values() if self.does_harm(b) or not b.like_mask]

    def does_harm(self, birth: Birth) -> bool:
        consumed = birth.path or birth.absorbed_by or birth.weight
        return bool(consumed) or (birth in self._read_by_failure and not birth.like_mask)

    @property
    def explains_the_failure(self) -> bool:
        """Whether a finding of a NaN or Inf says why the run ends early."""
        return any(birth.breaks and self.does_harm(birth) for birth in self._births.values())

    def follows(self, step: StepRecord, *, fails: bool) -> bool:
        """Whether a finding of a NaN or Inf accounts for the step's failing, or differing."""
        causes = self._causes(step, fails)
        # Runtimes may cast it to any integer. That matters only where the integer is used.
        return any(map(self.does_harm, causes)) or (
            not fails and bool(causes) and casts_to_integer(step)
        )

    def _causes(self, step: StepRecord, fails: bool) -> list[Birth]:
        integers = self._undefined.read_by(step)
        # A NaN among its data does not make a shape or an index wrong.
        if fails and find_misfit(step):
            return integers
        weights = [self._births[ref] for ref in step.inputs.values() if ref in self._births]
        return integers + self._births_read_by(step) + ([] if fails else weights)

    def _births_read_by(self, step: StepRecord) -> list[Birth]:
        return [b for ref in step.inputs.values() for b in self._taints.get(ref, {}) if b]

    def _taint_of(self, ref: Ref) -> _Taint:
        """A value that no step made is an input, a weight, or a slice that a Scan took."""
        if ref not in self._taints:
            bad = ~np.isfinite(_spoilt(ref))
            sources = {} if ref.constant else self._latest
            taint = {key: _Trail(bad, None, sources.get(key)) for key in sources or [None]}
            self._taints[ref] = taint if bad.size else {}
        return self._taints[ref]

    def _visit(self, step: StepRecord) -> None:
        fresh = {name: ref for name, ref in step.outputs.items() if ref not in self._taints}
        if step.node.op_type == "Constant" or not fresh:
            return
        for name, ref in fresh.items():
            tensor = _spoilt(ref)
            self._taints[ref] = self._explain(step, name, tensor) if tensor.size else {}
            self._latest = self._taints[ref] or self._latest
        op_type = step.node.op_type
        if step.entered or op_type in _SELECTING:
            return
        if casts_to_integer(step):
            taint = self._taints.get(step.inputs[step.op.inputs[0]], {})
            self._undefined.start(step, {b: trail.where for b, trail in taint.items() if b})
            return
        for birth in self._births_read_by(step):
            is_inf = np.isinf(birth.tensor[birth.index])
            exact = is_inf and (birth.step.node.op_type, op_type) in _EXACT_AT_A_POLE
            applied = birth.like_mask and (op_type in _APPLY_MASKS or self._born_here(step))
            if not (exact or applied or any(birth in self._taints[r] for r in fresh.values())):
                birth.absorbed_by = birth.absorbed_by or step

    def _born_here(self, step: StepRecord) -> bool:
        return step.op in self._births

    def _explain(self, step: StepRecord, name: str, tensor: Array) -> _Taint:
        bad, is_nan = ~np.isfinite(tensor), np.isnan(tensor)
        inputs = {key: each for key, ref in step.inputs.items() if (each := self._taint_of(ref))}
        if step.entered:
            sources = self._latest | {k: v for each in inputs.values() for k, v in each.items()}
            return {source: _Trail(bad, step, trail) for source, trail in sources.items()}
        weight = self._broken_weight(step)
        taint: _Taint = {}
        for source in dict.fromkeys(source for each in inputs.values() for source in each):
            trails = {key: each[source] for key, each in inputs.items() if source in each}
            trails.pop(weight or "", None)
            if trails and (where := bad & self._reach(step, name, tensor, source, trails)).any():
                taint[source] = _Trail(where, step, next(iter(trails.values())))
        new = bad.copy()
        for trail in taint.values():
            new &= ~trail.where
        if not new.any():
            return taint
        first = new & is_nan if (new & is_nan).any() else new
        born = Birth(step, name, tensor, first, weight, _is_like_mask(step, tensor, first))
        birth = self._births.setdefault(step.inputs[weight] if weight else step.op, born)
        birth.repeats += birth.step is not step and not weight
        birth.like_mask &= born.like_mask
        earlier = taint.get(birth, _Trail(new, step))
        return taint | {birth: earlier._replace(where=earlier.where | new)}

    def _reach(
        self,
        step: StepRecord,
        name: str,
        output: Array,
        source: Birth | None,
        trails: dict[str, _Trail],
    ) -> Array:
        """The output's elements that these input elements account for."""
        everywhere = np.ones(output.shape, bool)
        given = operands(step)
        if not all(key in given for key in trails) or not isinstance(
            step.output_values[name], np.ndarray
        ):
            return everywhere
        marks = {key: trail.where for key, trail in trails.items()}
        if moved := moved_inputs(step):
            blank = {key: np.zeros(given[key].shape, np.uint8) for key in moved}
            marked = {key: marks[key].astype(np.uint8) for key in moved if key in marks}
            return move(step, blank | marked)[name].astype(bool)
        if step.node.op_type in operators.DATA_MOVEMENT:
            return everywhere
        if source is not None and not source.like_mask:
            return self._spread(step, name, output, marks)
        # A mask's Inf accounts for more Inf, but the NaN that it turns into is new.
        nans = {key: mark & np.isnan(given[key]) for key, mark in marks.items()}
        from_nan = self._spread(step, name, output, nans)
        reach: Array = from_nan | (np.isinf(output) & self._spread(step, name, output, marks))
        return reach

    def _spread(self, step: StepRecord, name: str, output: Array, marks: dict[str, Array]) -> Array:
        reached = np.zeros(output.shape, bool)
        if not any(mark.any() for mark in marks.values()):
            return reached
        if step.node.op_type in operators.ELEMENTWISE:
            for mark in marks.values():
                reached |= mark
            return reached
        if any(mark.all() for mark in marks.values()):
            return ~reached
        # What is still bad once every bad input element is made sound has arisen here.
        mended = dict(step.inputs)
        for key, value in operands(step).items():
            if self._taints.get(step.inputs[key]):
                mended[key] = Ref(frozen(np.where(np.isfinite(value), value, np.ones_like(value))))
        try:
            again = run_alone(step.node, mended, self._runs.ours.leaves).output_values[name]
        except RunFailure:
            return ~reached
        same_shape = isinstance(again, np.ndarray) and again.shape == output.shape
        return np.isfinite(np.asarray(again)) if same_shape else ~reached

    def _broken_weight(self, step: StepRecord) -> str | None:
        op_type = step.node.op_type
        for name, tensor in operands(step).items():
            ref = step.inputs[name]
            # A single NaN that is filled in is deliberate, like a mask.
            filled_in = tensor.size == 1 and op_type in operators.DATA_MOVEMENT
            spoilt = ref.constant and self._taints[ref] and not filled_in
            if spoilt and (np.isnan(tensor).any() or op_type not in _TAKES_INFINITY):
                return name
        return None

    def _mark_paths(self, output: str, taint: _Taint) -> None:
        for birth, last in taint.items():
            if birth is not None and not birth.path:
                birth.output = output
                trail: _Trail | None = last
                while trail is not None:
                    birth.path += [trail.step] if trail.step else []
                    trail = trail.before
                birth.path.reverse()


def operands(step: StepRecord) -> dict[str, Array]:
    tensors = {
        name: value for name, value in step.input_values.items() if isinstance(value, np.ndarray)
    }
    return {name: tensor for name, tensor in tensors.items() if tensor.dtype.kind != "O"}


def _spoilt(ref: Ref) -> Array:
    """The value's first tensor that is not finite, or an empty one."""
    floats = (tensor for tensor in tensors_in(ref.get()) if is_float(tensor.dtype))
    return next((tensor for tensor in floats if not np.isfinite(tensor).all()), np.empty(0))


def _is_like_mask(step: StepRecord, output: Array, bad: Array) -> bool:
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
        if op_type == "Cast" and fill[0] <= _MASK_BELOW and levels <= {0, fill[0]}:
            return True
    return False
