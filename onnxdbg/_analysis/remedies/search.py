"""Gives findings their remedies. A new kind of remedy is a function in `SEARCHES`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.remedies import (
    empty_selection,
    float16,
    input_sizes,
    invalid,
    kernels,
    layouts,
    masks,
    providers,
    training_mode,
    versions,
)
from onnxdbg._analysis.remedies.baked.pooling import pool_globally
from onnxdbg._analysis.remedies.baked.search import compute_from_input
from onnxdbg._analysis.remedies.fault import Diagnosis, Fault
from onnxdbg._analysis.report import FINDINGS_SHOWN, FindingRecord

# A search gives None for a fault that is not its kind. Otherwise it gives the finding with what its
# experiments showed, and with a remedy only if that worked. The first remedy ends the searches.
Search = Callable[[Fault], FindingRecord | None]

SEARCHES: Sequence[Search] = (
    versions.change_version,
    kernels.use_another_type,
    empty_selection.allow_empty,
    masks.cover_the_cache,
    input_sizes.as_declared,
    pool_globally,
    compute_from_input,
    input_sizes.by_rule,
    providers.keep_on_cpu,
)
# These may find a deeper cause than the remedy that a finding already has, so they always run.
_FIRST: Sequence[Search] = (invalid.make_valid, layouts.transpose, training_mode.switch_off)
_OF_INPUTS: Sequence[Search] = (
    layouts.transpose,
    masks.cover_the_cache,
    input_sizes.as_declared,
    input_sizes.by_rule,
)


def with_remedies(
    nodes: Comparison, findings: Sequence[FindingRecord], findings_in: Diagnosis
) -> list[FindingRecord]:
    """Searches for remedies to the first few findings only, since each experiment runs the model.

    A repair reaches the other findings in its later rounds.
    """
    if nodes.run.execution.altered or nodes.run.execution.is_over_limit:
        return list(findings)
    findings = float16.with_widening(nodes, findings)
    first = [_with_remedy(Fault(nodes, one, findings_in)) for one in findings[:FINDINGS_SHOWN]]
    return [*first, *findings[FINDINGS_SHOWN:]]


def _with_remedy(fault: Fault) -> FindingRecord:
    for search in (*_FIRST, *SEARCHES):
        if search in _OF_INPUTS and fault.nodes.subject.is_fed:
            continue
        is_due = search in _FIRST or fault.finding.remedy is None
        if is_due and (better := search(fault)) is not None:
            fault = replace(fault, finding=better)
    return fault.finding
