"""Notices a file that was written again, as when a model is exported while a session is open."""

from contextlib import suppress
from pathlib import Path

import onnx

from onnxdbg._errors import OnnxDbgError


class Stamps:
    def __init__(self, path: Path | None, graph: onnx.GraphProto) -> None:
        locations = {name for tensor in graph.initializer for name in _locations(tensor)}
        self._path = path
        self._model = path and stamp_of(path)
        self._weights = {name: stamp_of(path.parent / name) for name in locations} if path else {}

    @property
    def model_is_unchanged(self) -> bool:
        return self._path is not None and stamp_of(self._path) == self._model

    def require_same_weights(self, tensor: onnx.TensorProto | None = None) -> None:
        """They are mapped, and not kept, so they would silently be another model's."""
        for name in self._weights if tensor is None else _locations(tensor):
            if self._path and stamp_of(file := self._path.parent / name) != self._weights.get(name):
                raise OnnxDbgError(
                    f"{file} holds the weights, and has changed since it was opened. Open it again."
                )


def _locations(tensor: onnx.TensorProto) -> list[str]:
    return [entry.value for entry in tensor.external_data if entry.key == "location"]


def stamp_of(file: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = file.stat()
        return status.st_mtime_ns, status.st_size
    return None
