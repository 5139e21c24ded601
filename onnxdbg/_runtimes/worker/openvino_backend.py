"""OpenVINO, inside the worker."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

# Importing OpenVINO reports to Intel through this package, and goes on without it.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")
core = openvino.Core()


def greeting() -> dict[str, Any]:
    return {"version": openvino.__version__.partition("-")[0]}


def open_session(spec: dict[str, Any]) -> Any:
    # By default it computes in bfloat16 where the processor can.
    options = {"INFERENCE_PRECISION_HINT": spec["precision"], "EXECUTION_MODE_HINT": "ACCURACY"}
    return core.compile_model(core.read_model(spec["model"]), "CPU", options)


def run(session: Any, feeds: dict[str, Any]) -> list[Any]:
    used = {port: feeds[name] for port in session.inputs for name in port.names if name in feeds}
    results = session(used)
    return [np.array(results[port]) for port in session.outputs]
