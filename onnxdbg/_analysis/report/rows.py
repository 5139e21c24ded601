"""Both sides of one value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from onnxdbg._analysis.compare import State
from onnxdbg._analysis.numerics.distances import UNKNOWN, Distance, distance
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value


@dataclass(eq=False)
class Row:
    """One value of one step. Figures are computed when they are first asked for."""

    node: NodeRecord
    name: str
    verdict: State
    reason: str
    # Both sides' results on identical inputs.
    ours: Ref
    theirs: Ref | None
    # Both sides' results when each runs on its own earlier results, which a runtime does node by
    # node and so without its optimiser. Getting theirs may take another run.
    our_end_to_end: Ref
    find_theirs: Callable[[NodeRecord, str], Ref | None]
    # Leaves out of the figures what does not count, such as padding.
    counted: Callable[[Value], Value] | None = None
    # What made `ours` and `theirs`, where that is not the report's two sides.
    sides: tuple[str, str] | None = None
    # Of a model's output: each side's result from the untouched model, if it ran that.
    whole: tuple[Ref | None, Ref | None] = (None, None)
    # Whether errors are relative to `theirs`, as to a baseline. Otherwise they are to `ours`.
    against_baseline: bool = False

    @classmethod
    def between(
        cls, sides: tuple[str, str], node: NodeRecord, name: str, ours: Ref, theirs: Ref
    ) -> Self:
        """Two differing results that a finding measured, beside the report's own comparison."""
        return cls(node, name, "differ", "", ours, theirs, ours, lambda *_: theirs, sides=sides)

    def their_end_to_end(self) -> Ref | None:
        return self.find_theirs(self.node, self.name)

    @cached_property
    def own(self) -> Distance:
        return self._distance(self.ours, self.theirs)

    @cached_property
    def accumulated(self) -> Distance:
        return self._distance(self.our_end_to_end, self.their_end_to_end())

    def as_shipped(self) -> tuple[Ref, Ref] | None:
        """Both sides of an output, as the user gets it. None if no side ran the untouched model.

        A side that cannot run a whole model has no result but its accumulated one.
        """
        ours, theirs = self.whole
        if ours is None and theirs is None:
            return None
        theirs = theirs or self.their_end_to_end()
        return (ours or self.our_end_to_end, theirs) if theirs else None

    @cached_property
    def shipped(self) -> Distance:
        return self._distance(*pair) if (pair := self.as_shipped()) else UNKNOWN

    def _distance(self, ours: Ref, theirs: Ref | None) -> Distance:
        if theirs is None:
            return UNKNOWN
        values = (theirs.get(), ours.get()) if self.against_baseline else (ours.get(), theirs.get())
        return distance(*(map(self.counted, values) if self.counted else values))
