"""Conversions between element types."""

from typing import Any

import numpy as np
import onnx
from onnx.reference.ops.op_cast import cast_to

from onnxdbg._model.values import Array, onnx_dtype
from onnxdbg._runtimes.corrections.registry import corrects


@corrects("Cast", since=9)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """As text, a boolean is a number: 1 or 0. Upstream writes "True", and reads "0" as true."""
    if x.dtype == np.bool_ and to == onnx.TensorProto.STRING:
        x = x.astype(np.uint8)
    elif x.dtype == object and to == onnx.TensorProto.BOOL:
        x = x.astype(np.float64)
    target: Any = to
    return np.asarray(cast_to(x, target, bool(saturate), round_mode))


@corrects("CastLike")
def cast_like(x: Array, like: Array, **attributes: Any) -> Array:
    """As Cast. Upstream raises if `round_mode` is given."""
    return cast(x, to=onnx_dtype(like.dtype), **attributes)
