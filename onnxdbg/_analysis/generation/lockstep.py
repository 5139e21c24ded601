"""Two models read the baseline's tokens, each with its own cache."""

import math
import statistics
from typing import Protocol

from onnxdbg._analysis.compare import Criterion
from onnxdbg._analysis.generation.choices import choice_between, told
from onnxdbg._analysis.generation.decoding import Decoding, no_tokens, with_greedy
from onnxdbg._analysis.numerics.distances import percent
from onnxdbg._analysis.report import Choice, first_departure
from onnxdbg._errors import OnnxDbgError, counted
from onnxdbg._model.values import Array
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure

# An error that is this many times all earlier ones has a cause that begins in its turn.
_SUDDEN = 10


def baseline_fails(turn: int, failure: RunFailure) -> OnnxDbgError:
    return OnnxDbgError(
        f"The baseline cannot go on in turn {turn}: {failure}. For the cause, "
        f"use diagnose(baseline, inputs, generate={turn + 1})."
    )


class Chooser(Protocol):
    def logits(self, chosen: Array) -> Array: ...


class Lockstep:
    """`choices` has the turns that both ran. In the next, the side `failing` raised `failure`."""

    def __init__(
        self,
        baseline: Chooser,
        candidate: Decoding,
        criterion: Criterion,
        turns: int,
        progress: Progress,
    ) -> None:
        self.choices: list[Choice] = []
        self.chosen = no_tokens(candidate.prompt)
        self.failure: RunFailure | None = None
        try:
            for turn in range(turns):
                progress("Generating", turn, turns)
                self.failing = "baseline"
                expected = baseline.logits(self.chosen)
                self.failing = "candidate"
                found = candidate.logits(self.chosen)
                self.choices.append(choice_between(criterion, expected, found))
                self.chosen = with_greedy(self.chosen, expected)
        except RunFailure as failure:
            self.failure = failure

    @property
    def onset(self) -> int | None:
        """A later turn in which the logits suddenly part."""
        before = math.inf
        for turn, choice in enumerate(self.choices):
            if choice.differs and choice.error > _SUDDEN * before:
                return turn
            before = max(before, choice.error) if turn else choice.error
        return None

    @property
    def telling_turn(self) -> int:
        """The one to look at closely."""
        if self.failure is not None:
            return len(self.choices)
        differing = next((turn for turn, one in enumerate(self.choices) if one.differs), None)
        turns = self.onset, first_departure(self.choices), differing, len(self.choices) - 1
        return next(turn for turn in turns if turn is not None)

    @property
    def mean_kl(self) -> float:
        return statistics.fmean([choice.kl for choice in self.choices] or [math.nan])

    def summary(self) -> list[str]:
        choices, lines = self.choices, []
        if self.failure is not None:
            lines.append(f"The {self.failing} cannot go on in turn {len(choices)}.")
        if not choices:
            return lines
        turns = counted(len(choices), "turn")
        if (turn := first_departure(choices)) is None:
            lines.append(f"Both models choose the same tokens in {turns}.")
        else:
            lines.append(f"In turn {turn}, {told(choices[turn], 'the baseline', 'the candidate')}.")
            count = sum(choice.departs for choice in choices)
            lines.append(f"On the baseline's text, they choose otherwise in {count} of {turns}.")
        if (onset := self.onset) is not None:
            before = [choice.error for choice in choices[:onset] if choice.differs]
            lines.append(
                f"The logits differ by {percent(choices[onset].error)} in turn {onset}, and "
                + (f"by at most {percent(max(before))} before." if before else "agree before.")
            )
        worst = max(range(len(choices)), key=lambda turn: choices[turn].kl)
        if choices[worst].kl > 0:
            lines.append(
                f"The KL divergence is {self.mean_kl:.2g} on average, and {choices[worst].kl:.2g} "
                f"at most, in turn {worst}."
            )
        return lines
