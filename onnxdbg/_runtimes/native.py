"""What all runtimes in a worker process share: the process, and its one-node sessions."""

import itertools
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Any, TypeGuard

import numpy as np
import onnx

from onnxdbg._model.graph import Model, Op
from onnxdbg._model.operators import is_random
from onnxdbg._model.values import Array, Ref, Value, frozen, onnx_dtype, tensors_in
from onnxdbg._runtimes.base import Outcome, Runner, Unsupported, settle_outputs
from onnxdbg._runtimes.one_node import OneNodeModel, one_node_model
from onnxdbg._runtimes.worker.process import Worker
from onnxdbg._runtimes.worker.wire import Packed

_SMALL = 16
_KEPT_ANSWERS = 20_000
_KEPT_SESSIONS = 256
_KEPT_WEIGHT_BYTES = 64 << 20


class NativeRunner(Runner):
    # The level at which the untouched model runs. "none" where there is nothing to switch off.
    optimization = "none"

    def __init__(self, model: Model, python: str, timeout: float, interrupt: Event) -> None:
        self._model = model
        self._python = python
        self._timeout = timeout
        self._interrupt = interrupt
        self._worker: Worker | None = None
        # The worker's one-node sessions, oldest first: what made each, its id, its weights' size.
        self._sessions: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()
        self._ids = itertools.count()
        # Exported models repeat the same constants and shape arithmetic thousands of times.
        self._answers: dict[Hashable, Outcome] = {}

    @abstractmethod
    def _node_spec(self, wrapped: OneNodeModel) -> dict[str, Any]:
        """What the backend needs to open a session for one node."""

    @abstractmethod
    def _model_spec(
        self, model: onnx.ModelProto | Path | None, optimization: str | None
    ) -> dict[str, Any]:
        """The same for a whole model. None is the untouched one."""

    @abstractmethod
    def _request(self, request: dict[str, Any]) -> dict[str, Any]:
        """The worker's reply, or the failure that it amounts to."""

    @property
    def label(self) -> str:
        return f"{self.name} {self._running_worker().greeting['version']}"

    def start(self) -> None:
        self._running_worker()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def run_node(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        wrapped = one_node_model(op, values)
        question = (
            None if op.roles or op.domain or is_random(op, values) else _small_question(wrapped)
        )
        if question in self._answers:
            return self._answers[question]
        outcome = self._ask(op, values, wrapped)
        if question and len(self._answers) < _KEPT_ANSWERS and all(map(_is_small, outcome.outputs)):
            self._answers[question] = outcome
        return outcome

    def _ask(self, op: Op, values: Mapping[str, Ref], wrapped: OneNodeModel) -> Outcome:
        self._running_worker()
        key = (wrapped.serialised, *wrapped.weights.values())
        request: dict[str, Any] = {"feeds": self._outgoing(wrapped.feeds)}
        # Taken out until the call succeeds, since the worker drops a session that fails.
        entry = self._sessions.pop(key, None)
        if entry is None:
            weights = (t for ref in wrapped.weights.values() for t in tensors_in(ref.get()))
            entry = (next(self._ids), sum(tensor.nbytes for tensor in weights))
            request |= {"forget": self._make_room(entry[1]), "open": self._node_spec(wrapped)}
        reply = self._request(request | {"session": entry[0]})
        self._sessions[key] = entry
        results = iter(reply["outputs"])
        outputs = [_incoming(next(results, None)) if name else None for name in op.outputs]
        return Outcome(settle_outputs(op, values, outputs), self.name, reply["seconds"])

    def run_model(
        self,
        inputs: Mapping[str, Ref],
        *,
        model: onnx.ModelProto | Path | None = None,
        optimization: str | None = None,
        disabled: Sequence[str] = (),
        one_thread: bool = False,
    ) -> list[Value]:
        """The outputs of the untouched model as the user runs it, unless told otherwise."""
        spec = self._model_spec(model, optimization)
        spec |= {"disabled": list(disabled), "one_thread": one_thread}
        reply = self._request({"open": spec, "feeds": self._outgoing(inputs)})
        return [frozen(_incoming(output)) for output in reply["outputs"]]

    def _outgoing(self, values: Mapping[str, Ref]) -> dict[str, Any]:
        return {name: self._packed(ref.get()) for name, ref in values.items()}

    def _packed(self, value: Value) -> Any:
        if not any(tensor.dtype.isbuiltin == 2 for tensor in tensors_in(value)):
            return value
        # A type of ml_dtypes.
        if not isinstance(value, np.ndarray):
            raise Unsupported(self.name, "its Python interface takes no sequence of this type")
        data = onnx.numpy_helper.from_array(value).raw_data
        return Packed(onnx_dtype(value.dtype), value.shape, data)

    def _make_room(self, needed: int) -> list[int]:
        held = needed + sum(size for _, size in self._sessions.values())
        forgotten = []
        while len(self._sessions) >= _KEPT_SESSIONS or (
            self._sessions and held > _KEPT_WEIGHT_BYTES
        ):
            _, (session, size) = self._sessions.popitem(last=False)
            forgotten.append(session)
            held -= size
        return forgotten

    def _running_worker(self) -> Worker:
        if self._worker is None or not self._worker.alive:
            self.close()
            self._sessions.clear()
            self._worker = Worker(self.name, self._python, self._timeout, self._interrupt)
        return self._worker


def _is_small(value: Value) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and value.dtype.kind != "O" and value.size <= _SMALL


def _small_question(wrapped: OneNodeModel) -> Hashable:
    """All that decides a standard node's result, where that is little. Otherwise None."""
    feeds = [ref.get() for ref in wrapped.feeds.values()]
    small = [feed.tobytes() for feed in feeds if _is_small(feed)]
    if wrapped.weights or len(small) < len(feeds):
        return None
    return (wrapped.serialised, *small)


def _incoming(value: Any) -> Any:
    if not isinstance(value, Packed):
        return value
    tensor = onnx.TensorProto(data_type=value.elem_type, dims=value.shape, raw_data=value.data)
    return onnx.numpy_helper.to_array(tensor)
