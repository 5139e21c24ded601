"""Runs a model with float32 in place of float16, which shows the values that do not fit."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Comparison, Run
from onnxdbg._analysis.compare.noise import Widening, has_float16, widened
from onnxdbg._analysis.experiments.experiment import STAGE
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, holds
from onnxdbg._model.widening import Link, Named, Wiring, resolve

_FLOAT32, _HALF = np.dtype(np.float32), np.finfo(np.float16)
LARGEST, _SMALLEST = float(_HALF.max), float(_HALF.smallest_normal)
# A value that only just fits would overflow on the next input.
_ROOM = 2
# For each operator, the input in which a zero gives NaN or Inf.
_POLES = {"Div": 1, "Log": 0, "Reciprocal": 0}


class Loss(NamedTuple):
    """A value in which float16 has turned numbers into Inf, or else into 0."""

    step: StepRecord
    value: Named
    overflows: bool


class TrueSizes:
    def __init__(self, nodes: Comparison) -> None:
        run = self._run = nodes.run
        execution = Execution(run.graph, run.inputs, Widening(run.leaves, _FLOAT32))
        execution.run(nodes.progress, STAGE)
        self._wide = Run(execution)
        self._first_steps = {step.op: step for step in reversed(run.steps)}
        self.wiring = Wiring(run.graph, {step.op for step in run.steps if step.entered})
        self._order = {link: position for position, link in enumerate(self.wiring.links)}
        self.half: set[Named] = set()
        self._unfit: set[Named] = set()
        self._largest: dict[Named, float] = {}
        self._overflows: dict[Named, Loss] = {}
        self._underflows: dict[Named, Loss] = {}
        for step in run.steps:
            self._measure(step)

    @property
    def effect(self) -> float | None:
        ours, true = (widened(run.outputs, _FLOAT32) for run in (self._run, self._wide))
        errors = (relative_error(ours[name].get(), true[name].get()) for name in ours.keys() & true)
        return max(errors, default=None)

    def is_finite_if_wide(self, step: StepRecord) -> bool:
        wide = self._wide.by_address.get(step.node.address)
        return wide is not None and not holds(lambda t: ~np.isfinite(t), wide.outputs.values())

    def hidden_overflows(self) -> Iterator[Op]:
        """The nodes whose overflow is hidden, because an earlier NaN already reaches them."""
        for step, _, _ in self._overflows.values():
            if not step.entered and holds(np.isnan, step.inputs.values()):
                yield step.op

    def first_loss(self, step: StepRecord) -> Loss | None:
        """The first overflow or underflow behind the Inf or the zero that the step reads."""
        first, reads = None, self._lost_inputs(step.op)
        seen: set[Named] = set()
        while loss := next((one for one in reads if one.value not in seen), None):
            first, known = loss, self._overflows if loss.overflows else self._underflows
            seen.add(loss.value)
            values = (resolve(loss.step.op.graph, name) for name in loss.step.inputs)
            reads = [known[value] for value in values if value in known]
        return first

    def first_too_large(self, cast: StepRecord) -> StepRecord | None:
        """For a Cast that overflows, the earlier node at which the values first outgrew float16."""
        step: StepRecord | None = cast
        while step and (large := [r for r in step.inputs.values() if holds(_is_large, [r])]):
            step = None if large[0].constant else self._run.producers.get(large[0])
        return None if step is cast else step

    def largest_in(self, wide: Iterable[Link]) -> float:
        return max((self._largest.get(one, 0) for link in wide for one in link.makes), default=0)

    def nodes_of(self, wide: Collection[Link]) -> list[NodeRecord]:
        ops = (link.op for link in sorted(wide, key=self._order.__getitem__))
        return [self._first_steps[op].node for op in ops if op]

    def stretch(self, ops: Iterable[Op], limit: int | None = None) -> set[Link]:
        """The nodes to widen: `ops`, and all connected by values that do not fit float16."""
        wiring, found = self.wiring, set[Link]()
        pending = [link for op in ops for link in self._back_to_the_underflow(op)]
        while pending and len(found) != limit:
            link = pending.pop()
            # Of a node that never ran, the types are not known.
            if link in found or not (link.op is None or link.op in self._first_steps):
                continue
            found.add(link)
            lost = (slot.value for slot in link.reads if slot.value in self._overflows)
            pending += [wiring.maker[value] for value in lost if value in wiring.maker]
            for value in self._unfit.intersection(link.makes):
                # A model output keeps its type if its values fit at all.
                keeps = self._largest[value] <= LARGEST
                readers = (reader for _, reader in wiring.readers.get(value, ()))
                pending += [reader for reader in readers if not (keeps and reader.is_output)]
        return found

    def _back_to_the_underflow(self, op: Op) -> set[Link]:
        makers = self.wiring.maker
        pending = [Named(op.graph, name) for name in op.outputs if name]
        found = {makers[value] for value in pending}
        pending = [loss.value for loss in self._lost_inputs(op) if not loss.overflows]
        while pending:
            if (link := makers.get(pending.pop())) and link not in found:
                found.add(link)
                pending += [slot.value for slot in link.reads if slot.value in self._underflows]
        return found

    def _lost_inputs(self, op: Op) -> list[Loss]:
        values = [resolve(op.graph, name) for name in op.inputs]
        pole = values[_POLES[op.op_type] :][:1] if op.is_standard(*_POLES) else []
        lost = [*map(self._overflows.get, values), *map(self._underflows.get, pole)]
        return list(filter(None, lost))

    def _measure(self, step: StepRecord) -> None:
        wide = self._wide.by_address.get(step.node.address)
        for name, ref in {**step.inputs, **step.outputs}.items():
            if not has_float16({name: ref}):
                continue
            value = resolve(step.op.graph, name)
            self.half.add(value)
            is_handed_in = value.graph.owner is not None and name in value.graph.inputs
            if wide and (name in step.outputs or is_handed_in):
                true = {**wide.inputs, **wide.outputs}[name].get()
                self._compare(step, value, np.asarray(ref.get()), np.asarray(true, _FLOAT32))

    def _compare(self, step: StepRecord, value: Named, half: Array, true: Array) -> None:
        sizes = np.where(np.isfinite(true), np.abs(true), 0)
        if not (largest := float(sizes.max(initial=0))):
            return
        self._largest[value] = max(self._largest.get(value, 0), largest)
        # A reciprocal is one number for a whole row, so none of them may be lost.
        tiny = sizes[sizes > 0].min() if step.op.op_type == "Reciprocal" else largest
        if largest > LARGEST / _ROOM or tiny < _SMALLEST:
            self._unfit.add(value)
        if half.shape != true.shape:
            return
        if (~np.isfinite(half) & (sizes > LARGEST)).any():
            self._overflows.setdefault(value, Loss(step, value, True))
        if ((half == 0) & (sizes > 0) & (sizes < np.sqrt(_SMALLEST))).any():
            self._underflows.setdefault(value, Loss(step, value, False))


def _is_large(tensor: Array) -> Array:
    return np.asarray(np.abs(tensor) > LARGEST)
