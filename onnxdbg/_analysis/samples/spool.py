"""Keeps a stream on disk, so that it can be read again in bounded memory."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from threading import Lock
from typing import Generic, TypeVar

from onnxdbg._errors import OnnxDbgError

_IN_MEMORY = 1 << 22
T = TypeVar("T")


class Spool(Generic[T]):
    """A list that only grows. Its file has no name, and nothing else is ever unpickled."""

    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._starts: list[int] = []
        self._lock = Lock()
        weakref.finalize(self, self._file.close)

    def append(self, item: T) -> None:
        with self._lock:
            try:
                self._file.seek(self.size)
                pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            except OSError as error:
                folder = tempfile.gettempdir()
                raise OnnxDbgError(f"Cannot keep samples in {folder}: {error.strerror}.") from error
            self._starts.append(self.size)
            self.size = self._file.tell()

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: int) -> T:
        with self._lock:
            self._file.seek(self._starts[number])
            item: T = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[T]:
        return (self[number] for number in range(len(self)))
