"""The dimensions of a run's inputs, and the same inputs in other sizes."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from onnxdbg._analysis.compare import Comparison, Run
from onnxdbg._analysis.experiments.experiment import STAGE, Experiment, native_runner
from onnxdbg._analysis.explain.provenance import Origin, Provenance
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.report import Remedy
from onnxdbg._errors import quoted
from onnxdbg._model.values import Array, Ref, declared_shape, frozen
from onnxdbg._runtimes.base import ModelCall
from onnxdbg._runtimes.failures import RunFailure, Unsupported
from onnxdbg._runtimes.ort_messages import LoadFailure

_MOST_RUNS, _MOST_SECONDS = 400, 30
# No input grows beyond both of these, since its values would grow with it.
_LARGEST_GROWTH, _MANY_ELEMENTS = 16, 1 << 22


@dataclass(frozen=True)
class Dimension:
    """Axes of the inputs that must be equal. `declared` is a fixed size that they do not have."""

    name: str
    size: int
    axes: tuple[tuple[str, int], ...]
    declared: int | None = None


Sizes: TypeAlias = Mapping[Dimension, int]


class GaveUp(Exception):
    """The search has had its share of runs, time or memory."""


def dimensions_of(run: Run) -> list[Dimension]:
    """Those that are open, and those that differ from their declaration."""
    found: dict[tuple[object, ...], Dimension] = {}
    for name, ref in run.inputs.items():
        value, declared = ref.get(), run.graph.annotations.get(name)
        if not isinstance(value, np.ndarray):
            continue
        shape = (declared and declared_shape(declared)) or (None,) * value.ndim
        for axis, (stated, size) in enumerate(zip(shape, value.shape, strict=False)):
            if stated == size:
                continue
            # Without a name, the same axis of the same size is taken to be the same thing.
            key = (stated, size) if isinstance(stated, str) else (stated, size, axis)
            label = stated if isinstance(stated, str) else f"axis {axis} of {quoted(name)}"
            fixed = stated if isinstance(stated, int) else None
            known = found.get(key, Dimension(label, size, (), fixed))
            found[key] = replace(known, axes=(*known.axes, (name, axis)))
    return list(found.values())


def resized(
    inputs: Mapping[str, Ref], sizes: Sizes, fill: Literal["constant", "wrap"] = "constant"
) -> dict[str, Ref]:
    """Those that change. Each is cut at its end, or gets zeros or itself again there."""
    changed: dict[str, Array] = {}
    for dimension, size in sizes.items():
        for name, axis in dimension.axes if size != dimension.size else ():
            value = changed.get(name, np.asarray(inputs[name].get()))
            value = value[(slice(None),) * axis + (slice(size),)]
            widths = [(0, size - value.shape[n] if n == axis else 0) for n in range(value.ndim)]
            if fill == "wrap" and value.size:
                changed[name] = np.pad(value, widths, "wrap")
            else:
                nothing = "" if value.dtype.hasobject else 0
                changed[name] = np.pad(value, widths, constant_values=nothing)
    return {name: Ref(frozen(value)) for name, value in changed.items()}


def told(sizes: Sizes) -> str:
    return " and ".join(f"{dimension.name} = {size}" for dimension, size in sizes.items())


class SizeFault:
    """A node whose inputs do not fit, with the dimensions that its sizes come from."""

    def __init__(self, fault: Fault) -> None:
        run, step, misfit = fault.nodes.run, fault.step, fault.misfit
        self.dimensions = dimensions_of(run) if misfit else []
        follow = Provenance(run).follow
        self.origins = (
            [follow(n, step.inputs[n], at) for n, at in misfit.parts] if misfit and step else []
        )

    def dimension_of(self, origin: Origin | None) -> Dimension | None:
        return next((one for one in self.dimensions if origin and origin.axis in one.axes), None)

    @cached_property
    def suspects(self) -> list[Dimension]:
        """Empty where a number in an input is at fault: to cut that off would only hide it."""
        if any(origin and origin.is_data for origin in self.origins):
            return []
        traced = list(filter(None, map(self.dimension_of, self.origins)))
        # A size that is computed is traced to one dimension, and may be a product of several.
        if any(origin and origin.derived and origin.axis for origin in self.origins):
            traced += [one for one in self.dimensions[::-1] if one.size > 1]
        return list(dict.fromkeys(traced))


class SizeTrials:
    """Says whether the model runs in other sizes, and remembers it."""

    def __init__(self, nodes: Comparison, whole: ModelCall | None) -> None:
        self._nodes, self._whole = nodes, whole
        self._known: dict[frozenset[tuple[Dimension, int]], bool] = {}
        self._deadline = time.monotonic() + _MOST_SECONDS

    def works(self, sizes: Sizes) -> bool:
        """Raises `GaveUp`."""
        key = frozenset((one, size) for one, size in sizes.items() if size != one.size)
        if not key or min(sizes.values()) < 1:
            return False
        if key not in self._known:
            if len(self._known) == _MOST_RUNS or time.monotonic() > self._deadline:
                raise GaveUp
            if not is_affordable(self._nodes.run, sizes):
                raise GaveUp
            self._known[key] = self._runs(resized(self._nodes.run.inputs, sizes, "wrap"))
        return self._known[key]

    def _runs(self, changed: Mapping[str, Ref]) -> bool:
        self._nodes.progress(STAGE, len(self._known), _MOST_RUNS)
        try:
            if self._whole is not None:
                self._whole({**self._nodes.run.inputs, **changed})
                return True
        except (LoadFailure, Unsupported):
            self._whole = None
        except RunFailure:
            return False
        return Experiment(self._nodes, Remedy("", inputs=changed)).run.error is None


@contextmanager
def size_trials(nodes: Comparison) -> Iterator[SizeTrials]:
    """The model is loaded once. If no runtime loads it, each trial goes node by node."""
    with ExitStack() as stack:
        try:
            runner = stack.enter_context(native_runner(nodes.subject))
            whole = stack.enter_context(runner.loaded(level="none"))
        except Unsupported:
            whole = None
        yield SizeTrials(nodes, whole)


def is_affordable(run: Run, sizes: Sizes) -> bool:
    growth: dict[str, float] = {}
    for dimension, size in sizes.items():
        for name, _ in dimension.axes:
            growth[name] = growth.get(name, 1) * size / max(dimension.size, 1)
    # Attention takes the square of a length, so one axis alone must not become huge either.
    longest = max((size for one, size in sizes.items() if size > 4 * one.size), default=0)
    return longest <= 2048 and all(
        factor <= _LARGEST_GROWTH or factor * np.size(run.inputs[name].get()) <= _MANY_ELEMENTS  # type: ignore[arg-type]
        for name, factor in growth.items()
    )


def sizes_that_would_fit(fault: Fault, dimension: Dimension) -> list[int]:
    """Guesses from the two numbers that should be equal, the likeliest first."""
    misfit, size, guesses = fault.misfit, dimension.size, []
    assert misfit is not None
    for have, need in (misfit.sides, misfit.sides[::-1]) if misfit.sides else ():
        if have and not size * need % have:
            guesses.append(size * need // have)
    for have, need in (misfit.sides, misfit.sides[::-1]) if misfit.sides else ():
        guesses += [need * round(size / have), size + need - have] if have else []
    guesses += filter(None, [misfit.needs, misfit.least])
    return [guess for guess in dict.fromkeys(guesses) if guess > 0 and guess != size]
