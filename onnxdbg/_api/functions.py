"""The functions that start everything."""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from onnxdbg._analysis import comparing, diagnosis
from onnxdbg._analysis.generation.prompt import as_turns
from onnxdbg._analysis.numerics.tolerance import Tolerance
from onnxdbg._analysis.report import ReportRecord
from onnxdbg._analysis.subject import Subject
from onnxdbg._api import sweep as sweeping
from onnxdbg._api.arguments import Against, AnyModel, prepare, without_inputs
from onnxdbg._api.generation import with_prompt
from onnxdbg._api.report import Report
from onnxdbg._api.runtime import Runtime, as_runtime
from onnxdbg._api.session import Session
from onnxdbg._api.steps import Trace
from onnxdbg._api.view import unwrap
from onnxdbg._engine.collector import fewer_collections
from onnxdbg._engine.trace import TraceRecord
from onnxdbg._engine.trace_file import is_trace_file, read_trace
from onnxdbg._errors import OnnxDbgError, as_path, as_switch
from onnxdbg._model.limits import LimitsOption
from onnxdbg._progress import ProgressOption, reporting
from onnxdbg._session.driver import Driver

if TYPE_CHECKING:
    import pandas


def debug(
    model: AnyModel,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "reference",
    against: Against = "onnxruntime",
    tolerance: Tolerance | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    limits: LimitsOption = None,
    progress: ProgressOption = None,
) -> Session:
    """Opens a session that rests before the model's first node.

    model: a path, a ModelProto, bytes, a ReferenceEvaluator with its custom operators, or a
        Trace or its file, whose recorded steps are then replayed.
    inputs: a mapping of name to value, or a path. None generates them from `dims` and `seed`.
    runtime, against: the runtime to step, and the one to compare it with. `against` may also be
        a Trace, the path of a trace or a dump, or a mapping of value name to expected array.
    memory_limit: bytes, or text such as "2GB". Values beyond it move to disk.
    limits: raises "steps", "depth" or "value_size", past which a run stops with an error.
    progress: True, False, or a function of (stage, done, total). None shows a bar for long work.
    """
    if isinstance(model, str | os.PathLike) and is_trace_file(as_path(model)):
        model = load_trace(model)
    subject = prepare(model, inputs, runtime, against, tolerance, dims, seed, memory_limit, limits)
    recorded = unwrap(model).execution if isinstance(model, Trace) else None
    return Session(Driver.open(subject, progress, recorded))


@fewer_collections()
def record(
    model: AnyModel,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "reference",
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    limits: LimitsOption = None,
    progress: ProgressOption = None,
) -> Trace:
    """Runs the model and keeps every step. A node that fails ends the trace, as its `error`."""
    subject = prepare(model, inputs, runtime, "onnxruntime", None, dims, seed, memory_limit, limits)
    with closing(subject.kernels()) as kernels, reporting(progress) as report:
        execution = subject.execution(kernels)
        execution.run(report, f"Running {kernels.name}")
    return Trace(TraceRecord(execution, subject.inputs.notes))


@fewer_collections()
def compare(
    model: AnyModel,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "reference",
    against: Against = "onnxruntime",
    tolerance: Tolerance | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    limits: LimitsOption = None,
    progress: ProgressOption = None,
) -> Report:
    """Judges each node on identical inputs in both runtimes, and then the untouched model."""
    subject = prepare(model, inputs, runtime, against, tolerance, dims, seed, memory_limit, limits)
    return _analyse(comparing.compare, subject, progress)


@fewer_collections()
def diagnose(
    model: AnyModel,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "reference",
    against: Against = "onnxruntime",
    tolerance: Tolerance | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    limits: LimitsOption = None,
    progress: ProgressOption = None,
    probe: bool = False,
    generate: int = 0,
) -> Report:
    """Does what `compare` does, looks for NaN and Inf too, and names the side that is wrong.

    probe: also tries other sizes of each open dimension and each row of a batch alone, and holds
        the outputs against their declared shapes.
    generate: runs so many turns of greedy decoding, and holds the KV cache against one pass over
        the whole text. Only the token ids need be given.

    >>> report = diagnose("decoder.onnx", {"input_ids": [[504, 3575, 282]]}, generate=16)
    >>> session = debug("decoder.onnx", report.findings[0].inputs)
    """
    turns = as_turns(generate)
    analysis = partial(diagnosis.diagnose, probe=as_switch("probe", probe), generate=turns)
    if turns and not isinstance(model, Trace):
        bare = without_inputs(model, runtime, against, tolerance, limits, memory_limit)
        return _analyse(analysis, with_prompt(bare, inputs, dims, seed), progress)
    subject = prepare(model, inputs, runtime, against, tolerance, dims, seed, memory_limit, limits)
    return _analyse(analysis, subject, progress)


def sweep(
    model: AnyModel,
    samples: Iterable[Any],
    *,
    executor: Executor | None = None,
    runtime: str | Runtime = "reference",
    against: str | Runtime = "onnxruntime",
    tolerance: Tolerance | None = None,
    limits: LimitsOption = None,
    progress: ProgressOption = None,
) -> "pandas.DataFrame":
    """Diagnoses the model on each sample, and gives a row for each.

    samples: anything iterable that yields inputs, or paths of them. It is read as work goes on.
    executor: any `concurrent.futures.Executor`, such as Dask's `client.get_executor()`.
    """
    if isinstance(samples, str | os.PathLike | Mapping) or not isinstance(samples, Iterable):
        raise OnnxDbgError("samples takes many inputs, such as a list of mappings or of paths.")
    if not (executor is None or isinstance(executor, Executor)):
        raise OnnxDbgError("executor takes an Executor. For Dask, pass client.get_executor().")
    subject = without_inputs(model, runtime, Runtime(as_runtime(against)), tolerance, limits)
    with reporting(progress) as report:
        return sweeping.sweep(subject, samples, executor, report)


def load_trace(path: str | os.PathLike[str]) -> Trace:
    """Opens what `Trace.save` wrote. Values are read when they are first looked at."""
    return Trace(TraceRecord(*read_trace(path)))


def _analyse(
    analysis: Callable[..., ReportRecord], subject: Subject, progress: ProgressOption
) -> Report:
    with reporting(progress) as report:
        return Report(analysis(subject, None, report))
