"""Checks each region that the optimiser rewrote, on identical inputs.

The values that kept their names in the optimised graph cut the model into regions.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from onnxdbg._analysis.conditions import holds
from onnxdbg._analysis.judge import RANDOM
from onnxdbg._analysis.metrics import largest_gap
from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.noise import NOISE_FACTOR, noisy
from onnxdbg._analysis.tolerance import Difference, difference, identical
from onnxdbg._analysis.watched import Watched, watch_optimised
from onnxdbg._engine.execution import Leaves, run_alone
from onnxdbg._engine.kernels import Kernels
from onnxdbg._model.extract import ancestors
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, element_dtype, is_small
from onnxdbg._runtimes.base import RunFailure
from onnxdbg._runtimes.ort import OrtRunner


@dataclass(frozen=True)
class Region:
    """Original nodes that make the value `name`, which comes out otherwise when optimised."""

    ops: Sequence[Op]
    name: str
    difference: Difference


@dataclass(frozen=True)
class Survey:
    """`faulty` reaches an output. `clean` says that every region was checked and agrees."""

    faulty: Region | None = None
    clean: bool = False
    outputs: Mapping[str, Ref] | None = None


def survey_regions(runs: Runs, runner: OrtRunner, watched: Watched | None = None) -> Survey:
    try:
        watched = watched or watch_optimised(runner, runs.ours.graph, runs.ours.inputs)
        return _Surveyor(runs, runner, watched).survey()
    except RunFailure:
        return Survey()


class _Surveyor:
    def __init__(self, runs: Runs, runner: OrtRunner, watched: Watched) -> None:
        self._runs = runs
        self._graph = runs.ours.graph
        self._kernels = Kernels(runner)
        self._values = {**self._graph.initializers, **runs.ours.inputs}
        self._watched = watched
        self._optimised = watched.values
        self._compared = runner is runs.judge.theirs.runner
        self._steps = {step.op: step for step in runs.steps}

    def survey(self) -> Survey:
        # For each value that is off, the first region that made it so.
        causes: dict[str, Region] = {}
        clean = True
        for op in self._graph.ops:
            self._runs.tick("Checking the optimised graph", op.index, len(self._graph.ops))
            self._values |= self._outputs_of(op)
            inherited = next((causes[name] for name in op.reads if name in causes), None)
            for name in filter(None, op.outputs):
                if name not in self._optimised:
                    cause = inherited
                elif region := self._check(op, name):
                    # Keeping our own value shows whether the optimiser makes up for it further on.
                    cause, clean = inherited or region, clean and not inherited
                else:
                    cause, self._values[name] = None, self._optimised[name]
                if cause:
                    causes[name] = cause
        faulty = next((causes[name] for name in self._graph.outputs if name in causes), None)
        return Survey(faulty, clean and not faulty, self._optimised)

    def _outputs_of(self, op: Op) -> Mapping[str, Ref]:
        """Runs the node, unless the optimised graph or the comparison has, on these very values."""
        names, read = list(filter(None, op.outputs)), self._watched.kept.get(op)
        if (
            read is not None
            and len(read) == len(op.inputs)
            and all(map(self._reads_same, op.inputs, read))
            and all(name in self._optimised for name in names)
        ):
            return {name: self._optimised[name] for name in names}
        step = self._steps.get(op) if self._compared else None
        known = step and self._runs.verdicts[op.address].theirs
        if step and known and all(starmap(self._reads_same, step.inputs.items())):
            return known
        return _run([op], self._values, self._kernels)

    def _reads_same(self, name: str, other: Ref | None) -> bool:
        ours = self._values.get(name)
        if ours is other or ours is None or other is None:
            return ours is other
        # A kernel may take another path once a weight has become a constant.
        comparable = ours.constant == other.constant or is_small(ours.get())
        return comparable and identical(ours.get(), other.get())

    def _check(self, op: Op, name: str) -> Region | None:
        if self._values[name] is self._optimised[name]:
            return None
        tolerance = self._runs.subject.tolerance
        ours, theirs = self._values[name].get(), self._optimised[name].get()
        found = difference(theirs, ours, tolerance)
        if found is None:
            return None
        ops = ancestors(op, lambda other: not any(n in self._optimised for n in other.outputs))
        random = [one for one in ops if self._runs.verdicts.get(one.address) is RANDOM]
        # A random node cannot be checked, unless the optimiser has dropped it.
        if any(one.op_type != "Dropout" or one.op_type in self._watched.op_types for one in random):
            return None
        if found.in_elements and not random:
            if self._overflows_float16(ops):
                return None
            shaken = _run(ops, self._values, noisy(self._kernels, requantise=True))[name].get()
            slack = NOISE_FACTOR * largest_gap(ours, shaken)
            found = difference(theirs, ours, tolerance, slack=slack if np.isfinite(slack) else 0)
        return (
            Region([o for o in ops if o.op_type != "Constant"] or ops, name, found)
            if found
            else None
        )

    def _overflows_float16(self, ops: Iterable[Op]) -> bool:
        """A chain of float16 nodes is computed in float32, optimised or not."""
        made = [self._values[name] for op in ops for name in op.outputs if name]
        return holds(np.isinf, (ref for ref in made if element_dtype(ref.get()) == np.float16))


def _run(ops: Iterable[Op], values: Mapping[str, Ref], leaves: Leaves) -> dict[str, Ref]:
    made: dict[str, Ref] = {}
    for op in ops:
        inputs = {name: made.get(name) or values[name] for name in op.reads}
        made |= run_alone(NodeRecord(op), inputs, leaves).outputs
    return made
