"""The filters that weigh neighbours by their distance from a sampling point."""

import numpy as np

from onnxdbg._model.values import Array


def linear_weights(distance: Array) -> Array:
    weights: Array = np.maximum(0, 1 - np.abs(distance))
    return weights


def cubic_weights(distance: Array, a: float = -0.75) -> Array:
    """Keys' cubic convolution kernel."""
    d = np.abs(distance)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) * (d - 2)
    return np.where(d >= 2, 0, np.where(d > 1, far, near))


def working_type(x: Array) -> type[np.floating]:
    """float32, unless that cannot hold the values of this tensor's type."""
    return np.float64 if x.dtype.itemsize >= 4 and x.dtype != np.float32 else np.float32
