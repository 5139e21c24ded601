import sys
from importlib import import_module
from typing import Any

import onnx

PACKAGES = ["onnx", "numpy", "openvino"]
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def run(model: onnx.ModelProto, feeds: dict[str, Any], settings: dict[str, Any]) -> Any:
    core = import_module("openvino").Core()
    hints = {"INFERENCE_PRECISION_HINT": settings["precision"], "EXECUTION_MODE_HINT": "ACCURACY"}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", hints)
    while True:
        yield compiled(feeds).to_tuple()
