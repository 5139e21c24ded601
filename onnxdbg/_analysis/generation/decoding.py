"""Greedy decoding with the whole model, which keeps nothing of a turn but its cache."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnxdbg._analysis.generation.prompt import Feeds, Prompt
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.step import Values
from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model.decoder import Decoder
from onnxdbg._model.inputs import Inputs
from onnxdbg._model.values import Array, Ref, Value, describe, holds
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.failures import Interrupted, RunFailure, Unsupported

Call: TypeAlias = Callable[[Mapping[str, Value]], Mapping[str, Value]]
# Is told the inputs and the outputs of each turn that gives a token.
Watch: TypeAlias = Callable[[Mapping[str, Value], Mapping[str, Value]], None]


class NotFinite(RunFailure):
    """No token can be chosen, or the cache is spoilt."""


def prompt_of(subject: Subject) -> Prompt:
    return Prompt(Decoder(subject.model.graph), Values(subject.inputs.values))


def as_refs(feeds: Mapping[str, Value]) -> dict[str, Ref]:
    return {name: Ref(value) for name, value in feeds.items()}


def fed(subject: Subject, feeds: Mapping[str, Value]) -> Subject:
    """One run on inputs that a generation has made."""
    return replace(subject, inputs=Inputs(as_refs(feeds)), turns=0, probes=False, is_fed=True)


def native_side(subject: Subject, prefer_against: bool) -> RuntimeRecord | None:
    """The runtime that runs the model whole."""
    sides = (subject.against if prefer_against else None, subject.runtime)
    return next((side for side in sides if side and side.runs_models), None)


@contextmanager
def untouched(subject: Subject, prefer_against: bool = True) -> Iterator[Call]:
    """The model as its user runs it, loaded once. What no runtime loads runs node by node."""
    graph, native = subject.model.graph, native_side(subject, prefer_against)
    with ExitStack() as stack:
        kernels, whole = stack.enter_context(closing(subject.kernels())), None
        if native is not None:
            runner = stack.enter_context(closing(native.open(subject.model, subject.resources)))
            whole = stack.enter_context(runner.loaded(runner.levels[-1]))

        def call(feeds: Mapping[str, Value]) -> Mapping[str, Value]:
            nonlocal whole
            if subject.resources.interrupt.is_set():
                raise Interrupted
            if whole is not None:
                try:
                    return dict(zip(graph.outputs, whole(as_refs(feeds)), strict=True))
                except Unsupported:
                    whole = None
            (execution := Execution(graph, as_refs(feeds), kernels)).run()
            if execution.error is not None:
                raise RunFailure(kernels.name, str(execution.error))
            return dict(Values(execution.outputs))

        yield call


class Decoding:
    """One model on its own cache. `chosen` has the tokens after the prompt, by row."""

    def __init__(self, prompt: Prompt, call: Call, watch: Watch | None = None) -> None:
        self.prompt, self.call, self._watch = prompt, call, watch
        self._turn = 0
        self._cache: Feeds = {}
        self._latest = 0, prompt.first

    def logits(self, chosen: Array) -> Array:
        """Runs the next turn, and gives each row's logits for the token after it."""
        self._latest = self._turn, self._feeds(chosen)
        outputs = self.call(self._latest[1])
        self._turn, self._cache = self._turn + 1, self.prompt.handed_on(outputs, self._cache)
        logits = all_logits(self.prompt, outputs)[:, -1].copy()
        if not (logits < np.inf).all() or holds(np.isnan, as_refs(self._cache).values()):
            raise NotFinite("", "the logits or the cache hold NaN or Inf")
        if self._watch is not None:
            self._watch(self._latest[1], outputs)
        return logits

    def inputs_of(self, turn: int, chosen: Array) -> Feeds:
        """An earlier turn is reached by decoding again."""
        if turn == self._latest[0]:
            return self._latest[1]
        again = Decoding(self.prompt, self.call)
        for _ in range(turn):
            again.logits(chosen)
        return again._feeds(chosen)

    def _feeds(self, chosen: Array) -> Feeds:
        return self.prompt.feeds(chosen, *self.prompt.span(self._turn), self._cache)


def all_logits(prompt: Prompt, outputs: Mapping[str, Value]) -> Array:
    """As [batch, tokens, vocabulary]. Some models give only the last token's."""
    name, rows = prompt.decoder.logits, len(prompt.ids)
    logits = outputs[name]
    if not (isinstance(logits, np.ndarray) and logits.size and logits.ndim in (2, 3)) or (
        logits.size // logits.shape[-1] % rows
    ):
        raise OnnxDbgError(
            f"generate takes the output {quoted(name)} for logits of [batch, tokens, vocabulary], "
            f"but it is {describe(logits)}."
        )
    return logits.reshape(rows, -1, logits.shape[-1])


def no_tokens(prompt: Prompt) -> Array:
    return np.empty((len(prompt.ids), 0), np.int64)


def with_greedy(chosen: Array, logits: Array) -> Array:
    return np.concatenate([chosen, logits.argmax(-1)[:, None]], 1)
