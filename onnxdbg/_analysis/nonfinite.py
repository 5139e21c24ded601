"""Finds the nodes that make NaN and Inf, and tells them from those that pass them on."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from onnxdbg._analysis.finding import Finding
from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.provenance import Index, broadcast_index, first_index
from onnxdbg._analysis.reproducer import case_of_step
from onnxdbg._analysis.tolerance import ordinary, place
from onnxdbg._engine.step import Step
from onnxdbg._errors import counted, quoted
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Ref, as_native, float_info, is_float, number, tensors_in

# They leave out or test an element without computing anything from it.
_SELECTING = operators.DATA_MOVEMENT | {"IsNaN", "IsInf", "Imputer"}
# Here an infinite constant is a mask or a bound. In a MatMul it is a broken weight.
_TAKES_INFINITY = operators.EXACT | operators.ELEMENTWISE | {"ScatterND", "ScatterElements"}
_TAKES_INFINITY |= {"Attention", "MultiHeadAttention", "Softmax", "LogSoftmax", "ReduceLogSumExp"}
# Models write -10000 or less where they mean minus infinity.
_MASK_BELOW = -1e4


@dataclass(eq=False)
class _Birth:
    """A node that made NaN or Inf out of values that were sound, or read it from a weight."""

    step: Step
    name: str
    index: Index
    weight: str | None = None
    # Whether it went into a computation that then looks sound, or else was only ever discarded.
    absorbed_by: Step | None = None
    repeats: int = 0
    path: list[Step] = field(default_factory=list)


@dataclass(frozen=True)
class _Taint:
    """Why a value is not finite. Without a birth it is a mask's, or the user's own input's."""

    birth: _Birth | None
    has_nan: bool
    step: Step | None = None
    parent: _Taint | None = None


class NonFinite:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._taints: dict[Ref, _Taint | None] = {}
        self._births: dict[Op, _Birth] = {}
        self._latest: _Taint | None = None
        self.notes: list[str] = []
        for name, ref in runs.ours.inputs.items():
            if (taint := self._taint_of(ref)) and taint.has_nan:
                self.notes.append(f"The input {quoted(name)} already holds NaN.")
        for number_, step in enumerate(runs.steps):
            runs.tick("Looking for NaN and Inf", number_, len(runs.steps))
            self._visit(step)
        for ref in runs.ours.outputs.values():
            self._mark_path(self._taints.get(ref))

    def follows(self, step: Step) -> bool:
        """Whether the step reads a NaN or Inf that a finding accounts for."""
        taints = (self._taints.get(ref) for ref in step._inputs.values())
        return any(taint and taint.birth and self._matters(taint.birth) for taint in taints)

    def findings(self) -> list[Finding]:
        harmless = [birth for birth in self._births.values() if not self._matters(birth)]
        if harmless:
            more = f", as do {counted(len(harmless) - 1, 'other node')}" if harmless[1:] else ""
            self.notes.append(
                f"{harmless[0].step.node} makes NaN or Inf that does no harm here{more}: it is "
                "discarded, or is the quotient of an arctangent."
            )
        return [self._finding(birth) for birth in self._births.values() if self._matters(birth)]

    def _matters(self, birth: _Birth) -> bool:
        return bool(birth.path or birth.absorbed_by or birth.weight or self._runs.ours.error)

    def _taint_of(self, ref: Ref) -> _Taint | None:
        """A value that no step made is an input, a weight, or a slice that a Scan took."""
        if ref not in self._taints:
            has_nan = _state(ref)
            given = ref.constant or ref in self._runs.ours.inputs.values()
            birth = None if given or self._latest is None else self._latest.birth
            self._taints[ref] = None if has_nan is None else _Taint(birth, has_nan)
        return self._taints[ref]

    def _visit(self, step: Step) -> None:
        fresh = {name: ref for name, ref in step._outputs.items() if ref not in self._taints}
        states = {name: _state(ref) for name, ref in fresh.items()}
        if step.node.op_type == "Constant":
            return
        if all(state is None for state in states.values()):
            self._taints |= dict.fromkeys(fresh.values())
            self._absorb(step)
            return
        inherited = [taint for ref in step._inputs.values() if (taint := self._taint_of(ref))]
        if step._entered and self._latest:
            inherited.append(self._latest)
        for name, ref in fresh.items():
            has_nan = states[name]
            taint = None if has_nan is None else self._explain(step, name, has_nan, inherited)
            self._taints[ref] = taint
            self._latest = taint or self._latest

    def _absorb(self, step: Step) -> None:
        if step._entered or step.node.op_type in _SELECTING:
            return
        for ref in step._inputs.values():
            taint = self._taints.get(ref)
            if taint and taint.birth and not taint.birth.absorbed_by:
                # atan(y / 0) is how exporters write atan2, and is exact.
                if taint.has_nan or step.node.op_type != "Atan":
                    taint.birth.absorbed_by = step

    def _explain(self, step: Step, name: str, has_nan: bool, inherited: list[_Taint]) -> _Taint:
        parent = max(inherited, key=lambda t: (t.birth is not None, t.has_nan), default=None)
        passed_on = _Taint(parent.birth if parent else None, has_nan, step, parent)
        if step._entered or passed_on.birth is not None:
            return passed_on
        output = next(t for t in tensors_in(step.outputs[name]) if _tensor_state(t) is not None)
        bad = np.isnan(output) if has_nan else np.isinf(output)
        weight = self._broken_weight(step)
        if weight is None:
            bad = _not_from_operands(step, bad, has_nan, inherited)
            if not bad.any() or (not has_nan and _is_mask(step, output, bad)):
                return passed_on
        birth = self._births.setdefault(step.node._op, _Birth(step, name, first_index(bad), weight))
        birth.repeats += birth.step is not step
        return _Taint(birth, has_nan, step)

    def _broken_weight(self, step: Step) -> str | None:
        for name, ref in step._inputs.items():
            taint = self._taints[ref] if ref.constant else None
            if taint and (taint.has_nan or step.node.op_type not in _TAKES_INFINITY):
                # One NaN that Where fills in is deliberate, like a mask.
                if not (step.node.op_type == "Where" and np.size(ref.get()) == 1):  # type: ignore[arg-type]
                    return name
        return None

    def _mark_path(self, taint: _Taint | None) -> None:
        birth = taint.birth if taint else None
        if birth is not None and not birth.path:
            while taint is not None:
                birth.path[:0] = [taint.step] if taint.step else []
                taint = taint.parent

    def _finding(self, birth: _Birth) -> Finding:
        step = birth.step
        output = next(
            t for t in tensors_in(step.outputs[birth.name]) if _tensor_state(t) is not None
        )
        element, bad = output[birth.index], int(np.count_nonzero(~np.isfinite(output)))
        what = "NaN" if np.isnan(element) else "Inf"
        amount = f"{bad:,} of {counted(output.size, 'element')} of {quoted(birth.name)}"
        if birth.weight:
            weight = np.asarray(step.inputs[birth.weight])
            at = first_index(~np.isfinite(weight))
            lines = [
                f"{step.node} reads the weight {quoted(birth.weight)}, which is "
                f"{number(weight[at])}{_at(at)}. That spoils {amount}."
            ]
        else:
            lines = [f"{step.node} makes {what} in {amount}.", *_cause(step, birth.index, element)]
        if birth.repeats:
            lines.append(f"  It does so in {counted(birth.repeats, 'later execution')} too.")
        lines += self._consequence(birth, output)
        case = partial(case_of_step, "nonfinite", step, self._runs.subject)
        agreed = self._runs.verdicts[step.node.address].state == "agree"
        suspect = "model" if agreed or birth.weight else None
        return Finding("nonfinite", "\n".join(lines), (step.node,), suspect, None, case)

    def _consequence(self, birth: _Birth, output: Array) -> list[str]:
        lines = []
        if birth.path:
            names = [
                printed for step in birth.path for printed in [step.node.name or step.node.address]
            ]
            shown = (
                names if len(names) <= 6 else [*names[:3], f"({len(names) - 5} more)", *names[-2:]]
            )
            reached = next(n for n in birth.path[-1]._outputs)
            lines.append(f"It reaches the output {quoted(reached)}: {' -> '.join(shown)}.")
        elif birth.absorbed_by:
            lines.append(
                f"{birth.absorbed_by.node} turns it into finite numbers, so no output shows it."
            )
        if output.dtype == np.float16 and np.isinf(output[birth.index]) and not birth.weight:
            lines.append(
                "onnxruntime's CPU kernels can hide this, as they compute chains of float16 nodes "
                "in float32. A GPU will not. Keep this node in float32."
            )
        return lines


def _tensor_state(tensor: Array) -> bool | None:
    if not is_float(tensor.dtype) or np.isfinite(tensor).all():
        return None
    return bool(np.isnan(tensor).any())


def _state(ref: Ref) -> bool | None:
    """None for a finite value, else whether there is NaN in it."""
    states = [s for tensor in tensors_in(ref.get()) if (s := _tensor_state(tensor)) is not None]
    return any(states) if states else None


def _operands(step: Step) -> dict[str, Array]:
    return {
        n: v for n, v in step.inputs.items() if isinstance(v, np.ndarray) and v.dtype.kind != "O"
    }


def _not_from_operands(step: Step, bad: Array, has_nan: bool, inherited: list[_Taint]) -> Array:
    """The bad elements that no input accounts for. A mask's Inf accounts for no NaN."""
    if step.node.op_type in operators.DATA_MOVEMENT:
        return np.zeros_like(bad)
    if step.node.op_type not in operators.ELEMENTWISE:
        return bad & (not any(taint.has_nan or not has_nan for taint in inherited))
    for operand in _operands(step).values():
        bad = bad & ~(np.isnan(operand) if has_nan else ~np.isfinite(operand))
    return bad


def _is_mask(step: Step, output: Array, bad: Array) -> bool:
    """Minus infinity from a mask's own fill value, or as the logarithm of a mask's zeros."""
    if step.node.op_type not in operators.ELEMENTWISE or not np.all(as_native(output)[bad] < 0):
        return False
    for operand in _operands(step).values():
        if is_float(operand.dtype):
            values = as_native(operand)
            if not np.broadcast_to(ordinary(operand), bad.shape)[bad].any():
                return True
            levels = set(np.unique(values).tolist())
            if step.node.op_type == "Log" and levels == {0, 1}:
                return True
            if (
                step.node.op_type == "Cast"
                and len(levels - {0}) == 1
                and min(levels) <= _MASK_BELOW
            ):
                return True
    return False


def _cause(step: Step, index: Index, element: float) -> list[str]:
    op, operands = step.node._op, _operands(step)
    if op.op_type in operators.ELEMENTWISE:
        picked = {n: v[broadcast_index(index, v.shape)] for n, v in operands.items()}
        call = ", ".join(f"{n} = {number(picked[n])}" for n in op.inputs if n in picked)
        text = f"  The first{_at(index)} is {op.op_type}({call}) = {number(element)}"
        pole = op.op_type in ("Div", "Reciprocal", "Log", "Pow") and 0 in picked.values()
        if np.isinf(element) and not pole and op.op_type not in ("Atanh", "Log1p"):
            dtype = np.asarray(element).dtype
            text += f", an overflow: {dtype} ends at {float(float_info(dtype).max):.5g}"
        return [f"{text}."]
    lines = [f"  The first is{_at(index) or ' its only element'}."]
    if op.op_type in ("Softmax", "LogSoftmax") and _row_is_masked(op, *operands.values(), index):
        return [
            *lines,
            f"  That whole row of {quoted(op.inputs[0])} is -inf: the mask leaves nothing to attend to.",
            "Mask with a large finite number, or leave one position of each row unmasked.",
        ]
    for name, operand in list(operands.items())[:4]:
        if is_float(operand.dtype) and operand.size:
            low, high = as_native(operand).min(), as_native(operand).max()
            lines.append(f"  {quoted(name)} ranges from {low:.6g} to {high:.6g}.")
    return lines


def _row_is_masked(op: Op, scores: Array, index: Index) -> bool:
    if op.graph.opsets[""] < 13:
        return bool(np.all(scores[index[: op.attributes.get("axis", 1)]] == -np.inf))
    axis = op.attributes.get("axis", -1) % scores.ndim
    return bool(np.all(scores[(*index[:axis], slice(None), *index[axis + 1 :])] == -np.inf))


def _at(index: Index) -> str:
    return f" at {place(index)}" if index else ""
