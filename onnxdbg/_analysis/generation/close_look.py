"""Runs one turn and one pass node by node, and finds the first node at which they part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Run, Verdict, compare
from onnxdbg._analysis.compare.region import behind
from onnxdbg._analysis.generation.choices import gap
from onnxdbg._analysis.generation.decoding import as_refs
from onnxdbg._analysis.generation.one_pass import InOnePass, Window, takes_one_scale
from onnxdbg._analysis.generation.prompt import Feeds
from onnxdbg._analysis.generation.screen import Screen
from onnxdbg._analysis.generation.storage import rounding_store
from onnxdbg._analysis.numerics.gaps import Difference
from onnxdbg._engine.execution import Execution, Leaves
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.decoder import Cache
from onnxdbg._model.graph import Graph
from onnxdbg._model.values import Array, Value, frozen
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure


class WrongOutput(NamedTuple):
    name: str
    expected: Array
    difference: Difference


@dataclass(frozen=True)
class Parting:
    """`verdict` is on the first region of `run` that differs, and that reaches the `output`.

    `sees_later` is for turn 0: whether that region's result changes with the tokens that follow.
    """

    turn: int
    run: Run
    one_pass: InOnePass
    verdict: Verdict
    output: WrongOutput
    sees_later: bool


class CloseLook:
    """A turn gets the cache that a pass makes, so that nothing has accumulated in it.

    If each turn then gives the pass's logits and the pass's cache, so does the whole generation.
    """

    def __init__(self, screen: Screen, graph: Graph, leaves: Leaves, progress: Progress) -> None:
        self._screen, self._graph, self._leaves, self._progress = screen, graph, leaves, progress
        self._prompt, self._decoder = screen.prompt, screen.prompt.decoder
        self._latest: tuple[int, Run] | None = None
        # A dynamic quantiser of a turn that was looked at.
        self.rescaler: StepRecord | None = None
        # A node that stores the cache in lower precision, which is all that a region differs by.
        self.store: StepRecord | None = None

    def first_parting(self) -> Parting | None:
        """Raises what stops a run. The worst turn tells whether there is more than rounding."""
        choices, suspects = self._screen.choices, self._screen.suspects
        worst = max(suspects, key=lambda turn: choices[turn].error)
        if parting := self._at(worst):
            return self._earliest(parting, [turn for turn in suspects if turn < worst])
        # Then the cache that came in was wrong already, or the worst turn has no later tokens.
        clean = range(suspects[0])[-1:] if worst < self._screen.last or suspects[0] else [0]
        return next(filter(None, map(self._at, clean)), None)

    def _earliest(self, known: Parting, earlier: Sequence[int]) -> Parting:
        """The first suspect is the answer, unless rounding alone made it one."""
        place = 0
        while earlier:
            if parting := self._at(earlier[place]):
                known, earlier = parting, earlier[:place]
            else:
                earlier = earlier[place + 1 :]
            place = len(earlier) // 2
        return known

    def _at(self, turn: int) -> Parting | None:
        screen, decoder = self._screen, self._decoder
        through = turn if screen.last_only and turn else screen.last
        whole, window = (
            self._pass(through),
            Window(*self._prompt.span(turn), self._prompt.span(through)[1]),
        )
        run = self._run(self._with_clean_cache(turn, whole, window), f"Running turn {turn}")
        one_pass = InOnePass(whole, run, window, [decoder.ids, *(c.past for c in decoder.caches)])
        self.rescaler = next(filter(takes_one_scale, run.steps), None)
        if (output := self._wrong_output(run, one_pass, turn)) is None:
            return None
        verdicts = compare(run, one_pass, screen.criterion, self._progress)
        maker = run.producers[run.outputs[output.name]]
        reaching = behind([maker], lambda _, ref: run.producers.get(ref))
        on_the_way = (verdicts[step.node.address] for step in run.steps if step in reaching)
        for verdict in (one for one in on_the_way if one.differences):
            stores = (rounding_store(run, verdict, cache) for cache in decoder.caches)
            if not (screen.criterion.is_automatic and (store := next(filter(None, stores), None))):
                sees_later = not turn and self._sees_later(run, one_pass, window, verdict)
                return Parting(turn, run, one_pass, verdict, output, sees_later)
            self.store = self.store or store
        return None

    def _sees_later(self, run: Run, one_pass: InOnePass, window: Window, verdict: Verdict) -> bool:
        """Runs a pass of the same length, with other tokens after the prompt."""
        screen = self._screen
        feeds = screen.pass_through(screen.last, np.abs(screen.chosen - 1))
        other = self._run(feeds, "Running one pass over another text")
        sides = one_pass, InOnePass(other, run, window, [self._decoder.ids])
        step = run.by_address[verdict.suspects[-1].node.address]
        shares = ([side.share(step, name) for side in sides] for name in verdict.differences)
        return any(gap(screen.criterion, *pair) for pair in shares)

    def _wrong_output(self, run: Run, one_pass: InOnePass, turn: int) -> WrongOutput | None:
        growing = [one.present for one in self._decoder.caches if not one.is_made_once]
        for name in (self._decoder.logits, *growing):
            ref = run.outputs[name]
            if (maker := run.producers.get(ref)) is None:
                continue
            inner = next(inner for inner, made in maker.outputs.items() if made is ref)
            if (expected := one_pass.share(maker, inner)) is None:
                continue
            # What a prompt's padding gets is of no account.
            prompt = turn == 0 and name == self._decoder.logits and expected.ndim == 3
            part = np.s_[:, -1] if prompt else np.s_[...]
            if found := gap(self._screen.criterion, np.asarray(ref.get())[part], expected[part]):
                return WrongOutput(name, expected, found)
            if prompt:
                break
        return None

    def _with_clean_cache(self, turn: int, whole: Run, window: Window) -> Feeds:
        """A cache of another shape than a pass gives is kept, since that is its fault."""
        feeds, shorter = dict(self._screen.inputs_of(turn)), None
        for cache in self._decoder.caches if turn else ():
            clean = self._beginning(cache, whole.outputs[cache.present].get(), window)
            if clean is None:
                shorter = shorter or self._run(
                    self._screen.pass_through(turn - 1), "Running a pass"
                )
                clean = shorter.outputs[cache.present].get()
            if getattr(clean, "shape", ()) == getattr(feeds[cache.past], "shape", None):
                feeds[cache.past] = clean
        return feeds

    def _beginning(self, cache: Cache, present: Value, window: Window) -> Value:
        """None for a window, a buffer or a state."""
        if cache.is_made_once:
            return present
        if cache.length_of(present) != self._prompt.held + window.length:
            return None
        return frozen(
            np.take(np.asarray(present), range(self._prompt.held + window.start), cache.axis)
        )

    def _pass(self, through: int) -> Run:
        if self._latest is None or self._latest[0] != through:
            feeds = self._screen.pass_through(through)
            self._latest = through, self._run(feeds, "Running one pass over the whole text")
        return self._latest[1]

    def _run(self, feeds: Feeds, stage: str) -> Run:
        execution = Execution(self._graph, as_refs(feeds), self._leaves)
        execution.run(self._progress, stage)
        if execution.error is not None:
            raise RunFailure(self._leaves.name, str(execution.error))
        return Run(execution)
