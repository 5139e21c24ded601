"""The functions that start everything."""

from collections.abc import Callable, Mapping
from contextlib import closing
from threading import Event
from typing import Any, TypeAlias

from onnx.reference import ReferenceEvaluator

from onnxdbg._analysis import comparison, diagnosis
from onnxdbg._analysis.report import Report
from onnxdbg._analysis.subject import Subject, prepare
from onnxdbg._analysis.tolerance import Tolerance
from onnxdbg._engine.trace import Trace
from onnxdbg._model.loading import ModelSource
from onnxdbg._progress import ProgressOption, reporting
from onnxdbg._runtimes.base import Runtime
from onnxdbg._session import Session

AnyModel: TypeAlias = ModelSource | ReferenceEvaluator


def debug(
    model: AnyModel,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "reference",
    against: str | Runtime = "onnxruntime",
    tolerance: Tolerance | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    progress: ProgressOption = None,
) -> Session:
    """Opens a session that rests before the model's first node.

    model: a path, a ModelProto, bytes, or a ReferenceEvaluator with its custom operators.
    inputs: a mapping of name to value, or a path. None generates them from `dims` and `seed`.
    runtime, against: the runtime to step, and the one to compare it with.
    progress: True, False, or a function of (stage, done, total). None shows a bar for long work.
    """
    return Session._open(prepare(model, inputs, runtime, against, tolerance, dims, seed), progress)


def record(
    model: AnyModel,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "reference",
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    progress: ProgressOption = None,
) -> Trace:
    """Runs the model and keeps every step. A node that fails ends the trace, as its `error`."""
    subject = prepare(model, inputs, runtime, "onnxruntime", None, dims, seed)
    with closing(subject.kernels(Event())) as kernels, reporting(progress) as report:
        execution = subject.execution(kernels)
        execution.run(None, report, f"Running {kernels.name}")
    return Trace(execution, subject.inputs.notes)


def compare(
    model: AnyModel,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "reference",
    against: str | Runtime = "onnxruntime",
    tolerance: Tolerance | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    progress: ProgressOption = None,
) -> Report:
    """Judges each node on identical inputs in both runtimes, and then the untouched model."""
    subject = prepare(model, inputs, runtime, against, tolerance, dims, seed)
    return _analyse(comparison.compare, subject, progress)


def diagnose(
    model: AnyModel,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "reference",
    against: str | Runtime = "onnxruntime",
    tolerance: Tolerance | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    progress: ProgressOption = None,
) -> Report:
    """Does what `compare` does, looks for NaN and Inf too, and names the side that is wrong."""
    subject = prepare(model, inputs, runtime, against, tolerance, dims, seed)
    return _analyse(diagnosis.diagnose, subject, progress)


def _analyse(analysis: Callable[..., Report], subject: Subject, progress: ProgressOption) -> Report:
    with reporting(progress) as report:
        return analysis(subject, None, Event(), report)
