"""Messages between the debugger and its worker.

Both ends may have different versions of Python and numpy, and the worker has no onnx. So a message
is pickled from built-in types only, with each array's memory following it unchanged.
"""

from __future__ import annotations

import io
import pickle
import struct
from typing import IO, Any, NamedTuple

import numpy as np


class Packed(NamedTuple):
    """A tensor of a type that numpy lacks, in ONNX's own byte layout."""

    elem_type: int
    shape: tuple[int, ...]
    data: bytes


def send(stream: IO[bytes], message: Any) -> None:
    buffers: list[Any] = []
    header = pickle.dumps(_flatten(message, buffers), protocol=4)
    stream.write(struct.pack("<Q", len(header)) + header)
    for buffer in buffers:
        stream.write(buffer)
    stream.flush()


def receive(stream: io.BufferedIOBase) -> Any:
    (size,) = struct.unpack("<Q", _fill(stream, bytearray(8)))
    return _restore(pickle.loads(_fill(stream, bytearray(size))), stream)


def _fill(stream: io.BufferedIOBase, buffer: Any) -> Any:
    if stream.readinto(buffer) != len(buffer):
        raise EOFError
    return buffer


def _flatten(item: Any, buffers: list[Any]) -> Any:
    if isinstance(item, np.ndarray):
        if item.dtype == object:
            return ("strings", item.shape, item.ravel().tolist())
        buffers.append(np.ascontiguousarray(item).reshape(-1).view(np.uint8))
        return ("array", item.shape, item.dtype.str)
    if isinstance(item, Packed):
        return ("packed", item.shape, (item.elem_type, item.data))
    if isinstance(item, (list, tuple)):
        return [_flatten(element, buffers) for element in item]
    if isinstance(item, dict):
        return {_flatten(key, buffers): _flatten(value, buffers) for key, value in item.items()}
    return item.item() if isinstance(item, np.generic) else item


def _restore(item: Any, stream: io.BufferedIOBase) -> Any:
    if isinstance(item, list):
        return [_restore(element, stream) for element in item]
    if isinstance(item, dict):
        return {key: _restore(value, stream) for key, value in item.items()}
    if not isinstance(item, tuple):
        return item
    kind, shape, content = item
    if kind == "packed":
        return Packed(content[0], shape, content[1])
    if kind == "strings":
        return np.array(content, dtype=object).reshape(shape)
    array = np.empty(shape, content)
    _fill(stream, array.reshape(-1).view(np.uint8))
    return array
