"""An interactive debugger for ONNX models. In Jupyter, start with `%onnx_debug model.onnx`."""

import sys as _sys
import typing as _typing

from onnxdbg import _ui
from onnxdbg._analysis.finding import Finding
from onnxdbg._analysis.report import Report
from onnxdbg._analysis.tolerance import Tolerance
from onnxdbg._analysis.two_models import compare_models
from onnxdbg._api import compare, debug, diagnose, load_trace, record, sweep
from onnxdbg._engine.breakpoints import Breakpoint
from onnxdbg._engine.debugger import Stop
from onnxdbg._engine.step import Step
from onnxdbg._engine.trace import Trace
from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.node import Node
from onnxdbg._runtimes.base import Runtime
from onnxdbg._runtimes.registry import runtime
from onnxdbg._session import Session

__all__ = [
    "Breakpoint",
    "Finding",
    "Node",
    "OnnxDbgError",
    "Report",
    "Runtime",
    "Session",
    "Step",
    "Stop",
    "Tolerance",
    "Trace",
    "compare",
    "compare_models",
    "debug",
    "diagnose",
    "load_trace",
    "record",
    "runtime",
    "sweep",
]


def load_ipython_extension(shell: _typing.Any) -> None:
    """What `%load_ext onnxdbg` calls. Importing onnxdbg inside IPython does the same."""
    _ui.register_magic(shell)


if "IPython" in _sys.modules and (_shell := _sys.modules["IPython"].get_ipython()) is not None:
    load_ipython_extension(_shell)
