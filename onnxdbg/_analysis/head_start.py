"""Runs a large model as a whole in a worker of its own, while its nodes are being compared."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Lock

from threadpoolctl import ThreadpoolController

from onnxdbg._analysis.subject import Subject
from onnxdbg._analysis.watched import Watched, watch_optimised
from onnxdbg._model import operators
from onnxdbg._model.values import Value
from onnxdbg._runtimes.base import Interrupted, RunFailure
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.ort import OrtRunner

# Below both, a second process costs more than it saves.
_MANY_NODES = 100
_MANY_WEIGHT_BYTES = 16 << 20
_WORKERS = 2
_POLL_SECONDS = 0.1
_limiting = Lock()


@dataclass(frozen=True)
class Untouched:
    """The model's outputs as the user runs it, and the optimised graph's values if they are due."""

    outputs: list[Value]
    watched: Watched | None = None


class HeadStart:
    def __init__(self, run: Future[Untouched], stop: Event) -> None:
        self._run = run
        self.abandon = stop.set

    def result(self, interrupt: Event) -> Untouched:
        while not wait([self._run], _POLL_SECONDS).done:
            if interrupt.is_set():
                raise Interrupted
        return self._run.result()


@contextmanager
def head_start(subject: Subject) -> Iterator[HeadStart | None]:
    model, stop = subject.model, Event()
    large = len(model.graph.ops) >= _MANY_NODES or model.weight_bytes >= _MANY_WEIGHT_BYTES
    runner = subject.against._open(model, stop)
    if not (large and model.fits_in_memory and isinstance(runner, NativeRunner)):
        yield None
        return
    with closing(runner), _cores_left_for_workers(), ThreadPoolExecutor(1) as thread:
        try:
            yield HeadStart(thread.submit(_run, subject, runner), stop)
        finally:
            stop.set()


def _run(subject: Subject, runner: NativeRunner) -> Untouched:
    graph, inputs = subject.model.graph, subject.inputs.values
    # The outputs of a random model prove nothing, so its regions will be checked in any case.
    random = any(op.op_type in operators.RANDOM for op in graph.ops)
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
