"""Finds the turns in which a runtime hides a fault of float16 by computing in float32."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from onnxdbg._analysis.generation.decoding import Call, all_logits, native_side
from onnxdbg._analysis.generation.prompt import Prompt
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.samples.running import has_float16, loaded
from onnxdbg._analysis.subject import Subject
from onnxdbg._model.values import Value
from onnxdbg._runtimes.failures import RunFailure

# A turn whose error is this many times another's is more than the same rounding again.
STANDS_OUT = 10
_ONE_ROUNDING = float(np.finfo(np.float16).eps)


class Float16Screen:
    """Runs each turn again with every float16 result rounded, as it is node by node.

    Both runs get the same cache, so an error is its own turn's doing.
    """

    def __init__(self, prompt: Prompt, rounded: Call | None) -> None:
        self._prompt, self._rounded = prompt, rounded
        self._errors: list[float] = []

    def watch(self, feeds: Mapping[str, Value], outputs: Mapping[str, Value]) -> None:
        """Takes the next turn, and what the untouched model gave in it."""
        if self._rounded is None:
            return
        try:
            sides = self._news(feeds, self._rounded(feeds)), self._news(feeds, outputs)
        except RunFailure:
            self._errors.append(math.inf)
        else:
            self._errors.append(max(map(relative_error, *sides)))

    @property
    def suspects(self) -> list[int]:
        """The turns that rounding changes far more than others, and about as much as any."""
        usual = max(min(self._errors, default=0.0), _ONE_ROUNDING)
        worst = min(max(self._errors, default=0.0), 1.0)
        return [
            turn
            for turn, error in enumerate(self._errors)
            if error > STANDS_OUT * usual and STANDS_OUT * error >= worst
        ]

    def _news(self, feeds: Mapping[str, Value], outputs: Mapping[str, Value]) -> Iterator[Value]:
        """The logits, and what the turn adds to each cache, which the past would drown out."""
        yield all_logits(self._prompt, outputs)[:, -1]
        for cache in self._prompt.decoder.caches:
            present = outputs[cache.present]
            start, end = (cache.length_of(one) or 0 for one in (feeds[cache.past], present))
            grown = range(start, end)
            yield np.take(np.asarray(present), grown, cache.axis) if grown else present


@contextmanager
def float16_screen(
    subject: Subject, prompt: Prompt, prefer_against: bool = True
) -> Iterator[Float16Screen]:
    """It runs nothing for a model without float16, or one that runs node by node anyway."""
    native = native_side(subject, prefer_against)
    if native is None or not has_float16(subject.model):
        yield Float16Screen(prompt, None)
        return
    names = {name: name for name in subject.model.graph.outputs}
    with loaded(replace(subject, runtime=native), names) as rounded:
        yield Float16Screen(prompt, rounded)
