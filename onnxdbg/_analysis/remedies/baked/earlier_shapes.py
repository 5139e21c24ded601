"""Recognises a Reshape that gives back sizes that an earlier value had.

Code such as `x.flatten(2)` ... `.view(b, c, h, w)` fixes several entries of one shape. The data's
size alone cannot say how it divides among them, but the earlier value can.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.explain.provenance import Provenance
from onnxdbg._analysis.remedies.baked.patches import SizeOf
from onnxdbg._analysis.remedies.baked.reshapes import Reshaping, Shape, spans, with_ones_joined
from onnxdbg._engine.frames import Position
from onnxdbg._model.dimensions import OpenInputs, Sizes
from onnxdbg._model.values import Ref

Restored = dict[int, tuple[SizeOf, int]]


class EarlierShapes:
    """Compares the values of `export` with those of a run at other sizes, which it is shown."""

    def __init__(self, export: Run, inputs: OpenInputs, exported: Sizes) -> None:
        self._provenance, self._shape_then = Provenance(export), cache(shape_of)
        self._open = {axis for one in (*inputs.dimensions, *exported) for axis in one.places}
        self._now: dict[str, Shape] = {}

    def see(self, values: Mapping[str, Ref]) -> None:
        self._now |= {name: shape_of(ref) for name, ref in values.items()}

    def restored(
        self, at: Position, then: Reshaping, result: Shape, now: Reshaping, joins_ones: bool
    ) -> Restored:
        """The entries of the Reshape at `at` that repeat earlier sizes, and their sizes now."""
        found: Restored = {}
        same_form = (len(then.data), len(result)) == (len(now.data), len(now.target))
        if not (same_form and all(then.data)):
            return found
        joined = joins_ones and with_ones_joined(then.data, result, now.data)
        for axes, entries in joined or spans(then.data, result):
            fixed = [n for n in entries if now.target[n] == then.target[n] > 0]
            total = math.prod(now.data[n] for n in axes)
            if len(fixed) < 2 or total == math.prod(then.data[n] for n in axes):
                continue
            matches = [
                {n: one for n, one in match.items() if n in fixed}
                for match in self._matches(at, entries, result, total)
            ]
            most = max(map(len, matches), default=0)
            best = [match for match in matches if len(match) == most]
            answers = {tuple((n, size) for n, (_, size) in match.items()) for match in best}
            if most > 1 and len(answers) == 1:
                found |= best[0]
        return found

    def _matches(
        self, at: Position, entries: tuple[int, ...], result: Shape, total: int
    ) -> Iterator[Restored]:
        """For each run of axes that had the entries' sizes and holds `total` now, its open ones."""
        wanted = tuple(result[n] for n in entries)
        for name, ref in at.visible().items():
            then, now = self._shape_then(ref), self._now.get(name, ())
            for start in range(len(then)) if len(then) == len(now) else ():
                span = slice(start, start + len(wanted))
                if then[span] == wanted and math.prod(now[span]) == total:
                    yield {
                        entry: (SizeOf(name, axis), now[axis])
                        for axis, entry in enumerate(entries, start)
                        if then[axis] != now[axis] or self._is_open(name, ref, axis)
                    }

    def _is_open(self, name: str, ref: Ref, axis: int) -> bool:
        origin = self._provenance.follow(name, ref, axis)
        return origin is not None and origin.axis in self._open


def shape_of(ref: Ref) -> tuple[int, ...]:
    """The shape of a computed tensor. Empty for a constant, whose shape never changes."""
    return value.shape if not ref.constant and isinstance(value := ref.get(), np.ndarray) else ()
