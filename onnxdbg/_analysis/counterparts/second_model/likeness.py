"""How alike two values are, judged quickly from a sample of their elements."""

import math
from contextlib import suppress
from functools import lru_cache

import numpy as np

from onnxdbg._analysis.compare import Changes
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.quantised import real_value, stored_as
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import Array, Ref, Value, is_float
from onnxdbg._runtimes.failures import RunFailure

# Unlikeness is 0 for equal values, and about 1.4 for unrelated ones.
CLOSE, UNLIKE = 0.15, 0.7
_IN_STEP = 0.005
_SAMPLED = 2048
# Whatever is larger counts as a mask's infinity, in whichever type.
_HUGE = 1e4


def form(value: Value) -> object:
    """What two partners have in common, whatever their precision."""
    if isinstance(value, np.ndarray):
        return value.shape, is_float(value.dtype), value.dtype.kind in "Oc", value.dtype == bool
    return tuple(map(form, value)) if isinstance(value, list) else type(value)


def sample(value: Value) -> Array:
    if isinstance(value, list) and value:
        return sample(value[0])
    if not isinstance(value, np.ndarray) or value.dtype.kind == "O":
        return np.zeros(1)
    flat = value.reshape(-1)
    if flat.size > _SAMPLED:
        flat = flat[_places(flat.size)]
    numbers = (np.abs(flat) if flat.dtype.kind == "c" else flat).astype(np.float64)
    return np.clip(np.nan_to_num(numbers), -_HUGE, _HUGE)


@lru_cache(256)
def _places(size: int) -> Array:
    return np.random.default_rng(0).integers(0, size, _SAMPLED)


def unlikeness(x: Array, y: Array) -> float:
    """Of two samples."""
    if x.shape != y.shape:
        return np.inf
    size = max(x.dot(x), y.dot(y))
    return math.sqrt((gap := x - y).dot(gap) / size) if size else 0.0


class Corrected:
    """The candidate, run again with the baseline's value wherever an aligned one is off.

    After a large fault nothing looks like its partner, unless that fault is taken out. The newest
    pair may be a wrong guess, so a second run lags one correction behind.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._runs: tuple[Changes, Changes] = {}, {}

    def advance(self, step: StepRecord) -> None:
        ahead, behind = self._runs
        with suppress(RunFailure):
            self._flow.rerun(step, ahead)
        if all(ahead.get(ref) is behind.get(ref) for ref in step.inputs.values()):
            behind |= {ref: ahead[ref] for ref in step.outputs.values() if ref in ahead}
        else:
            with suppress(RunFailure):
                self._flow.rerun(step, behind)
        for ref in self._flow.last_read_by(step):
            ahead.pop(ref, None)
            behind.pop(ref, None)

    def versions(self, ref: Ref) -> dict[Ref, Array]:
        """Each form that the value takes, as recorded and in these runs, with its sample."""
        each = dict.fromkeys([ref, *(run.get(ref, ref) for run in self._runs)])
        return {one: sample(real_value(self._flow, ref, one)) for one in each}

    def correct(self, ref: Ref, best: Ref, unlike: float, partner: Value) -> None:
        """`best` is the version that came closest to the partner."""
        ahead, behind = self._runs
        fixed = Ref(stored_as(self._flow, ref, partner)) if _IN_STEP < unlike < np.inf else best
        for run, value in ((ahead, fixed), (behind, best)):
            if value is ref:
                run.pop(ref, None)
            else:
                run[ref] = value
