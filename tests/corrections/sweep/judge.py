"""Runs a node on both runtimes and says how they differ."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from tests.corrections.sweep.known import explanation

_TOLERANCE = {"float16": 4e-3, "float32": 5e-5, "float64": 1e-6}
_NEWEST_LOADABLE_OPSET = 28


@dataclass(frozen=True)
class Verdict:
    status: str  # agree, unchecked, known or unexplained
    detail: str = ""


def judge(case, corrections=True):
    trace = case.record(corrections)
    try:
        theirs = _on_onnxruntime(case)
    except Exception as error:  # onnxruntime's errors have no common base.
        theirs = error
    if trace.error is not None:
        problem = f"the reference raises: {trace.error}"
    elif isinstance(theirs, NoKernel) or case.opset > _NEWEST_LOADABLE_OPSET:
        return Verdict("unchecked")
    elif isinstance(theirs, Exception):
        problem = f"onnxruntime raises: {theirs}"
    elif not (problem := difference(list(trace.outputs.values()), theirs)):
        return Verdict("agree")
    reason = explanation(case, problem)
    return Verdict("known", reason) if reason else Verdict("unexplained", problem)


def difference(ours, theirs):
    """The first way in which two values differ by more than rounding, or None."""
    if isinstance(ours, dict):
        if ours.keys() != theirs.keys():
            return f"keys differ: {list(ours)} and {list(theirs)}"
        return difference(*(np.float32([each[key] for key in ours]) for each in (ours, theirs)))
    if isinstance(ours, list):
        if len(ours) != len(theirs):
            return f"lengths differ: {len(ours)} and {len(theirs)}"
        return next(filter(None, map(difference, ours, theirs)), None)
    if ours.dtype != theirs.dtype:
        return f"types differ: {ours.dtype} and {theirs.dtype}"
    if ours.shape != theirs.shape:
        return f"shapes differ: {ours.shape} and {theirs.shape}"
    if tolerance := _TOLERANCE.get(ours.dtype.name):
        scale = np.abs(ours[np.isfinite(ours)]).max(initial=0).astype(np.float64)
        same = np.isclose(ours, theirs, tolerance, tolerance * max(scale, 0.1), equal_nan=True)
    else:
        same = np.asarray(ours == theirs)
    if same.all():
        return None
    return (
        f"values differ: {ours[~same][:3]} and {theirs[~same][:3]}, {(~same).sum()} of {same.size}"
    )


def _on_onnxruntime(case):
    onnxruntime.set_default_logger_severity(3)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = case.model().SerializeToString()
    return onnxruntime.InferenceSession(model, options, enable_fallback=0).run(None, case.feeds)
