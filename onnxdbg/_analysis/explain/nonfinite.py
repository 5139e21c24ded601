"""Follows each NaN and Inf, element by element, from the node that makes it to where it ends."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.explain.misfits import find_misfit
from onnxdbg._analysis.explain.movement import move, moved_inputs
from onnxdbg._analysis.explain.nan_casts import CastIntegers, casts_to_integer
from onnxdbg._analysis.explain.nan_labels import Labels, present
from onnxdbg._analysis.explain.provenance import Index, first_index
from onnxdbg._analysis.numerics.tolerance import MASK_BELOW, ordinary
from onnxdbg._engine.execution import run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Ref, as_native, frozen, is_float, tensors_in
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure, Unsupported

# These operators select or test elements without computing anything from them.
_SELECTING = operators.DATA_MOVEMENT | {"IsNaN", "IsInf", "Imputer"}
# These operators treat minus infinity as "not there", as a mask intends.
_APPLY_MASKS = {"Softmax", "LogSoftmax", "ReduceLogSumExp", "Attention", "MultiHeadAttention"}
_APPLY_MASKS |= {"Exp", "Max", "ReduceMax", "ArgMax", "TopK", "Clip", "Equal", "Less", "Greater"}
# Here an infinite constant is a mask or a bound. In a MatMul it is a broken weight.
_TAKES_INFINITY = operators.EXACT | operators.ELEMENTWISE | _APPLY_MASKS
_TAKES_INFINITY |= {"ScatterND", "ScatterElements"}
# atan(y / 0) is how exporters write atan2, and a logarithm of 0 is clamped on purpose.
_EXACT_AT_A_POLE = {("Div", "Atan"), ("Log", "Max"), ("Log", "Clip")}


@dataclass(eq=False)
class Birth:
    """The origin of a NaN or Inf: a node that made it from finite values or read it in `weight`."""

    step: StepRecord
    name: str
    tensor: Array
    bad: Array
    weight: str | None = None
    # Set if it looks like a mask's -inf. It is harmless if only operators that apply masks read it.
    like_mask: bool = False
    repeats: int = 0
    # The first node that computed finite numbers from it, and so hid it.
    absorbed_by: StepRecord | None = None
    # The node at which the run ends because of it.
    breaks: StepRecord | None = None
    # The first output that it reaches.
    output: str | None = None

    @property
    def index(self) -> Index:
        return first_index(self.bad)


class NonFinite:
    def __init__(self, run: Run, progress: Progress) -> None:
        self._run = run
        self._labels: Labels[Birth] = Labels()
        # The labels of each value's elements. None if all of them are finite.
        self._marks: dict[Ref, Array | None] = {}
        # The step that gave a value its NaN or Inf, and the values that it had them from.
        self._came_from: dict[Ref, tuple[StepRecord | None, Sequence[Ref]]] = {}
        self._births: dict[Op | Ref, Birth] = {}
        self._latest: list[Ref] = []
        self._integers: CastIntegers[int] = CastIntegers()
        self._absorbed: dict[Hashable, set[int]] = {}
        self.inputs_with_nan = [
            name
            for name, ref in run.inputs.items()
            if self._marks_of(ref) is not None and np.isnan(_spoilt(ref)).any()
        ]
        for done, step in enumerate(run.steps):
            progress("Looking for NaN and Inf", done, len(run.steps))
            self._integers.visit(step)
            self._visit(step)
        reached: set[int] = set()
        for name, ref in run.outputs.items():
            for birth in self._labels.origins(self._labels_in([ref]), reached):
                birth.output = birth.output or name
        self._read_by_failure: set[Birth] = set()
        if run.error and (failing := run.error.step):
            self._read_by_failure = set(self._births_read_by(failing))
            self._integers.used.update(self._integers.read_by(failing))
            if not isinstance(run.error.failure, Unsupported):
                for birth in self._causes(failing, fails=True):
                    birth.breaks = failing
        for label in self._integers.used:
            for birth in self._labels.origins([label]):
                birth.absorbed_by = birth.absorbed_by or self._integers.casts[label]

    @property
    def births(self) -> list[Birth]:
        return [b for b in self._births.values() if self.does_harm(b) or not b.like_mask]

    def does_harm(self, birth: Birth) -> bool:
        consumed = birth.output is not None or birth.absorbed_by or birth.weight
        return bool(consumed) or (birth in self._read_by_failure and not birth.like_mask)

    @property
    def explains_the_failure(self) -> bool:
        """Whether a finding of a NaN or Inf says why the run ends early."""
        return any(birth.breaks and self.does_harm(birth) for birth in self._births.values())

    def follows(self, step: StepRecord, *, fails: bool) -> bool:
        """Whether a reported NaN or Inf explains why the step fails or differs."""
        causes = self._causes(step, fails)
        # Runtimes may cast it to any integer. That matters only where the integer is used.
        return any(map(self.does_harm, causes)) or (
            not fails and bool(causes) and casts_to_integer(step)
        )

    def path(self, birth: Birth) -> list[StepRecord]:
        """The steps that carry a NaN or Inf to the model's output."""
        carries, path = self._labels.standing_for(birth), []
        pending: Sequence[Ref] = [self._run.outputs[birth.output or ""]]
        while ref := next((r for r in pending if carries[self._labels_in([r])].any()), None):
            step, pending = self._came_from.get(ref, (None, ()))
            path += [step] if step else []
        return path[::-1]

    def _causes(self, step: StepRecord, fails: bool) -> list[Birth]:
        integers = list(self._labels.origins(self._integers.read_by(step)))
        # A NaN among its data does not make a shape or an index wrong.
        if fails and find_misfit(step):
            return integers
        weights = [self._births[ref] for ref in step.inputs.values() if ref in self._births]
        return integers + self._births_read_by(step) + ([] if fails else weights)

    def _births_read_by(self, step: StepRecord) -> list[Birth]:
        return list(self._labels.origins(self._labels_in(step.inputs.values())))

    def _labels_in(self, refs: Iterable[Ref]) -> list[int]:
        return present(*(marks for ref in refs if (marks := self._marks.get(ref)) is not None))

    def _marks_of(self, ref: Ref) -> Array | None:
        """A value's labels. If no step made it, it is an input, a weight or a slice from a Scan."""
        if ref not in self._marks:
            self._marks[ref], sources = None, [] if ref.constant else self._latest
            if (tensor := _spoilt(ref)).size:
                label = self._labels.joined(self._labels_in(sources))
                label = label or self._labels.of(None, deliberate=True)
                self._marks[ref] = np.where(np.isfinite(tensor), 0, np.int32(label))
                self._came_from[ref] = None, sources
        return self._marks[ref]

    def _visit(self, step: StepRecord) -> None:
        fresh = {name: ref for name, ref in step.outputs.items() if ref not in self._marks}
        if step.op.op_type == "Constant" or not fresh:
            return
        for name, ref in fresh.items():
            self._marks[ref] = None
            if (tensor := _spoilt(ref)).size:
                sources = [r for r in step.inputs.values() if self._marks_of(r) is not None]
                sources += self._latest if step.entered else []
                self._marks[ref] = self._explain(step, name, tensor, sources)
                self._came_from[ref], self._latest = (step, sources), [ref]
        read = [m for ref in step.inputs.values() if (m := self._marks.get(ref)) is not None]
        if step.entered or step.op.op_type in _SELECTING or not read:
            return
        if casts_to_integer(step):
            if (marks := self._marks.get(step.inputs[step.op.inputs[0]])) is not None:
                self._integers.start(step, {label: marks == label for label in present(marks)})
            return
        made = [marks for ref in fresh.values() if (marks := self._marks[ref]) is not None]
        if not made:
            self._absorb(step, present(*read))
        elif step.op.op_type in operators.ELEMENTWISE:
            spread = [np.broadcast_to(marks, made[0].shape) for marks in read]
            if lost := present(*(marks[made[0] == 0] for marks in spread)):
                self._absorb(step, set(lost) - set(present(*(m[made[0] != 0] for m in spread))))

    def _absorb(self, step: StepRecord, labels: Iterable[int]) -> None:
        """Records that the step has turned all elements with these labels into finite numbers."""
        op_type, born_here = step.op.op_type, step.op in self._births
        seen = self._absorbed.setdefault((op_type, born_here), set())
        for birth in self._labels.origins(labels, seen):
            is_inf = np.isinf(birth.tensor[birth.index])
            exact = is_inf and (birth.step.op.op_type, op_type) in _EXACT_AT_A_POLE
            if not (exact or (birth.like_mask and (op_type in _APPLY_MASKS or born_here))):
                birth.absorbed_by = birth.absorbed_by or step

    def _explain(self, step: StepRecord, name: str, tensor: Array, sources: list[Ref]) -> Array:
        bad, is_nan = ~np.isfinite(tensor), np.isnan(tensor)
        if step.entered:
            return np.where(bad, np.int32(self._labels.joined(self._labels_in(sources))), 0)
        weight = self._broken_weight(step)
        read = {key: m for key, ref in step.inputs.items() if (m := self._marks[ref]) is not None}
        read.pop(weight or "", None)
        marks = np.where(bad, self._inherited(step, name, tensor, read), 0).astype(np.int32)
        if not (new := bad & (marks == 0)).any():
            return marks
        first = new & is_nan if (new & is_nan).any() else new
        born = Birth(step, name, tensor, first, weight, _is_like_mask(step, tensor, first))
        birth = self._births.setdefault(step.inputs[weight] if weight else step.op, born)
        birth.repeats += birth.step is not step and not weight
        birth.like_mask &= born.like_mask
        return np.where(new, np.int32(self._labels.of(birth, deliberate=birth.like_mask)), marks)

    def _inherited(
        self, step: StepRecord, name: str, output: Array, read: dict[str, Array]
    ) -> Array:
        """The labels that the inputs' elements hand on to the output's."""
        labels, given = self._labels, operands(step)
        tensors = read.keys() <= given.keys() and isinstance(step.output_values[name], np.ndarray)
        if read and tensors and (moved := moved_inputs(step)):
            marks = {key: read.get(key, np.zeros(given[key].shape, np.int32)) for key in moved}
            return move(step, marks)[name]
        if not (read and tensors) or step.op.op_type in operators.DATA_MOVEMENT:
            return np.array(labels.joined(present(*read.values())))
        # A mask's Inf explains an Inf in the result. If it turns into NaN, that NaN is a new fault.
        masks = {
            key: labels.deliberate(marks) & np.isinf(given[key]) for key, marks in read.items()
        }
        of_masks = {key: np.where(masks[key], marks, 0) for key, marks in read.items()}
        of_others = {key: np.where(masks[key], 0, marks) for key, marks in read.items()}
        from_masks = np.where(np.isinf(output), self._spread(step, name, output, of_masks), 0)
        return labels.merged(self._spread(step, name, output, of_others), from_masks)

    def _spread(self, step: StepRecord, name: str, output: Array, read: dict[str, Array]) -> Array:
        spread, read = np.zeros(output.shape, np.int32), {k: m for k, m in read.items() if m.any()}
        if step.op.op_type in operators.ELEMENTWISE or not read:
            marks = (np.broadcast_to(one, output.shape) for one in read.values())
            return reduce(self._labels.merged, marks, spread)
        label = np.int32(self._labels.joined(present(*read.values())))
        if any(marks.all() for marks in read.values()):
            return spread + label
        # Rerun with finite inputs. Any element that is still NaN or Inf originates here.
        mended = dict(step.inputs)
        for key, value in operands(step).items():
            if self._marks[step.inputs[key]] is not None:
                mended[key] = Ref(frozen(np.where(np.isfinite(value), value, np.ones_like(value))))
        try:
            again = run_alone(step.node, mended, self._run.leaves).output_values[name]
        except RunFailure:
            return spread + label
        same_shape = isinstance(again, np.ndarray) and again.shape == output.shape
        return np.where(np.isfinite(np.asarray(again)) if same_shape else True, label, spread)

    def _broken_weight(self, step: StepRecord) -> str | None:
        op_type = step.node.op_type
        for name, tensor in operands(step).items():
            ref = step.inputs[name]
            # A single NaN that is filled in is deliberate, like a mask.
            filled_in = tensor.size == 1 and op_type in operators.DATA_MOVEMENT
            spoilt = ref.constant and self._marks[ref] is not None and not filled_in
            if spoilt and (np.isnan(tensor).any() or op_type not in _TAKES_INFINITY):
                return name
        return None


def operands(step: StepRecord) -> dict[str, Array]:
    tensors = {
        name: value for name, value in step.input_values.items() if isinstance(value, np.ndarray)
    }
    return {name: tensor for name, tensor in tensors.items() if tensor.dtype.kind != "O"}


def _spoilt(ref: Ref) -> Array:
    """The value's first tensor that holds NaN or Inf, or else an empty array."""
    floats = (tensor for tensor in tensors_in(ref.get()) if is_float(tensor.dtype))
    return next((tensor for tensor in floats if not np.isfinite(tensor).all()), np.empty(0))


def _is_like_mask(step: StepRecord, output: Array, bad: Array) -> bool:
    """Whether a -inf comes from a mask's fill value, or from the logarithm of a mask's zeros."""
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
        if op_type == "Cast" and fill[0] <= MASK_BELOW and levels <= {0, fill[0]}:
            return True
    return False
