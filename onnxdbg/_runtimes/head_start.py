"""Runs a large model as a whole in a worker of its own, while this process does other work."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from threading import Event, Lock
from typing import Any, TypeVar, cast

from threadpoolctl import ThreadpoolController

from onnxdbg._model.graph import Model
from onnxdbg._model.values import Ref
from onnxdbg._runtimes.base import Runner, RuntimeRecord
from onnxdbg._runtimes.failures import Interrupted
from onnxdbg._runtimes.resources import Resources
from onnxdbg._runtimes.untouched import RunUntouched

T = TypeVar("T")
# Below both, a second process costs more than it saves.
_MANY_NODES = 100
_MANY_WEIGHT_BYTES = 16 << 20
_WORKERS = 2
_WORKER_BYTES = 128 << 20
_limiting = Lock()


class _Stop(Event):
    """Also counts as set after Pause, and while `runner` is larger than its budget."""

    def __init__(self, paused: Event, budget: int) -> None:
        super().__init__()
        self._paused, self._budget = paused, budget
        self.runner: Runner | None = None

    def is_set(self) -> bool:
        large = self.runner is not None and self.runner.memory > self._budget
        return large or self._paused.is_set() or super().is_set()


class HeadStart:
    """Work on whole models. It takes a runner and the inputs. With no worker, none begins early."""

    def __init__(self, submit: Callable[..., Future[Any]] | None = None, stop: _Stop | None = None):
        self._submit, self._stop = submit, stop
        self._begun: dict[Callable[..., Any], Future[Any]] = {}

    def begin(self, work: Callable[..., Any], inputs: Mapping[str, Ref]) -> bool:
        if self._submit is not None:
            self._begun[work] = self._submit(work, inputs)
        return work in self._begun

    def result(self, work: Callable[..., T], runner: Runner, inputs: Mapping[str, Ref]) -> T:
        """It is done now, on `runner`, if it was not begun or was given up for its size."""
        try:
            if work in self._begun:
                with suppress(Interrupted):
                    return cast(T, self._begun[work].result())
            return work(runner, inputs)
        finally:
            if self._stop is not None:
                self._stop.runner = None  # the nodes have kept the limits, so the model does too


@contextmanager
def head_start(
    runtime: RuntimeRecord | None,
    model: Model,
    resources: Resources,
    inputs: Mapping[str, Ref],
    run_untouched: RunUntouched,
) -> Iterator[HeadStart]:
    """Begins the untouched run, where that pays."""
    large = len(model.graph.ops) >= _MANY_NODES or model.weight_bytes >= _MANY_WEIGHT_BYTES
    budget = min(resources.store.limit // 2, resources.limits.value_size)
    affordable = model.weight_bytes + _WORKER_BYTES <= budget
    if not (large and affordable and runtime and runtime.runs_models):
        yield HeadStart()
        return
    stop = _Stop(resources.interrupt, budget)
    runner = stop.runner = runtime.open(model, replace(resources, interrupt=stop))
    with closing(runner), _cores_left_for_workers(), ThreadPoolExecutor(1) as thread:
        try:
            early = HeadStart(lambda work, feeds: thread.submit(work, runner, feeds), stop)
            early.begin(run_untouched, inputs)
            yield early
        finally:
            stop.runner = None  # a cycle would keep the model until a collection
            stop.set()


@contextmanager
def _cores_left_for_workers() -> Iterator[None]:
    """numpy's threads wait for one another by spinning, which on a shared core takes ages."""
    with ExitStack() as stack:
        # The limit is the whole process's, so only one comparison at a time may set it.
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            blas = ThreadpoolController().select(user_api="blas")
            threads = min((library["num_threads"] for library in blas.info()), default=1)
            stack.enter_context(blas.limit(limits=max(threads - _WORKERS, 1)))
        yield
