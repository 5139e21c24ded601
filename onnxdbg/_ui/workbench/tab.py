"""The kernel's side of a JupyterLab tab, which opens a model file and can change its inputs."""

import os
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from threading import Thread
from typing import Any

import comm

from onnxdbg._api.functions import debug
from onnxdbg._api.view import unwrap
from onnxdbg._model.graph import Graph
from onnxdbg._model.loading import load_model
from onnxdbg._model.stamps import stamp_of
from onnxdbg._model.values import declared_shape
from onnxdbg._session.driver import Driver
from onnxdbg._ui.workbench import host
from onnxdbg._ui.workbench.backend import Backend, Send
from onnxdbg._ui.workbench.commands import Commands
from onnxdbg._ui.workbench.protocol import Setup, State
from onnxdbg._ui.workbench.requests import command, question

_INPUT_FILES = ("*.npz", "*.npy", "*.pb", "*.json", "test_data_set_*")
_SECONDS_BETWEEN_LOOKS = 1.0
# A closed or reloaded page sends no notice, so only the latest few connections are kept.
_MOST_PAGES = 3
_opens = command("Opening the model")


class TabBackend(Backend):
    """Serves a tab. `name` is the model's path in JupyterLab. The kernel starts in its folder."""

    def __init__(self, name: str, send: Send) -> None:
        super().__init__(None, send)
        self._name, self._path = Path(name), Path(Path(name).name).absolute()
        self._file: Path | None = None
        self._dims: dict[str, int] = {}
        self._error: str | None = None
        # The file stamps of the model and of the inputs file, from when they were read.
        self._stamps: list[object] = []
        self._restart_later()
        Thread(target=self._watch_the_folder, name="onnxdbg-files", daemon=True).start()

    def opened_again(self, name: str) -> None:
        """Reconnects a reloaded page to its session, and restarts that if the file has changed."""
        self.moved(name)
        if self._stamps and self._stamps[0] != stamp_of(self._path):
            self._restart_later()

    @question
    def state(self) -> State:
        return {**super().state(), "setup": self._setup()}

    @question
    def moved(self, name: str) -> None:
        """Follows the model to its new path, after it or one of its folders was renamed."""
        way = os.path.relpath(name, self._name.parent)
        before, self._path = self._path, Path(os.path.normpath(self._path.parent / way))
        self._name = Path(name)
        if self._file is not None and not before.parent.exists():
            self._file = self._path.with_name(self._file.name)
        self._push_state()

    @_opens
    def restart(self) -> None:
        self._open(self._file, self._dims)

    @_opens
    def choose_inputs(self, file: str | None) -> None:
        """Restarts with an inputs file from the model's folder. None generates the inputs."""
        self._open(None if file is None else self._path.with_name(file), self._dims)

    @_opens
    def resize(self, dimension: str, size: int | None) -> None:
        others = {symbol: n for symbol, n in self._dims.items() if symbol != dimension}
        self._open(None, others if size is None else others | {dimension: size})

    def _open(self, inputs: Path | None, dims: Mapping[str, int]) -> None:
        """Opens a new session. If that fails, the old session stays and the error is shown."""
        stamps: list[object] = [stamp_of(path) for path in (self._path, inputs) if path]
        try:
            session = unwrap(debug(self._path, inputs, dims={} if inputs else self._usable(dims)))
        except Exception as error:
            self._error = str(error)
            return
        old, self._commands = self._commands, Commands(session, self._changed, self._progress)
        self._file, self._error, self._stamps = inputs, None, stamps
        given = session.snapshot().viewpoint.execution.inputs
        shapes = {name: getattr(ref.get(), "shape", ()) for name, ref in given.items()}
        self._dims = {
            symbol: shapes[name][axis]
            for symbol, (name, axis) in _symbols(session.model.graph).items()
            if axis < len(shapes.get(name, ()))
        }
        if old is not None and isinstance(old.first, Driver):
            session.copy_breakpoints(old.session)
            old.release()
            old.first.close()

    def _usable(self, dims: Mapping[str, int]) -> dict[str, int]:
        """Keeps the dimensions that the model still has, since it may have been exported again."""
        symbols = _symbols(load_model(self._path).graph) if dims else {}
        return {symbol: size for symbol, size in dims.items() if symbol in symbols}

    def _restart_later(self) -> None:
        self.receive({"id": "", "method": "restart", "params": {}})

    def _setup(self) -> Setup:
        file = self._file.name if self._file else None
        files = {
            found.name for pattern in _INPUT_FILES for found in self._path.parent.glob(pattern)
        }
        listed = sorted(files | {file} if file else files)
        return Setup(
            files=listed, file=file, dims=self._dims, error=self._error, notice=self._notice()
        )

    def _notice(self) -> str | None:
        for path, stamp in zip((self._path, self._file), self._stamps, strict=False):
            if path is not None and (now := stamp_of(path)) != stamp:
                what = "is gone" if now is None else "has changed"
                return f"{path.name} {what} since it was read. This session has the old one."
        return None

    def _watch_the_folder(self) -> None:
        seen = self._setup()
        while not self._closed:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            if seen != (seen := self._setup()):
                self._push_state()


def _symbols(graph: Graph) -> dict[str, tuple[str, int]]:
    """The named dimensions of the inputs, each with an input and an axis that have it."""
    return {
        size: (name, axis)
        for name in graph.inputs
        if name in graph.annotations and name not in graph.initializers
        for axis, size in enumerate(declared_shape(graph.annotations[name]) or ())
        if isinstance(size, str)
    }


class _Tab:
    """The one tab of this kernel. A reloaded page opens a new comm to the same session."""

    def __init__(self) -> None:
        self._backend: TabBackend | None = None
        self._comms: deque[Any] = deque(maxlen=_MOST_PAGES)

    def open(self, channel: Any, message: Mapping[str, Any]) -> None:
        name = message["content"]["data"]["path"]
        self._comms.append(channel)
        if self._backend is not None:
            self._backend.opened_again(name)
        backend = self._backend = self._backend or TabBackend(name, self._send)
        channel.on_msg(lambda request: backend.receive(request["content"]["data"]))

    def interrupted(self) -> None:
        if self._backend is not None:
            self._backend.stop_own_work()

    def cell_ended(self) -> None:
        pass

    def _send(self, content: object, buffers: list[bytes]) -> None:
        for listener in list(self._comms):
            listener.send(content, buffers=buffers)


_TAB = _Tab()


def serve_tabs() -> None:
    """What the JupyterLab extension runs in the kernel that it starts."""
    comm.get_comm_manager().register_target("onnxdbg", _TAB.open)
    host.join(_TAB)
