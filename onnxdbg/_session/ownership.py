"""Lets one caller at a time drive a session, and tells all others what it is doing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, RLock

from onnxdbg._errors import OnnxDbgError

_SECONDS_BETWEEN_TRIES = 0.05
_SECONDS_BEFORE_REFUSAL = 0.5


@dataclass
class Activity:
    """What the owner is doing. Work in the `background` has no caller who waits for it."""

    label: str
    background: bool
    began: float = field(default_factory=time.monotonic)
    progress: tuple[str, int, int] = ("", 0, 0)


class Ownership:
    """The lock on a session. Setting `interrupt` stops the owner's work at the next node."""

    def __init__(self, interrupt: Event, on_change: Callable[[], object]) -> None:
        self.activity: Activity | None = None
        self._interrupt, self._on_change = interrupt, on_change
        self._lock = RLock()

    def pause(self) -> None:
        self._interrupt.set()

    @contextmanager
    def held(self, label: str, *, background: bool = False) -> Iterator[Activity]:
        """Holds the lock for a piece of work.

        A caller in the foreground pauses any background work and waits for the lock. Background
        work is refused if the lock is taken. If the same thread holds the lock already, its first
        activity continues.
        """
        if background and not self._lock.acquire(timeout=_SECONDS_BEFORE_REFUSAL):
            raise OnnxDbgError("The session is busy with another command. Pause that first.")
        while not (background or self._lock.acquire(timeout=_SECONDS_BETWEEN_TRIES)):
            if (other := self.activity) is not None and other.background:
                self.pause()
        outer = self.activity
        try:
            if outer is None:
                self._interrupt.clear()
                self.activity = Activity(label, background)
                self._on_change()
            assert self.activity is not None
            yield self.activity
        finally:
            self.activity = outer
            self._lock.release()
            self._on_change()
