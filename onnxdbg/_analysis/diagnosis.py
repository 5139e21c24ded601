"""Puts every analysis together, and keeps one finding for each cause."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxdbg._analysis.comparing import compared
from onnxdbg._analysis.explain.mismatches import node_findings
from onnxdbg._analysis.explain.nonfinite import NonFinite
from onnxdbg._analysis.explain.nonfinite_text import nonfinite_findings, nonfinite_notes
from onnxdbg._analysis.explain.refusals import refusals
from onnxdbg._analysis.explain.suspects import with_suspect
from onnxdbg._analysis.generation.diagnosing import diagnose_turns, require_generation
from onnxdbg._analysis.probing.probes import probed
from onnxdbg._analysis.remedies.search import with_remedies
from onnxdbg._analysis.remedies.training_mode import training_notes
from onnxdbg._analysis.report import FindingRecord, ReportRecord, report_of
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._progress import Progress


def diagnose(
    subject: Subject,
    recorded: Execution | None,
    progress: Progress,
    *,
    probe: bool = False,
    generate: int = 0,
    remedies: bool = True,
) -> ReportRecord:
    def findings_in(changed: Subject) -> Sequence[FindingRecord]:
        return diagnose(changed, None, progress, remedies=False).findings

    subject = replace(subject, probes=True) if probe else subject  # so that a repair probes too
    if turns := generate or subject.turns:
        require_generation(subject)
        once = partial(diagnose, recorded=None, progress=progress, remedies=remedies)
        first = once(replace(subject, turns=0), recorded=recorded)
        return diagnose_turns(first, turns, once, progress, stays=recorded is not None)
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
            findings += refusals(nodes, whole.refusal)
        order = {address: position for position, address in enumerate(steps)}
        findings.sort(key=lambda f: order.get(f.nodes[0].address if f.nodes else "", len(order)))
        notes = nonfinite_notes(nonfinite) + whole.notes
        findings += whole.findings
        if subject.probes:
            found, told = probed(nodes, findings, lambda other: diagnose(other, None, progress))
            findings, notes = findings + found, notes + told
        if remedies:
            findings = with_remedies(nodes, findings, findings_in)
        notes += training_notes(nodes.run, findings)
        return report_of(nodes, findings, notes, checked_whole=whole.two_levels, diagnosed=True)
