"""Keeps two workers busy at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from onnxdbg._runtimes.base import Runner

A = TypeVar("A")
B = TypeVar("B")


def side_by_side(runner: Runner, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """The results of both jobs. `first` uses only `runner`, and `second` does not use it.

    They overlap if `runner` has a worker. An exception in `second` then stops `first` too.
    """
    if not runner.runtime.runs_models:
        return first(), second()
    interrupt = runner.resources.interrupt
    with ThreadPoolExecutor(1) as thread:
        try:
            begun, result = thread.submit(first), second()
            return begun.result(), result
        except BaseException:
            interrupt.set()
            thread.shutdown()
            interrupt.clear()  # a report's next `repair` uses the same one
            raise
