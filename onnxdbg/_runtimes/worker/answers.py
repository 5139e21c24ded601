"""What the worker does with a request: one run, or a batch of nodes."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from onnxdbg._runtimes.worker import wire
else:
    import wire

# Most results that differ at all do so in their first elements.
_GLANCE = 64
_STRIP = 128


class Answerer:
    def __init__(self, backend: Any) -> None:
        self._backend = backend
        # The debugger's temporary folders, which it cannot remove if it is killed.
        self.scratch: list[str] = []
        # A session, or the reply that says why it does not open.
        self._sessions: dict[int | str, Any] = {}
        # By slot: the other runtime's values.
        self._given: dict[int, Any] = {}
        # The same for the chain that is under way. None once one of its nodes has failed.
        self._chained: dict[int, Any] | None = {}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if "reset" in request:
            for held in (self.scratch, self._sessions, self._given):
                held.clear()
            wire.mapped_file.cache_clear()  # a file may be written again before the next call
            return {}
        if "close" in request:
            self._sessions.pop(request["close"], None)
            return {}
        if "schemas" in request:
            return {"schemas": self._backend.schemas(request["schemas"])}
        if "jobs" in request:
            return self._batch(request)
        if "chain" in request:
            return self._chain(request)
        session = self._session(request)
        if isinstance(session, dict):
            return session
        started = time.perf_counter()
        try:
            outputs = self._backend.run(session, request["feeds"]) if "feeds" in request else []
        except Exception as error:
            return _failure(error, "run")
        seconds = time.perf_counter() - started
        return {"outputs": outputs, "seconds": seconds, **getattr(session, "facts", {})}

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
        self._given.update(request["given"])
        return {"answers": [self._job(job) for job in request["jobs"]]}

    def _chain(self, request: dict[str, Any]) -> dict[str, Any]:
        """Each node's results stay here for the next. The last request fetches some."""
        if self._chained is not None:
            self._chained.update(request["given"])
        for job in request["chain"]:
            session, slots = self._session(job), self._chained
            if slots is None:
                continue  # its session is opened all the same, since the debugger counts on that
            try:
                feeds = {name: slots[slot] for name, slot in job["feeds"].items()}
                slots.update(zip(job["keep"], self._backend.run(session, feeds), strict=True))
            except Exception:
                self._chained = None
            for slot in job["drop"]:
                del slots[slot]
        if "fetch" not in request:
            return {}
        slots, self._chained = self._chained, {}
        return {
            "values": None if slots is None else {slot: slots[slot] for slot in request["fetch"]}
        }

    def _job(self, job: dict[str, Any]) -> dict[int, Any] | None:
        """The outputs that are not as given, by slot."""
        session = self._session(job)
        if isinstance(session, dict):
            return None
        feeds = {name: self._given[slot] for name, slot in job["feeds"].items()}
        try:
            outputs = dict(zip(job["outputs"], self._backend.run(session, feeds), strict=True))
        except Exception:
            return None  # the debugger asks again, and hears why
        same = {slot: out for slot, out in outputs.items() if _same_bits(out, self._given[slot])}
        self._given.update(same)  # these are contiguous, which a view of a weight is not
        return {slot: output for slot, output in outputs.items() if slot not in same}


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
