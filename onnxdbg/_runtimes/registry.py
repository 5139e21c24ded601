"""Runtimes by name."""

import inspect
from collections.abc import Callable
from typing import Any

from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._runtimes.base import Runtime
from onnxdbg._runtimes.openvino import OpenVino
from onnxdbg._runtimes.ort import OnnxRuntime
from onnxdbg._runtimes.reference import Reference

RUNTIMES: dict[str, Callable[..., Runtime]] = {
    "reference": Reference,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}


def runtime(name: str, /, **options: Any) -> Runtime:
    """A runtime with options, to pass as `runtime=` or `against=`.

    runtime("reference", new_ops=[MyOp], corrections=True)
    runtime("onnxruntime", providers=None, optimization="all", python=None,
            custom_op_libraries=(), timeout=300)
    runtime("openvino", precision="float32", timeout=300)
    """
    if not isinstance(name, str) or name not in RUNTIMES:
        raise OnnxDbgError(f"There is no runtime {quoted(str(name))}. Use {listed(RUNTIMES)}.")
    known = inspect.signature(RUNTIMES[name]).parameters
    if unknown := [option for option in options if option not in known]:
        raise OnnxDbgError(f"{name} has no option {listed(unknown)}. It has {listed(known)}.")
    return RUNTIMES[name](**options)


def as_runtime(given: str | Runtime) -> Runtime:
    return given if isinstance(given, Runtime) else runtime(given)
