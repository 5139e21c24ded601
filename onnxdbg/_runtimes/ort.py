"""Runs nodes and whole models on onnxruntime, in a worker process."""

import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Any

import onnx

from onnxdbg._errors import OnnxDbgError, as_path, listed, quoted, suggestion
from onnxdbg._model.graph import Model, Op
from onnxdbg._model.values import Array, Ref, Value, onnx_dtype
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.one_node import OneNodeModel
from onnxdbg._runtimes.ort_messages import failure_from, passes_in_log
from onnxdbg._runtimes.worker.wire import mapping_of

LEVELS = ("none", "basic", "extended", "all")
_FOLDER = "session.model_external_initializers_file_folder_path"

Provider = str | tuple[str, Mapping[str, Any]]


class OnnxRuntime(RuntimeRecord):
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
        self.providers = list(providers or ["CPUExecutionProvider"])
        self.optimization = optimization
        self.python = os.fspath(as_path(python)) if python else sys.executable
        self.libraries = [str(as_path(path).absolute()) for path in custom_op_libraries]
        self.timeout = timeout
        for library in self.libraries:
            if not Path(library).is_file():
                raise OnnxDbgError(f"The custom operator library {library} does not exist.")

    def __repr__(self) -> str:
        options = f"providers={self.providers}, optimization={self.optimization!r}"
        return f"runtime('onnxruntime', {options})"

    def open(self, model: Model, interrupt: Event) -> "OrtRunner":
        return OrtRunner(self, model, interrupt)


class OrtRunner(NativeRunner):
    name = "onnxruntime"

    def __init__(self, options: OnnxRuntime, model: Model, interrupt: Event) -> None:
        super().__init__(model, options.python, options.timeout, interrupt)
        self.optimization = options.optimization
        self._options = options

    @property
    def label(self) -> str:
        first = self._options.providers[0]
        provider = (first if isinstance(first, str) else first[0]).removesuffix("ExecutionProvider")
        return f"{super().label} ({provider})"

    def kernel_id(self, op: Op) -> Hashable:
        return (self.name, self._python, repr(self._options.providers))

    def save_optimised(self, path: Path, inputs: Mapping[str, Ref]) -> list[Value]:
        """As `run_model`, and writes the graph that really runs, with its weights beside it.

        The folder must be a temporary one: if this process is killed, the worker removes it.
        """
        spec = self._model_spec(None, None)
        spec |= {"save_to": str(path), "scratch": str(path.parent)}
        spec["config"]["session.optimized_model_external_initializers_file_name"] = "weights"
        return self._run(spec, inputs)

    def passes_applied(self, model: onnx.ModelProto | None = None) -> list[str]:
        """The optimiser's passes that change the model, in order. Only its log tells."""
        worker = self.idle_worker()
        worker.take_log()
        worker.request({"open": self._model_spec(model, None) | {"verbose": True}})
        return passes_in_log(worker.take_log())

    def _node_spec(self, wrapped: OneNodeModel) -> dict[str, Any]:
        weights = _NodeWeights()
        model = wrapped.serialised(weights.initializer)
        config = {_FOLDER: str(weights.folder)} if weights.folder else {}
        return self._spec(model, "none", one_thread=True, weights=weights.sent, config=config)

    def _model_spec(
        self, model: onnx.ModelProto | Path | None, optimization: str | None
    ) -> dict[str, Any]:
        path = self._model.path
        if model is None:
            model = self._model.file or self._model.proto
        config = {"session.load_model_format": "ONNX"}
        if self._model.stays_mapped:
            config["session.disable_prepacking"] = "1"  # which copies each weight out of its file
        if path and not isinstance(model, Path):
            config[_FOLDER] = str(path.parent)
        source = str(model) if isinstance(model, Path) else model.SerializeToString()
        return self._spec(source, optimization or self.optimization, config=config)

    def _spec(self, model: bytes | str, optimization: str, **extra: Any) -> dict[str, Any]:
        return {
            "model": model,
            "optimization": optimization,
            "providers": self._options.providers,
            "libraries": self._options.libraries,
            **extra,
        }

    def _request(self, request: dict[str, Any]) -> dict[str, Any]:
        worker = self.idle_worker()
        self._require_providers(worker.greeting["providers"])
        reply = worker.request(request)
        if reply.get("kind") == "ProviderMissing":
            self._require_providers(reply["error"].split())
        if reply.get("kind") == "BadLibrary":
            raise OnnxDbgError(f"Cannot load the custom operator library {reply['error']}")
        if "error" in reply:
            raise failure_from(self.name, reply)
        return reply

    def _require_providers(self, usable: Sequence[str]) -> None:
        for provider in self._options.providers:
            name = provider if isinstance(provider, str) else provider[0]
            if name not in usable:
                raise OnnxDbgError(
                    f"The provider {quoted(name)} is not available to onnxruntime in "
                    f"{self._options.python}.{suggestion(name, usable)}"
                )


class _NodeWeights:
    """onnxruntime copies a weight that it is handed, and maps one that it is told the file of."""

    def __init__(self) -> None:
        self.folder: Path | None = None
        self.sent: dict[str, Array] = {}

    def initializer(self, value: Array, name: str) -> onnx.TensorProto:
        mapping = mapping_of(value) if value.flags.c_contiguous else None
        file = Path(mapping[0]) if mapping else None
        if mapping and file and self.folder in (None, file.parent):
            self.folder = file.parent
            entries = {"location": file.name, "offset": mapping[1], "length": value.nbytes}
        else:
            self.sent[name] = value
            entries = {"location": "in-memory"}
        tensor = onnx.TensorProto(name=name, dims=value.shape, data_type=onnx_dtype(value.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, entry in entries.items():
            tensor.external_data.add(key=key, value=str(entry))
        return tensor
