"""Runs the model as its user does."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any, NamedTuple

from onnxdbg._model import operators
from onnxdbg._model.values import Ref, Value, identical
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.saved_graph import Lookup, SavedFile, SavedGraph, place_to_save

# One repeat is always made. A quick model gets more, since a race does not show in every run.
_MOST_REPEATS, _SECONDS_FOR_REPEATS = 8, 0.03


class Untouched(NamedTuple):
    """The outputs of the model as the user runs it.

    For a random model, `rewrites` has what the optimiser's nodes give on the recorded values.
    `later` is what more runs of the same session gave, or raised.
    """

    outputs: list[Value]
    rewrites: SavedGraph | None = None
    later: Sequence[list[Value] | RunFailure] = ()


RunUntouched = Callable[[Runner, Mapping[str, Ref]], Untouched]


def run_untouched(
    runner: Runner, inputs: Mapping[str, Ref], *, recorded: Future[Lookup]
) -> Untouched:
    def once(**saving: Any) -> Untouched:
        return Untouched(runner.run_model(inputs, **saving))

    return _with_rewrites_if_due(runner, once, recorded)


def run_untouched_repeatedly(
    runner: Runner, inputs: Mapping[str, Ref], *, recorded: Future[Lookup]
) -> Untouched:
    def repeatedly(**saving: Any) -> Untouched:
        with closing(runner.run_repeatedly(inputs, **saving)) as runs:
            first, later = next(runs), list[list[Value] | RunFailure]()
            end = time.monotonic() + _SECONDS_FOR_REPEATS
            try:
                while not later or (len(later) < _MOST_REPEATS and time.monotonic() < end):
                    again = next(runs)
                    later.append(first if all(map(identical, first, again)) else again)
            except RunFailure as failure:
                later.append(failure)
        return Untouched(first, later=later)

    return _with_rewrites_if_due(runner, repeatedly, recorded)


def _with_rewrites_if_due(
    runner: Runner, run: Callable[..., Untouched], recorded: Future[Lookup]
) -> Untouched:
    """`recorded` gives the values of the node-by-node run, which may still be under way."""
    # The outputs of a random model prove nothing, so its regions are needed in any case.
    random = any(op.op_type in operators.RANDOM_OPS for op in runner.model.graph.ops)
    if random and len(runner.levels) > 1:
        with suppress(RunFailure), place_to_save() as path:
            untouched = run(save_to=path)
            with suppress(RunFailure):
                saved = SavedFile(runner, path)
                return untouched._replace(rewrites=saved.run_rewrites(recorded.result()))
            return untouched
    return run()
