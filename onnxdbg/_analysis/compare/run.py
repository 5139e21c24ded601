"""One finished execution of a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import onnx

from onnxdbg._analysis.compare.region import Region, behind
from onnxdbg._engine.chance import drawn_values, random_addresses, with_callers
from onnxdbg._engine.execution import Execution, Leaves
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.inference import static_types
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, describe, identical
from onnxdbg._runtimes.base import Outcome

# What the activations that runtimes compute as one are made of. Gelu by Tanh is the longest.
_IN_ACTIVATIONS = ("Add", "Sub", "Mul", "Div", "Pow", "Erf", "Tanh", "Sigmoid", "Softplus")
_DEEPEST_ACTIVATION = 8


class Run:
    """The steps and values of a finished execution. It is immutable, but its steps can be rerun."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.graph, self.model = execution.graph, execution.graph.model
        self.leaves, self.error = execution.leaves, execution.error
        self.inputs, self.outputs = execution.inputs, execution.outputs
        self.steps: Sequence[StepRecord] = execution.steps

    @cached_property
    def by_address(self) -> dict[str, StepRecord]:
        return {step.node.address: step for step in self.steps}

    @cached_property
    def producers(self) -> dict[Ref, StepRecord]:
        """The step that first produced each value. For a body's result, that is inside the body."""
        return {ref: step for step in reversed(self.steps) for ref in step.outputs.values()}

    @cached_property
    def random(self) -> set[str]:
        return random_addresses(self.execution.steps)

    def drawn(self, region: Region) -> set[str]:
        """The outputs that depend on random numbers which are drawn in the region."""
        if not self.random:
            return set()
        if region.steps is self.whole.steps:
            drawn = self._drawn_in_whole
        else:
            inside, steps = {step.node.address for step in region.steps}, self.execution.steps
            drawn = drawn_values(s for s in steps if inside & {*with_callers(s.node.address)})
        return {name for name, ref in region.outputs.items() if ref in drawn}

    @cached_property
    def _drawn_in_whole(self) -> set[Ref]:
        return drawn_values(self.execution.steps)

    @cached_property
    def whole(self) -> Region:
        steps = [step for step in self.execution.steps if not step.node.frame]
        return Region(steps, self.outputs, self.leaves)

    def activation_ending_at(self, last: StepRecord) -> Region:
        """The step and the pointwise steps just before it, which a runtime may fuse."""
        depths = {last: 0}

        def maker(reader: StepRecord, ref: Ref) -> StepRecord | None:
            step = self.producers.get(ref)
            if step is None or step.node.frame != last.node.frame:
                return None
            is_pointwise = all(one.op.is_standard(*_IN_ACTIVATIONS) for one in (reader, step))
            depth = depths.setdefault(step, depths[reader] + 1)
            return step if is_pointwise and depth <= _DEEPEST_ACTIVATION else None

        steps = sorted(behind([last], maker), key=lambda step: step.op.index)
        return Region(steps, last.outputs, self.leaves)

    @cached_property
    def static_types(self) -> dict[str, onnx.TypeProto]:
        return static_types(self.model)


class Reusing:
    """Leaves for a second run, which skip any step whose inputs are the same as in the first.

    `known` returns such a step's outputs, if it has them. `leaves_for` picks what runs the other
    steps.
    """

    def __init__(
        self,
        first: Run,
        leaves_for: Callable[[StepRecord | None], Leaves],
        known: Callable[[StepRecord], Mapping[str, Ref] | None] = lambda step: step.outputs,
    ) -> None:
        self._first, self._leaves_for, self._known = first, leaves_for, known
        self.name, self.resources = leaves_for(None).name, leaves_for(None).resources
        self.overrides = first.leaves.overrides

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        step = self._first.by_address.get(node.address)
        if step is not None:
            # Random numbers are reused as long as the inputs keep their types and shapes.
            drawn = node.address in self._first.random
            known, alike = (step.outputs, _fits) if drawn else (self._known(step), same)
            if known and all(alike(values[name], ref) for name, ref in step.inputs.items()):
                return Outcome((), step.runtime, 0.0, recorded=known)
        return self._leaves_for(step).run(node, values)


def _fits(a: Ref, b: Ref) -> bool:
    return describe(a.get()) == describe(b.get())


def same(a: Ref, b: Ref) -> bool:
    return a is b or identical(a.get(), b.get())
