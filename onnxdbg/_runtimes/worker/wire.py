"""Messages between the debugger and its worker.

Both ends may have different versions of Python and numpy, and the worker has no onnx. So a message
is a pickle of built-in types that says where each array lies: in a weight's own file, in a lane of
shared memory, or in a frame that follows on the pipe.
"""

from __future__ import annotations

import io
import mmap
import pickle
import struct
from functools import lru_cache, partial
from typing import IO, Any, NamedTuple

import numpy as np

# A request and its reply use one lane, so this many requests can be under way.
LANES = 4
LANE_BYTES = 32 << 20
_ALIGNMENT = 64


class Packed(NamedTuple):
    """A tensor of a type that numpy lacks, in ONNX's own byte layout."""

    elem_type: int
    shape: tuple[int, ...]
    data: bytes


def lanes_in(descriptor: int | None = None) -> list[Any]:
    """Without shared memory the lanes are empty, and every array takes the pipe."""
    memory = bytearray() if descriptor is None else mmap.mmap(descriptor, LANES * LANE_BYTES)
    return np.split(np.frombuffer(memory, np.uint8), LANES)


def encode(message: Any, lane: Any) -> list[Any]:
    header = io.BytesIO()
    encoder = _Encoder(header, lane)
    encoder.dump(message)
    return [header.getbuffer(), *encoder.frames]


def decode(frames: list[Any], lane: Any) -> Any:
    """The message, with nothing left in the lane that it needs."""
    header, *arrays = frames
    return _Decoder(io.BytesIO(header), partial(_restore, arrays, lane)).load()


def write(stream: IO[bytes], frames: list[Any]) -> None:
    stream.write(struct.pack(f"<{1 + len(frames)}Q", len(frames), *map(len, frames)))
    for frame in frames:
        stream.write(frame)
    stream.flush()


def read(stream: io.BufferedIOBase) -> list[Any]:
    (count,) = struct.unpack("<Q", _read(stream, 8))
    return [_read(stream, size) for size in struct.unpack(f"<{count}Q", _read(stream, 8 * count))]


def _read(stream: io.BufferedIOBase, size: int) -> Any:
    buffer: Any = np.empty(size, np.uint8)
    if stream.readinto(buffer) != size:
        raise EOFError
    return buffer


class _Encoder(pickle.Pickler):
    def __init__(self, file: IO[bytes], lane: Any) -> None:
        super().__init__(file, protocol=4)
        self.frames: list[Any] = []
        self._lane = lane
        self._used = 0

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            kind, place = self._place(item)
            return _restore, (kind, item.shape, item.dtype.str, place)
        if isinstance(item, Packed):
            return _restore, ("packed", item.shape, item.elem_type, item.data)
        if isinstance(item, np.generic):
            return _restore, ("plain", (), None, item.item())
        return NotImplemented

    def _place(self, array: Any) -> tuple[str, Any]:
        if array.dtype == object:
            return "strings", array.ravel().tolist()
        if mapped := mapping_of(array):
            return "file", mapped
        start = self._used
        if not 0 < array.nbytes <= len(self._lane) - start:
            self.frames.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            return "frame", len(self.frames) - 1
        np.ndarray(array.shape, array.dtype, self._lane, start)[...] = array
        self._used += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        return "lane", start


def mapping_of(array: Any) -> tuple[str, int, tuple[int, ...]] | None:
    """The file, offset and strides of an array that is all or part of a mapped weight."""
    base = array
    while isinstance(base, np.ndarray) and not isinstance(base.base, mmap.mmap):
        base = base.base
    if not (isinstance(base, np.memmap) and base.filename and array.size):
        return None
    return str(base.filename), base.offset + array.ctypes.data - base.ctypes.data, array.strides


class _Decoder(pickle.Unpickler):
    def __init__(self, file: IO[bytes], restore: Any) -> None:
        super().__init__(file)
        self._restore = restore

    def find_class(self, module: str, name: str) -> Any:
        # This module has another name at the other end.
        return self._restore if name == "_restore" else super().find_class(module, name)


@lru_cache(32)
def mapped_file(file: str) -> Any:
    return np.memmap(file, np.uint8, "r")


def _restore(
    frames: list[Any], lane: Any, kind: str, shape: tuple[int, ...], dtype: Any, place: Any
) -> Any:
    if kind == "lane":
        # Each has its own memory, or a small weight that is kept would hold its whole batch.
        return np.ndarray(shape, dtype, lane, place).copy()
    if kind == "frame":
        return np.ndarray(shape, dtype, frames[place])
    if kind == "file":
        file, offset, strides = place
        return np.ndarray(shape, dtype, mapped_file(file), offset, strides)
    if kind == "strings":
        return np.array(place, dtype=object).reshape(shape)
    return Packed(dtype, shape, place) if kind == "packed" else place
