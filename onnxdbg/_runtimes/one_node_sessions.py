"""Keeps track of the one-node sessions that a worker has open."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from onnxdbg._runtimes.one_node import OneNodeModel

_KEPT_SESSIONS = 256
_KEPT_WEIGHT_BYTES = 16 << 20


class OneNodeSessions:
    def __init__(self) -> None:
        # Oldest first: what made each, its id and its weights' size.
        self._open: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()
        self._weight_bytes = 0
        self._ids = itertools.count()

    def request_for(
        self, wrapped: OneNodeModel, spec_of: Callable[[OneNodeModel], dict[str, Any]]
    ) -> dict[str, Any]:
        if (entry := self._open.get(wrapped.key)) is not None:
            self._open.move_to_end(wrapped.key)
            return {"session": entry[0]}
        spec, new, forgotten = spec_of(wrapped), next(self._ids), []
        self._weight_bytes += wrapped.weight_bytes
        while self._open and (
            len(self._open) >= _KEPT_SESSIONS or self._weight_bytes > _KEPT_WEIGHT_BYTES
        ):
            _, (session, size) = self._open.popitem(last=False)
            forgotten.append(session)
            self._weight_bytes -= size
        self._open[wrapped.key] = (new, wrapped.weight_bytes)
        return {"open": spec, "session": new, "forget": forgotten}
