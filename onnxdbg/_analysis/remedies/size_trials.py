"""Which dimensions a failure comes from, and whether the model runs in other sizes of them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.experiments.experiment import STAGE, native_runner
from onnxdbg._analysis.explain.provenance import Origin, Provenance
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.report import Remedy
from onnxdbg._model.annotations import without_shapes
from onnxdbg._model.dimensions import Dimension, Sizes
from onnxdbg._model.editing import edited
from onnxdbg._model.values import Value
from onnxdbg._runtimes.base import ModelCall
from onnxdbg._runtimes.failures import RunFailure, Unsupported
from onnxdbg._runtimes.ort_messages import LoadFailure

_MOST_RUNS, _MOST_SECONDS = 400, 30
# For the first few sizes, which are the likeliest, a failure is examined node by node.
_LOOKED_INTO = 3
# An input may not exceed both of these limits, since every intermediate value would grow with it.
_LARGEST_GROWTH, _MANY_ELEMENTS = 16, 1 << 22


class GaveUp(Exception):
    """The search has used up its budget of runs, time or memory."""


class SizeFault:
    """A node whose inputs do not fit, with the dimensions that its sizes come from."""

    def __init__(self, fault: Fault) -> None:
        run, step, misfit = fault.nodes.run, fault.step, fault.misfit
        self.dimensions = [*fault.inputs.dimensions, *fault.inputs.undeclared] if misfit else []
        self._is_counted = bool(step and step.op.is_standard("Reshape") and misfit and misfit.sides)
        follow = Provenance(run).follow
        self.origins = (
            [follow(n, step.inputs[n], at) for n, at in misfit.parts] if misfit and step else []
        )

    def dimension_of(self, origin: Origin | None) -> Dimension | None:
        return next((one for one in self.dimensions if origin and origin.axis in one.places), None)

    @cached_property
    def suspects(self) -> list[Dimension]:
        """The dimensions that may be at fault.

        Empty if an input's value is at fault, since truncating that input would only hide it.
        """
        if any(origin and origin.is_data for origin in self.origins):
            return []
        traced = list(filter(None, map(self.dimension_of, self.origins)))
        # A size that is computed is traced to one dimension, and may be a product of several.
        if any(origin and origin.derived and origin.axis for origin in self.origins):
            traced += [one for one in self.dimensions[::-1] if one.size > 1]
        return list(dict.fromkeys(traced))

    @property
    def knows_only_the_area(self) -> bool:
        """Whether a Reshape counts the elements of two open sides, so that many sizes would run."""
        return self._is_counted and sum(bool(one.places[0][1]) for one in self.suspects) > 1


class SizeTrials:
    """Says whether the model runs in other sizes, and remembers it."""

    def __init__(self, fault: Fault, whole: ModelCall | None) -> None:
        self._fault, self._nodes, self._whole = fault, fault.nodes, whole
        self._known: dict[frozenset[tuple[Dimension, int]], bool] = {}
        self._deadline = time.monotonic() + _MOST_SECONDS

    def works(self, sizes: Sizes) -> bool:
        """Whether the model runs at these sizes. Raises `GaveUp` when the budget is spent."""
        key = frozenset((one, size) for one, size in sizes.items() if size != one.size)
        if not key or min(sizes.values()) < 1:
            return False
        if key not in self._known:
            if len(self._known) == _MOST_RUNS or time.monotonic() > self._deadline:
                raise GaveUp
            if not is_affordable(self._nodes.run, sizes):
                raise GaveUp
            self._known[key] = self._runs(dict(key))
        return self._known[key]

    def _runs(self, changed: Sizes) -> bool:
        inputs = self._fault.inputs.resized(changed)
        self._nodes.progress(STAGE, len(self._known), _MOST_RUNS)
        try:
            if self._whole is not None:
                return self._keeps_rows(self._whole(inputs), changed)
        except (LoadFailure, Unsupported):
            self._whole = None
        except RunFailure:
            if len(self._known) >= _LOOKED_INTO:
                return False
        run = self._fault.experiment(Remedy("", inputs=inputs)).run
        if fits := self._fault.sizes_fit(run):
            self._whole = None  # which fails for another cause, in any size
        return fits and self._keeps_rows([ref.get() for ref in run.outputs.values()], changed)

    def _keeps_rows(self, outputs: Sequence[Value], changed: Sizes) -> bool:
        """Whether the outputs keep their batch size.

        A Reshape asks only for a number of elements. So a larger input may pass one to
        [-1, features] as several meaningless rows, and several small images may pass as one.
        """
        sizes = [len(one) for one in outputs if isinstance(one, np.ndarray) and one.ndim]
        if not sizes:
            return True
        if (rows := flattened_rows(self._fault)) is not None:
            return rows in sizes
        if self._reshaped_batch is None:
            return True
        batch, entry = self._reshaped_batch
        rows = changed.get(batch, batch.size)
        return changed.keys() == {batch} or not all(size % rows for size in (entry, *sizes))

    @cached_property
    def _reshaped_batch(self) -> tuple[Dimension, int] | None:
        """If the failing node reshapes a batch: its dimension, and the first entry asked for."""
        step, found = self._fault.step, SizeFault(self._fault)
        if not (step and step.op.is_standard("Reshape") and step.op.inputs[1:] and found.origins):
            return None
        data, target = (np.asarray(step.input_values[name]) for name in step.op.inputs)
        batch = found.dimension_of(found.origins[0])
        if batch is None or batch.places[0][1] or data.ndim < 3 or not target.size:
            return None
        return (batch, int(target[0])) if len(data) == batch.size and target[0] > 0 else None


@contextmanager
def size_trials(fault: Fault) -> Iterator[SizeTrials]:
    """Opens trials that share one loaded model. If no runtime loads it, they run node by node."""
    # A stale annotation is another fault, and a fixed size of an input would end every trial.
    subject = replace(fault.nodes.subject, model=edited(fault.nodes.run.model, without_shapes))
    with ExitStack() as stack:
        try:
            runner = stack.enter_context(native_runner(subject))
            whole = stack.enter_context(runner.loaded(level="none"))
        except Unsupported:
            whole = None
        yield SizeTrials(fault, whole)


def is_affordable(run: Run, sizes: Sizes) -> bool:
    growth: dict[str, float] = {}
    for dimension, size in sizes.items():
        for name, _ in dimension.places:
            growth[name] = growth.get(name, 1) * size / max(dimension.size, 1)
    # Attention is quadratic in the length, so no single axis may become huge either.
    longest = max((size for one, size in sizes.items() if size > 4 * one.size), default=0)
    return longest <= 2048 and all(
        factor <= _LARGEST_GROWTH or factor * np.size(run.inputs[name].get()) <= _MANY_ELEMENTS  # type: ignore[arg-type]
        for name, factor in growth.items()
    )


def flattened_rows(fault: Fault) -> int | None:
    """The batch size, if the failing node reshapes its rows to [-1, features]. Otherwise None."""
    step = fault.step
    if not (step and step.op.is_standard("Reshape") and step.op.inputs[1:]):
        return None
    data, target = (np.asarray(step.input_values[name]) for name in step.op.inputs)
    return len(data) if data.ndim >= 3 and target.shape == (2,) and target[0] == -1 else None


def sizes_that_would_fit(fault: Fault, dimension: Dimension) -> list[int]:
    """Guesses from the two numbers that should be equal, the likeliest first."""
    misfit, size, guesses = fault.misfit, dimension.size, []
    assert misfit is not None
    for have, need in (misfit.sides, misfit.sides[::-1]) if misfit.sides else ():
        if have and not size * need % have:
            guesses.append(size * need // have)
    for have, need in (misfit.sides, misfit.sides[::-1]) if misfit.sides else ():
        stride = round(size / have) if have else 0
        guesses += [need * stride, size + need - have][:: -1 if stride == 1 else 1] if have else []
    guesses += filter(None, [misfit.needs, misfit.least])
    if (rows := flattened_rows(fault)) and fault.step and misfit.multiple:
        have = np.size(np.asarray(fault.step.input_values[fault.step.op.inputs[0]]))
        guesses.append(size * rows * misfit.multiple // have)
    return [guess for guess in dict.fromkeys(guesses) if guess > 0 and guess != size]
