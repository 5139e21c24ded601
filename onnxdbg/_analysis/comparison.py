"""Compares two runtimes on one model, and puts the result into words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from threading import Event

import numpy as np

from onnxdbg._analysis.conditions import holds
from onnxdbg._analysis.dump_check import judge_dump
from onnxdbg._analysis.errors import error_finding
from onnxdbg._analysis.finding import FindingRecord
from onnxdbg._analysis.head_start import head_start
from onnxdbg._analysis.judge import Judge, State, Verdict
from onnxdbg._analysis.node_by_node import Runs, judge_nodes, run_ours
from onnxdbg._analysis.report import ReportRecord, Row
from onnxdbg._analysis.reproducer import case_of_step
from onnxdbg._analysis.subject import Subject
from onnxdbg._analysis.whole_model import WholeModel, check_whole_model
from onnxdbg._engine.execution import Execution, Unsorted
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted, listed, quoted
from onnxdbg._model.graph import Op
from onnxdbg._model.inputs import Inputs
from onnxdbg._model.values import describe
from onnxdbg._progress import Progress
from onnxdbg._runtimes.dump import Dump


def compare(
    subject: Subject, recorded: Execution | None, interrupt: Event, progress: Progress
) -> ReportRecord:
    with both_runs(subject, recorded, interrupt, progress) as runs:
        whole = check_whole_model(runs)
        notes = list(whole.notes)
        if names := [name for name, ref in runs.ours.outputs.items() if holds(np.isnan, [ref])]:
            notes.append(f"There is NaN in the output {listed(names)}. diagnose finds its origin.")
        return report_of(runs, [*node_findings(runs, whole), *whole.findings], notes, whole)


@contextmanager
def both_runs(
    subject: Subject, recorded: Execution | None, interrupt: Event, progress: Progress
) -> Iterator[Runs]:
    subject.model.stamps.require_same_weights()
    with (
        closing(Judge(subject, interrupt)) as judge,
        closing(subject.kernels(interrupt)) as kernels,
        head_start(subject, recorded.inputs if recorded else subject.inputs.values) as early,
    ):
        runs = run_ours(subject, judge, kernels, recorded, interrupt, progress)
        error = runs.ours.error
        if error and isinstance(error.failure, Unsorted) and not runs.ours.altered:
            # Converters write such files, and onnxruntime sorts them without a word.
            note = f"The nodes are not sorted, which onnx's checker rejects: see {error.node}."
            inputs = Inputs(runs.ours.inputs, (*subject.inputs.notes, note))
            subject = replace(subject, model=subject.model.in_dependency_order(), inputs=inputs)
            runs = run_ours(subject, judge, kernels, None, interrupt, progress)
        if early and runs.ours.error is None and not runs.ours.altered:
            runs.head_start = early
        elif early:
            early.abandon()
        if isinstance(subject.against, Dump):
            runs.verdicts = judge_dump(runs, subject.against, kernels)
        else:
            judge_nodes(runs, kernels)
        yield runs


def node_findings(runs: Runs, whole: WholeModel) -> list[FindingRecord]:
    """One for each node that differs or fails, however often it runs."""
    differing: dict[Op, list[StepRecord]] = {}
    for step in runs.steps:
        explained = step.entered and whole.blames_annotation
        if runs.verdicts[step.node.address].state == "differ" and not explained:
            differing.setdefault(step.op, []).append(step)
    findings = []
    for first, *repeats in differing.values():
        verdict = runs.verdicts[first.node.address]
        if verdict.failure is not None:
            findings.append(error_finding(runs, first, [verdict.failure]))
        elif verdict.judged is not None:
            findings.append(_dump_mismatch(runs, verdict))
        else:
            findings.append(_mismatch(runs, first, verdict, len(repeats)))
    if (error := runs.ours.error) is not None:
        if error.step is None:
            findings.append(FindingRecord("error", str(error), suspect="model"))
        elif runs.ours.is_over_limit:
            # A reproducer would have to pass the limit too.
            findings.append(replace(error_finding(runs, error.step, [error.failure]), case=None))
        else:
            findings.append(error_finding(runs, error.step, runs.fatal or [error.failure]))
    return findings


def _dump_mismatch(runs: Runs, verdict: Verdict) -> FindingRecord:
    *inner, last = verdict.region
    lines = [f"{last} does not give the dump's result on the dump's own inputs."]
    if inner:
        lines = [
            f"One of the {len(verdict.region)} nodes from {inner[0]} to {last} is wrong in the "
            "dump. Dump the values between them to narrow it down."
        ]
    sides = runs.judge.ours.name, "the dump"
    lines += [f"  {quoted(name)} {gap.told(*sides)}." for name, gap in verdict.differences.items()]
    return FindingRecord("mismatch", "\n".join(lines), (last, *reversed(inner)))


def _mismatch(runs: Runs, step: StepRecord, verdict: Verdict, repeats: int) -> FindingRecord:
    names = runs.judge.ours.name, runs.judge.theirs.name
    if step.entered and runs.judge.native is runs.judge.ours:
        names = "separate nodes", runs.judge.ours.name
    elif names[0] == names[1]:
        names = runs.judge.ours.runner.label, runs.judge.theirs.runner.label
        names = names if names[0] != names[1] else (f"the first {names[0]}", "the second")
    lines = [f"{step.node} gives different results on identical inputs."]
    lines += [f"  {quoted(n)} {gap.told(*names)}." for n, gap in verdict.differences.items()]
    inputs = ", ".join(f"{quoted(n)} {describe(v)}" for n, v in list(step.input_values.items())[:4])
    lines += [f"  It reads {inputs}."] if inputs else []
    plain = {
        k: v for k, v in step.node.attributes.items() if isinstance(v, int | float | str | list)
    }
    if plain:
        lines.append("  It has " + ", ".join(f"{k}={v!r}" for k, v in plain.items())[:200] + ".")
    if repeats:
        lines.append(f"  It differs in {counted(repeats, 'later execution')} too.")
    case = partial(case_of_step, "mismatch", step, runs.subject, expected=verdict.theirs)
    return FindingRecord("mismatch", "\n".join(lines), (step.node,), case=case)


def report_of(
    runs: Runs, findings: Sequence[FindingRecord], notes: Sequence[str], whole: WholeModel
) -> ReportRecord:
    counts: Counter[State] = Counter(verdict.state for verdict in runs.verdicts.values())
    unchecked: dict[str, list[StepRecord]] = {}
    for step in runs.steps:
        if (verdict := runs.verdicts[step.node.address]).state == "unchecked":
            unchecked.setdefault(verdict.reason, []).append(step)
    reasons = [
        f"Unchecked, as {reason}: {counted(len(steps), 'node')} ({_op_types(steps)})."
        for reason, steps in unchecked.items()
    ]
    if runs.ours.error is not None and runs.ours.error.node is not None:
        main = runs.ours.main
        skipped = max(len(main.frame.graph.ops) - main.index - 1, 0)
        counts["unchecked"] += skipped + 1
        if skipped:
            reasons.append(f"Unchecked, as the run ends before: {counted(skipped, 'node')}.")
    runtimes = runs.judge.ours.name, runs.judge.theirs.name
    every_note = [*runs.subject.inputs.notes, *reasons, *notes]
    rows = list(_rows(runs))
    return ReportRecord(
        runs.subject.model,
        runtimes,
        findings,
        every_note,
        counts,
        rows,
        runs.steps,
        whole.two_levels,
    )


def _op_types(steps: Sequence[StepRecord]) -> str:
    common = [name for name, _ in Counter(step.node.op_type for step in steps).most_common()]
    return ", ".join(common[:5]) + (", ..." if common[5:] else "")


def _rows(runs: Runs) -> Iterator[Row]:
    shadow = {step.node.address: step.outputs for step in runs.theirs.steps} if runs.theirs else {}
    for number, step in enumerate(runs.steps):
        verdict = runs.verdicts[step.node.address]
        chained = shadow.get(step.node.address, {})
        for name, ref in step.outputs.items():
            state = verdict.state
            if verdict.differences and name not in verdict.differences:
                state = "agree"
            theirs = verdict.theirs.get(name)
            row = partial(Row, step.node, number, name, state, verdict.reason)
            if verdict.judged is None:
                yield row(ref, theirs, chained.get(name))
            else:
                yield row(verdict.judged.outputs[name], theirs, theirs, straight=ref)
