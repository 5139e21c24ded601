"""Measures any number of candidates against one baseline, a sample at a time."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.samples.metrics import RELATIVE_ERROR, Metric, Outputs
from onnxdbg._analysis.samples.spool import Spool
from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.values import Value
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


# Loads a model, and gives the function that runs it. Outputs have the baseline's names.
Loader: TypeAlias = Callable[[], AbstractContextManager[Callable[[Mapping[str, Value]], Outputs]]]


@dataclass(frozen=True)
class Scores:
    """For each sample, the metric's loss and the outputs' relative error."""

    losses: Sequence[float]
    errors: Sequence[float]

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
    """`runs` counts the times that a whole model has run."""

    def __init__(self, baseline: Loader, samples: Spool[Sample], metric: Metric) -> None:
        self.samples, self.metric = samples, metric
        self.runs = 0
        self._baseline = baseline
        self._expected = Spool[Outputs]()

    def measure(
        self, candidate: Loader, progress: Progress, stage: str, metric: Metric | None = None
    ) -> Scores:
        """A sample on which the candidate fails has an infinite loss."""
        metric, losses, errors = metric or self.metric, [], []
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
                except RunFailure:
                    loss = error = math.inf
                else:
                    given = expected, found, sample.padding
                    error = RELATIVE_ERROR.loss(*given)
                    loss = error if metric is RELATIVE_ERROR else metric.loss(*given)
                losses.append(math.inf if math.isnan(loss) else loss)
                errors.append(error)
        return Scores(losses, errors)

    def _run_baseline(
        self, run: Callable[[Mapping[str, Value]], Outputs], number: int, sample: Sample
    ) -> Outputs:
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
