"""Runs a large model as a whole in a worker of its own, while its nodes are being compared."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Lock

from threadpoolctl import ThreadpoolController

from onnxdbg._analysis.subject import Subject
from onnxdbg._analysis.watched import Watched, watch_optimised
from onnxdbg._model import operators
from onnxdbg._model.graph import Graph
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.base import Interrupted, RunFailure
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.ort import OrtRunner
from onnxdbg._runtimes.worker.process import POLL_SECONDS

# Below both, a second process costs more than it saves.
_MANY_NODES = 100
_MANY_WEIGHT_BYTES = 16 << 20
_WORKERS = 2
_WORKER_BYTES = 128 << 20
_limiting = Lock()


@dataclass(frozen=True)
class Untouched:
    """The model's outputs as the user runs it, and the optimised graph's values if they are due."""

    outputs: list[Value]
    watched: Watched | None = None


class _Stop(Event):
    """Also counts as set while the worker is larger than its budget. It asks as it waits."""

    def __init__(self, budget: int) -> None:
        super().__init__()
        self._budget = budget
        self.runner: NativeRunner | None = None

    def is_set(self) -> bool:
        return super().is_set() or (self.runner is not None and self.runner.memory > self._budget)


class HeadStart:
    def __init__(self, run: Future[Untouched], stop: _Stop) -> None:
        self._run = run
        self._stop = stop
        self.abandon = stop.set

    def result(self, interrupt: Event) -> Untouched | None:
        """None if it was given up, for it began before the model was known to keep the limits."""
        while not wait([self._run], POLL_SECONDS).done:
            if interrupt.is_set():
                raise Interrupted
        self._stop.runner = None  # the nodes have kept them, so what is asked now is not given up
        return None if isinstance(self._run.exception(), Interrupted) else self._run.result()


@contextmanager
def head_start(subject: Subject, inputs: Mapping[str, Ref]) -> Iterator[HeadStart | None]:
    model = subject.model
    large = len(model.graph.ops) >= _MANY_NODES or model.weight_bytes >= _MANY_WEIGHT_BYTES
    budget = min(model.store.limit // 2, model.limits.value_size)
    stop = _Stop(budget)
    runner = subject.against.open(model, stop)
    affordable = model.weight_bytes + _WORKER_BYTES <= budget
    if not (large and affordable and isinstance(runner, NativeRunner)):
        yield None
        return
    stop.runner = runner
    with closing(runner), _cores_left_for_workers(), ThreadPoolExecutor(1) as thread:
        try:
            yield HeadStart(thread.submit(_run, runner, model.graph, inputs), stop)
        finally:
            stop.set()
            stop.runner = None  # a cycle would keep the model until a collection


def _run(runner: NativeRunner, graph: Graph, inputs: Mapping[str, Ref]) -> Untouched:
    # The outputs of a random model prove nothing, so its regions will be checked in any case.
    random = any(op.op_type in operators.RANDOM_OPS for op in graph.ops)
    if random and isinstance(runner, OrtRunner) and runner.optimization != "none":
        with suppress(RunFailure):
            watched = watch_optimised(runner, graph, inputs)
            return Untouched(watched.unwatched_outputs, watched)
    return Untouched(runner.run_model(inputs))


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
