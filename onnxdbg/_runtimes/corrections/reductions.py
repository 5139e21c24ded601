"""Reductions along axes, and across inputs."""

import functools
from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.registry import Call, corrects


@corrects("ReduceLogSum")
@corrects("ReduceLogSumExp")
def reduce_logarithm(x: Array, *axes_input: Array | None, call: Call, **_: Any) -> Array:
    """Scalars are valid, and so are integers before opset 28. Upstream raises for both."""
    numbers = x.astype(np.float64) if x.dtype.kind in "iu" else x
    if not x.ndim:
        return np.log(numbers).astype(x.dtype) if call.node.op_type == "ReduceLogSum" else x
    result: Array = call.upstream(numbers, *axes_input)[0]
    return result.astype(x.dtype, copy=False)


@corrects("CumSum")
@corrects("CumProd")
def cumulative(x: Array, axis: Array, *, call: Call, **_: Any) -> tuple[Any, ...]:
    """onnxruntime also takes the axis as a vector of one element. Upstream raises."""
    return call.upstream(x, axis.reshape(()))


@corrects("Max", since=6)
@corrects("Min", since=6)
def extremum(*tensors: Array, call: Call) -> Array:
    """Upstream bypasses the log callback, and gives no array for three scalars."""
    return functools.reduce(np.maximum if call.node.op_type == "Max" else np.minimum, tensors)
