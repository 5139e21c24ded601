"""Finds where two runs at different sizes of a dimension diverge, from their shapes."""

from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import Ref

# An axis's size in the first run and in the second.
Track = tuple[int, int]


class TwoSizes:
    """Two runs, in which one dimension has the two sizes in `track`.

    The methods return steps of `first`, which ran to its end.
    """

    def __init__(self, first: Run, second: Run, track: Track) -> None:
        self._first, self._second, self.track = first, second, track

    def rank_changer(self) -> StepRecord | None:
        """The first step whose result has another rank, as when Squeeze meets a size of 1."""
        for step, other in self._pairs():
            for name, value in step.output_values.items():
                if getattr(value, "ndim", 0) != getattr(other.output_values.get(name), "ndim", 0):
                    return step
        return None

    def pinner(self) -> StepRecord | None:
        """The first Reshape that gives the dimension one and the same size in both runs."""
        for step, _ in self._pairs():
            if step.op.is_standard("Reshape") and self.track in self.read(step):
                made = self.made(step)
                if self.track not in made and any((size, size) in made for size in self.track):
                    return step
        return None

    def maker_of_axis(self, output: str, axis: int) -> StepRecord | None:
        """The step that gave an output's axis its size. Later ones only hand that on."""
        step = self._first.producers.get(self._first.outputs[output])
        tracks = self.output_tracks(output)
        if not tracks or step is None:
            return step
        while True:
            other = self._second.by_address.get(step.node.address)
            read = self._tracks(step.inputs, other.inputs if other else {})
            carriers = (step.inputs[name] for name in read if tracks[axis] in read[name])
            earlier = (self._first.producers.get(ref) for ref in carriers if not ref.constant)
            if (before := next(filter(None, earlier), None)) is None:
                return step
            step = before

    def loser(self, last: StepRecord) -> StepRecord | None:
        """The last step up to `last` whose inputs vary with the dimension, but not its outputs."""
        pending, seen = deque([last]), {last}
        while pending:
            step = pending.popleft()
            if _vary(self.made(step)) or step.op.is_standard("Shape", "Size"):
                continue
            if _vary(self.read(step)):
                return step
            earlier = [self._first.producers.get(ref) for ref in step.inputs.values()]
            pending += [one for one in dict.fromkeys(earlier) if one and one not in seen]
            seen.update(filter(None, earlier))
        return None

    def output_tracks(self, output: str) -> list[Track]:
        return self._tracks(self._first.outputs, self._second.outputs).get(output, [])

    def read(self, step: StepRecord) -> list[Track]:
        other = self._second.by_address.get(step.node.address)
        tracks = self._tracks(step.inputs, other.inputs if other else {})
        return [track for each in tracks.values() for track in each]

    def made(self, step: StepRecord) -> list[Track]:
        other = self._second.by_address.get(step.node.address)
        tracks = self._tracks(step.outputs, other.outputs if other else {})
        return [track for each in tracks.values() for track in each]

    def _pairs(self) -> Iterator[tuple[StepRecord, StepRecord]]:
        for step in self._first.steps:
            if other := self._second.by_address.get(step.node.address):
                yield step, other

    @staticmethod
    def _tracks(first: Mapping[str, Ref], second: Mapping[str, Ref]) -> dict[str, list[Track]]:
        """The axis sizes of each tensor with the same rank in both runs. Weights are not read."""
        both = ((name, first[name], second[name]) for name in first if name in second)
        values = ((name, a.get(), b.get()) for name, a, b in both if not a.constant)
        return {
            name: list(zip(a.shape, b.shape, strict=True))
            for name, a, b in values
            if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.ndim == b.ndim
        }


def _vary(tracks: list[Track]) -> bool:
    return any(a != b for a, b in tracks)
