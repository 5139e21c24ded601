"""Runs single nodes on OpenVINO, as a third opinion on two runtimes that disagree."""

import sys
from collections.abc import Mapping
from contextlib import closing
from importlib.util import find_spec
from threading import Event

import numpy as np

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.base import RunFailure, Unsupported
from onnxdbg._runtimes.one_node import one_node_model
from onnxdbg._runtimes.worker.process import Worker

_NAME = "openvino"
_TIMEOUT_SECONDS = 60


def is_installed() -> bool:
    return find_spec(_NAME) is not None


def run_on_openvino(op: Op, values: Mapping[str, Ref], interrupt: Event) -> list[Value]:
    wrapped = one_node_model(op, values, embed_weights=True)
    feeds = {name: ref.get() for name, ref in wrapped.feeds.items()}
    if not all(isinstance(v, np.ndarray) and v.dtype.isbuiltin != 2 for v in feeds.values()):
        raise Unsupported(_NAME, "it takes only tensors of numpy's own types")
    try:
        with closing(Worker(_NAME, sys.executable, _TIMEOUT_SECONDS, interrupt)) as worker:
            reply = worker.request({"open": {"model": wrapped.serialised}, "feeds": feeds})
    except OnnxDbgError as error:
        raise Unsupported(_NAME, str(error)) from error
    if "error" in reply:
        raise RunFailure(_NAME, reply["error"])
    results = iter(reply["outputs"])
    return [next(results, None) if name else None for name in op.outputs]
