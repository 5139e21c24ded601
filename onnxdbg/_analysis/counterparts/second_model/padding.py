"""Keeps the padding of a batch out of the figures."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from onnxdbg._model.values import (
    Array,
    Value,
)


@dataclass(frozen=True)
class Padding:
    mask: Array | None = None

    def spread_mask(self, shape: tuple[int, ...]) -> Array | None:
        """The mask on the first axes of `shape` that have its sizes, apart or merged into one."""
        if self.mask is None:
            return None
        for mask in (self.mask, self.mask.T, self.mask.ravel()):
            for axes in combinations(range(len(shape)), mask.ndim):
                if axes[0] == 0 and tuple(shape[axis] for axis in axes) == mask.shape:
                    return mask.reshape([n if axis in axes else 1 for axis, n in enumerate(shape)])
        return None

    def zeroed(self, value: Value) -> Value:
        """With zeros for padding, so that each element keeps its place."""
        if isinstance(value, list):
            return [self.zeroed(element) for element in value]
        if not isinstance(value, np.ndarray) or value.dtype.kind == "O":
            return value
        keep = self.spread_mask(value.shape)
        return value if keep is None else np.where(keep, value, np.zeros((), value.dtype))
