"""Runs nodes and whole models on onnxruntime, in a worker process."""

import itertools
import os
import sys
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import onnx

from onnxdbg._errors import OnnxDbgError, listed, quoted, suggestion
from onnxdbg._model.graph import Model, Op
from onnxdbg._model.loading import serialisation_of
from onnxdbg._model.values import Ref, Value, frozen, onnx_dtype, tensors_in
from onnxdbg._runtimes.base import Outcome, Runner, Runtime, Unsupported, settle_outputs
from onnxdbg._runtimes.one_node import one_node_model
from onnxdbg._runtimes.ort_messages import failure_from, passes_in_log
from onnxdbg._runtimes.worker.process import Worker
from onnxdbg._runtimes.worker.wire import Packed

LEVELS = ("none", "basic", "extended", "all")
_KEPT_SESSIONS = 256
_KEPT_WEIGHT_BYTES = 64 << 20

Provider = str | tuple[str, Mapping[str, Any]]


class OnnxRuntime(Runtime):
    name = "onnxruntime"

    def __init__(
        self,
        *,
        providers: Sequence[Provider] | None = None,
        optimization: str = "all",
        python: str | os.PathLike[str] | None = None,
        custom_op_libraries: Sequence[str | os.PathLike[str]] = (),
        timeout: float = 300,
    ) -> None:
        if optimization not in LEVELS:
            raise OnnxDbgError(f"optimization is one of {listed(LEVELS)}, not {optimization!r}.")
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise OnnxDbgError(f"timeout is a positive number of seconds, not {timeout!r}.")
        if isinstance(providers, str) or isinstance(custom_op_libraries, str | os.PathLike):
            raise OnnxDbgError("providers and custom_op_libraries each take a list.")
        self._providers = list(providers or ["CPUExecutionProvider"])
        self._optimization = optimization
        self._python = os.fspath(Path(python).expanduser()) if python else sys.executable
        self._libraries = [str(Path(path).expanduser().absolute()) for path in custom_op_libraries]
        self._timeout = timeout
        for library in self._libraries:
            if not Path(library).is_file():
                raise OnnxDbgError(f"The custom operator library {library} does not exist.")

    def __repr__(self) -> str:
        options = f"providers={self._providers}, optimization={self._optimization!r}"
        return f"runtime('onnxruntime', {options})"

    def _open(self, model: Model, interrupt: Event) -> "OrtRunner":
        return OrtRunner(self, model, interrupt)


class OrtRunner(Runner):
    name = "onnxruntime"

    def __init__(self, options: OnnxRuntime, model: Model, interrupt: Event) -> None:
        self.optimization = options._optimization
        self._options = options
        self._model = model
        self._interrupt = interrupt
        self._worker: Worker | None = None
        # The worker's one-node sessions, oldest first: what made each, its id, its weights' size.
        self._sessions: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()
        self._ids = itertools.count()

    def kernel_id(self, op: Op) -> Hashable:
        return (self.name, self._options._python, repr(self._options._providers))

    def start(self) -> None:
        self._running_worker()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def run_node(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        _refuse_untransportable(values)
        self._running_worker()
        wrapped = one_node_model(op, values)
        key = (wrapped.serialised, *wrapped.weights.values())
        request: dict[str, Any] = {"feeds": _outgoing(wrapped.feeds)}
        # Taken out until the call succeeds, since the worker drops a session that fails.
        entry = self._sessions.pop(key, None)
        if entry is None:
            weights = [
                tensor for ref in wrapped.weights.values() for tensor in tensors_in(ref.get())
            ]
            entry = (next(self._ids), sum(tensor.nbytes for tensor in weights))
            request["forget"] = self._make_room(entry[1])
            request["open"] = self._spec(
                wrapped.serialised, "none", one_node=True, weights=_outgoing(wrapped.weights)
            )
        reply = self._request(request | {"session": entry[0]})
        self._sessions[key] = entry
        results = iter(reply["outputs"])
        outputs = [_incoming(next(results)) if name else None for name in op.outputs]
        return Outcome(settle_outputs(op, values, outputs), self.name, reply["seconds"])

    def run_model(
        self,
        inputs: Mapping[str, Ref],
        *,
        model: onnx.ModelProto | Path | None = None,
        optimization: str | None = None,
        disabled: Sequence[str] = (),
    ) -> list[Value]:
        """The outputs of the untouched model as the user runs it, unless told otherwise."""
        _refuse_untransportable(inputs)
        spec = self._model_spec(model, optimization) | {"disabled": list(disabled)}
        reply = self._request({"open": spec, "feeds": _outgoing(inputs)})
        return [frozen(_incoming(output)) for output in reply["outputs"]]

    def save_optimised(self, path: Path) -> None:
        """Writes the graph that onnxruntime really runs, with its weights in a file beside it."""
        spec = self._model_spec(None, None)
        spec["save_to"] = str(path)
        spec["config"]["session.optimized_model_external_initializers_file_name"] = "weights"
        self._request({"open": spec})

    def passes_applied(self, model: onnx.ModelProto | None = None) -> list[str]:
        """The optimiser's passes that change the model, in order. Only its log tells."""
        worker = self._running_worker()
        worker.take_log()
        worker.request({"open": self._model_spec(model, None) | {"verbose": True}})
        return passes_in_log(worker.take_log())

    def _model_spec(
        self, model: onnx.ModelProto | Path | None, optimization: str | None
    ) -> dict[str, Any]:
        path = self._model.path
        if model is None:
            model = path if path and serialisation_of(path) == "protobuf" else self._model.proto
        config = {"session.load_model_format": "ONNX"}
        if path and not isinstance(model, Path):
            config["session.model_external_initializers_file_folder_path"] = str(path.parent)
        source = str(model) if isinstance(model, Path) else model.SerializeToString()
        return self._spec(source, optimization or self.optimization, config=config)

    def _spec(self, model: bytes | str, optimization: str, **extra: Any) -> dict[str, Any]:
        return {
            "model": model,
            "optimization": optimization,
            "providers": self._options._providers,
            "libraries": self._options._libraries,
            **extra,
        }

    def _make_room(self, needed: int) -> list[int]:
        held = needed + sum(size for _, size in self._sessions.values())
        forgotten = []
        while self._sessions and (
            len(self._sessions) >= _KEPT_SESSIONS or held > _KEPT_WEIGHT_BYTES
        ):
            _, (session, size) = self._sessions.popitem(last=False)
            forgotten.append(session)
            held -= size
        return forgotten

    def _request(self, request: dict[str, Any]) -> dict[str, Any]:
        worker = self._running_worker()
        self._require_providers(worker.greeting["providers"])
        reply = worker.request(request)
        if reply.get("kind") == "ProviderMissing":
            self._require_providers(reply["error"].split())
        if "error" in reply:
            raise failure_from(self.name, reply)
        return reply

    def _require_providers(self, usable: Sequence[str]) -> None:
        for provider in self._options._providers:
            name = provider if isinstance(provider, str) else provider[0]
            if name not in usable:
                raise OnnxDbgError(
                    f"The provider {quoted(name)} is not available to onnxruntime in "
                    f"{self._options._python}.{suggestion(name, usable)}"
                )

    def _running_worker(self) -> Worker:
        if self._worker is None or not self._worker.alive:
            self.close()
            self._sessions.clear()
            options = self._options
            self._worker = Worker(self.name, options._python, options._timeout, self._interrupt)
        return self._worker


def _refuse_untransportable(values: Mapping[str, Ref]) -> None:
    for ref in values.values():
        value = ref.get()
        if isinstance(value, list) and any(t.dtype.isbuiltin == 2 for t in tensors_in(value)):
            raise Unsupported(OrtRunner.name, "its Python interface takes no sequence of this type")


def _outgoing(values: Mapping[str, Ref]) -> dict[str, Any]:
    return {name: _packed(ref.get()) for name, ref in values.items()}


def _packed(value: Value) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2:  # a type of ml_dtypes
        data = onnx.numpy_helper.from_array(value).raw_data
        return Packed(onnx_dtype(value.dtype), value.shape, data)
    return value


def _incoming(value: Any) -> Any:
    if not isinstance(value, Packed):
        return value
    tensor = onnx.TensorProto(data_type=value.elem_type, dims=value.shape, raw_data=value.data)
    return onnx.numpy_helper.to_array(tensor)
