"""The worker's main program. It runs as a script, and needs only numpy and its runtime.

Its first argument names a backend: a module beside it with `greeting`, `open_session` and `run`.
A second one is the descriptor of the memory that it shares with the debugger.
"""

from __future__ import annotations

import importlib
import itertools
import os
import queue
import shutil
import sys
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxdbg._runtimes.worker import answers, wire
else:
    import answers
    import wire


def listen(requests: queue.SimpleQueue[Any], scratch: list[str]) -> None:
    """Reads on its own thread, so that the worker ends with its parent even inside a kernel."""
    try:
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as stream:
            while True:
                requests.put(wire.read(stream))
    finally:
        for folder in scratch:
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def main() -> None:
    # Native code prints to stdout, which must not reach the channel.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    backend = importlib.import_module(f"{sys.argv[1]}_backend")
    lanes = wire.lanes_in(int(sys.argv[2]) if sys.argv[2:] else None)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    answerer = answers.Answerer(backend)
    threading.Thread(target=listen, args=(requests, answerer.scratch), daemon=True).start()
    wire.write(replies, wire.encode(backend.greeting(), lanes[0]))
    for lane in itertools.cycle(lanes):
        reply = answerer.answer(wire.decode(requests.get(), lane))
        wire.write(replies, wire.encode(reply, lane))
        del reply  # which may be large, and the next request long in coming


if __name__ == "__main__":
    main()
