"""Keeps Python's garbage collector from walking a growing history over and over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

_ALLOCATIONS = 100_000
_changing = Lock()


@contextmanager
def fewer_collections() -> Iterator[None]:
    """A run keeps nearly all that it makes, and would spend a third of its time on that."""
    # The threshold is the whole process's, so only one run at a time may set it.
    if not _changing.acquire(blocking=False):
        yield
        return
    young, *older = gc.get_threshold()
    try:
        gc.set_threshold(young and max(young, _ALLOCATIONS), *older)
        yield
    finally:
        gc.set_threshold(young, *older)
        _changing.release()
