"""Finds channels whose error the overall norm hides, because other channels are far larger."""

import math
from typing import NamedTuple

import numpy as np

from onnxdbg._model.values import Value, is_float

# A channel is hidden if its own error is this many times that of the whole, and not negligible.
_TIMES, _NOTABLE = 10, 0.02
# The fewest elements that a channel needs. A few may all be small by chance, and more channels make
# that likelier.
_FEWEST, _FEWEST_OF_MANY, _MANY = 4, 8, 16
# A channel below this share of the largest is effectively 0, like a softmax's tail.
_FAINT = 1e-5


class Hidden(NamedTuple):
    """Channels with a hidden error. `weighed` is the tensor's error if all channels count alike."""

    axis: int
    channels: tuple[int, ...]
    error: float
    weighed: float
    all_zero: bool

    @property
    def place(self) -> str:
        first, last, count = self.channels[0], self.channels[-1], len(self.channels)
        if count == 1:
            return f"channel {first} on axis {self.axis}"
        if last - first + 1 == count:
            return f"channels {first} to {last} on axis {self.axis}"
        return f"{count:,} channels on axis {self.axis}, from {first} on"


def hidden_channels(ours: Value, theirs: Value, whole: float) -> Hidden | None:
    """Finds the hidden channels, if any. `whole` is the relative error of the entire tensor."""
    if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
        return None
    if ours.shape != theirs.shape or not is_float(theirs.dtype) or not 0 < whole < 1 / _TIMES:
        return None
    found = []
    with np.errstate(all="ignore"):
        y = theirs.astype(np.float64)
        gaps, sizes = np.square(ours.astype(np.float64) - y), np.square(y)
        for axis, count in enumerate(y.shape):
            if count < 2 or y.size // count < (_FEWEST_OF_MANY if count > _MANY else _FEWEST):
                continue
            if y.min() >= 0 and np.allclose(y.sum(axis), 1, atol=1e-2):
                continue  # an unlikely class is small because it does not matter
            others = tuple(n for n in range(y.ndim) if n != axis)
            gap, size = gaps.sum(others), sizes.sum(others)
            errors = np.where(size > _FAINT**2 * size.max(), np.sqrt(gap / size), 0)
            if not (lost := errors > max(_TIMES * whole, _NOTABLE)).any():
                continue
            # A channel that a Relu has almost entirely zeroed has no meaningful scale.
            filled = np.count_nonzero(y, others)
            errors[2 * filled <= filled.max()] = 0
            if (channels := np.flatnonzero(lost & (errors > 0))).size:
                error = math.sqrt(np.mean(np.square(errors[channels])))
                weighed = math.sqrt(np.mean(np.square(np.minimum(errors, 1))))
                zero = not ours.take(channels, axis).any()
                found.append(Hidden(axis, tuple(map(int, channels)), error, weighed, zero))
    worst = max(found, key=lambda one: one.weighed, default=None)
    return worst if worst and worst.weighed > 2 * whole else None
