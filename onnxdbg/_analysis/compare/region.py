"""A part of a run, which can run again on other values or other kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from onnxdbg._analysis.numerics.tolerance import Precision
from onnxdbg._engine.execution import Leaves, run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.values import Ref

# Maps recorded values to their replacements.
Changes = dict[Ref, Ref]


@dataclass(eq=False)
class Region:
    """The `steps` that compute `outputs`, in order: anything from one node to the whole model.

    `precision` is set if the other side computed or stored the values in a coarser type.
    """

    steps: Sequence[StepRecord]
    outputs: Mapping[str, Ref]
    leaves: Leaves
    precision: Precision = None
    # The outputs that `leaves` give, if the steps were recorded with other leaves.
    other_outputs: Mapping[str, Ref] | None = None
    # The outputs of the runs with rounding noise so far, cached for later verdicts.
    noisy_outputs: list[Mapping[str, Ref]] = field(default_factory=list, init=False)

    @cached_property
    def computing(self) -> list[StepRecord]:
        """The steps that do more than move elements about."""
        return [step for step in self.steps if step.op.op_type not in operators.DATA_MOVEMENT]

    @property
    def is_one_kernel(self) -> bool:
        return len(self.computing) <= 1 and not any(step.entered for step in self.computing)

    def maker(self, name: str) -> StepRecord | None:
        return self._makers.get(self.outputs[name])

    @cached_property
    def _makers(self) -> dict[Ref, StepRecord]:
        return {ref: step for step in self.steps for ref in step.outputs.values()}

    def on(self, leaves: Leaves) -> dict[str, Ref]:
        """Reruns the region on other kernels, and returns its outputs. Raises `RunFailure`."""
        return self.rerun(lambda step, inputs: run_alone(step.node, inputs, leaves).outputs)

    def rerun(
        self, run: Callable[[StepRecord, Mapping[str, Ref]], Mapping[str, Ref]]
    ) -> dict[str, Ref]:
        """Reruns the region, calling `run(step, inputs)` for each step, and returns its outputs."""
        last_reader = {ref: step for step in self.steps for ref in step.inputs.values()}
        kept = set(self.outputs.values())
        changes: Changes = {}
        for step in self.steps:
            results = run(step, {name: changes.get(ref, ref) for name, ref in step.inputs.items()})
            for ref in step.inputs.values():
                if last_reader[ref] is step and ref not in kept:
                    changes.pop(ref, None)
            changes |= {ref: results[name] for name, ref in step.outputs.items()}
        return {name: changes.get(ref, ref) for name, ref in self.outputs.items()}


def behind(
    last: Iterable[StepRecord], maker: Callable[[StepRecord, Ref], StepRecord | None]
) -> set[StepRecord]:
    """The steps in `last` and their ancestors. The walk stops where `maker` returns None."""
    found = set(last)
    pending = list(found)
    while pending:
        reader = pending.pop()
        for ref in reader.inputs.values():
            if (step := maker(reader, ref)) is not None and step not in found:
                found.add(step)
                pending.append(step)
    return found
