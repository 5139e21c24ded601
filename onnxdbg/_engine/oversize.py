"""Refuses a result that would be too large, before allocating it can kill the process."""

import math
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeGuard

import numpy as np
import onnx

from onnxdbg._errors import quoted
from onnxdbg._model.graph import Op
from onnxdbg._model.inference import LARGEST_SHAPE_TENSOR, output_types
from onnxdbg._model.limits import Limits
from onnxdbg._model.operators import SIZED_BY_NUMBERS
from onnxdbg._model.values import Array, Ref, Value, declared_shape, describe_type, numpy_dtype
from onnxdbg._runtimes.failures import OverLimit

_WIDEST_BYTES = 16
_KEPT_QUESTIONS = 10_000


class SizeGuard:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._cleared: set[Hashable] = set()

    def check(self, op: Op, values: Mapping[str, Ref]) -> None:
        limits = self._limits
        inputs = [one for name in op.inputs if name and _is_tensor(one := values[name].get())]
        if op.op_type not in SIZED_BY_NUMBERS:
            # Other operators cannot give more elements than the outer product of their inputs.
            sizes = [tensor.size + 1 for tensor in inputs]
            if math.prod(sizes) * _WIDEST_BYTES <= limits.value_size:
                return
        question = (op.signature, *[(t.dtype, t.shape, _sizes_in(op, t)) for t in inputs])
        if question in self._cleared:
            return
        for name, declared in output_types(op, values).items():
            if (size := _bytes_of(declared)) > limits.value_size:
                shown = f"{quoted(name)} would be {describe_type(declared)}"
                raise OverLimit("", f"{shown}. That {limits.too_large(size)}")
        if len(self._cleared) < _KEPT_QUESTIONS:
            self._cleared.add(question)


def check_results(op: Op, outputs: Sequence[Value], limits: Limits) -> None:
    """Checks the sizes of results that cannot be predicted, such as strings, after the node ran."""
    for name, value in zip(op.outputs, outputs, strict=False):
        if _is_tensor(value):
            size = sum(map(sys.getsizeof, value.flat)) if value.dtype.hasobject else value.nbytes
            if size > limits.value_size:
                raise OverLimit("", f"{quoted(name)} {limits.too_large(size)}")


def _is_tensor(value: Value) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray)


def _sizes_in(op: Op, tensor: Array) -> bytes:
    return (
        tensor.tobytes()
        if op.op_type in SIZED_BY_NUMBERS and tensor.size <= LARGEST_SHAPE_TENSOR
        else b""
    )


def _bytes_of(declared: onnx.TypeProto) -> int:
    """A lower bound on a tensor's size in bytes. An unknown dimension counts as 1."""
    sizes = [size for size in declared_shape(declared) or () if isinstance(size, int)]
    return math.prod(sizes) * numpy_dtype(declared.tensor_type.elem_type or 1).itemsize
