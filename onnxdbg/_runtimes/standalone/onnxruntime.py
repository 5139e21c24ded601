import ctypes
import sys
from importlib import import_module
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from onnxdbg._runtimes.worker.ort_session import new_session, providers_in, session_options

PACKAGES = ["onnx", "numpy", "onnxruntime"]


def is_packed(elem_type: int) -> bool:
    """bfloat16 and the 8-, 4- and 2-bit types cross into onnxruntime only as raw bytes."""
    return elem_type >= onnx.TensorProto.BFLOAT16


def to_ort(ort: Any, array: Any) -> Any:
    tensor = numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def from_ort(value: Any) -> Any:
    # Zeros of the same type give the size in bytes, which onnxruntime 1.22 does not tell.
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    tensor = numpy_helper.from_array(np.zeros(value.shape(), dtype))
    tensor.raw_data = ctypes.string_at(value.data_ptr(), len(tensor.raw_data))
    return numpy_helper.to_array(tensor)


def run(model: onnx.ModelProto, feeds: dict[str, Any], settings: dict[str, Any]) -> Any:
    """Yields the outputs of one run after another, in one session."""
    ort = import_module("onnxruntime")
    options = session_options(ort, settings)
    for library in settings["custom_op_libraries"]:
        options.register_custom_ops_library(library)
    session = new_session(ort, model.SerializeToString(), options, settings)
    if missing := providers_in(ort, settings).keys() - session.get_providers():
        sys.exit(f"This onnxruntime has not started {', '.join(missing)}.")
    declared = (*model.graph.input, *model.graph.output)
    while not any(is_packed(info.type.tensor_type.elem_type) for info in declared):
        yield session.run(None, feeds)
    converted = {name: to_ort(ort, array) for name, array in feeds.items()}
    while True:
        yield [from_ort(value) for value in session.run_with_ort_values(None, converted)]
