"""Judges the models that a repair tries by a whole generation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.drift.conversion import Conversion
from onnxdbg._analysis.generation.decoding import Decoding, no_tokens, prompt_of, with_greedy
from onnxdbg._analysis.generation.lockstep import baseline_fails
from onnxdbg._analysis.grafting.restoring import Judge
from onnxdbg._analysis.report import ReportRecord
from onnxdbg._analysis.samples.metrics import RELATIVE_ERROR, Metric, as_metric
from onnxdbg._analysis.samples.running import loaded
from onnxdbg._analysis.samples.spool import Spool
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._analysis.subject import Subject
from onnxdbg._errors import counted
from onnxdbg._model.values import Array
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure


class ByGeneration(Judge):
    """Each model reads the baseline's tokens with its own cache. A turn's logits are one sample.

    Both subjects have the inputs of turn 0. `compare` makes the report on a repaired candidate.
    """

    def __init__(
        self,
        baseline: Subject,
        candidate: Subject,
        turns: int,
        metric: Metric,
        compare: Callable[[Subject], ReportRecord],
    ) -> None:
        super().__init__(lambda conversion: compare(self._tried(conversion)))
        self._baseline, self._candidate, self._turns = baseline, candidate, turns
        name = "the logits' relative error" if metric is RELATIVE_ERROR else metric.name
        self._metric = replace(metric, name=f"{name} (mean of {counted(turns, 'turn')})")

    def measure(
        self, conversion: Conversion, progress: Progress, stage: str, *, rounded: bool = True
    ) -> Scores:
        return self._scores(conversion, self._metric, progress, stage, rounded)

    def remarks(self, conversion: Conversion, progress: Progress) -> Iterator[str]:
        scores = self._scores(conversion, as_metric("top1"), progress, "Checking the tokens", False)
        others = [turn for turn, loss in enumerate(scores.losses) if loss]
        turns = counted(self._turns, "turn")
        if scores.failure:
            yield f"The model cannot go on in turn {len(scores.losses) - 1}: {scores.failure}"
        elif others:
            yield (
                f"On the baseline's text, the model still chooses another token in {len(others)} "
                f"of {turns}, first in turn {others[0]}. To aim at the same tokens, compare with "
                'metric="top1" and repair with target=0.'
            )
        else:
            yield f"The model chooses the baseline's tokens in {turns}."

    def _tried(self, conversion: Conversion) -> Subject:
        return replace(self._candidate, model=conversion.candidate.model)

    @cached_property
    def _expected(self) -> tuple[Array, Spool[Array]]:
        """The baseline's tokens, and its logits by turn."""
        logits = Spool[Array]()
        with _decoding(self._baseline, True) as decoding:
            chosen = no_tokens(decoding.prompt)
            for turn in range(self._turns):
                try:
                    logits.append(latest := decoding.logits(chosen))
                except RunFailure as failure:
                    raise baseline_fails(turn, failure) from failure
                chosen = with_greedy(chosen, latest)
        return chosen, logits

    def _scores(
        self, conversion: Conversion, metric: Metric, progress: Progress, stage: str, rounded: bool
    ) -> Scores:
        """A failure ends the generation, and is its last loss."""
        (chosen, logits), scores = self._expected, Scores(metric)
        name = prompt_of(self._baseline).decoder.logits
        with _decoding(self._tried(conversion), rounded) as decoding:
            for turn, expected in enumerate(logits):
                progress(stage, turn, self._turns)
                conversion.yardstick.runs += 1
                try:
                    found = decoding.logits(chosen)
                except RunFailure as failure:
                    scores.add_failure(failure.reason)
                    break
                scores.add({name: expected[:, None]}, {name: found[:, None]}, Padding(None))
        return scores


@contextmanager
def _decoding(subject: Subject, rounded: bool) -> Iterator[Decoding]:
    names = {name: name for name in subject.model.graph.outputs}
    with loaded(subject, names, rounded=rounded) as call:
        yield Decoding(prompt_of(subject), call)
