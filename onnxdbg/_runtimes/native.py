"""What all runtimes in a worker process share: the process, and its one-node sessions."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import onnx

from onnxdbg._model.graph import Model, Op
from onnxdbg._model.values import (
    Ref,
    Value,
    frozen,
    is_from_ml_dtypes,
    is_small,
    onnx_dtype,
    tensors_in,
)
from onnxdbg._runtimes.base import Outcome, Runner, Unsupported, settle_outputs
from onnxdbg._runtimes.one_node import OneNodeModel
from onnxdbg._runtimes.one_node_sessions import OneNodeSessions
from onnxdbg._runtimes.worker.process import Worker
from onnxdbg._runtimes.worker.wire import Packed

_KEPT_ANSWERS = 20_000


class NativeRunner(Runner):
    # The level at which the untouched model runs. "none" where there is nothing to switch off.
    optimization = "none"

    def __init__(self, model: Model, python: str, timeout: float, interrupt: Event) -> None:
        self._model = model
        self._python = python
        self._timeout = timeout
        self._interrupt = interrupt
        self._worker: Worker | None = None
        self._sessions = OneNodeSessions()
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
        return f"{self.name} {self.idle_worker().greeting['version']}"

    @property
    def memory(self) -> int:
        return self._worker.memory if self._worker else 0

    def start(self) -> None:
        self.idle_worker()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def run_node(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        wrapped = OneNodeModel(op, values)
        question = wrapped.small_question
        if question in self._answers:
            return self._answers[question]
        self.idle_worker()
        feeds = self._outgoing(wrapped.feeds)
        reply = self._request({"feeds": feeds} | self.session_for(wrapped))
        results = iter(reply["outputs"])
        outputs = [unpacked(next(results, None)) if name else None for name in op.outputs]
        outcome = Outcome(settle_outputs(op, values, outputs), self.name, reply["seconds"])
        if question and len(self._answers) < _KEPT_ANSWERS and all(map(is_small, outputs)):
            self._answers[question] = outcome
        return outcome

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
        return self._run(spec | {"disabled": list(disabled), "one_thread": one_thread}, inputs)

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
            self._worker = Worker(self.name, self._python, self._timeout, self._interrupt)
        return self._worker

    def _run(self, spec: dict[str, Any], inputs: Mapping[str, Ref]) -> list[Value]:
        reply = self._request({"open": spec, "feeds": self._outgoing(inputs)})
        return [frozen(unpacked(output)) for output in reply["outputs"]]

    def _outgoing(self, values: Mapping[str, Ref]) -> dict[str, Any]:
        return {name: packed(ref.get(), self.name) for name, ref in values.items()}


def packed(value: Value, runtime: str) -> Any:
    if not any(is_from_ml_dtypes(tensor.dtype) for tensor in tensors_in(value)):
        return value
    if not isinstance(value, np.ndarray):
        raise Unsupported(runtime, "its Python interface takes no sequence of this type")
    data = onnx.numpy_helper.from_array(value).raw_data
    return Packed(onnx_dtype(value.dtype), value.shape, data)


def unpacked(value: Any) -> Any:
    if not isinstance(value, Packed):
        return value
    tensor = onnx.TensorProto(data_type=value.elem_type, dims=value.shape, raw_data=value.data)
    return onnx.numpy_helper.to_array(tensor)
