"""Gives findings their remedies. A new kind of remedy is a function in `SEARCHES`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.report import FINDINGS_SHOWN, FindingRecord

# A search gives None for a fault that is not its kind. Otherwise it gives the finding with what its
# experiments showed, and with a remedy only if that worked. The first remedy ends the searches.
Search = Callable[[Fault], FindingRecord | None]

SEARCHES: Sequence[Search] = ()


def with_remedies(nodes: Comparison, findings: Sequence[FindingRecord]) -> list[FindingRecord]:
    """An experiment runs the model, so only the first few get one. A repair comes to the rest."""
    if nodes.run.execution.altered or nodes.run.execution.is_over_limit:
        return list(findings)
    first = [_with_remedy(Fault(nodes, finding)) for finding in findings[:FINDINGS_SHOWN]]
    return [*first, *findings[FINDINGS_SHOWN:]]


def _with_remedy(fault: Fault) -> FindingRecord:
    for search in SEARCHES:
        if fault.finding.remedy is None and (better := search(fault)) is not None:
            fault = replace(fault, finding=better)
    return fault.finding
