"""Measures any number of candidates against one baseline, a sample at a time."""

import math
import statistics
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.numerics.distances import shapes_differ
from onnxdbg._analysis.samples.metrics import RELATIVE_ERROR, Metric, Outputs, output_errors
from onnxdbg._analysis.samples.spool import Spool
from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.values import Value, is_float, tensors_in
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure

# Beyond this, the baseline runs again each time, and its outputs are not kept on disk.
_KEPT_BYTES = 1 << 30


class Sample(NamedTuple):
    """`inputs` are the baseline's, and `fed` the candidate's."""

    inputs: Mapping[str, Value]
    fed: Mapping[str, Value]
    padding: Padding
    notes: tuple[str, ...] = ()


# Runs a model on one sample. Outputs have the baseline's names.
Call: TypeAlias = Callable[[Mapping[str, Value]], Outputs]
Loader: TypeAlias = Callable[[], AbstractContextManager[Call]]


@dataclass
class Scores:
    """For each sample, the metric's loss and the worst output's relative error.

    `sums` adds up each output's error. `failure` is the first reason why the candidate did not run.
    `reshaped` has the outputs that came in another shape, and `with_nan` the samples on which the
    baseline itself gives NaN.
    """

    metric: Metric
    losses: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)
    failure: str = ""
    reshaped: set[str] = field(default_factory=set)
    with_nan: list[int] = field(default_factory=list)
    classes_told: str = ""

    def add(self, expected: Outputs, found: Outputs, padding: Padding) -> None:
        each = output_errors(expected, found, padding)
        self.reshaped |= {name for name in each if shapes_differ(found[name], expected[name])}
        tensors = (t for name in each for t in tensors_in(padding.zeroed(expected[name])))
        if any(is_float(tensor.dtype) and np.isnan(tensor).any() for tensor in tensors):
            self.with_nan.append(len(self.losses))
        loss = error = max(each.values(), default=0.0)
        if self.metric is not RELATIVE_ERROR:
            loss = self.metric.loss(expected, found, padding)
            self.classes_told = self.classes_told or self.metric.classes_told(expected, found)
        self.losses.append(math.inf if math.isnan(loss) else loss)
        self.errors.append(error)
        for name, one in each.items():
            self.sums[name] = self.sums.get(name, 0.0) + one

    def add_failure(self, reason: str) -> None:
        self.losses.append(math.inf)
        self.errors.append(math.inf)
        self.failure = self.failure or reason

    @property
    def figure(self) -> float:
        return statistics.fmean(self.losses)

    @property
    def error(self) -> float:
        return statistics.fmean(self.errors)

    @property
    def worst(self) -> int:
        return max(range(len(self.losses)), key=lambda n: (self.losses[n], self.errors[n]))

    @property
    def uncertainty(self) -> float:
        """The standard error of the figure, as a share of it."""
        if len(self.losses) < 2 or not 0 < self.figure < math.inf:
            return 0.0
        return statistics.stdev(self.losses) / math.sqrt(len(self.losses)) / self.figure


class Yardstick:
    """The baseline is any function of the inputs. `runs` counts the runs of whole models."""

    def __init__(self, baseline: Loader, samples: Spool[Sample], metric: Metric) -> None:
        self.samples, self.metric = samples, metric
        self.runs = 0
        self._baseline = baseline
        self._expected = Spool[Outputs]()

    def measure(
        self, candidate: Loader, progress: Progress, stage: str, metric: Metric | None = None
    ) -> Scores:
        """A sample on which the candidate fails has an infinite loss."""
        scores = Scores(metric or self.metric)
        with ExitStack() as loaded:
            ours, theirs = loaded.enter_context(candidate()), None
            for number, sample in enumerate(self.samples):
                progress(stage, number, len(self.samples))
                if number < len(self._expected):
                    expected = self._expected[number]
                else:
                    theirs = theirs or loaded.enter_context(self._baseline())
                    expected = self._run_baseline(theirs, number, sample)
                self.runs += 1
                try:
                    found = ours(sample.fed)
                except RunFailure as failure:
                    scores.add_failure(failure.reason)
                else:
                    scores.add(expected, found, sample.padding)
        return scores

    def _run_baseline(self, run: Call, number: int, sample: Sample) -> Outputs:
        self.runs += 1
        try:
            expected = run(sample.inputs)
        except RunFailure as failure:
            raise BaselineFails(number, failure.reason) from failure
        if number == len(self._expected) and self._expected.size < _KEPT_BYTES:
            self._expected.append(expected)
        return expected


class BaselineFails(OnnxDbgError):
    def __init__(self, sample: int, reason: str) -> None:
        super().__init__(
            f"The baseline fails on sample {sample}: {reason} Run diagnose on it for the cause."
        )
        self.sample = sample
