"""What the worker does with a request: one run, or a batch of nodes."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

# Most results that differ at all do so in their first elements.
_GLANCE = 64
_STRIP = 128


class Answerer:
    def __init__(self, backend: Any) -> None:
        self._backend = backend
        # The debugger's temporary folders, which it cannot remove if it is killed.
        self.scratch: list[str] = []
        # A session, or the reply that says why it does not open.
        self._sessions: dict[int, Any] = {}
        # By slot: the other runtime's values, and this one's own where they have drifted apart.
        self._given: dict[int, Any] = {}
        self._own: dict[int, Any] = {}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if "jobs" in request:
            return self._batch(request)
        session = self._session(request)
        if isinstance(session, dict):
            return session
        started = time.perf_counter()
        try:
            outputs = self._backend.run(session, request["feeds"]) if "feeds" in request else []
        except Exception as error:
            return _failure(error, "run")
        return {"outputs": outputs, "seconds": time.perf_counter() - started}

    def _session(self, request: dict[str, Any]) -> Any:
        for key in request.get("forget", ()):
            del self._sessions[key]
        if "open" not in request:
            return self._sessions[request["session"]]
        if "scratch" in request["open"]:
            self.scratch.append(request["open"]["scratch"])
        try:
            session = self._backend.open_session(request.pop("open"))
        except Exception as error:
            session = _failure(error, "load")
        if "session" in request:
            self._sessions[request["session"]] = session
        return session

    def _batch(self, request: dict[str, Any]) -> dict[str, Any]:
        for slot in request["drop"]:
            del self._given[slot]
            self._own.pop(slot, None)
        self._given.update(request["given"])
        self._own.update(request["own"])
        return {"answers": [self._job(job) for job in request["jobs"]]}

    def _job(self, job: dict[str, Any]) -> tuple[dict[int, Any], dict[int, Any]] | None:
        """The outputs that are not as given: on the given inputs, and on this runtime's own."""
        session, feeds = self._session(job), job["feeds"]
        if isinstance(session, dict):
            return None
        given = {name: self._given[slot] for name, slot in feeds.items()}
        drifted = {name: self._own[slot] for name, slot in feeds.items() if slot in self._own}
        try:
            alone = self._departures(session, given, job["outputs"])
            own = self._departures(session, given | drifted, job["outputs"]) if drifted else alone
        except Exception:
            return None  # the debugger asks again, and hears why
        self._own.update(own)
        return alone, own

    def _departures(self, session: Any, feeds: dict[str, Any], slots: list[int]) -> dict[int, Any]:
        outputs = self._backend.run(session, feeds)
        departures = {}
        for position, slot in enumerate(slots):
            if _same_bits(outputs[position], self._given[slot]):
                self._given[slot] = outputs[
                    position
                ]  # which, unlike a weight's view, is contiguous
            else:
                departures[slot] = outputs[position]
        return departures


def _same_bits(a: Any, b: Any) -> bool:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return False
    if a.shape != b.shape or a.dtype != b.dtype or a.dtype.kind in "Oc":
        return False
    if a.flat[:_GLANCE].tobytes() != b.flat[:_GLANCE].tobytes():
        return False
    if a.size <= _GLANCE:
        return True
    a, b = a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")  # as numbers, -0.0 equals 0.0
    # A transposed array is read in strips, which stay in the cache.
    width = a.shape[-1] if b.flags.c_contiguous else _STRIP
    strips = (np.s_[..., start : start + width] for start in range(0, a.shape[-1], width))
    return all((a[strip] == b[strip]).all() for strip in strips)


def _failure(error: Exception, stage: str) -> dict[str, Any]:
    return {"error": str(error), "kind": type(error).__name__, "stage": stage}
