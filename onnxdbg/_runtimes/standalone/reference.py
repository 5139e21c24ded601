from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

PACKAGES = ["onnx", "numpy"]


def run(model: onnx.ModelProto, feeds: dict[str, Any], settings: dict[str, Any]) -> Any:
    while True:
        yield ReferenceEvaluator(model).run(None, feeds)
