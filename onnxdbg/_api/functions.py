"""The top-level functions of the public API."""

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
    """Opens a debugging session, stopped before the model's first node.

    In a notebook, the session displays as the interactive debugger.

    Args:
        model: A path, a `ModelProto`, bytes, or a `ReferenceEvaluator` with its custom operators.
            A `Trace`, or the path of a saved one, replays the steps that were recorded.
        inputs: A mapping of input name to value, a sequence in the model's order, one array, or
            the path of a file such as `.npz`. If it is None, inputs are generated.
        runtime: The runtime that runs each step: "reference", "onnxruntime", "openvino", or the
            result of `onnxdbg.runtime`.
        against: The runtime to compare with. Expected values can take its place: a `Trace`, the
            path of a trace or of a dump of tensors, or a mapping of value name to array.
        tolerance: Your own `rtol` and `atol`. By default they are chosen for each value.
        dims: The sizes of dynamic dimensions in generated inputs, such as `{"batch": 2}`.
        seed: The random seed for generated inputs.
        memory_limit: How much memory the recorded values may take before they move to disk, in
            bytes or as text such as "2GB". The default is half of the free memory.
        limits: New values for the limits "steps", "depth" and "value_size". A run that passes one
            of them stops with an error.
        progress: True or False to show or hide the progress bar, or a function to call with
            `(stage, done, total)`. By default a bar appears when the work takes long.

    Returns:
        The session.

    Raises:
        OnnxDbgError: An argument is invalid, or a file cannot be read.

    Example:
        ```python
        session = onnxdbg.debug("model.onnx", "inputs.npz")
        session.break_at(op_type="Softmax")
        session.resume()
        print(session["logits"])
        ```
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
    """Runs the model and records the inputs and outputs of every node.

    The arguments are those of `debug`.

    Returns:
        The trace of the run. If a node fails, nothing is raised: the trace ends there, and its
        `error` says why.

    Example:
        ```python
        trace = onnxdbg.record("model.onnx", "inputs.npz")
        print(trace.value("logits"))
        ```
    """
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
    """Finds the nodes on which two runtimes disagree.

    Both runtimes get identical inputs for each node, so a node is not blamed for an error that it
    only passes on. The unmodified model then runs too, which shows faults of graph optimisations.
    The arguments are those of `debug`.

    Returns:
        A report of the findings, and of what could not be checked.

    Example:
        ```python
        report = onnxdbg.compare("model.onnx", "inputs.npz", against="onnxruntime")
        for finding in report.findings:
            print(finding.nodes[0].name, finding.message)
        ```
    """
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

    The arguments that are not listed here are those of `debug`.

    Args:
        probe: Also tries other sizes of each open dimension, and each row of a batch alone. It
            compares the outputs with their declared shapes too.
        generate: The number of turns of greedy decoding to check. Their results are compared with
            one pass over the whole text. Of the inputs, only the token ids are needed.

    Example:
        ```python
        print(onnxdbg.diagnose("model.onnx", "inputs.npz"))

        report = onnxdbg.diagnose("decoder.onnx", {"input_ids": [[3, 14, 15]]}, generate=16)
        session = onnxdbg.debug("decoder.onnx", report.findings[0].inputs)
        ```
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
    """Runs `diagnose` on each sample of a data set.

    The arguments that are not listed here are those of `debug`.

    Args:
        samples: An iterable of inputs, each a mapping or a path. It is read as the work goes on,
            so it may be a generator over more data than fits in memory.
        executor: A `concurrent.futures.Executor` that runs the samples in parallel, such as Dask's
            `client.get_executor()`. By default they run one after another.

    Returns:
        A table with a row for each sample: its `verdict`, its first finding and its `inputs`.

    Example:
        ```python
        table = onnxdbg.sweep("model.onnx", [{"image": image}, {"image": -image}])
        print(table[["verdict", "node", "worst_error"]])
        ```
    """
    if isinstance(samples, str | os.PathLike | Mapping) or not isinstance(samples, Iterable):
        raise OnnxDbgError("samples takes many inputs, such as a list of mappings or of paths.")
    if not (executor is None or isinstance(executor, Executor)):
        raise OnnxDbgError("executor takes an Executor. For Dask, pass client.get_executor().")
    subject = without_inputs(model, runtime, Runtime(as_runtime(against)), tolerance, limits)
    with reporting(progress) as report:
        return sweeping.sweep(subject, samples, executor, report)


def load_trace(path: str | os.PathLike[str]) -> Trace:
    """Opens a trace that `Trace.save` wrote.

    Each value is read from the file when it is first used, so leave the file in place.

    Args:
        path: The trace file.

    Returns:
        The trace. Pass it to `debug` to step through the recorded run.

    Example:
        ```python
        onnxdbg.record("model.onnx", "inputs.npz").save("run.trace")
        session = onnxdbg.debug(onnxdbg.load_trace("run.trace"))
        ```
    """
    return Trace(TraceRecord(*read_trace(path)))


def _analyse(
    analysis: Callable[..., ReportRecord], subject: Subject, progress: ProgressOption
) -> Report:
    with reporting(progress) as report:
        return Report(analysis(subject, None, report))
