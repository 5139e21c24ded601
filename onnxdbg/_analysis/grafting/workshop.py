"""Builds mixtures of the two models, and knows which pieces go together and what each costs."""

import math
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

import onnx

from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.quantised import QUANTISERS, is_quantised
from onnxdbg._analysis.drift.advice import is_narrower, until_it_fits
from onnxdbg._analysis.drift.conversion import Conversion
from onnxdbg._analysis.drift.examination import Examination
from onnxdbg._analysis.drift.products import is_product
from onnxdbg._analysis.grafting.graft import grafted, with_only_converted
from onnxdbg._analysis.grafting.pieces import Piece, Pieces
from onnxdbg._analysis.grafting.stock import Stock
from onnxdbg._engine.step import StepRecord
from onnxdbg._engine.sums import multiply_adds
from onnxdbg._model import operators
from onnxdbg._model.values import tensors_in

# A product whose quantiser is gone keeps its small weights, but computes in float.
_BESIDE_A_PRODUCT = 0.15
_ANY_PIECE = 0.02
# Up to these sizes a trial takes so little time that many can be made.
_SMALL_BYTES, _SMALL_WORK, _WORK_OF_A_RUN = 1 << 22, 2e8, 2e6


class Workshop:
    def __init__(self, conversion: Conversion, seen: Examination) -> None:
        self.conversion, self.both = conversion, seen.both
        self.pieces = Pieces(seen.both, seen.matches, conversion.input_names)

    @cached_property
    def stock(self) -> Stock:
        return Stock(self.conversion.baseline.model, self.conversion.candidate.model)

    @cached_property
    def is_small(self) -> bool:
        return self.is_small_for(len(self.conversion.yardstick.samples))

    def is_small_for(self, runs: int) -> bool:
        """Whether a trial of that many runs takes next to no time."""
        work = _WORK_OF_A_RUN + sum(map(multiply_adds, self.both.baseline.steps))
        light = self.conversion.baseline.model.weight_bytes < _SMALL_BYTES
        return light and work * runs < _SMALL_WORK

    def built(self, restored: Collection[Piece]) -> onnx.ModelProto:
        return grafted(self.stock, self.pieces, restored)

    def running(self, proto: onnx.ModelProto) -> Conversion:
        return self.conversion.with_candidate(self.stock.model(proto))

    def only(self, converted: Collection[Piece]) -> Conversion:
        """The baseline with the errors of these pieces alone."""
        return self.running(with_only_converted(self.stock, self.pieces, converted))

    def cause(self, regions: Collection[Match]) -> frozenset[Piece]:
        """The regions' pieces, with those that would lose the same again if these were restored."""
        found = set(self.pieces.holding(regions))
        for region in filter(is_narrower, regions):
            if steps := set(until_it_fits(self.both.baseline, region)):
                found |= {p for p in self.pieces.all if steps.intersection(p.originals)}
        for piece in list(found):
            found |= self._following(piece, _repeats)
            if not piece.ours.grid and not piece.ours.is_like(piece.theirs):
                found |= {source for source in piece.sources if _only_casts(source)}
        return frozenset(found)

    def move(self, regions: Collection[Match]) -> frozenset[Piece]:
        """The cause, and what must be restored with it for its result to stay in float.

        onnxruntime would also quantise a float weight again, if it lay between two quantisers.
        """
        found = set(cause := self.cause(regions))
        for piece in cause:
            readers = self.pieces.readers[piece]
            if piece.ours.grid:
                found.update(readers)
            elif any(map(is_product, piece.steps)):
                for quantiser in filter(_only_quantises, readers):
                    found |= {quantiser, *self._following(quantiser, _repeats)}
        return frozenset(found)

    def costs(self) -> dict[Piece, float]:
        """Half for a piece's share of the weights, and half for its share of the arithmetic."""
        baseline, pieces = self.both.baseline, self.pieces.all
        sizes = _shares({piece: _weight_bytes(baseline, piece.originals) for piece in pieces})
        work = _shares({piece: sum(map(multiply_adds, piece.originals)) for piece in pieces})
        costs = {}
        for piece in pieces:
            beside = [*piece.sources, *self.pieces.readers[piece]] if _only_quantises(piece) else []
            slowed = _BESIDE_A_PRODUCT * sum(work.get(other, 0.0) for other in beside)
            costs[piece] = (sizes[piece] + work[piece] + slowed) / 2 + _ANY_PIECE / len(pieces)
        return costs

    def _following(self, first: Piece, holds: Callable[[Piece, Piece], bool]) -> set[Piece]:
        found, pending = set[Piece](), [first]
        while pending:
            readers = self.pieces.readers[pending.pop()]
            new = [reader for reader in readers if reader not in found and holds(first, reader)]
            found.update(new)
            pending += new
        return found


def _repeats(first: Piece, piece: Piece) -> bool:
    """Whether it only moves the first piece's values about, or stores them in the same way."""
    if _only_casts(piece):
        return True
    if not (scales := _scales(first)):
        return False
    moves = all(step.op.op_type in operators.EXACT - {"Concat"} for step in piece.originals)
    return moves and _scales(piece) <= scales


def _scales(piece: Piece) -> set[bytes]:
    """Of the grid on which it leaves its result."""
    if piece.ours.grid:
        return {piece.ours.grid.scale.tobytes()}
    quantisers = (step for step in piece.steps if step.op.op_type == "QuantizeLinear")
    return {t.tobytes() for s in quantisers for t in tensors_in(s.inputs[s.op.inputs[1]].get())}


def _only_casts(piece: Piece) -> bool:
    casts = all(step.op.op_type == "Cast" for step in piece.steps)
    return bool(piece.steps) and casts and not piece.originals


def _only_quantises(piece: Piece) -> bool:
    return bool(piece.steps) and all(step.op.op_type in QUANTISERS for step in piece.steps)


def is_converted(piece: Piece) -> bool:
    """Whether restoring it can change anything, as far as one sample shows."""
    differs = piece.match is not None and piece.match.unspoilt.error > 0
    return differs or any(map(is_quantised, piece.steps)) or not piece.ours.is_like(piece.theirs)


def _weight_bytes(flow: Flow, steps: Iterable[StepRecord]) -> int:
    constants = {ref for step in steps for ref in step.inputs.values() if ref not in flow.varying}
    return sum(tensor.nbytes for ref in constants for tensor in tensors_in(ref.get()))


def _shares(amounts: dict[Piece, int]) -> dict[Piece, float]:
    total = math.fsum(amounts.values()) or 1
    return {piece: amount / total for piece, amount in amounts.items()}
