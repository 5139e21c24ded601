"""Runs nodes and whole models on onnxruntime, in a worker process."""

import os
import re
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import onnx

from onnxdbg._errors import OnnxDbgError, as_path, listed, quoted, suggestion
from onnxdbg._model.graph import Model, Op
from onnxdbg._model.values import Array, onnx_dtype
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.failures import Died, TooNew
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.one_node import OneNodeModel
from onnxdbg._runtimes.ort_messages import every_pass_in_log, failure_from, passes_in_log
from onnxdbg._runtimes.ort_options import checked_config, checked_names, checked_threads
from onnxdbg._runtimes.resources import Resources
from onnxdbg._runtimes.worker.process import Worker
from onnxdbg._runtimes.worker.wire import mapping_of

LEVELS = ("none", "basic", "extended", "all")
_CPU = ["CPUExecutionProvider"]
# The oldest that is tested, and the oldest that loads the models in which single nodes are sent.
_OLDEST_SUPPORTED, _OLDEST_USABLE = (1, 22), (1, 18)
_FOLDER = "session.model_external_initializers_file_folder_path"

Provider = str | tuple[str, Mapping[str, Any]]


class OnnxRuntime(RuntimeRecord):
    name = "onnxruntime"
    runs_models = fills_gaps = True

    def __init__(
        self,
        *,
        providers: Sequence[Provider] | None = None,
        optimization: str = "all",
        disabled_optimizers: Iterable[str] = (),
        config: Mapping[str, str | int] = MappingProxyType({}),
        threads: int | None = None,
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
        self.providers = list(providers or _CPU)
        self.optimization = optimization
        self.disabled_optimizers = checked_names(disabled_optimizers)
        self.config = checked_config(config)
        self.threads = checked_threads(threads)
        self.python = os.fspath(as_path(python)) if python else sys.executable
        self.libraries = [str(as_path(path).absolute()) for path in custom_op_libraries]
        self.timeout = timeout
        for library in self.libraries:
            if not Path(library).is_file():
                raise OnnxDbgError(f"The custom operator library {library} does not exist.")

    def __repr__(self) -> str:
        shown = {"providers": self.providers, "optimization": self.optimization} | self.options
        return f"runtime('onnxruntime', {', '.join(f'{k}={v!r}' for k, v in shown.items())})"

    @property
    def options(self) -> dict[str, Any]:
        given, defaults = self.arguments, OnnxRuntime().arguments
        return {name: value for name, value in given.items() if value != defaults[name]}

    def with_options(self, **changes: Any) -> "OnnxRuntime":
        return OnnxRuntime(**self.arguments | changes)

    def open(self, model: Model, resources: Resources) -> "OrtRunner":
        return OrtRunner(self, model, resources)

    def standalone_settings(self) -> dict[str, Any]:
        return {
            "providers": self.providers,
            "disabled_optimizers": self.disabled_optimizers,
            "config": self.config,
            "threads": self.threads,
            "custom_op_libraries": self.libraries,
        }

    @property
    def arguments(self) -> dict[str, Any]:
        rest = {"optimization": self.optimization, "python": self.python, "timeout": self.timeout}
        return self.standalone_settings() | rest


class OrtRunner(NativeRunner):
    def __init__(self, options: OnnxRuntime, model: Model, resources: Resources) -> None:
        super().__init__(options, model, resources, options.python)
        self.levels = LEVELS[: LEVELS.index(options.optimization) + 1]
        self._options = options
        # A library stays loaded when it is built again, and a GPU's provider holds its memory.
        # Some config entries, such as that for denormal numbers, last as long as the process.
        lasting = options.libraries or options.config
        self._leaves_worker_clean = not lasting and options.providers == _CPU

    @property
    def label(self) -> str:
        first = self._options.providers[0]
        provider = (first if isinstance(first, str) else first[0]).removesuffix("ExecutionProvider")
        return f"{super().label} ({provider})"

    @property
    def session_setup(self) -> Hashable:
        options = self._options
        named = frozenset(options.disabled_optimizers), frozenset(options.config.items())
        return options.optimization, options.threads, *named

    def caveats(self) -> list[str]:
        too_old = self._confirmed(lambda worker: self._too_old(worker, _OLDEST_SUPPORTED))
        notes = [f"{too_old} What it lacks or gets wrong may be due to that."] if too_old else []
        disabled = self._options.disabled_optimizers
        known = self._confirmed(self._every_pass) if disabled else []
        return notes + [
            f"{quoted(name)} in disabled_optimizers is no pass that {self.label} was seen to have, "
            f"and it ignores a name that it does not know.{suggestion(name, known, or_all=False)}"
            for name in disabled
            if name not in known
        ]

    def kernel_id(self, op: Op) -> Hashable:
        config = frozenset(self._options.config.items())
        return (self.name, self._python, repr(self._options.providers), config)

    def passes(self, model: onnx.ModelProto | None, disabled: Sequence[str] = ()) -> list[str]:
        """Only its log tells."""
        worker = self.idle_worker()
        worker.take_log()
        spec = self._model_spec(model, self.levels[-1], None)
        try:
            worker.request({"open": spec | {"verbose": True, "disabled": list(disabled)}})
        except Died as crash:
            return passes_in_log(crash.printed)
        return passes_in_log(worker.take_log())

    def _every_pass(self, worker: Worker) -> list[str]:
        text = '<ir_version: 8, opset_import: ["" : 13]> m (float x) => (float y) { y = Neg(x) }'
        spec = self._spec(onnx.parser.parse_model(text).SerializeToString(), "all", {})
        worker.take_log()
        worker.request({"open": spec | {"verbose": True, "disabled_by_user": []}})
        return every_pass_in_log(worker.take_log())

    def _node_spec(self, wrapped: OneNodeModel) -> dict[str, Any]:
        weights = _NodeWeights()
        model = wrapped.serialised(weights.initializer)
        config = {_FOLDER: str(weights.folder)} if weights.folder else {}
        return self._spec(model, "none", one_thread=True, weights=weights.sent, config=config)

    def _model_spec(
        self, model: onnx.ModelProto | Path | None, level: str, save_to: Path | None
    ) -> dict[str, Any]:
        path = self.model.path
        if model is None:
            model = self.model.file or self.model.proto
        config = {"session.load_model_format": "ONNX"}
        if self.resources.keeps_mapped(self.model):
            config["session.disable_prepacking"] = "1"  # which copies each weight out of its file
        if path and not isinstance(model, Path):
            config[_FOLDER] = str(path.parent)
        source = str(model) if isinstance(model, Path) else model.SerializeToString()
        if save_to is None:
            return self._spec(source, level, config=config)
        config["session.optimized_model_external_initializers_file_name"] = "weights"
        saving = {"save_to": str(save_to), "scratch": str(save_to.parent)}
        return self._spec(source, level, config=config, **saving)

    def _spec(
        self, model: bytes | str, optimization: str, config: dict[str, str], **extra: Any
    ) -> dict[str, Any]:
        return {
            "model": model,
            "optimization": optimization,
            "disabled_by_user": self._options.disabled_optimizers,
            "config": self._options.config | config,
            "threads": self._options.threads,
            "providers": self._options.providers,
            "libraries": self._options.libraries,
            **extra,
        }

    def _request(self, worker: Worker, request: dict[str, Any]) -> dict[str, Any]:
        self._require_providers(worker.greeting["providers"])
        reply = worker.request(request)
        if reply.get("kind") == "ProviderMissing":
            self._require_providers(reply["error"].split())
        if reply.get("kind") == "BadLibrary":
            raise OnnxDbgError(f"Cannot load the custom operator library {reply['error']}")
        if "error" not in reply:
            return reply
        failure = failure_from(self.name, reply)
        if isinstance(failure, TooNew) and (too_old := self._too_old(worker, _OLDEST_USABLE)):
            raise OnnxDbgError(f"{too_old} Upgrade it: pip install --upgrade onnxruntime")
        raise failure

    def _too_old(self, worker: Worker, oldest: tuple[int, int]) -> str | None:
        version = worker.greeting["version"]
        if tuple(map(int, re.findall(r"\d+", version)[:2])) >= oldest:
            return None
        needed = ".".join(map(str, _OLDEST_SUPPORTED))
        return (
            f"onnxruntime {version} in {self._python} is too old: onnxdbg needs {needed} or later."
        )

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
