"""Compares a run with a second runtime or a dump: `compare`, and the start of `diagnose`."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Comparison, Criterion, Run, pipeline
from onnxdbg._analysis.counterparts.dump import DumpedValues
from onnxdbg._analysis.counterparts.runtime import LiveRuntime
from onnxdbg._analysis.experiments.whole_model import WholeModel, check_whole_model
from onnxdbg._analysis.explain.mismatches import node_findings
from onnxdbg._analysis.explain.precision_effects import precision_effects
from onnxdbg._analysis.report import ReportRecord, report_of
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution, Leaves, Unsorted
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import listed
from onnxdbg._model.inputs import Inputs
from onnxdbg._model.values import Ref, Value, frozen, holds
from onnxdbg._progress import Progress
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import Interrupted
from onnxdbg._runtimes.head_start import head_start
from onnxdbg._runtimes.saved_graph import Lookup
from onnxdbg._runtimes.untouched import (
    RunUntouched,
    Untouched,
    run_untouched,
    run_untouched_repeatedly,
)

# Only this many steps are sent to the second runtime early. A longer run may turn out to be
# endless, and only its start is then judged.
_SENT_EARLY = 20_000
_JUDGED_OF_ENDLESS = 1000


def compare(subject: Subject, recorded: Execution | None, progress: Progress) -> ReportRecord:
    with compared(subject, recorded, progress) as (nodes, whole):
        notes = list(whole.notes)
        if names := [name for name, ref in nodes.run.outputs.items() if holds(np.isnan, [ref])]:
            notes.append(f"There is NaN in the output {listed(names)}. diagnose finds its origin.")
        findings = [*node_findings(nodes, bodies=not whole.blames_annotation), *whole.findings]
        return report_of(nodes, findings, notes, checked_whole=whole.two_levels)


@contextmanager
def compared(
    subject: Subject, recorded: Execution | None, progress: Progress, *, repeats: bool = False
) -> Iterator[tuple[Comparison, WholeModel]]:
    """Runs the comparison, and keeps its workers open for the `with` block.

    `recorded` is the part of the run that a session has already done. With `repeats`, the
    unmodified model runs several times even if its first result looks right.
    """
    values = Future[Lookup]()
    untouched = _UntouchedRuns(
        partial(run_untouched_repeatedly if repeats else run_untouched, recorded=values)
    )

    def tick(stage: str, done: int, total: int) -> None:
        if subject.resources.interrupt.is_set():
            raise Interrupted
        progress(stage, done, total)

    subject.model.stamps.require_same_weights()
    if recorded is not None:  # whose inputs a fork may have replaced
        subject = replace(subject, inputs=Inputs(recorded.inputs, subject.inputs.notes))
    with ExitStack() as stack:
        kernels, live = stack.enter_context(closing(subject.kernels())), None
        early = stack.enter_context(
            head_start(
                subject.against, subject.model, subject.resources, subject.inputs.values, untouched
            )
        )
        stack.callback(values.cancel)  # the head start may be waiting for them
        if subject.against is not None:
            forked = recorded is not None and recorded.altered
            live = LiveRuntime(subject, subject.against, kernels, forked=forked)
            stack.callback(live.close)
            run = _run(subject, recorded, live.rescue, live.send_ahead, progress)
        else:
            run = _run(subject, recorded, kernels, lambda step: None, progress)
        error = run.error
        unsorted = error and isinstance(error.failure, Unsorted) and not subject.model.sort
        if error and unsorted and not run.execution.altered:
            # Converters write unsorted files, and onnxruntime sorts them silently.
            note = f"The nodes are not sorted, which onnx's checker rejects: see {error.node}."
            noted = Inputs(run.inputs, (*subject.inputs.notes, note))
            again = replace(subject, model=subject.model.in_dependency_order(), inputs=noted)
            stack.close()
            yield stack.enter_context(compared(again, None, progress, repeats=repeats))
            return
        if error is None:
            values.set_result(run.execution.main.lookup)
        other = live or DumpedValues(subject)
        criterion = Criterion(subject.tolerance)
        verdicts = pipeline.compare(run, other, criterion, tick)
        nodes = Comparison(subject, run, kernels, other, criterion, verdicts, tick)
        whole = check_whole_model(nodes, live, early, untouched)
        nodes = replace(nodes, whole=untouched.outputs_of(nodes))
        # Findings about lower precision come after the real faults.
        findings, notes = precision_effects(nodes)
        yield nodes, replace(whole, findings=whole.findings + findings, notes=notes + whole.notes)


class _UntouchedRuns:
    """Runs the untouched model, and keeps each runtime's outputs for the report to show."""

    def __init__(self, run: RunUntouched) -> None:
        self._run = run
        self._outputs: dict[Hashable, list[Value]] = {}

    def __call__(self, runner: Runner, inputs: Mapping[str, Ref]) -> Untouched:
        untouched = self._run(runner, inputs)
        self._outputs[runner.label, runner.session_setup] = untouched.outputs
        return untouched

    def outputs_of(self, nodes: Comparison) -> tuple[dict[str, Ref], dict[str, Ref]]:
        """Both are empty if a fork changed the run, or if a side failed on the whole model."""
        run, keep = nodes.run, nodes.subject.resources.store.keep
        sides: tuple[dict[str, Ref], dict[str, Ref]] = {}, {}
        for kernels, side in zip((nodes.kernels, nodes.other.kernels), sides, strict=True):
            if kernels is not None and (runner := kernels.runner).runtime.runs_models:
                values = self._outputs.get((runner.label, runner.session_setup))
                if values is None or run.error or run.execution.altered:
                    return {}, {}
                side.update(zip(run.graph.outputs, map(keep, map(frozen, values)), strict=True))
        return sides


def _run(
    subject: Subject,
    recorded: Execution | None,
    leaves: Leaves,
    send_ahead: Callable[[StepRecord], None],
    progress: Progress,
) -> Run:
    def send_early(step: StepRecord) -> None:
        if execution.moments[-1].steps_done <= _SENT_EARLY:
            send_ahead(step)

    if recorded is None:
        execution = Execution(subject.model.graph, subject.inputs.values, leaves)
    else:
        execution = recorded.branch(len(recorded.moments) - 1, leaves)
    for step in execution.steps[:_SENT_EARLY]:
        send_ahead(step)
    execution.run(progress, f"Running {leaves.name}", send_early)
    run = Run(execution.shortened(_JUDGED_OF_ENDLESS) if execution.is_over_limit else execution)
    for step in run.steps[_SENT_EARLY:]:
        send_ahead(step)
    return run
