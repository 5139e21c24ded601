"""Decodes with the cache, and holds each turn against one pass over the whole text."""

from collections.abc import Iterator

from onnxdbg._analysis.compare import Criterion
from onnxdbg._analysis.generation.choices import choice_between
from onnxdbg._analysis.generation.decoding import (
    Call,
    Decoding,
    Watch,
    all_logits,
    no_tokens,
    with_greedy,
)
from onnxdbg._analysis.generation.prompt import Feeds, Prompt
from onnxdbg._analysis.report import Choice
from onnxdbg._analysis.samples.spool import Spool
from onnxdbg._model.values import Array
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure


class Screen:
    """`choices` has the turns that ran. The next raised `failure`, if there is one."""

    def __init__(
        self,
        prompt: Prompt,
        call: Call,
        criterion: Criterion,
        turns: int,
        progress: Progress,
        watch: Watch | None = None,
    ) -> None:
        self.prompt, self.criterion = prompt, criterion
        self.chosen, self._decoding = no_tokens(prompt), Decoding(prompt, call, watch)
        self.failure: RunFailure | None = None
        self.failure_of_pass: RunFailure | None = None
        # Whether a pass gives the logits of its last token only.
        self.last_only = False
        logits = Spool[Array]()
        try:
            for turn in range(turns):
                progress("Generating", turn, turns)
                logits.append(latest := self._decoding.logits(self.chosen))
                self.chosen = with_greedy(self.chosen, latest)
        except RunFailure as failure:
            self.failure = failure
        self.choices = [Choice((None, tokens)) for tokens in self.chosen.T.tolist()]
        decoder = prompt.decoder
        self.has_pass = bool(decoder.caches and logits and len(logits) > 1)
        self.has_pass &= decoder.fixed_length(decoder.ids) is None
        try:
            for turn, choice in self._against_one_pass(logits) if self.has_pass else ():
                self.choices[turn] = choice
        except RunFailure as failure:
            self.failure_of_pass = failure

    @property
    def last(self) -> int:
        """The last turn that ran."""
        return len(self.choices) - 1

    @property
    def suspects(self) -> list[int]:
        return [turn for turn, choice in enumerate(self.choices) if choice.differs]

    def inputs_of(self, turn: int) -> Feeds:
        return self._decoding.inputs_of(turn, self.chosen)

    def pass_through(self, turn: int, chosen: Array | None = None) -> Feeds:
        """The inputs that read at once all the text up to that turn's, or else other tokens."""
        chosen = self.chosen if chosen is None else chosen
        return self.prompt.feeds(chosen, 0, self.prompt.span(turn)[1], {})

    def _against_one_pass(self, logits: Spool[Array]) -> Iterator[tuple[int, Choice]]:
        def read(turn: int) -> Array:
            return all_logits(self.prompt, self._decoding.call(self.pass_through(turn)))

        def choice(turn: int, expected: Array) -> tuple[int, Choice]:
            return turn, choice_between(self.criterion, expected, logits[turn])

        whole = read(self.last)
        self.last_only = whole.shape[1] < self.prompt.span(self.last)[1]
        yield (last := choice(self.last, whole[:, -1]))
        for turn in range(self.last):
            if not self.last_only:
                yield choice(turn, whole[:, self.prompt.span(turn)[1] - 1])
            elif last[1].differs:
                yield choice(turn, read(turn)[:, -1])
