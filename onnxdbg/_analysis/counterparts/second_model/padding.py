"""Keeps the padding of a batch out of the figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._model.values import (
    Array,
    Ref,
    Value,
    describe,
)


def read_mask(mask: Any, inputs: Mapping[str, Ref]) -> Array | None:
    """True where there is data."""
    if mask is None:
        return None
    if isinstance(mask, str):
        if mask not in inputs:
            hint = suggestion(mask, inputs)
            raise OnnxDbgError(f"The mask {quoted(mask)} is not an input of the baseline.{hint}")
        mask = inputs[mask].get()
    try:
        array = np.asarray(mask)
    except (TypeError, ValueError) as error:
        raise OnnxDbgError(f"The mask cannot be made an array: {error}") from error
    if array.dtype.kind in "OUS" or not array.ndim or not np.isin(array, (0, 1)).all():
        raise OnnxDbgError(
            "The mask is an array, or the name of an input, with 1 for data and 0 for padding. "
            f"This one is {describe(array)}, and is not that."
        )
    if not array.any():
        raise OnnxDbgError("The mask is 0 everywhere, which leaves nothing to compare.")
    return array.astype(bool)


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
