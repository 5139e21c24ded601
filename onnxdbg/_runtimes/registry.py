"""Runtimes by name."""

import inspect
from collections.abc import Callable
from typing import Any

from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.openvino import OpenVino, is_installed
from onnxdbg._runtimes.ort import OnnxRuntime
from onnxdbg._runtimes.reference import Reference

RUNTIMES: dict[str, Callable[..., RuntimeRecord]] = {
    "reference": Reference,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}


def option_names(name: str) -> list[str]:
    if not isinstance(name, str) or name not in RUNTIMES:
        raise OnnxDbgError(f"There is no runtime {quoted(str(name))}. Use {listed(RUNTIMES)}.")
    return list(inspect.signature(RUNTIMES[name]).parameters)


def make_runtime(name: str, /, **options: Any) -> RuntimeRecord:
    known = option_names(name)
    if unknown := [option for option in options if option not in known]:
        raise OnnxDbgError(f"{name} has no option {listed(unknown)}. It has {listed(known)}.")
    return RUNTIMES[name](**options)


def third_opinions() -> dict[str, RuntimeRecord]:
    """The optional runtimes that are installed, each under the name that people know it by."""
    return {"OpenVINO": OpenVino()} if is_installed() else {}
