"""Puts every analysis together, and keeps one finding for each cause."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.comparing import compared
from onnxdbg._analysis.explain.mismatches import node_findings
from onnxdbg._analysis.explain.nonfinite import NonFinite
from onnxdbg._analysis.explain.nonfinite_text import nonfinite_findings, nonfinite_notes
from onnxdbg._analysis.explain.suspects import with_suspect
from onnxdbg._analysis.probing.probes import probed
from onnxdbg._analysis.remedies.search import with_remedies
from onnxdbg._analysis.remedies.training_mode import training_notes
from onnxdbg._analysis.report import FindingRecord, ReportRecord, case_of_step, report_of
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted
from onnxdbg._model.values import describe
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import Unsupported


def diagnose(
    subject: Subject,
    recorded: Execution | None,
    progress: Progress,
    *,
    probe: bool = False,
    remedies: bool = True,
) -> ReportRecord:
    def findings_in(changed: Subject) -> Sequence[FindingRecord]:
        return diagnose(changed, None, progress, remedies=False).findings

    subject = replace(subject, probes=True) if probe else subject  # so that a repair probes too
    with compared(subject, recorded, progress, repeats=True) as (nodes, whole):
        nonfinite, steps = NonFinite(nodes.run, nodes.progress), nodes.run.by_address
        findings = []
        for finding in node_findings(nodes, bodies=not whole.blames_annotation):
            step = steps.get(finding.nodes[0].address) if finding.nodes else None
            if step is None:
                findings += [] if nonfinite.explains_the_failure else [finding]
            elif not nonfinite.follows(step, fails=finding.kind == "error"):
                findings.append(with_suspect(nodes, finding, step))
        # Where only one runtime makes the NaN, the disagreement is the finding.
        named = {finding.nodes[0] for finding in findings if finding.nodes}
        findings += [f for f in nonfinite_findings(nodes, nonfinite) if f.nodes[0] not in named]
        if whole.refusal is not None:
            findings += _refusals(nodes, whole.refusal)
        order = {address: position for position, address in enumerate(steps)}
        findings.sort(key=lambda f: order.get(f.nodes[0].address if f.nodes else "", len(order)))
        notes = nonfinite_notes(nonfinite) + whole.notes
        findings += whole.findings
        if remedies:
            findings = with_remedies(nodes, findings, findings_in)
        if subject.probes:
            found, told = probed(nodes, findings, lambda other: diagnose(other, None, progress))
            findings, notes = findings + found, notes + told
        notes += training_notes(nodes.run, findings)
        return report_of(nodes, findings, notes, checked_whole=whole.two_levels, diagnosed=True)


def _refusals(nodes: Comparison, refusal: Unsupported) -> list[FindingRecord]:
    """Why the runtime will not load the model: one finding for each operator that it lacks."""
    lacking: dict[str, list[tuple[StepRecord, Unsupported]]] = {}
    for step in nodes.run.steps:
        failure = nodes.verdicts[step.node.address].failure
        if isinstance(failure, Unsupported) and failure.runtime == refusal.runtime:
            lacking.setdefault(step.node.op_type, []).append((step, failure))
    leaves = [found for found in lacking.values() if not found[0][0].entered]
    head = f"{refusal.runtime} cannot load the model"
    if not leaves:
        return [FindingRecord("error", [f"{head}: {refusal.reason}"])]
    findings = []
    for (step, failure), *others in leaves:
        op = step.op
        # Whoever brings an operator of their own knows that the runtime lacks it.
        sides = filter(None, (nodes.kernels, nodes.other.kernels))
        if op.domain and any(side.overrides(op) for side in sides):
            continue
        types = ", ".join(describe(value) for value in step.input_values.values())
        lines = [
            f"{head}: it has no kernel for {step.node} on {types or 'no input'}.",
            f"  {failure}",
        ]
        if repeats := len({other.op for other, _ in others} - {op}):
            lines.append(f"  The same goes for {counted(repeats, 'more node')}.")
        case = partial(case_of_step, "error", step, nodes.subject, [failure.runtime])
        findings.append(FindingRecord("error", lines, (step.node,), case=case))
    return findings
