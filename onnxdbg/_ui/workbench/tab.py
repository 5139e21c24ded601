"""The kernel's side of a JupyterLab tab, which opens a model file and can change its inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import comm

from onnxdbg._api.functions import debug
from onnxdbg._api.view import unwrap
from onnxdbg._model.values import declared_shape
from onnxdbg._ui.workbench.backend import Backend, Send
from onnxdbg._ui.workbench.commands import Commands

_INPUT_FILES = ("*.npz", "*.npy", "*.pb", "*.json", "test_data_set_*")
# A page that was closed or reloaded does not say so, and only the latest can still be there.
_MOST_LISTENERS = 3


class TabBackend(Backend):
    def __init__(self, path: Path, send: Send) -> None:
        super().__init__(None, send)
        self._path = path
        self._opened = 0
        self._file: str | None = None
        self._dims: dict[str, int] = {}
        self._error: str | None = None
        self.receive({"method": "reopen", "params": {"file": None, "dims": {}}})

    def _label_of(self, method: str) -> str | None:
        return "Opening the model" if method == "reopen" else super()._label_of(method)

    def _call(self, method: str, params: Mapping[str, Any]) -> Any:
        return self._reopen(**params) if method == "reopen" else super()._call(method, params)

    def _state(self) -> dict[str, Any]:
        folder = self._path.parent
        files = sorted(file.name for pattern in _INPUT_FILES for file in folder.glob(pattern))
        setup = {"files": files, "file": self._file, "dims": self._dims, "error": self._error}
        return super()._state() | {"setup": setup | {"opened": self._opened}}

    def _reopen(self, file: str | None, dims: dict[str, int]) -> None:
        """Inputs that do not fit leave the old session in place."""
        try:
            if file is None:
                session = unwrap(debug(self._path, dims=dims))
            else:
                session = unwrap(debug(self._path, self._path.parent / file))
        except Exception as error:
            self._error = str(error)
            return
        old, self._commands = self._commands, Commands(session, self._changed)
        self._opened += 1
        self._file, self._error = file, None
        given = session.debugger.execution.inputs
        graph = session.model.graph
        self._dims = {
            dim: size
            for name, ref in given.items()
            if name in graph.annotations
            for dim, size in zip(
                declared_shape(graph.annotations[name]) or (),
                getattr(ref.get(), "shape", ()),
                strict=False,
            )
            if isinstance(dim, str)
        }
        if old is not None:
            old.release()
            old.first.close()


class _Tabs:
    """A reloaded page opens a new comm, and finds its session where it left it."""

    def __init__(self) -> None:
        self._backends: dict[str, TabBackend] = {}
        self._comms: dict[str, list[Any]] = {}

    def open(self, channel: Any, message: Mapping[str, Any]) -> None:
        file = message["content"]["data"]["file"]
        listeners = self._comms.setdefault(file, [])
        listeners.append(channel)

        def send(content: dict[str, Any], buffers: list[bytes]) -> None:
            for listener in listeners[-_MOST_LISTENERS:]:
                listener.send(content, buffers=buffers)

        if file not in self._backends:
            self._backends[file] = TabBackend(Path(file).absolute(), send)
        channel.on_msg(lambda request: self._backends[file].receive(request["content"]["data"]))


_TABS = _Tabs()


def serve_tabs() -> None:
    """What the JupyterLab extension runs in the kernel that it starts."""
    comm.get_comm_manager().register_target("onnxdbg", _TABS.open)
