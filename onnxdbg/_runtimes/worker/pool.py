"""Keeps workers between calls, since starting one takes longer than checking a small model."""

import os
from collections.abc import Hashable
from contextlib import suppress
from threading import Timer

from onnxdbg._runtimes.failures import Died, Interrupted
from onnxdbg._runtimes.worker.process import Worker

IDLE_SECONDS = 60


class WorkerPool:
    def __init__(self) -> None:
        # Popping is atomic, which decides between a taker and the timer without a lock.
        self._idle: dict[Worker, Timer] = {}
        self._closed = False

    def take(self, runtime: str, python: str) -> Worker:
        # A process keeps the folder and the variables that it started with, and serves one parent.
        setup: Hashable = (runtime, python, os.getpid(), _folder(), tuple(os.environ.items()))
        for worker in list(self._idle):
            if worker.setup == setup and (timer := self._idle.pop(worker, None)):
                timer.cancel()
                if worker.alive:
                    return worker
                worker.close()
        return Worker(runtime, python, setup)

    def give_back(self, worker: Worker) -> None:
        if not (self._closed or worker.is_busy):
            with suppress(Died, Interrupted):
                worker.forget_everything()
                timer = self._idle[worker] = Timer(IDLE_SECONDS, self._end, [worker])
                timer.daemon = True
                timer.start()
                return
        worker.close()

    def end_idle(self) -> None:
        for worker in list(self._idle):
            self._end(worker)

    def close(self) -> None:
        """From now on a worker ends as soon as it is given back."""
        self._closed = True
        self.end_idle()

    def _end(self, worker: Worker) -> None:
        if timer := self._idle.pop(worker, None):
            timer.cancel()
            worker.close()


def _folder() -> tuple[int, int]:
    """By its identity, since one that was removed has no path."""
    status = os.stat(os.curdir)  # noqa: PTH116
    return status.st_dev, status.st_ino


SHARED_WORKERS = WorkerPool()
