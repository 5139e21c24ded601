"""Keeps Python's garbage collector from walking a growing history over and over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

_ALLOCATIONS = 1_000_000
_changing = Lock()


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Makes garbage collection rarer during a run.

    A run keeps nearly every object that it makes, so collections free little but take a third of
    its time.
    """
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
