"""Starts a worker, talks to it, and ends it."""

import contextlib
import ctypes
import io
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import IO, Any, cast

import psutil

from onnxdbg._errors import OnnxDbgError, printable
from onnxdbg._runtimes.failures import Died, Interrupted, TimedOut
from onnxdbg._runtimes.worker import wire

_SCRIPT = Path(__file__).with_name("serve.py")
_POLL_SECONDS = 0.1
_START_SECONDS = 120
# The statuses of SIGKILL and SIGTERM.
_SIGNALS_FROM_OUTSIDE = (-9, -15)
_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    # numpy's thread pool is of no use there, and would spin while the worker starts.
    "OPENBLAS_NUM_THREADS": "1",
    # Fresh pages cost more than most kernels. So glibc keeps those that are freed, and huge ones.
    # Its cache of small blocks is off, as those would lie between large ones and prevent reuse.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=0x2000000"
    ":glibc.malloc.trim_threshold=0x10000000:glibc.malloc.tcache_count=0",
}


@dataclass
class Ticket:
    """A request that is under way. `Worker.reply` redeems it."""

    arrival: Future[list[Any]]
    lane: Any
    reply: dict[str, Any] | None = None

    @property
    def has_arrived(self) -> bool:
        return self.arrival.done()


class Worker:
    """One process. After a crash, a timeout or an interrupt it is gone, and `alive` is false."""

    def __init__(self, runtime: str, python: str, setup: Hashable) -> None:
        self.setup = setup
        # Whoever takes the worker from its pool sets these.
        self.timeout: float = _START_SECONDS
        self.interrupt = Event()
        self._runtime = runtime
        self._python = python
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with _shared_memory() as shared:
                self._lanes: Iterator[Any] = itertools.cycle(wire.lanes_in(*shared))
                self._process = subprocess.Popen(
                    [python, str(_SCRIPT), runtime, *map(str, shared)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env=os.environ | _ENVIRONMENT,
                    pass_fds=shared,
                    # Interrupting a Jupyter kernel signals its whole process group.
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
        except OSError as error:
            self._log.close()
            raise OnnxDbgError(f"Cannot start {python}: {error.strerror}.") from error
        # Pipes block, so threads wait on them while the caller watches the clock and the user.
        self._writer = ThreadPoolExecutor(1, "onnxdbg-writer")
        self._reader = ThreadPoolExecutor(1, "onnxdbg-reader")
        self._end = weakref.finalize(
            self, _end, os.getpid(), self._process, (self._writer, self._reader), self._log
        )
        self._hello = self._expect()
        self._under_way: deque[Ticket] = deque()

    @property
    def alive(self) -> bool:
        return self._end.alive and self._process.poll() is None

    @property
    def memory(self) -> int:
        with contextlib.suppress(psutil.Error):
            held = psutil.Process(self._process.pid).memory_info()
            return int(held.rss - getattr(held, "shared", 0))
        return 0

    @property
    def is_busy(self) -> bool:
        return bool(self._under_way)

    @cached_property
    def greeting(self) -> dict[str, Any]:
        """What the backend says of itself once it has started."""
        try:
            with self._ending_on_failure():
                frames = self._wait(self._hello, _START_SECONDS)
        except Died as error:
            if self._process.returncode in _SIGNALS_FROM_OUTSIDE and type(error) is Died:
                raise
            raise OnnxDbgError(
                f"{self._runtime} does not start in {self._python}: {error.reason}"
            ) from error
        return dict(wire.decode(frames, wire.lanes_in()[0]))

    def request(self, message: dict[str, Any]) -> dict[str, Any]:
        return self.reply(self.submit(message))

    def submit(self, message: dict[str, Any]) -> Ticket:
        """Sends a request without waiting for it. The worker takes them in order."""
        if len(self._under_way) == wire.LANES:
            self.reply(self._under_way[0])
        with self._ending_on_failure():
            lane = next(self._lanes)
            stream = cast(IO[bytes], self._process.stdin)
            self._writer.submit(wire.write, stream, wire.encode(message, lane))
            self._under_way.append(Ticket(self._expect(), lane))
        return self._under_way[-1]

    def reply(self, ticket: Ticket) -> dict[str, Any]:
        _ = self.greeting
        while ticket.reply is None:
            with self._ending_on_failure():
                oldest = self._under_way.popleft()
                oldest.reply = wire.decode(self._wait(oldest.arrival, self.timeout), oldest.lane)
        return ticket.reply

    def settle(self) -> None:
        """Waits for what is under way, so that its crash is not put down to the next request."""
        if self._under_way:
            with contextlib.suppress(Died):
                self.reply(self._under_way[-1])

    def forget_everything(self) -> None:
        """Closes its sessions and its files. One that has been asked nothing has none."""
        if "greeting" in vars(self):
            self.request({"reset": True})
            self.take_log()

    def take_log(self) -> str:
        """What the process has printed since the last call."""
        self._log.seek(0)
        # On Windows onnxruntime logs wide characters, so every other byte is 0.
        text = self._log.read().replace(b"\0", b"").decode(errors="replace")
        self._log.seek(0)
        self._log.truncate()
        return text

    def close(self) -> None:
        self._end()
        self._under_way.clear()
        self._lanes = iter(())

    def _expect(self) -> Future[list[Any]]:
        return self._reader.submit(wire.read, cast(io.BufferedReader, self._process.stdout))

    @contextlib.contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        """Half an exchange cannot be resumed."""
        if not self._end.alive:
            raise Died(self._runtime, "its process was ended")
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _wait(self, arrival: Future[list[Any]], timeout: float) -> list[Any]:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                return arrival.result(min(_POLL_SECONDS, timeout))
            except TimeoutError:
                if self.interrupt.is_set():
                    raise Interrupted from None
            except (EOFError, OSError):
                raise self._death() from None
        raise TimedOut(self._runtime, f"it gave no answer in {timeout:g} s and was ended")

    def _death(self) -> Died:
        code = self._process.wait()
        # Windows tells a crash by a large status, which is known by its hexadecimal form.
        how = f"exited with status {code if code < 256 else hex(code)}"
        if -code in set(signal.Signals):
            how = f"was killed by {signal.Signals(-code).name}"
        printed = self.take_log()
        last_words = printable(printed.strip().rpartition("\n")[2][-300:])
        died = Died(self._runtime, f"its process {how}" + (last_words and f" ({last_words})"))
        died.printed = printed
        return died


@contextlib.contextmanager
def _shared_memory() -> Iterator[list[int]]:
    """Its descriptor, where there is a kind that has no name and so cannot be left behind."""
    # From the C library, because conda-forge builds Python without `os.memfd_create`.
    descriptor = ctypes.CDLL(None).memfd_create(b"onnxdbg", 0) if sys.platform == "linux" else -1
    if descriptor < 0:
        yield []
        return
    with open(descriptor, "wb") as memory:  # noqa: PTH123
        memory.truncate(wire.LANES * wire.LANE_BYTES)
        yield [descriptor]


def _end(
    parent: int,
    process: subprocess.Popen[bytes],
    threads: Sequence[ThreadPoolExecutor],
    log: IO[bytes],
) -> None:
    if parent != os.getpid():
        return  # a forked child has a copy of the object, and the worker is not its own
    process.kill()
    process.wait()
    for thread in threads:
        thread.shutdown(wait=False, cancel_futures=True)
    for stream in (process.stdin, process.stdout, log):
        if stream is not None:
            with contextlib.suppress(OSError):
                stream.close()
