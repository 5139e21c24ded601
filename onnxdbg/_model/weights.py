"""Reads a model's tensors: embedded, sparse, or mapped from a file beside it."""

import math
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import onnx

from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model import lfs
from onnxdbg._model.limits import Limits
from onnxdbg._model.values import Array, numpy_dtype

_LARGEST_LFS_POINTER = 1024
# A mapping holds a descriptor, and a model may have more weights than a process has of those.
_mapped: WeakValueDictionary[tuple[Path, int, int], Array] = WeakValueDictionary()


def unknown_type(subject: str, elem_type: int) -> OnnxDbgError:
    return OnnxDbgError(
        f"{subject} has the element type {elem_type}, which onnx {onnx.__version__} does not know. "
        "Upgrade onnx."
    )


def read_tensor(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    if tensor.data_type not in onnx.TensorProto.DataType.values():
        raise unknown_type(f"The weight {quoted(tensor.name)}", tensor.data_type)
    try:
        return _read_tensor(tensor, model_path)
    except (KeyError, TypeError, ValueError) as error:
        raise OnnxDbgError(
            f"The weight {quoted(tensor.name)} is damaged: {error}. Export the model again."
        ) from error


def _read_tensor(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return onnx.numpy_helper.to_array(tensor)
    return from_bytes(tensor, external_bytes(tensor, model_path))


def from_bytes(tensor: onnx.TensorProto, raw: Array) -> Array:
    """An external tensor's value, from its part of the file."""
    dtype = numpy_dtype(tensor.data_type)
    if raw.size == math.prod(tensor.dims) * dtype.itemsize:
        return raw.view(dtype).reshape(tuple(tensor.dims))
    packed = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw.tobytes())
    return onnx.numpy_helper.to_array(packed)


def tensor_bytes(tensor: onnx.TensorProto) -> int:
    known = tensor.data_type in onnx.helper.get_all_tensor_dtypes()
    return math.prod(tensor.dims) * (numpy_dtype(tensor.data_type).itemsize if known else 1)


def require_small_when_dense(sparse: onnx.SparseTensorProto, limits: Limits) -> None:
    dense = onnx.TensorProto(dims=sparse.dims, data_type=sparse.values.data_type)
    if (size := tensor_bytes(dense)) > limits.value_size:
        name = f" {quoted(sparse.values.name)}" if sparse.values.name else ""
        raise OnnxDbgError(f"Made dense, the sparse tensor{name} {limits.too_large(size)}.")


def read_sparse(sparse: onnx.SparseTensorProto, model_path: Path | None) -> Array:
    values = read_tensor(sparse.values, model_path)
    indices = read_tensor(sparse.indices, model_path)
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    if indices.ndim == 2:
        dense[tuple(indices.T)] = values
    else:
        dense.reshape(-1)[indices] = values
    return dense


def external_bytes(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    """Maps the tensor's part of its file. Nothing is read until the array is."""
    file, offset, length = locate_external(tensor, model_path)
    if length == 0:
        return np.empty(0, np.uint8)
    status = file.stat()
    key = (file, status.st_mtime_ns, status.st_size)
    whole = _mapped.get(key)
    if whole is None:
        whole = _mapped[key] = np.memmap(file, np.uint8, "r")
    return np.asarray(whole)[offset : offset + length]


def locate_external(tensor: onnx.TensorProto, model_path: Path | None) -> tuple[Path, int, int]:
    """The file, offset and length of an external tensor, once they are known to be usable."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"The weight {quoted(tensor.name)} is stored in {quoted(location)}"
    if model_path is None:
        raise OnnxDbgError(f"{subject}. Pass the model's path, so that this file can be found.")
    try:
        file = _within_folder(location, model_path)
        if file is None:
            raise OnnxDbgError(f"{subject}, outside the model's folder. Move it beside the model.")
        if not file.is_file():
            raise FileNotFoundError
    except (OSError, RuntimeError, ValueError):  # also a loop of links, or a name no file can have
        raise OnnxDbgError(
            f"{subject}, which is missing from {model_path.parent}. Copy it there."
        ) from None
    size = file.stat().st_size
    if size < _LARGEST_LFS_POINTER and lfs.is_pointer(file):
        raise OnnxDbgError(f"{subject}, which {lfs.ADVICE}")
    offset, length = entries.get("offset") or "0", entries.get("length") or _length_of(tensor)
    if not (offset + length).isdecimal():
        raise OnnxDbgError(f"{subject}, but its offset or length is not a number.")
    end = int(offset) + int(length) if length else max(size, int(offset))
    if end > size:
        raise OnnxDbgError(
            f"{subject}, which has {size:,} bytes where {end:,} are needed. Copy it again."
        )
    return file, int(offset), end - int(offset)


def _within_folder(location: str, model_path: Path) -> Path | None:
    # Refused unseen, since on Windows even to resolve a network path is to connect to it.
    if Path(location).anchor:
        return None
    file = (model_path.parent / location).resolve()
    # In the Hugging Face cache the model and its data are both links into one other folder.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    return file if any(file.is_relative_to(folder) for folder in folders) else None


def _length_of(tensor: onnx.TensorProto) -> str:
    """For a file that does not say. Empty for the later types, some of which are packed."""
    if not 0 < tensor.data_type <= onnx.TensorProto.BFLOAT16:
        return ""
    return str(math.prod(tensor.dims) * numpy_dtype(tensor.data_type).itemsize)
