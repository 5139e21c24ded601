"""Runs the sweep's nodes on WebGPU, in a process that is started again when a node kills it."""

from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from itertools import product
from multiprocessing import get_context

import numpy as np
import onnxruntime

from onnxdbg._runtimes.worker.ort_session import new_session, session_options
from tests.corrections.nodes import Case
from tests.corrections.sweep.draw import draw_case
from tests.corrections.sweep.judge import Verdict, difference
from tests.corrections.sweep.known import explanation
from tests.corrections.sweep.known_on_webgpu import KNOWN_ON_WEBGPU, REUSED_SHADER

_SETTINGS = {
    "plugins": ["onnxruntime_ep_webgpu"],
    "providers": [],
    "disabled_optimizers": [],
    "optimization": "none",
    "threads": 1,
    "config": {"session.disable_cpu_ep_fallback": "1"},
}
_NOT_TAKEN = (
    *("fallback to CPU EP", "NOT_IMPLEMENTED", "under development", "Provider type for"),
    "requires f16 but the device does not support it",
)


def verdicts_on_webgpu(op_types, seeds):
    waiting = list(product(op_types, seeds))[::-1]
    while waiting:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            try:
                while waiting:
                    drawn = waiting.pop()
                    yield *drawn, _confirmed(drawn, process.submit(_judge, *drawn).result())
            except BrokenProcessPool:
                yield *drawn, _settled(draw_case(*drawn), "the process dies")


def _confirmed(drawn, verdict):
    """A device keeps its shaders, and may run one that was compiled for an earlier node."""
    if verdict.status == "unexplained":
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            if process.submit(_judge, *drawn).result().status == "agree":
                return Verdict("known", REUSED_SHADER)
    return verdict


def _judge(op_type, seed):
    _keep_the_device_open()
    case = draw_case(op_type, seed)
    try:
        theirs = _session(case).run(None, case.feeds)
    except Exception as error:  # onnxruntime's errors have no common base.
        if any(words in str(error) for words in _NOT_TAKEN):
            return Verdict("unchecked")
        return _settled(case, f"onnxruntime raises: {error}")
    problem = difference(case.run(), theirs)
    return _settled(case, problem) if problem else Verdict("agree")


@cache
def _keep_the_device_open():
    onnxruntime.set_default_logger_severity(4)
    return _session(Case("Relu", 14, [np.ones(1, np.float32)]))


def _session(case):
    options = session_options(onnxruntime, _SETTINGS)
    return new_session(onnxruntime, case.model().SerializeToString(), options, _SETTINGS)


def _settled(case, problem):
    reason = explanation(case, problem, KNOWN_ON_WEBGPU)
    return Verdict("known", reason) if reason else Verdict("unexplained", problem)
