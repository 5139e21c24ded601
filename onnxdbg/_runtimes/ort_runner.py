"""Runs nodes and whole models on onnxruntime, in a worker process."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from onnxdbg._errors import OnnxDbgError, listed, quoted, suggestion
from onnxdbg._model.graph import Model, Op
from onnxdbg._model.values import Array, Ref, onnx_dtype
from onnxdbg._runtimes.base import Outcome
from onnxdbg._runtimes.failures import Died, RunFailure, TooNew
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.one_node import OneNodeModel
from onnxdbg._runtimes.ort_messages import cleaned, every_pass_in_log, failure_from, passes_in_log
from onnxdbg._runtimes.resources import Resources
from onnxdbg._runtimes.worker.ort_session import CPU
from onnxdbg._runtimes.worker.process import Worker
from onnxdbg._runtimes.worker.wire import mapping_of

if TYPE_CHECKING:
    from onnxdbg._runtimes.ort import OnnxRuntime

LEVELS = ("none", "basic", "extended", "layout", "all")
NO_FALLBACK = "session.disable_cpu_ep_fallback"
# The oldest that is tested, and the oldest that loads the models in which single nodes are sent.
_OLDEST_SUPPORTED, _OLDEST_USABLE = (1, 22), (1, 18)
_FOLDER = "session.model_external_initializers_file_folder_path"
_WRITES_A_FILE = "ep.context_enable"
_TRIVIAL = '<ir_version: 8, opset_import: ["" : 13]> m (float[2] x) => (float[2] y) { y = Neg(x) }'


class OrtRunner(NativeRunner):
    providers: Sequence[str] = (CPU,)

    def __init__(self, options: OnnxRuntime, model: Model, resources: Resources) -> None:
        super().__init__(options, model, resources, options.python)
        self.levels = LEVELS[: LEVELS.index(options.optimization) + 1]
        self._options = options
        providers = repr((options.providers, options.plugins))
        self._kernels = (self.name, options.python, providers, frozenset(options.config.items()))
        # A library stays loaded when it is built again, and a GPU's provider holds its memory.
        # Some config entries, such as that for denormal numbers, last as long as the process.
        lasting = options.libraries or options.config
        self._leaves_worker_clean = not lasting and options.is_on_cpu

    @property
    def label(self) -> str:
        return f"{super().label} ({self.providers[0].removesuffix('ExecutionProvider')})"

    @property
    def session_setup(self) -> Hashable:
        options = self._options
        named = frozenset(options.disabled_optimizers), frozenset(options.config.items())
        return options.optimization, options.threads, repr(options.providers), *named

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
        return self._kernels

    def provider_of(self, op: Op) -> str | None:
        return CPU

    def run_node(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        try:
            return super().run_node(op, values)
        except RunFailure as failure:
            if op.op_type != "EPContext" or isinstance(failure, Died):
                raise
            maker = op.attributes.get("source") or "another provider"
            way = (
                "Compile it again here"
                if maker in self.providers
                else "Give that provider in providers=[...]"
            )
            raise OnnxDbgError(
                f"This model was compiled by {quoted(maker)} into an EPContext node, which "
                f"{self.label} cannot run. {way}, or debug the model that it was compiled from.\n"
                f"onnxruntime says: {failure.reason}"
            ) from failure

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
        spec = self._trivial_spec()
        worker.take_log()
        worker.request({"open": spec | {"verbose": True, "disabled_by_user": []}})
        return every_pass_in_log(worker.take_log())

    def _trivial_spec(self) -> dict[str, Any]:
        return self._spec(onnx.parser.parse_model(_TRIVIAL).SerializeToString(), "all", {})

    def _node_spec(self, wrapped: OneNodeModel) -> dict[str, Any]:
        weights = _NodeWeights()
        model = wrapped.serialised(weights.initializer)
        config = {_FOLDER: str(weights.folder)} if weights.folder else {}
        if wrapped.op.op_type == "EPContext" and self.model.path:  # its code may lie beside that
            config["ep.context_file_path"] = str(self.model.path)
        spec = self._spec(model, "none", one_thread=True, weights=weights.sent, config=config)
        spec["node_number"] = wrapped.op.number  # or all random nodes would draw the same
        spec["config"].pop(NO_FALLBACK, None)  # only the whole model shows who falls back
        return spec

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
        given = {key: text for key, text in self._options.config.items() if key != _WRITES_A_FILE}
        return {
            "model": model,
            "optimization": optimization,
            "disabled_by_user": self._options.disabled_optimizers,
            "config": given | config,
            "threads": self._options.threads,
            "providers": self._options.providers,
            "plugins": self._options.plugins,
            "libraries": self._options.libraries,
            **extra,
        }

    def _request(self, worker: Worker, request: dict[str, Any]) -> dict[str, Any]:
        reply = worker.request(request)
        self._raise_set_up_error(reply)
        if "error" not in reply:
            return reply
        if reply["stage"] == "load" and self._options.config and self._options.is_on_cpu:
            self._require_usable_config(worker)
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

    def _raise_set_up_error(self, reply: Mapping[str, Any]) -> None:
        kind, error = reply.get("kind"), reply.get("error", "")
        if kind == "BadLibrary":
            raise OnnxDbgError(f"Cannot load the custom operator library {error}")
        if kind == "PluginFailure":
            raise OnnxDbgError(f"In {self._python}, the plugin {cleaned(error).rstrip('.')}.")
        if kind == "ProviderMissing":
            name, *usable = error.split("\n")
            raise OnnxDbgError(
                f"The provider {quoted(name)} is not available to onnxruntime in {self._python}, "
                f"which has {listed(usable)}. Another provider needs its own build, such as "
                "onnxruntime-gpu, given with python=..., or a plugin, given with plugins=[...]."
            )
        if "requires f16 but the device does not support it" in error:
            raise OnnxDbgError(
                "This model computes in float16, which the device that WebGPU runs on does not "
                "support. Use another device, or the float32 form of the model."
            )
        if kind == "BadSetUp":
            raise OnnxDbgError(f"In {self._python}, {error}")

    def _require_usable_config(self, worker: Worker) -> None:
        """If a trivial model does not load either, no node is to blame."""
        if error := worker.request({"open": self._trivial_spec()}).get("error"):
            raise OnnxDbgError(
                f"onnxruntime refuses config={self._options.config}: {cleaned(error)}"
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
