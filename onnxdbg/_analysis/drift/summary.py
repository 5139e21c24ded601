"""The report on two models: its findings, notes and rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.quantised import real_ref
from onnxdbg._analysis.drift.advice import advice
from onnxdbg._analysis.drift.blame import Blame
from onnxdbg._analysis.drift.wording import drift_finding
from onnxdbg._analysis.report import FindingRecord, ReportRecord, Row, report_of, rows_of
from onnxdbg._errors import counted, quoted
from onnxdbg._model.values import Ref


def drift_report(
    nodes: Comparison,
    both: BothModels,
    matches: Sequence[Match],
    errors: Sequence[FindingRecord],
    notes: Sequence[str],
) -> ReportRecord:
    blame = Blame(both, matches, nodes.progress)
    rows = list(_rows(nodes, both, matches, blame))
    findings, row_of = list(errors), dict(reversed(rows))
    for effect in blame.effects:
        finding = drift_finding(both, effect, blame.changed.get(effect.regions[0], ()), blame.total)
        findings.append(replace(finding, row=row_of.get(effect.regions[0].value)))
    every_note = [
        *advice(both, blame.effects),
        *blame.notes,
        _coverage(both, matches),
        *notes,
    ]
    # Every node may differ a little, and the outputs still be within the tolerance.
    checked = any(not match.unchecked for match in matches)
    return report_of(nodes, findings, every_note, checked_whole=checked, rows=[r for _, r in rows])


def _coverage(both: BothModels, matches: Sequence[Match]) -> str:
    computed = [ref for ref in both.baseline.varying if ref in both.baseline.producer]
    aligned = {match.partner for match in matches}.intersection(computed)
    largest = max((len(match.steps) for match in matches), default=0)
    return (
        f"Aligned {len(aligned):,} of the baseline's {counted(len(computed), 'value')}, constants "
        f"and shapes aside. That cuts the candidate into {counted(len(matches), 'region')} of up "
        f"to {counted(largest, 'node')}."
    )


def _rows(
    nodes: Comparison, both: BothModels, matches: Sequence[Match], blame: Blame
) -> Iterator[tuple[Ref, Row]]:
    """Dequantised where they are aligned, each with its partner and its rank."""
    ours, theirs = both.candidate, both.baseline
    ending = {match.value: match for match in matches}
    within = {step: match for match in matches for step in match.steps}
    effects = enumerate(blame.effects, 1)
    ranks = {match.value: rank for rank, effect in effects for match in effect.regions}
    for row in rows_of(nodes):
        ref = row.our_end_to_end
        if match := ending.get(ref):
            rank = f", ranked {ranks[ref]}" if ref in ranks else ""
            reason = match.unchecked or f"against {quoted(theirs.name(match.partner))}{rank}"
            real = real_ref(ours, ref)
            expected = None if match.unchecked else Ref(match.found.theirs)
            row = replace(row, reason=reason, ours=real, theirs=expected, our_end_to_end=real)
        elif match := within.get(ours.by_address[row.node.address]):
            row = replace(row, reason=f"judged with {quoted(ours.name(match.value))}")
        yield ref, replace(row, counted=both.padding.zeroed)
