"""The worker's main program. It runs as a script, and needs only numpy and its runtime.

Its argument names a backend: a module beside it with `greeting`, `open_session` and `run`.
"""

from __future__ import annotations

import importlib
import os
import queue
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxdbg._runtimes.worker import wire
else:
    import wire


def answer(backend: Any, request: dict[str, Any], sessions: dict[int, Any]) -> dict[str, Any]:
    for key in request.get("forget", ()):
        sessions.pop(key, None)
    key, stage = request.get("session"), "load"
    try:
        session = sessions[key] if key in sessions else backend.open_session(request["open"])
        stage, started = "run", time.perf_counter()
        outputs = backend.run(session, request["feeds"]) if "feeds" in request else []
    except Exception as error:
        sessions.pop(request.get("session", -1), None)
        return {"error": str(error), "kind": type(error).__name__, "stage": stage}
    if key is not None:
        sessions[key] = session
    return {"outputs": outputs, "seconds": time.perf_counter() - started}


def listen(requests: queue.SimpleQueue[Any]) -> None:
    """Reads on its own thread, so that the worker ends with its parent even inside a kernel."""
    try:
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as stream:
            while True:
                requests.put(wire.receive(stream))
    finally:
        os._exit(0)


def main() -> None:
    # Native code prints to stdout, which must not reach the channel.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    backend = importlib.import_module(f"{sys.argv[1]}_backend")
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(requests,), daemon=True).start()
    wire.send(replies, backend.greeting())
    sessions: dict[int, Any] = {}
    while True:
        wire.send(replies, answer(backend, requests.get(), sessions))


if __name__ == "__main__":
    main()
