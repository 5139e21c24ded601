"""Reads the module and the line of source off the Python stack, so that no hook is needed."""

import sys
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from onnxdbg._analysis.counterparts.eager.recording import Line, Place

_TORCH = str(Path(torch.__file__).parent / "_")[:-1]
_LAYERS = str(Path(_TORCH, "nn", "modules"))
_AUTOGRAD_FUNCTION = str(Path(_TORCH, "autograd", "function.py"))
_OURS = str(Path(__file__).parent)


class Places:
    """Frames from `outermost` on are not the module's."""

    def __init__(self, root: torch.nn.Module, outermost: FrameType) -> None:
        self._paths = {id(module): path for path, module in root.named_modules()}
        self._root, self._outermost = root, outermost
        # Each frame's number, and the module that it runs in.
        self._calls: dict[FrameType, tuple[int, torch.nn.Module]] = {}
        self._attributes: dict[int, Mapping[str, float]] = {}

    def here(self) -> Place:
        frames: list[FrameType] = []
        frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
        while frame is not None and frame is not self._outermost:
            frames.append(frame)
            frame = frame.f_back
        module, custom = self._root, False
        own, layers = list[Line](), list[Line]()
        for frame in reversed(frames):
            if frame not in self._calls:
                self._calls[frame] = len(self._calls), self._module_of(frame, module)
            (call, module), file = self._calls[frame], frame.f_code.co_filename
            line = Line(file, frame.f_lineno, call, self._paths[id(module)])
            custom |= file == _AUTOGRAD_FUNCTION
            if not file.startswith((_TORCH, _OURS)):
                own.append(line)
            elif file.startswith(_LAYERS):
                layers.append(line)
        if id(module) not in self._attributes:
            self._attributes[id(module)] = {
                name: value for name, value in vars(module).items() if type(value) in (int, float)
            }
        path, kind = self._paths[id(module)], type(module).__name__
        stack = own[::-1] or layers[-1:]
        return Place(stack, path, kind, module.training, self._attributes[id(module)], custom)

    def _module_of(self, frame: FrameType, caller: torch.nn.Module) -> torch.nn.Module:
        if frame.f_code.co_varnames[:1] != ("self",):
            return caller
        owner: Any = frame.f_locals.get("self")
        return owner if id(owner) in self._paths else caller
