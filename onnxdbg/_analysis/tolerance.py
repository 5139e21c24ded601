"""When two results count as the same."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model import operators
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Value, as_native, describe, float_info, is_float, number

_RELATIVE = {"float64": 1e-9, "float32": 5e-5, "float16": 4e-3, "bfloat16": 3e-2}
# Fast kernels for these are accurate to a few ulps of 1, however small the result is.
_SATURATING = (
    *("Sigmoid", "Tanh", "Erf", "Softplus", "Elu", "Selu", "Celu", "Sin", "Cos"),
    *("Gelu", "Mish", "Swish", "HardSigmoid", "HardSwish", "LogSoftmax"),
)
_SAFE_SQUARES = (1e-25, 1e25)
_GLANCE = 64


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Float elements differ when `|a - b| > rtol * |b| + atol`.

    What is left out is chosen for each value, from its type, its operator and its scale.
    """

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, bound in (("rtol", self.rtol), ("atol", self.atol)):
            if not (bound is None or (isinstance(bound, int | float | np.number) and bound >= 0)):
                raise OnnxDbgError(f"{name} is a number from 0, not {bound!r}.")


@dataclass(frozen=True)
class Difference:
    """How two values differ. `text` reads after a value's name and before the two sides."""

    text: str
    a: str
    b: str
    # False where shapes or types differ, which no rounding explains.
    in_elements: bool = False

    def told(self, a_name: str, b_name: str) -> str:
        return f"{self.text} {self.a} in {a_name} and {self.b} in {b_name}"


def bounds(expected: Array, tolerance: Tolerance, op: Op | None = None) -> tuple[float, float]:
    """rtol and atol for a float tensor that `op` made, or several nodes if None."""
    info = float_info(expected.dtype)
    rtol = _RELATIVE.get(info.dtype.name, 0.0) if tolerance.rtol is None else tolerance.rtol
    if op is not None and op.domain == "ai.onnx.ml" and tolerance.rtol is None:
        rtol = max(rtol, _RELATIVE["float32"])  # their coefficients are float32 in any model
    if tolerance.atol is not None:
        return rtol, tolerance.atol
    # Some kernels flush what is below the smallest normal number to zero.
    atol = float(info.tiny if info.bits >= 32 else info.smallest_subnormal) if rtol else 0.0
    if op is not None and op.is_standard(*_SATURATING):
        atol = min(rtol, 4 * float(info.eps))
    if op is None or op.op_type not in operators.EXACT | operators.POINTWISE_ARITHMETIC:
        # A sum's rounding error goes with the size of its terms, not of each result.
        atol += rtol * typical_size(expected)
    return rtol, atol


def ordinary(array: Array) -> Array:
    """Where a float tensor is finite, and not so large that it stands for a mask's infinity."""
    mask: Array = np.abs(as_native(array)) < float(float_info(array.dtype).max) / 2
    return mask


def typical_size(array: Array) -> float:
    """The root mean square of the ordinary elements."""
    if array.dtype == np.float32 and array.size:
        flat = array.ravel("K")
        # A mask overflows this sum, and so does anything else that needs the care below.
        if _SAFE_SQUARES[0] < (mean := inner(flat, flat) / flat.size) < _SAFE_SQUARES[1]:
            return math.sqrt(mean)
    usable = ordinary(array)
    values = np.abs(as_native(array if usable.all() else array[usable])).ravel()
    largest = float(values.max(initial=0))
    if not largest:
        return 0.0
    values = values / values.dtype.type(largest)
    return largest * math.sqrt(inner(values, values) / values.size)


def inner(x: Array, y: Array) -> float:
    """Not `np.dot`, whose threads keep spinning afterwards and starve the worker."""
    return float(np.einsum("i,i", x, y))


def identical(a: Value, b: Value) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if a is b or a.dtype != b.dtype or a.shape != b.shape:
            return a is b
        # Most results that differ at all do so in their first elements.
        if a.size <= _GLANCE:
            return bool(a.tolist() == b.tolist())
        return bool((a.flat[:_GLANCE] == b.flat[:_GLANCE]).all() and (a == b).all())
    return a is b


def difference(
    a: Value, b: Value, tolerance: Tolerance, op: Op | None = None, slack: Any = 0.0
) -> Difference | None:
    """None where the values agree. `slack` is allowed on top, as a number or for each element."""
    if identical(a, b):
        return None
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if a.dtype == b.dtype and a.shape == b.shape:
            return _tensor_difference(a, b, tolerance, op, slack)
    elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for position, pair in enumerate(zip(a, b, strict=True)):
            if nested := difference(pair[0], pair[1], tolerance, op, np.max(slack)):
                text = f"has an element {position} that {nested.text}"
                return Difference(text, nested.a, nested.b, nested.in_elements)
        return None
    elif isinstance(a, dict) and isinstance(b, dict):
        if a.keys() != b.keys():
            return Difference("has the keys", repr(list(a)[:8]), repr(list(b)[:8]))
        return difference(_map_items(a, a), _map_items(b, a), tolerance, op)
    return Difference("is", describe(a), describe(b))


def _map_items(mapping: dict[Any, Any], order: dict[Any, Any]) -> Array:
    items = np.array([mapping[key] for key in order])
    return items.astype(np.float32) if items.dtype.kind == "f" else items


def _tensor_difference(
    a: Array, b: Array, tolerance: Tolerance, op: Op | None, slack: Any
) -> Difference | None:
    x, y = as_native(a), as_native(b)
    with np.errstate(all="ignore"):
        if is_float(a.dtype) or a.dtype.kind == "c":
            rtol, atol = bounds(b, tolerance, op)
            gap = x - y
            if x.dtype.kind == "f" and -atol <= gap.min() and gap.max() <= atol < math.inf:
                return None
            gap = np.abs(gap)
            wrong = ~(gap <= np.abs(y) * rtol + (atol + slack)) | np.isinf(gap)
            if wrong.any():
                wrong &= ~((x == y) | (np.isnan(x) & np.isnan(y)))
        elif a.dtype.kind == "O":
            gap = wrong = np.asarray(x != y)
        else:
            gap = np.maximum(np.abs(x.astype(np.float64) - y.astype(np.float64)), 1)
            wrong = (x != y) & (gap > slack)
    count = int(np.count_nonzero(wrong))
    if not count:
        return None
    worst = np.unravel_index(np.argmax(np.where(wrong, gap, -1)), a.shape)
    text = "is"
    if a.ndim:
        text = f"differs in {count:,} of {a.size:,} elements. The worst, at {place(worst)}, is"
    return Difference(text, number(a[worst]), number(b[worst]), in_elements=True)


def place(index: tuple[Any, ...]) -> str:
    return str([int(position) for position in index])
