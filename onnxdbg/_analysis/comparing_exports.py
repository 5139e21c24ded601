"""Compares an exported graph with the module or the function that it was made from.

The graph is stepped on the reference, which says what the file means. The user's runtime runs it
whole, and has the last word on whether the outputs differ.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from onnxdbg._analysis.compare import Comparison, Run, pipeline
from onnxdbg._analysis.counterparts.eager.baseline import PythonBaseline
from onnxdbg._analysis.counterparts.eager.counterpart import EagerValues
from onnxdbg._analysis.counterparts.eager.following import Following
from onnxdbg._analysis.counterparts.eager.matching import in_form_of
from onnxdbg._analysis.counterparts.eager.outputs import as_table, paired_outputs
from onnxdbg._analysis.counterparts.eager.recording import Recording
from onnxdbg._analysis.counterparts.eager.rejoining import align
from onnxdbg._analysis.diagnosis import diagnose
from onnxdbg._analysis.exports.coverage import coverage
from onnxdbg._analysis.exports.ends import Ends, criterion_for
from onnxdbg._analysis.report import ReportRecord, report_of, rows_of
from onnxdbg._analysis.samples.metrics import Metric, Outputs
from onnxdbg._analysis.samples.running import loaded
from onnxdbg._analysis.samples.spool import Spool
from onnxdbg._analysis.samples.wording import result_of
from onnxdbg._analysis.samples.yardstick import Sample, Scores
from onnxdbg._analysis.subject import Subject
from onnxdbg._errors import OnnxDbgError, listed
from onnxdbg._model.inputs import Inputs
from onnxdbg._model.values import Ref, frozen
from onnxdbg._progress import Progress
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.head_start import head_start
from onnxdbg._runtimes.reference import Reference
from onnxdbg._runtimes.untouched import Untouched

_QUANTISED = ("Quantize", "Integer", "QLinear", "NBits", "QGemm", "QAttention")


def compare_export(
    baseline: PythonBaseline,
    subject: Subject,
    samples: Spool[Sample] | Sequence[Sample],
    metric: Metric,
    progress: Progress,
) -> ReportRecord:
    """All samples run whole, and the worst is then examined piece by piece."""
    metric = metric.for_outputs_of(subject.model.graph)
    scores = _measure(baseline, subject, samples, metric, progress) if len(samples) > 1 else None
    number = scores.worst if scores else 0
    report, alone = _examine(baseline, subject, samples[number], metric, progress)
    scores = scores or alone
    return report.led_by(result_of(scores, number)) if scores else report


def _measure(
    baseline: PythonBaseline,
    subject: Subject,
    samples: Spool[Sample] | Sequence[Sample],
    metric: Metric,
    progress: Progress,
) -> Scores:
    scores, names = Scores(metric), subject.model.graph.outputs
    paths: Mapping[str, str] = {}
    with loaded(subject, {name: name for name in names}) as run:
        for number, sample in enumerate(samples):
            progress("Running the samples", number, len(samples))
            try:
                theirs = baseline.record(sample.inputs).outputs
            except OnnxDbgError as error:
                raise OnnxDbgError(f"Sample {number}: {error}") from error
            try:
                ours = run(sample.fed)
            except RunFailure as failure:
                scores.add_failure(failure.reason)
                continue
            if not paths or not theirs.keys() >= set(paths.values()):
                paths = paired_outputs(names, ours, theirs)
            found = {name: as_table(ours[name]) for name in paths}
            expected = {n: in_form_of(found[n], theirs[path]) for n, path in paths.items()}
            scores.add(expected, found, sample.padding)
    return scores


def _run_whole(runner: Runner, inputs: Mapping[str, Ref]) -> Untouched:
    return Untouched(runner.run_model(inputs))


def _examine(
    baseline: PythonBaseline, subject: Subject, sample: Sample, metric: Metric, progress: Progress
) -> tuple[ReportRecord, Scores | None]:
    feeds, runtime = {name: Ref(value) for name, value in sample.fed.items()}, subject.runtime
    subject = replace(subject, inputs=Inputs(feeds, sample.notes))
    if runtime.runs_models:
        subject = replace(subject, runtime=Reference(), against=runtime)
    model, resources = subject.model, subject.resources
    with ExitStack() as stack:
        early = stack.enter_context(head_start(runtime, model, resources, feeds, _run_whole))
        kernels = stack.enter_context(closing(subject.kernels()))
        progress(f"Running the {baseline.name}", 0, 1)
        recording = baseline.record(sample.inputs)
        (execution := subject.execution(kernels)).run(progress, "Running the graph")
        run = Run(execution)
        stepped = {name: ref.get() for name, ref in run.outputs.items()}
        shipped: Outputs | RunFailure | None = None
        if runtime.runs_models:
            runner = stack.enter_context(closing(runtime.open(model, resources)))
            try:
                whole = early.result(_run_whole, runner, feeds).outputs
                shipped = dict(zip(model.graph.outputs, whole, strict=True))
            except RunFailure as failure:
                shipped = failure
        best = shipped if isinstance(shipped, Mapping) else stepped
        paths = paired_outputs(model.graph.outputs, best, recording.outputs)
        following = Following(run, recording, {n: recording.outputs[p] for n, p in paths.items()})
        is_quantised = any(word in s.op.op_type for s in run.steps for word in _QUANTISED)
        if is_quantised and not any("quant" in op.name for op in recording.operations):
            following.follow(progress)
        else:
            is_quantised = False
            align(following, progress)
        other = EagerValues(baseline.name, following)
        criterion = criterion_for(following, subject.tolerance, [stepped, best])
        verdicts = pipeline.compare(run, other, criterion, progress)
        nodes = Comparison(subject, run, kernels, other, criterion, verdicts, progress, "graph")
        ends = Ends(nodes, following, sample.padding, stepped, shipped)
        findings, notes = (ends.quantised if is_quantised else ends.verdict)(
            lambda: diagnose(subject, None, progress, remedies=False).findings
        )
        notes += [coverage(following)] if baseline.module is not None else []
        notes += _unpaired(baseline.name, model.graph.outputs, recording, paths)
        scores = ends.scores(best, metric) if paths.keys() <= best.keys() else None
        if scores and len(findings) == 1 and not run.random:
            findings = [replace(findings[0], effect=scores.error)]
        kept = {n: resources.store.keep(frozen(v)) for n, v in best.items() if best is shipped}
        rows = list(rows_of(replace(nodes, whole=(kept, {}), against_baseline=True)))
        return report_of(nodes, findings, notes, checked_whole=bool(scores), rows=rows), scores


def _unpaired(
    side: str, names: Sequence[str], recording: Recording, paths: Mapping[str, str]
) -> list[str]:
    ours = [name for name in names if name not in paths]
    theirs = [path for path in recording.outputs if path not in paths.values()]
    return [
        f"Only the {owner} has the output {listed(alone, 3)}, which is not compared."
        for owner, alone in (("graph", ours), (side, theirs))
        if alone
    ]
