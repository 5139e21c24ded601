"""Runs every probe, and says what was tried."""

from collections.abc import Callable, Sequence

from onnxdbg._analysis.compare import Comparison, Unchecked
from onnxdbg._analysis.probing.attempt import Attempt, Probe
from onnxdbg._analysis.probing.rows import RowProbe
from onnxdbg._analysis.probing.shapes import shape_finding
from onnxdbg._analysis.probing.sizes import SizeProbe
from onnxdbg._analysis.report import FindingRecord, ReportRecord
from onnxdbg._analysis.subject import Subject


def probed(
    nodes: Comparison, known: Sequence[FindingRecord], diagnose: Callable[[Subject], ReportRecord]
) -> tuple[list[FindingRecord], list[str]]:
    """Runs the probes, and returns the findings that are not already `known`, and notes."""
    if nodes.run.execution.altered:
        return [], ["Values were replaced by a fork, so the model was not probed."]
    # Whatever breaks it on the given inputs would be found again at every size.
    if nodes.run.error or any(f.kind != "mismatch" or f.suspect == "model" for f in known):
        return [], ["The model was not probed, as it has a fault on the given inputs."]
    probe = Probe(nodes, diagnose)
    if probe.given.misdeclared is not None:
        return [_shape_finding(probe)], []
    tried, batch, rows = ["the declared shapes of the outputs"], probe.open.batch, probe.given
    for dimension in probe.open.dimensions:
        sizes = SizeProbe(probe, dimension)
        sizes.run()
        if sizes.sizes_that_work:
            tried.append(f"{dimension} = {', '.join(map(str, sizes.sizes_that_work))}")
        if dimension == batch and dimension.size < 2:
            rows = sizes.larger or rows
    if batch is not None and not probe.findings:
        tried += filter(None, [_probe_rows(probe, rows)])
    if not probe.findings:
        probe.notes.append(f"Probed without a finding: {'; '.join(tried)}.")
    return _one_for_each_cause(probe.findings), probe.notes


def _probe_rows(probe: Probe, rows: Attempt) -> str | None:
    batch = probe.open.batch
    assert batch is not None
    try:
        return RowProbe(probe, rows, batch).run()
    except Unchecked as reason:
        probe.notes.append(f"Rows were not compared with their batch, as {reason}.")
        return None


def _shape_finding(probe: Probe) -> FindingRecord:
    """The finding for a misdeclared output. A run at a second size shows the node at fault."""
    given = probe.given
    wrong = given.misdeclared
    assert wrong is not None
    likeliest = sorted(probe.open.dimensions, key=lambda one: one.symbol != wrong.declared)
    for dimension in likeliest[: 1 if isinstance(wrong.declared, str) else None]:
        for size in (dimension.size + 1, 2 * dimension.size):
            if (other := probe.at({dimension: size})).run.error is None:
                finding = shape_finding(given, other, dimension)
                if finding.remedy or finding.lines[1:]:
                    return finding
                break
    return shape_finding(given)


def _one_for_each_cause(findings: Sequence[FindingRecord]) -> list[FindingRecord]:
    """Keeps one finding for each node, since one Reshape may fix several dimensions."""
    first: dict[object, FindingRecord] = {}
    for finding in findings:
        first.setdefault(finding.nodes[0].op if finding.nodes else finding.value, finding)
    return list(first.values())
