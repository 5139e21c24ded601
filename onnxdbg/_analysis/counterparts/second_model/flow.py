"""One run of a model as a flat graph of values, parts of which can be run again."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnxdbg._analysis.compare import Run, same
from onnxdbg._analysis.compare.region import Changes, behind
from onnxdbg._engine.chance import with_callers
from onnxdbg._engine.execution import Execution, run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.values import Ref, is_integer
from onnxdbg._runtimes.base import Runner

_HIGHEST_RANK = 8


class Flow(Run):
    """Functions are opened, and so is an If that no computed data steers. A loop is one step.

    A value is `varying` unless it is a weight, a shape, or made of those alone.
    """

    def __init__(self, execution: Execution, runner: Runner) -> None:
        super().__init__(execution)
        self.runner = runner
        self.steps: list[StepRecord] = []
        self.producer: dict[Ref, StepRecord] = {}
        self.consumers: dict[Ref, list[StepRecord]] = {}
        self.names: dict[Ref, list[str]] = {ref: [name] for name, ref in self.inputs.items()}
        # In the order in which they were made.
        self.varying: dict[Ref, int] = {ref: n for n, ref in enumerate(self.inputs.values())}
        every_step = execution.steps
        self._data = _data_values(every_step, self.inputs.values())
        self._sized = set(self.inputs.values())
        closed = {s.node.address for s in every_step if s.entered and not self._opens(s)}
        for step in every_step:
            if closed.isdisjoint(with_callers(step.node.address)[:-1]):
                self._add(step, opened=step.entered and step.node.address not in closed)
        self._position = {step: number for number, step in enumerate(self.steps)}

    def _opens(self, step: StepRecord) -> bool:
        op = step.op
        if not op.is_standard("If"):
            return op.function is not None
        condition = step.inputs[op.inputs[0]]
        return condition not in self._data or condition in self.inputs.values()

    def _add(self, step: StepRecord, opened: bool) -> None:
        for name, ref in (*step.inputs.items(), *step.outputs.items()):
            if name not in (known := self.names.setdefault(ref, [])):
                known.append(name)
        if opened:
            return
        self.steps.append(step)
        for ref in step.inputs.values():
            self.consumers.setdefault(ref, []).append(step)
        sized = not self._sized.isdisjoint(step.inputs.values())
        for ref in step.outputs.values():
            if ref in self.consumers:  # a loop without trips hands its inputs on
                continue
            self.producer[ref] = step
            if sized:
                self._sized.add(ref)
            if ref in self._data or (sized and not _is_shape(ref)):
                self.varying[ref] = len(self.varying)

    def name(self, ref: Ref) -> str:
        return self.names.get(ref, [""])[0]

    def sources(self, step: StepRecord) -> list[Ref]:
        return [ref for ref in step.inputs.values() if ref in self.varying]

    def last_read_by(self, step: StepRecord) -> list[Ref]:
        """The values that neither a later step nor the caller of the model reads."""
        spent = (ref for ref in step.inputs.values() if self.consumers[ref][-1] is step)
        return [ref for ref in spent if ref not in self.outputs.values()]

    def behind(self, last: Iterable[Ref], stop: Callable[[Ref], bool]) -> list[StepRecord]:
        """The steps that make these values from those at which `stop` holds, in order."""
        makers = [self.producer[ref] for ref in last if ref in self.producer]
        found = behind(makers, lambda _, ref: None if stop(ref) else self.producer.get(ref))
        return sorted(found, key=self._position.__getitem__)

    def draws(self, steps: Iterable[StepRecord]) -> bool:
        return any(step.node.address in self.random for step in steps)

    def rerun(
        self, step: StepRecord, changes: Changes, twin: StepRecord | None = None
    ) -> StepRecord:
        """Adds to `changes` what they change of the step's outputs. Raises what stops it.

        `twin` is a step of the other model, which may have done just that already.
        """
        if changes.keys().isdisjoint(step.inputs.values()) or self.draws([step]):
            return step
        inputs = {name: changes.get(ref, ref) for name, ref in step.inputs.items()}
        if twin and _does_the_same(twin, step, inputs):
            outputs = dict(zip(step.outputs, twin.outputs.values(), strict=True))
        else:
            outputs = dict(run_alone(step.node, inputs, self.leaves).outputs)
        for name, recorded in step.outputs.items():
            if recorded not in changes and not same(outputs[name], recorded):
                changes[recorded] = outputs[name]
        made = {name: changes.get(ref, ref) for name, ref in step.outputs.items()}
        return replace(step, inputs=inputs, outputs=made)


def _does_the_same(twin: StepRecord, step: StepRecord, inputs: Mapping[str, Ref]) -> bool:
    alike = (twin.op.signature, twin.runtime) == (step.op.signature, step.runtime)
    return alike and all(map(same, twin.inputs.values(), inputs.values()))


def input_at(step: StepRecord, position: int) -> Ref | None:
    names = step.op.inputs
    return step.inputs.get(names[position]) if position < len(names) else None


def _data_values(steps: Sequence[StepRecord], inputs: Iterable[Ref]) -> set[Ref]:
    """The values that depend on the inputs' elements, or on chance."""
    data = set(inputs)
    for step in steps:
        op = step.op
        if op.is_standard("Shape", "Size", "Constant"):
            continue
        if op.op_type in operators.RANDOM_OPS or not data.isdisjoint(step.inputs.values()):
            data.update(ref for ref in step.outputs.values() if not ref.constant)
    return data


def _is_shape(ref: Ref) -> bool:
    value = ref.get()
    if not isinstance(value, np.ndarray) or value.ndim > 1 or value.size > _HIGHEST_RANK:
        return False
    return is_integer(value.dtype) or value.dtype.kind == "b"
