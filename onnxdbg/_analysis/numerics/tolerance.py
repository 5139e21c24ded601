"""The bounds within which two float elements count as the same."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.values import Array, as_native, float_info, is_float

# The float type that values are computed in, or None.
Precision: TypeAlias = np.dtype[Any] | None

# Models write -10000 or less where they mean minus infinity.
MASK_BELOW = -1e4
_RELATIVE = {"float64": 1e-9, "float32": 5e-5, "float16": 4e-3, "bfloat16": 3e-2}
_SAFE_SQUARES = (1e-25, 1e7)


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Your own bounds for comparing floats: two elements differ if `|a - b| > rtol * |b| + atol`.

    A bound that you leave out is chosen for each value, from its type, its operator and its scale.

    Attributes:
        rtol: The relative tolerance.
        atol: The absolute tolerance.

    Example:
        ```python
        tolerance = onnxdbg.Tolerance(rtol=1e-3, atol=1e-5)
        report = onnxdbg.compare("model.onnx", "inputs.npz", tolerance=tolerance)
        ```
    """

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, bound in (("rtol", self.rtol), ("atol", self.atol)):
            if not (bound is None or (isinstance(bound, int | float | np.number) and bound >= 0)):
                raise OnnxDbgError(f"{name} must be a number of 0 or more, not {bound!r}.")


def is_computed_in(dtype: np.dtype[Any]) -> bool:
    """Whether kernels compute in this float type. Float8 and smaller are only for storage."""
    return is_float(dtype) and dtype.itemsize > 1


def coarsest(*types: Precision) -> Precision:
    floats = [dtype for dtype in types if dtype is not None and is_computed_in(dtype)]
    return max(floats, key=ulp, default=None)


def ulp(dtype: np.dtype[Any]) -> float:
    return float(float_info(dtype).eps)


def bounds(dtype: np.dtype[Any], given: Tolerance) -> tuple[float, float]:
    """rtol and atol, before anything is added for the size of the terms."""
    info = float_info(dtype)
    rtol = _RELATIVE.get(info.dtype.name, 0.0) if given.rtol is None else given.rtol
    # Some kernels flush what is below the smallest normal number to zero.
    flushed = float(info.tiny if info.bits >= 32 else info.smallest_subnormal) if rtol else 0.0
    return rtol, flushed if given.atol is None else given.atol


def ordinary(array: Array) -> Array:
    """Where a float tensor is finite, and not so large that it stands for a mask's infinity."""
    mask: Array = np.abs(as_native(array)) < float(float_info(array.dtype).max) / 2
    return mask


def typical_size(array: Array) -> float:
    """The root mean square, without masks."""
    if array.dtype == np.float32 and array.size:
        flat = array.ravel("K")
        total = inner(flat, flat)
        if _SAFE_SQUARES[0] < total / flat.size and total < _SAFE_SQUARES[1]:
            return math.sqrt(total / flat.size)
    values = as_native(array)[ordinary(array)]
    if values.dtype.kind == "f" and (low := values.min(initial=0)) <= MASK_BELOW:
        # Masked scores lie close together. Values that are merely large are spread out.
        unmasked = values[values > 0.99 * low]
        values = unmasked if unmasked.min(initial=0) > 0.01 * low else values
    sizes = np.abs(values)
    if not (largest := sizes.max(initial=0)):
        return 0.0
    return float(largest) * math.sqrt(inner(sizes / largest, sizes / largest) / sizes.size)


def inner(x: Array, y: Array) -> float:
    """The dot product. `np.dot`'s threads would keep spinning and starve the worker process."""
    return float(np.einsum("i,i", x, y))
