"""Starts a worker, talks to it, and ends it."""

import contextlib
import io
import os
import signal
import subprocess
import tempfile
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import IO, Any, cast

from onnxdbg._errors import OnnxDbgError, printable
from onnxdbg._runtimes.base import Died, Interrupted
from onnxdbg._runtimes.worker import wire

_SCRIPT = Path(__file__).with_name("serve.py")
# Tensors cross in fewer pieces. This is the most that Linux allows by default; others ignore it.
_PIPE_BYTES = 1 << 20
_POLL_SECONDS = 0.1
_START_SECONDS = 120


class Worker:
    """One process. After a crash, a timeout or an interrupt it is gone, and `alive` is false."""

    def __init__(self, runtime: str, python: str, timeout: float, interrupt: Event) -> None:
        self._runtime = runtime
        self._python = python
        self._timeout = timeout
        self._interrupt = interrupt
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [python, str(_SCRIPT), runtime],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
                pipesize=_PIPE_BYTES,
                # Interrupting a Jupyter kernel signals its whole process group.
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise OnnxDbgError(f"Cannot start {python}: {error.strerror}.") from error
        # Pipes block, so a thread waits on them while the caller watches the clock and the user.
        self._io = ThreadPoolExecutor(1, "onnxdbg-worker")
        self.close = weakref.finalize(self, _end, self._process, self._io, self._log)

    @property
    def alive(self) -> bool:
        return self.close.alive and self._process.poll() is None

    @cached_property
    def greeting(self) -> dict[str, Any]:
        """What the backend says of itself once it has started."""
        try:
            return self._wait(self._receive, _START_SECONDS)
        except Died as error:
            raise OnnxDbgError(
                f"{self._runtime} does not start in {self._python}: {error.reason}"
            ) from error

    def request(self, message: dict[str, Any]) -> dict[str, Any]:
        def exchange() -> dict[str, Any]:
            wire.send(cast(IO[bytes], self._process.stdin), message)
            return self._receive()

        _ = self.greeting
        return self._wait(exchange, self._timeout)

    def take_log(self) -> str:
        """What the process has printed since the last call."""
        self._log.seek(0)
        text = self._log.read().decode(errors="replace")
        self._log.seek(0)
        self._log.truncate()
        return text

    def _receive(self) -> dict[str, Any]:
        reply: dict[str, Any] = wire.receive(cast(io.BufferedReader, self._process.stdout))
        return reply

    def _wait(self, job: Callable[[], dict[str, Any]], timeout: float) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        try:
            future = self._io.submit(job)
            while time.monotonic() < deadline:
                try:
                    return future.result(min(_POLL_SECONDS, timeout))
                except TimeoutError:
                    if self._interrupt.is_set():
                        raise Interrupted from None
                except (EOFError, OSError):
                    raise Died(self._runtime, self._cause_of_death()) from None
            raise Died(self._runtime, f"it gave no answer in {timeout:g} s and was ended")
        except BaseException:
            # Half an exchange cannot be resumed.
            self.close()
            raise

    def _cause_of_death(self) -> str:
        code = self._process.wait()
        how = f"exited with status {code}"
        if -code in set(signal.Signals):
            how = f"was killed by {signal.Signals(-code).name}"
        last_words = self.take_log().strip().rpartition("\n")[2][-300:]
        return f"its process {how}" + (f" ({printable(last_words)})" if last_words else "")


def _end(process: subprocess.Popen[bytes], thread: ThreadPoolExecutor, log: IO[bytes]) -> None:
    process.kill()
    process.wait()
    thread.shutdown(wait=False)
    for stream in (process.stdin, process.stdout, log):
        if stream is not None:
            with contextlib.suppress(OSError):
                stream.close()
