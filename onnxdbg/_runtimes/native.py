"""What all runtimes in a worker process share: the process, and its one-node sessions."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import onnx

from onnxdbg._model.graph import Model, Op
from onnxdbg._model.values import (
    Ref,
    Value,
    frozen,
    is_small,
)
from onnxdbg._runtimes.base import (
    KEPT_ANSWERS,
    Link,
    ModelCall,
    Outcome,
    Runner,
    RuntimeRecord,
    settle_outputs,
)
from onnxdbg._runtimes.chains import run_chains
from onnxdbg._runtimes.failures import Died, RunFailure, TimedOut
from onnxdbg._runtimes.lookahead import Lookahead
from onnxdbg._runtimes.one_node import OneNodeModel
from onnxdbg._runtimes.one_node_sessions import OneNodeSessions
from onnxdbg._runtimes.packing import packed, unpacked
from onnxdbg._runtimes.resources import Resources
from onnxdbg._runtimes.worker.process import Worker

T = TypeVar("T")


class NativeRunner(Runner):
    # Whether another model may have the worker next.
    _leaves_worker_clean = True

    def __init__(
        self, runtime: RuntimeRecord, model: Model, resources: Resources, python: str
    ) -> None:
        super().__init__(runtime, model, resources)
        self._python = python
        self._worker: Worker | None = None
        self._sessions = OneNodeSessions()
        # Exported models repeat the same constants and shape arithmetic thousands of times.
        self._answers: dict[Hashable, Outcome] = {}

    @abstractmethod
    def _node_spec(self, wrapped: OneNodeModel) -> dict[str, Any]:
        """What the backend needs to open a session for one node."""

    @abstractmethod
    def _model_spec(
        self, model: onnx.ModelProto | Path | None, level: str, save_to: Path | None
    ) -> dict[str, Any]:
        """The same for a whole model. None is the untouched one."""

    @abstractmethod
    def _request(self, worker: Worker, request: dict[str, Any]) -> dict[str, Any]:
        """The worker's reply, or the failure that it amounts to."""

    def _wrap(self, op: Op, values: Mapping[str, Ref]) -> OneNodeModel:
        return OneNodeModel(op, values)

    def _provider_in(self, reply: Mapping[str, Any]) -> str | None:
        return None

    @property
    def label(self) -> str:
        return f"{self.name} {self._confirmed(lambda worker: worker.greeting['version'])}"

    @property
    def memory(self) -> int:
        return self._worker.memory if self._worker else 0

    def batches(self) -> Lookahead | None:
        return Lookahead(self)

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None and self._leaves_worker_clean:
            self.resources.workers.give_back(worker)
        elif worker is not None:
            worker.close()

    def run_node(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        wrapped = self._wrap(op, values)
        question = wrapped.small_question
        if question in self._answers:
            return self._answers[question]
        feeds = self._outgoing(wrapped.feeds)
        reply = self._confirmed(
            lambda worker: self._request(worker, {"feeds": feeds} | self.session_for(wrapped))
        )
        results = iter(reply["outputs"])
        outputs = [unpacked(next(results, None)) if name else None for name in op.outputs]
        settled, provider = settle_outputs(op, values, outputs), self._provider_in(reply)
        outcome = Outcome(settled, self.name, reply["seconds"], provider=provider)
        if question and len(self._answers) < KEPT_ANSWERS and all(map(is_small, outputs)):
            self._answers[question] = outcome
        return outcome

    def run_chains(
        self, links: Sequence[Link], trials: Sequence[Mapping[Ref, Ref]], wanted: Collection[Ref]
    ) -> list[dict[Ref, Ref]] | None:
        try:
            return run_chains(self, links, trials, wanted)
        except RunFailure:
            self.idle_worker().close()  # it may not know of sessions that are counted as open
            return None

    def run_model(
        self,
        inputs: Mapping[str, Ref] | None,
        *,
        model: onnx.ModelProto | Path | None = None,
        level: str | None = None,
        disabled: Sequence[str] = (),
        one_thread: bool = False,
        save_to: Path | None = None,
    ) -> list[Value]:
        spec = self._model_spec(model, level or self.levels[-1], save_to)
        spec |= {"disabled": list(disabled), "one_thread": one_thread}
        request = {"open": spec} | ({} if inputs is None else {"feeds": self._outgoing(inputs)})
        outputs = self._confirmed(lambda worker: self._request(worker, request))["outputs"]
        return [frozen(unpacked(output)) for output in outputs]

    def run_repeatedly(
        self,
        inputs: Mapping[str, Ref],
        *,
        model: onnx.ModelProto | None = None,
        save_to: Path | None = None,
        spinning: bool = False,
    ) -> Generator[list[Value], None, None]:
        spec = self._model_spec(model, self.levels[-1], save_to) | {"spinning": spinning}
        with self._kept_open(spec) as run:
            while True:
                yield run(inputs)

    def loaded(self, level: str) -> AbstractContextManager[ModelCall]:
        return self._kept_open(self._model_spec(None, level, None))

    @contextmanager
    def _kept_open(self, spec: dict[str, Any]) -> Iterator[ModelCall]:
        key = uuid4().hex
        holder: Worker | None = None
        is_first = True

        def ask(request: dict[str, Any], worker: Worker) -> dict[str, Any]:
            nonlocal holder
            if worker is not holder:
                holder = worker
                reply = self._request(worker, request | {"open": spec})
                if is_first:
                    return reply
            # Also in a new worker, since a crash may need a session that has run before.
            return self._request(worker, request)

        def run(inputs: Mapping[str, Ref]) -> list[Value]:
            nonlocal is_first
            reply = self._confirmed(partial(ask, {"session": key, "feeds": self._outgoing(inputs)}))
            is_first = False
            return [frozen(unpacked(output)) for output in reply["outputs"]]

        try:
            yield run
        finally:
            if holder is not None and holder is self._worker and holder.alive:
                with suppress(Died):
                    holder.request({"close": key})

    def session_for(self, wrapped: OneNodeModel) -> dict[str, Any]:
        """The part of a request that picks or opens the node's session. It must then be sent."""
        return self._sessions.request_for(wrapped, self._node_spec)

    def idle_worker(self) -> Worker:
        """The process, started or started again, once it has answered all that it was asked."""
        if self._worker is not None:
            self._worker.settle()
        if self._worker is None or not self._worker.alive:
            self.close()
            self._sessions = OneNodeSessions()
            self._worker = self.resources.workers.take(self.name, self._python)
            self._worker.timeout = self.runtime.timeout
            self._worker.interrupt = self.resources.interrupt
        return self._worker

    def _confirmed(self, ask: Callable[[Worker], T]) -> T:
        """A crash counts only if a new worker has it too. The first may have been killed."""
        try:
            return ask(self.idle_worker())
        except TimedOut:
            raise
        except Died:
            return ask(self.idle_worker())

    def _outgoing(self, values: Mapping[str, Ref]) -> dict[str, Any]:
        return {name: packed(ref.get(), self.name) for name, ref in values.items()}
