"""How quantised integers stand for real numbers."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from onnxdbg._model.values import Array


@dataclass(frozen=True)
class Grid:
    """The numbers that a quantised tensor can hold. Both arrays broadcast against it."""

    scale: Array
    zero: Array
    dtype: np.dtype[np.generic]

    def real(self, stored: Array) -> Array:
        return np.asarray((stored.astype(np.float32) - self.zero) * self.scale)

    def stored(self, real: Array) -> Array:
        limits = ml_dtypes.iinfo(self.dtype)
        steps = np.rint(real / self.scale) + self.zero
        return np.asarray(np.clip(steps, limits.min, limits.max)).astype(self.dtype)

    @property
    def span(self) -> tuple[Array, Array]:
        limits = ml_dtypes.iinfo(self.dtype)
        return self.real(np.array(limits.min)), self.real(np.array(limits.max))
