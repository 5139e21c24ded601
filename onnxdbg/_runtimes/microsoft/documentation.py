"""What the installed onnxruntime says of its own operators. onnx has no schema for them."""

import sys
from functools import cache

from onnxdbg._model.graph import Op
from onnxdbg._model.operators import MICROSOFT, is_onnxruntimes
from onnxdbg._runtimes.worker.pool import SHARED_WORKERS


def documented_version(op: Op) -> int | None:
    """The version under which an operator has documentation, onnx's or onnxruntime's."""
    if op.schema is not None:
        return op.schema.since_version
    return 1 if is_onnxruntimes(op) and op.function is None else None


def described(domain: str, op_type: str) -> tuple[str, list[tuple[str, str]]]:
    """The operator's text, and that of each input, output and attribute."""
    return _every_schema().get((domain, op_type), ("onnxruntime has no such operator.", []))


@cache
def _every_schema() -> dict[tuple[str, str], tuple[str, list[tuple[str, str]]]]:
    worker = SHARED_WORKERS.take("onnxruntime", sys.executable)
    try:
        return dict(worker.request({"schemas": ["", MICROSOFT]})["schemas"])
    finally:
        SHARED_WORKERS.give_back(worker)
