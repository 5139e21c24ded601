"""Keeps recorded values within a limit, by moving those that were used longest ago to disk.

They are not computed again instead, because random operators do not repeat.
"""

from __future__ import annotations

import tempfile
import weakref
from collections import OrderedDict
from threading import RLock
from typing import IO, Any

import numpy as np

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.limits import UNLIMITED
from onnxdbg._model.values import Array, Ref, Value

# Below this, keeping track of an array would cost more than it could free.
_SMALLEST_TRACKED = 4096


class Store:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held = 0
        # The blocks in memory, by the id of their array, the one used longest ago first.
        self._resident: OrderedDict[int, weakref.ref[_Block]] = OrderedDict()
        self._file: IO[bytes] | None = None
        self.lock = RLock()
        # Elements of sequences by their id, so that a growing one does not add each anew.
        self.tensors: weakref.WeakValueDictionary[int, _StoredRef] = weakref.WeakValueDictionary()
        self._readers: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()

    @property
    def has_spilled(self) -> bool:
        return self._file is not None

    def keep(self, value: Value, constant: bool = False) -> Ref:
        if type(value) is list:
            elements = [self._element(element) for element in value]
            if any(type(element) is not Ref for element in elements):
                return _StoredSequence(elements)
        owner = _owner(value) if isinstance(value, np.ndarray) else None
        if owner is None or not isinstance(value, np.ndarray):
            return Ref(value, constant=constant)
        with self.lock:
            known = self._resident.get(id(owner))
            block = (known and known()) or _Block(self, owner)
            ref = _StoredRef(block, value, constant)
            self.use(block)
        return ref

    def join(self, reader: object) -> None:
        """What is on disk stays there for as long as `reader` lives, or until it leaves."""
        self._readers[id(reader)] = reader

    def leave(self, reader: object) -> None:
        """Frees the disk, unless another reader is left."""
        with self.lock:
            self._readers.pop(id(reader), None)
            if self._file is not None and not self._readers:
                self._file.close()

    def _element(self, value: Value) -> Ref:
        known = self.tensors.get(id(value))
        if known is not None and known.handed_out() is value:
            return known
        ref = self.keep(value)
        if isinstance(ref, _StoredRef):
            self.tensors[id(value)] = ref
        return ref

    def use(self, block: _Block) -> Array:
        """Brings the block into memory, and makes room for it."""
        owner = block.owner = self._read(block) if block.owner is None else block.owner
        if id(owner) not in self._resident:
            self._resident[id(owner)] = weakref.ref(block)
            self.held += block.size
        self._resident.move_to_end(id(owner))
        closed = self._file is not None and self._file.closed
        while self.held > self.limit and len(self._resident) > 1 and not closed:
            oldest = next(iter(self._resident.values()))()
            if oldest is None:
                break  # it is just being collected, and frees its own share
            self._spill(oldest)
        return owner

    def _spill(self, block: _Block) -> None:
        if block.offset is None and block.owner is not None:
            try:
                if self._file is None:
                    # It has no name, so it is gone however this process ends.
                    self._file = tempfile.TemporaryFile(prefix="onnxdbg-", buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                offset = self._file.seek(0, 2)
                data = block.owner.ravel("K").view(np.uint8).data
                while data:
                    data = data[self._file.write(data) :]
            except OSError as error:
                # From here on nothing is moved, so that what was recorded can still be read.
                limit, self.limit = self.limit, UNLIMITED
                raise OnnxDbgError(
                    f"The values exceed memory_limit ({limit:,} bytes), and cannot be moved to "
                    f"{tempfile.gettempdir()}: {error.strerror}. Free space there or set TMPDIR. "
                    "To go on now keeps them in memory."
                ) from error
            block.offset = offset
        self.release(block)

    def _read(self, block: _Block) -> Array:
        assert self._file is not None
        assert block.offset is not None
        if self._file.closed:
            raise OnnxDbgError(
                "This value was beyond memory_limit, and left the disk when its session was "
                "closed. To keep all values, hold on to session.trace itself."
            )
        self._file.seek(block.offset)
        return np.fromfile(self._file, np.uint8, block.size)

    def release(self, block: _Block) -> None:
        with self.lock:
            if self._resident.pop(id(block.owner), None) is not None:
                self.held -= block.size
            block.owner = None
            for ref in block.views:
                ref.forget()


class _Block:
    """One allocation. The values that are views of it are counted, and written, once."""

    def __init__(self, store: Store, owner: Array) -> None:
        self.store = store
        self.owner: Array | None = owner
        self.size = owner.nbytes
        self.offset: int | None = None
        self.views: weakref.WeakSet[_StoredRef] = weakref.WeakSet()

    def __del__(self) -> None:
        self.store.release(self)


class _StoredRef(Ref):
    __slots__ = ("__weakref__", "_block", "_layout", "handed_out")

    def __init__(self, block: _Block, value: Array, constant: bool) -> None:
        super().__init__(value, constant=constant)
        assert block.owner is not None
        self._block = block
        # A kernel may hold the array while it is moved to disk, and then put it in a sequence.
        self.handed_out = weakref.ref(value)
        start = value.ctypes.data - block.owner.ctypes.data
        self._layout: tuple[Any, ...] = (value.shape, value.dtype, start, value.strides)
        block.views.add(self)

    def forget(self) -> None:
        self._value = None

    def get(self) -> Value:
        store = self._block.store
        with store.lock:
            owner = store.use(self._block)
            if self._value is None:
                shape, dtype, start, strides = self._layout
                self._value = np.ndarray(shape, dtype, owner, start, strides)
                self._value.flags.writeable = False
                self.handed_out = weakref.ref(self._value)
                store.tensors[id(self._value)] = self
            return self._value


class _StoredSequence(Ref):
    __slots__ = ("_elements",)

    def __init__(self, elements: list[Ref]) -> None:
        super().__init__(None)
        self._elements = elements

    def get(self) -> Value:
        return [element.get() for element in self._elements]


def _owner(array: Array) -> Array | None:
    """The array whose memory this one is. None for a weight's, which is not ours to free."""
    owner: Any = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    if not isinstance(owner, np.ndarray) or owner.dtype.kind == "O" or not array.size:
        return None
    return owner if owner.nbytes >= _SMALLEST_TRACKED else None
