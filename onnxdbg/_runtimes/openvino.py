"""Runs nodes and whole models on OpenVINO's CPU plugin, in a worker process."""

import re
import sys
from collections.abc import Hashable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx

from onnxdbg._errors import OnnxDbgError, listed
from onnxdbg._model.graph import Model, Op
from onnxdbg._model.loading import self_contained
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.failures import RunFailure, Unsupported
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.one_node import OneNodeModel
from onnxdbg._runtimes.resources import Resources
from onnxdbg._runtimes.worker.process import Worker

_PRECISIONS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_SOURCE_LINES = re.compile(r"(Exception from|Check '.*?' failed at) \S+:\d+:")


def is_installed() -> bool:
    return find_spec("openvino") is not None


class OpenVino(RuntimeRecord):
    name = "openvino"
    runs_models = True

    def __init__(self, *, precision: str = "float32", timeout: float = 300) -> None:
        if not is_installed():
            raise OnnxDbgError("OpenVINO is not installed. Install onnxdbg's extra `openvino`.")
        if precision not in _PRECISIONS:
            raise OnnxDbgError(f"precision is one of {listed(_PRECISIONS)}, not {precision!r}.")
        self.precision = precision
        self.timeout = timeout

    def __repr__(self) -> str:
        return f"runtime('openvino', precision={self.precision!r})"

    def open(self, model: Model, resources: Resources) -> "OpenVinoRunner":
        return OpenVinoRunner(self, model, resources)

    def standalone_settings(self) -> dict[str, Any]:
        return {"precision": _PRECISIONS[self.precision]}


class OpenVinoRunner(NativeRunner):
    def __init__(self, options: OpenVino, model: Model, resources: Resources) -> None:
        super().__init__(options, model, resources, sys.executable)
        self.precision = _PRECISIONS[options.precision]

    def kernel_id(self, op: Op) -> Hashable:
        return (self.name, self.precision)

    def _node_spec(self, wrapped: OneNodeModel) -> dict[str, Any]:
        model = wrapped.serialised(onnx.numpy_helper.from_array)
        return {"model": model, "precision": self.precision}

    def _model_spec(
        self, model: onnx.ModelProto | Path | None, level: str, save_to: Path | None
    ) -> dict[str, Any]:
        source = model or self.model.file or self_contained(self.model)
        given = str(source) if isinstance(source, Path) else source.SerializeToString()
        return {"model": given, "precision": self.precision}

    def _request(self, worker: Worker, request: dict[str, Any]) -> dict[str, Any]:
        reply = worker.request(request)
        if "error" not in reply:
            return reply
        # It converts a model before it runs it, and refuses much that is valid.
        kind = Unsupported if reply["stage"] == "load" else RunFailure
        raise kind(self.name, " ".join(_SOURCE_LINES.sub("", reply["error"]).split()))
