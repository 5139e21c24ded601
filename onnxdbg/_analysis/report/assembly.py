"""Makes the report of any comparison: its counts, its rows, and what was left unchecked."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.report.finding import FindingRecord
from onnxdbg._analysis.report.providers import providers_by_address, without_fallbacks
from onnxdbg._analysis.report.report import ReportRecord
from onnxdbg._analysis.report.rows import Row
from onnxdbg._engine.sums import work_of
from onnxdbg._errors import counted, one_line

_TYPES_LISTED = 5
_HEAVY = 0.1


def report_of(
    nodes: Comparison,
    findings: Sequence[FindingRecord],
    notes: Sequence[str],
    *,
    checked_whole: bool = False,
    diagnosed: bool = False,
    rows: Iterable[Row] | None = None,
) -> ReportRecord:
    providers = providers_by_address(nodes)
    sides, nodes = nodes.sides, replace(nodes, verdicts=without_fallbacks(nodes, providers))
    run, every_row = nodes.run, list(rows_of(nodes) if rows is None else rows)
    counts = Counter(verdict.state for verdict in nodes.verdicts.values())
    reasons = [*nodes.other.notes(), *_unchecked(nodes)]
    if run.error is not None and run.error.node is not None:
        skipped = max(len(run.graph.ops) - run.execution.main.index - 1, 0)
        counts["unchecked"] += skipped + 1
        if skipped:
            reasons.append(f"Unchecked, as the run ends before them: {counted(skipped, 'node')}.")
    by_value = {(row.node.frame, row.name): row for row in every_row} if findings else {}

    def completed(finding: FindingRecord) -> FindingRecord:
        place = finding.nodes[0].frame if finding.nodes else "", finding.value or ""
        inputs = run.inputs if finding.inputs is None else finding.inputs
        return replace(finding, row=finding.row or by_value.get(place), inputs=inputs)

    report = ReportRecord(
        run.model,
        sides,
        list(map(completed, findings)),
        [one_line(note) for note in (*nodes.subject.inputs.notes, *reasons, *notes)],
        counts,
        every_row,
        run.execution,
        checked_whole or counts["agree"] > 0,
        nodes.subject if rows is None else None,
        diagnosed and not run.execution.altered,
        providers=providers,
        blind_spot=_blind_spot(nodes),
    )
    for reader in (report, *report.findings):
        nodes.subject.resources.store.join(reader)
    return report


def rows_of(nodes: Comparison) -> Iterator[Row]:
    # Another run has other random numbers, so such outputs cannot be compared.
    drawn = nodes.run.drawn(nodes.run.whole) if any(nodes.whole) else set()
    (ours, theirs), end_to_end = nodes.whole, nodes.other.end_to_end
    for address, step in nodes.run.by_address.items():
        verdict = nodes.verdicts[address]
        for name, ref in step.outputs.items():
            sound = verdict.differences and name in verdict.ours and name not in verdict.differences
            is_output = (name in ours or name in theirs) and not step.node.frame
            is_repeatable = is_output and name not in drawn
            yield Row(
                *(step.node, name, "agree" if sound else verdict.state, verdict.reason),
                ours=verdict.ours.get(name, ref),
                theirs=verdict.theirs.get(name) if name in verdict.ours else None,
                our_end_to_end=ref,
                find_theirs=end_to_end,
                whole=(ours.get(name), theirs.get(name)) if is_repeatable else (None, None),
                against_baseline=nodes.against_baseline,
            )


def _blind_spot(nodes: Comparison) -> str:
    """A sentence on the share of the arithmetic that unchecked nodes do, if it is large."""
    steps = [step for step in nodes.run.steps if not step.entered]
    lacking = Counter[str]()
    for step in steps:
        verdict = nodes.verdicts[step.node.address]
        if verdict.state == "unchecked" and " lacks " in verdict.reason:
            lacking[step.op.op_type] += work_of(step)
    if not lacking.total() or (share := lacking.total() / sum(map(work_of, steps))) < _HEAVY:
        return ""
    heaviest = ", ".join(name for name, work in lacking.most_common(_TYPES_LISTED) if work)
    return one_line(f"The unchecked nodes do about {share:.0%} of the arithmetic: {heaviest}.")


def _unchecked(nodes: Comparison) -> Iterator[str]:
    by_reason: dict[str, Counter[str]] = {}
    for address, verdict in nodes.verdicts.items():
        if verdict.state == "unchecked":
            op_type = nodes.run.by_address[address].op.op_type
            by_reason.setdefault(verdict.reason, Counter())[op_type] += 1
    for reason, types in by_reason.items():
        shown = ", ".join(name for name, _ in types.most_common(_TYPES_LISTED))
        shown += ", ..." if len(types) > _TYPES_LISTED else "."
        count = counted(types.total(), "node")
        yield f"Unchecked, as {reason}: {count}. Types: {shown}"
