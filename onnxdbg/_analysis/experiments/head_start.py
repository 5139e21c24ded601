"""Runs a large model as a whole in a worker of its own, while this process does other work."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from threading import Event, Lock
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from onnxdbg._analysis.counterparts.saved_graph import run_untouched
from onnxdbg._analysis.subject import Subject
from onnxdbg._model.values import Ref
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import Interrupted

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
    def __init__(self, runner: Runner, thread: ThreadPoolExecutor, stop: _Stop) -> None:
        self._runner, self._thread, self._stop = runner, thread, stop
        self._begun: dict[Callable[..., Any], Future[Any]] = {}

    def begin(self, work: Callable[..., Any], *arguments: Any) -> None:
        """`work` takes a runner, and then the arguments."""
        if work not in self._begun:
            self._begun[work] = self._thread.submit(work, self._runner, *arguments)

    def result(self, work: Callable[..., T]) -> T | None:
        """None if it was not begun, or grew too large before the nodes had kept the limits."""
        try:
            return self._begun[work].result() if work in self._begun else None
        except Interrupted:
            return None
        finally:
            self._stop.runner = None  # the nodes have kept them


@contextmanager
def head_start(subject: Subject, inputs: Mapping[str, Ref]) -> Iterator[HeadStart | None]:
    """Begins the untouched run of the second runtime, where that pays."""
    model, resources, runtime = subject.model, subject.resources, subject.against
    large = len(model.graph.ops) >= _MANY_NODES or model.weight_bytes >= _MANY_WEIGHT_BYTES
    budget = min(resources.store.limit // 2, resources.limits.value_size)
    affordable = model.weight_bytes + _WORKER_BYTES <= budget
    if not (large and affordable and runtime and runtime.runs_models):
        yield None
        return
    stop = _Stop(resources.interrupt, budget)
    runner = stop.runner = runtime.open(model, subject.using(interrupt=stop).resources)
    with closing(runner), _cores_left_for_workers(), ThreadPoolExecutor(1) as thread:
        try:
            early = HeadStart(runner, thread, stop)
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
