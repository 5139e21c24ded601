"""Finds the two weights of a dynamically quantised LSTM, and their scales."""

from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.drift.products import Slot
from onnxdbg._model.grid import Grid
from onnxdbg._model.values import Array

# Where each weight and its scale lie among the inputs. The zero point follows the scale.
_PLACES = {"input weights": (1, 8), "recurrent weights": (2, 10)}


class Gates(NamedTuple):
    """`was` is the baseline's weight, turned to lie as ours does: [directions, inputs, gates]."""

    role: str
    weight: Slot
    scale: Slot
    zero: Slot
    was: Array

    @property
    def shares_a_scale(self) -> bool:
        return self.scale.array.ndim < 2

    @property
    def real(self) -> Array:
        shape = (-1, 1, 1) if self.shares_a_scale else (len(self.was), 1, -1)
        scale, zero = (s.array.astype(np.float32).reshape(shape) for s in (self.scale, self.zero))
        return Grid(scale, zero, self.weight.array.dtype).real(self.weight.array)


def gates_of(region: Match) -> list[Gates]:
    """Empty unless the region has one such LSTM, in place of one of the baseline's."""
    ours = [step for step in region.steps if step.op.op_type == "DynamicQuantizeLSTM"]
    theirs = [step for step in region.originals if step.op.is_standard("LSTM")]
    if len(ours) != 1 or len(theirs) != 1:
        return []
    found = []
    for role, (weight, scale) in _PLACES.items():
        stored, *grid = (Slot(ours[0], position) for position in (weight, scale, scale + 1))
        was = Slot(theirs[0], weight).array.swapaxes(1, 2)
        if was.shape == stored.array.shape:
            found.append(Gates(role, stored, grid[0], grid[1], was))
    return found
