"""Puts every analysis together, and keeps one finding for each cause."""

from functools import partial
from threading import Event

from onnxdbg._analysis.comparison import both_runs, node_findings, report_of
from onnxdbg._analysis.finding import FindingRecord
from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.nonfinite import NonFinite
from onnxdbg._analysis.nonfinite_text import nonfinite_findings, nonfinite_notes
from onnxdbg._analysis.report import ReportRecord
from onnxdbg._analysis.reproducer import case_of_step
from onnxdbg._analysis.subject import Subject
from onnxdbg._analysis.suspects import with_suspect
from onnxdbg._analysis.whole_model import check_whole_model
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted
from onnxdbg._model.values import describe
from onnxdbg._progress import Progress
from onnxdbg._runtimes.base import Unsupported


def diagnose(
    subject: Subject, recorded: Execution | None, interrupt: Event, progress: Progress
) -> ReportRecord:
    with both_runs(subject, recorded, interrupt, progress) as runs:
        whole = check_whole_model(runs)
        nonfinite = NonFinite(runs)
        steps = {step.node.address: step for step in runs.steps}
        findings = []
        for finding in node_findings(runs, whole):
            step = steps.get(finding.nodes[0].address) if finding.nodes else None
            if step is None:
                findings += [] if nonfinite.explains_the_failure else [finding]
            elif not nonfinite.follows(step, fails=finding.kind == "error"):
                findings.append(with_suspect(runs, finding, step, runs.verdicts[step.node.address]))
        # Where only one runtime makes the NaN, the disagreement is the finding.
        named = {finding.nodes[0] for finding in findings if finding.nodes}
        findings += [f for f in nonfinite_findings(runs, nonfinite) if f.nodes[0] not in named]
        if whole.refusal is not None:
            findings += _refusals(runs, whole.refusal)
        order = {address: position for position, address in enumerate(steps)}
        findings.sort(key=lambda f: order.get(f.nodes[0].address if f.nodes else "", len(order)))
        return report_of(
            runs, findings + whole.findings, nonfinite_notes(nonfinite) + whole.notes, whole
        )


def _refusals(runs: Runs, refusal: Unsupported) -> list[FindingRecord]:
    """Why the runtime will not load the model: one finding for each operator that it lacks."""
    lacking: dict[str, list[tuple[StepRecord, Unsupported]]] = {}
    for step in runs.steps:
        failure = runs.verdicts[step.node.address].failure
        if isinstance(failure, Unsupported) and failure.runtime == refusal.runtime:
            lacking.setdefault(step.node.op_type, []).append((step, failure))
    leaves = [found for found in lacking.values() if not found[0][0].entered]
    head = f"{refusal.runtime} cannot load the model"
    if not leaves:
        return [FindingRecord("error", f"{head}: {refusal.reason}")]
    findings = []
    for (step, failure), *others in leaves:
        op = step.op
        # Whoever brings an operator of their own knows that the runtime lacks it.
        if op.domain and (runs.judge.ours.overrides(op) or runs.judge.theirs.overrides(op)):
            continue
        types = ", ".join(describe(value) for value in step.input_values.values())
        message = f"{head}: it has no kernel for {step.node} on {types or 'no input'}.\n  {failure}"
        if repeats := len({other.op for other, _ in others} - {op}):
            message += f"\n  The same goes for {counted(repeats, 'more node')}."
        case = partial(case_of_step, "error", step, runs.subject, [failure.runtime])
        findings.append(FindingRecord("error", message, (step.node,), None, None, case))
    return findings
