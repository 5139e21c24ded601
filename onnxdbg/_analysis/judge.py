"""Judges one step: does the second runtime give the same on identical inputs?"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Literal

import numpy as np

from onnxdbg._analysis.growth import size_allowance
from onnxdbg._analysis.metrics import largest_gap
from onnxdbg._analysis.noise import NOISE_FACTOR, noise_effect, noisy
from onnxdbg._analysis.subject import Subject
from onnxdbg._analysis.tolerance import Difference, Tolerance, difference, identical
from onnxdbg._engine.execution import run_alone
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.base import RunFailure, Unsupported
from onnxdbg._runtimes.native import NativeRunner

State = Literal["agree", "differ", "unchecked"]


@dataclass(frozen=True)
class Verdict:
    """`theirs` is what the second runtime gave, and `failure` what it raised instead."""

    state: State
    reason: str = ""
    theirs: Mapping[str, Ref] = field(default_factory=dict)
    differences: Mapping[str, Difference] = field(default_factory=dict)
    failure: RunFailure | None = None
    # Against a dump: the step on the dump's inputs, and the nodes since its nearest values.
    judged: StepRecord | None = None
    region: tuple[NodeRecord, ...] = ()


RANDOM = Verdict("unchecked", "the result is random")
_SAME_CODE = Verdict("unchecked", "both sides run the same kernel")


class Judge:
    def __init__(self, subject: Subject, interrupt: Event) -> None:
        self._tolerance = subject.tolerance
        self.theirs = Kernels(subject.against.open(subject.model, interrupt))
        self.ours = Kernels(subject.runtime.open(subject.model, interrupt))
        natives = (k for k in (self.theirs, self.ours) if isinstance(k.runner, NativeRunner))
        # The side that has control flow and an optimiser of its own.
        self.native = next(natives, None)

    def __call__(self, step: StepRecord) -> bool:
        """The condition of a "mismatch" watch."""
        return not step.entered and self.leaf(step).state == "differ"

    def close(self) -> None:
        self.theirs.close()
        self.ours.close()

    def runs_theirs(self, step: StepRecord) -> bool:
        """Whether the second runtime's result for a leaf is of any use."""
        op = step.op
        return not (self._same_code(op) or operators.is_random(op, step.inputs))

    def leaf(self, step: StepRecord, known: Mapping[str, Ref] | None = None) -> Verdict:
        """`known` is what the second runtime gives, where it has run the step already."""
        op = step.op
        if step.runtime != self.ours.name:
            return Verdict("unchecked", f"{self.ours.name} lacks the operator")
        if known is step.outputs:
            return Verdict("agree", "", known)
        if known is None and not self.runs_theirs(step):
            return RANDOM if operators.is_random(op, step.inputs) else _SAME_CODE
        try:
            theirs = _paired(step, known or self.theirs.run(step.node, step.inputs).refs(op))
        except RunFailure as failure:
            return failed(failure)
        found = self._differences(step, theirs)
        if self._may_be_rounding(found) and op.op_type not in operators.EXACT:
            effects = noise_effect(step, self.ours)
            slack = {
                name: np.maximum(_allowed(effects.get(name, 0), value), size_allowance(step, value))
                for name, value in step.output_values.items()
            }
            found = self._differences(step, theirs, slack)
        return Verdict("differ" if found else "agree", "", theirs, found)

    def container(self, step: StepRecord) -> Verdict:
        """Judges the control flow of a node whose body has been found to agree."""
        if self.native is None or self._same_code(step.op):
            return _SAME_CODE
        op = step.op
        try:
            outcome = self.native.runner.run_node(op, step.inputs)
            theirs = _paired(step, outcome.refs(op))
            found = self._differences(step, theirs)
            if found:
                # Rounding adds up inside a body, so take that out: same kernels on both sides.
                replayed = run_alone(step.node, step.inputs, self.native)
                shaken = run_alone(step.node, step.inputs, noisy(self.native))
                slack = {
                    name: NOISE_FACTOR * largest_gap(value, shaken.output_values[name])
                    for name, value in replayed.output_values.items()
                }
                found = self._differences(replayed, theirs, slack)
        except RunFailure as failure:
            return failed(failure)
        return Verdict("differ" if found else "agree", "", theirs, found)

    def _same_code(self, op: Op) -> bool:
        return self.ours.runner.kernel_id(op) == self.theirs.runner.kernel_id(op)

    def _may_be_rounding(self, found: Mapping[str, Difference]) -> bool:
        # A tolerance that the user chose is the last word.
        automatic = self._tolerance == Tolerance()
        return automatic and bool(found) and all(one.in_elements for one in found.values())

    def _differences(
        self, step: StepRecord, theirs: Mapping[str, Ref], slack: Mapping[str, object] | None = None
    ) -> dict[str, Difference]:
        op = None if step.entered else step.op
        found = {}
        graph = step.op.graph
        # An optional output that nothing reads, such as an old Dropout's mask, can do no harm.
        used = [
            name for name in step.output_values if name in graph.consumers or name in graph.outputs
        ]
        for name in used or step.output_values:
            ours = step.output_values[name]
            a, b = _unordered(step, ours), _unordered(step, theirs[name].get())
            if step.entered and _both_empty(a, b):
                continue  # a scan output of no iterations has no defined shape
            if gap := difference(a, b, self._tolerance, op, (slack or {}).get(name, 0.0)):
                found[name] = gap
        return found


def failed(failure: RunFailure) -> Verdict:
    if isinstance(failure, Unsupported):
        return Verdict("unchecked", f"{failure.runtime} lacks the operator", failure=failure)
    return Verdict("differ", f"fails in {failure.runtime}", failure=failure)


def _paired(step: StepRecord, others: Mapping[str, Ref]) -> dict[str, Ref]:
    """The other side's outputs. One that is the same, bit for bit, is not kept twice."""
    pairs = ((name, ref, others.get(name) or Ref(None)) for name, ref in step.outputs.items())
    return {name: ref if same(ref, other) else other for name, ref, other in pairs}


def same(a: Ref, b: Ref) -> bool:
    return a is b or identical(a.get(), b.get())


def _allowed(effect: Any, output: Value) -> Any:
    if isinstance(output, np.ndarray) and output.dtype.kind in "iub":
        return np.minimum(effect, 1)  # a tie in a quantiser falls to either side, and no further
    return NOISE_FACTOR * effect


def _unordered(step: StepRecord, value: Value) -> Value:
    """TopK with sorted=0 may give its results in any order."""
    op = step.op
    if (
        op.is_standard("TopK")
        and op.attributes.get("sorted") == 0
        and isinstance(value, np.ndarray)
    ):
        return np.sort(value, axis=op.attributes.get("axis", -1))
    return value


def _both_empty(a: Value, b: Value) -> bool:
    return all(isinstance(value, np.ndarray) and value.shape[:1] == (0,) for value in (a, b))
