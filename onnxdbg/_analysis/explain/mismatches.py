"""Findings for the nodes that differ or fail."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxdbg._analysis.compare import Comparison, Verdict
from onnxdbg._analysis.explain.errors import error_finding
from onnxdbg._analysis.explain.invalid.breach import WrongType
from onnxdbg._analysis.explain.invalid.origins import has_type_from
from onnxdbg._analysis.explain.invalid.rules import find_breach
from onnxdbg._analysis.explain.misfits import find_misfit
from onnxdbg._analysis.report import FindingRecord, case_of_step
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted, quoted
from onnxdbg._model.graph import Op
from onnxdbg._model.values import describe


def node_findings(nodes: Comparison, *, bodies: bool) -> list[FindingRecord]:
    """One finding for each node that differs or fails, however often it runs.

    With `bodies`, loops, branches and calls get findings too.
    """
    differing: dict[Op, list[StepRecord]] = {}
    for address, step in nodes.run.by_address.items():
        if nodes.verdicts[address].state == "differ" and (bodies or not step.entered):
            differing.setdefault(step.op, []).append(step)
    findings, mistyped = [], set[StepRecord]()

    def is_consequence(step: StepRecord) -> bool:
        """Whether the step fails only because an earlier invalid node passed on a wrong type."""
        return bool(mistyped) and has_type_from(nodes.run, find_breach(step), mistyped)

    # Every layer of a decoder gets the same lengths, so a contradiction in them is one finding.
    contradictions: dict[str, list[Op]] = {}
    for first, *_ in differing.values():
        misfit = nodes.verdicts[first.node.address].failure and find_misfit(first)
        if misfit and misfit.contradicts_cache:
            contradictions.setdefault(misfit.text, []).append(first.op)
    later_layers = {op: others for op, *others in contradictions.values()}
    repeated = {op for others in later_layers.values() for op in others}
    for first, *repeats in differing.values():
        verdict = nodes.verdicts[first.node.address]
        if verdict.failure is None:
            findings.append(_mismatch(nodes, verdict, len(repeats)))
        elif first.op not in repeated and not is_consequence(first):
            finding = error_finding(nodes, first, [verdict.failure])
            if others := later_layers.get(first.op):
                same = f"The same lengths go to {counted(len(others), 'later node')}."
                finding = replace(finding, lines=[*finding.lines, same])
            findings.append(finding)
            mistyped.update([first] if isinstance(find_breach(first), WrongType) else ())
    if (error := nodes.run.error) is None or (error.step and is_consequence(error.step)):
        return findings
    if error.step is None:
        return [*findings, FindingRecord("error", [str(error)], suspect="model")]
    last = error_finding(nodes, error.step, error.failure.of_both or [error.failure])
    # A reproducer would have to pass the limit too.
    return [*findings, replace(last, case=None) if nodes.run.execution.is_over_limit else last]


def _mismatch(nodes: Comparison, verdict: Verdict, repeats: int) -> FindingRecord:
    *inner, step = verdict.suspects
    names = _sides(nodes, step)
    gaps = [f"  {quoted(name)} {gap.told(*names)}." for name, gap in verdict.differences.items()]
    if inner:
        # A node that only prepares a weight says nothing of where the region starts.
        first = next((s for s in inner if not all(r.constant for r in s.inputs.values())), inner[0])
        lines = [
            f"One of {len(inner) + 1} nodes gives different results on identical inputs, "
            f"between {first.node} and {step.node}.",
            *gaps,
            "To narrow it down, give the values between them too.",
        ]
    else:
        lines = [f"{step.node} gives different results on identical inputs.", *gaps, *_facts(step)]
    if theirs := nodes.other.kernels and nodes.other.kernels.runner:
        provider = theirs.provider_alone(step.op) if theirs.is_accelerated else None
        lines += [f"  It was run by {provider}."] if provider else []
    if repeats:
        lines.append(f"  It differs in {counted(repeats, 'later execution')} too.")
    case = partial(case_of_step, "mismatch", step, nodes.subject, verdict=verdict)
    return FindingRecord(
        "mismatch",
        lines,
        tuple(suspect.node for suspect in reversed(verdict.suspects)),
        case=case if nodes.other.kernels else None,
        value=next(iter(verdict.differences)),
    )


def _sides(nodes: Comparison, step: StepRecord) -> Sequence[str]:
    ours, theirs = nodes.kernels.runner, nodes.other.kernels and nodes.other.kernels.runner
    if theirs and step.entered and not theirs.runtime.runs_models:
        return "separate nodes", ours.name
    return nodes.sides


def _facts(step: StepRecord) -> list[str]:
    inputs = [f"{quoted(name)} {describe(value)}" for name, value in step.input_values.items()]
    attributes = step.node.attributes.items()
    plain = [f"{k}={v!r}" for k, v in attributes if isinstance(v, int | float | str | list)]
    facts = {"reads": ", ".join(inputs[:4]), "has": ", ".join(plain)[:200]}
    return [f"  It {verb} {text}." for verb, text in facts.items() if text]
