"""Tensors of the types that numpy lacks cross to a worker as ONNX's raw bytes."""

from typing import Any

import numpy as np
import onnx

from onnxdbg._model.values import Value, is_from_ml_dtypes, onnx_dtype, tensors_in
from onnxdbg._runtimes.failures import Unsupported
from onnxdbg._runtimes.worker.wire import Packed


def packed(value: Value, runtime: str) -> Any:
    if not any(is_from_ml_dtypes(tensor.dtype) for tensor in tensors_in(value)):
        return value
    if not isinstance(value, np.ndarray):
        raise Unsupported(runtime, "its Python interface takes no sequence of this type")
    data = onnx.numpy_helper.from_array(value).raw_data
    return Packed(onnx_dtype(value.dtype), value.shape, data)


def unpacked(value: Any) -> Any:
    if not isinstance(value, Packed):
        return value
    tensor = onnx.TensorProto(data_type=value.elem_type, dims=value.shape, raw_data=value.data)
    return onnx.numpy_helper.to_array(tensor)
