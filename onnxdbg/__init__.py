"""An interactive debugger for ONNX models. In Jupyter, start with `%onnx_debug model.onnx`."""

import sys as _sys
import typing as _typing

from onnxdbg import _ui
from onnxdbg._analysis.numerics.tolerance import Tolerance
from onnxdbg._api.functions import compare, debug, diagnose, load_trace, record, sweep
from onnxdbg._api.report import Finding, Repair, Report
from onnxdbg._api.runtime import Runtime, runtime
from onnxdbg._api.session import Breakpoint, Session, Stop
from onnxdbg._api.steps import Node, Step, Trace
from onnxdbg._api.two_models import compare_models
from onnxdbg._errors import OnnxDbgError

__all__ = [
    "Breakpoint",
    "Finding",
    "Node",
    "OnnxDbgError",
    "Repair",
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
    """Registers `%onnx_debug`, for `%load_ext onnxdbg`. Importing onnxdbg in IPython does too."""
    _ui.register_magic(shell)


if "IPython" in _sys.modules and (_shell := _sys.modules["IPython"].get_ipython()) is not None:
    load_ipython_extension(_shell)
