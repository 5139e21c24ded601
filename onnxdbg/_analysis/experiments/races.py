"""Detects results that change from run to run.

They are not the fault of an optimiser pass, and would mislead every bisection.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.experiments.trial import Outputs, Trial
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.report import FindingRecord, Remedy, Row
from onnxdbg._engine.chance import with_callers
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.failures import RunFailure


class Patience(NamedTuple):
    """How often to repeat a run: at least `fewest` times, then up to `most` within `seconds`."""

    fewest: int
    most: int
    seconds: float


_TO_CONFIRM = Patience(2, 50, 0.5)
# On a busy machine threads seldom overlap, and a race shows in one run of hundreds.
_FOR_A_SUSPECT = Patience(20, 1500, 4)
_TO_LOCATE = Patience(5, 200, 1)
_SUSPECTS_TRIED = 3


class Unsteady(NamedTuple):
    """Two runs of `trial`, of which the later gave other results or failed."""

    trial: Trial
    first: Outputs
    later: Outputs | RunFailure


def unsteady_among(
    whole: Trial, first: Outputs, later: Iterable[list[Value] | RunFailure]
) -> Unsteady | None:
    """Looks for a change among runs already made, and then tries nodes that are prone to races."""
    named = (one if isinstance(one, RunFailure) else whole.named(one) for one in later)
    return _first_to_differ(whole, first, named) or _racing_scatter(whole)


def unsteady(trial: Trial, first: Outputs | None = None) -> Unsteady | None:
    """Checks for results that vary between runs. Call it before blaming anything else."""
    return _repeated(trial, _TO_CONFIRM, first) or _racing_scatter(trial)


def unsteady_finding(whole: Trial, seen: Unsteady) -> FindingRecord:
    one_leaf = [step.entered for step in _steps(seen)] == [False]
    culprit = seen if one_leaf else _located(seen)
    steps, name = _steps(culprit) if culprit else [], whole.runner.name
    of_whole = seen if seen.trial.model is None else _repeated(whole, _FOR_A_SUSPECT)
    shown = culprit or seen
    remedy = _one_thread(whole, shown.trial)
    named = ", ".join(str(step.node) for step in steps[:3]) + (", ..." if steps[3:] else "")
    who = f"{named} {'give' if steps[1:] else 'gives'}" if steps else "The model gives"
    lines = [f"{who} other results from run to run in {name}, on identical inputs."]
    lines.append(f"  {_told(shown)}")
    if of_whole is not None and of_whole is not shown:
        lines.append(f"  In the whole model, {_told(of_whole)}")
    undefined = False
    if steps and (repeats := _repeated_indices(steps[-1])):
        undefined = steps[-1].op.attributes.get("reduction", "none") == "none"
        rule = ", which the specification forbids without a reduction" if undefined else ""
        lines.append(f"  {repeats:,} of its indices repeat an earlier one{rule}.")
    if remedy is not None:
        lines.append("That is a race between threads, not the fault of an optimiser pass.")
    finding = FindingRecord(
        "inconsistent",
        lines,
        tuple(step.node for step in reversed(steps)),
        "model" if undefined else name if remedy else None,
        case=partial(shown.trial.case, "unsteady"),
        remedy=remedy,
        effect=_effect(of_whole),
    )
    return _with_row(finding, shown)


def _repeated(trial: Trial, patience: Patience, first: Outputs | None = None) -> Unsteady | None:
    if not trial.node_by_node:  # every output is random
        return None
    with closing(trial.runs()) as runs:
        results = _within(patience, runs)
        if first is None:
            if isinstance(given := next(results), RunFailure):
                return None
            first = given
        return _first_to_differ(trial, first, results)


def _within(patience: Patience, runs: Iterator[Outputs]) -> Iterator[Outputs | RunFailure]:
    try:
        yield next(runs)  # which loads the model, and so is not timed
        end = time.monotonic() + patience.seconds
        for count, outputs in enumerate(islice(runs, patience.most), 1):
            yield outputs
            if count >= patience.fewest and time.monotonic() > end:
                return
    except RunFailure as failure:
        yield failure


def _first_to_differ(
    trial: Trial, first: Outputs, later: Iterable[Outputs | RunFailure]
) -> Unsteady | None:
    for one in later:
        if isinstance(one, RunFailure) or trial.difference(first, one):
            return Unsteady(trial, first, one)
    return None


def _racing_scatter(trial: Trial) -> Unsteady | None:
    """Repeats ScatterND nodes with duplicate indices, whose updates race in onnxruntime."""
    if trial.runner.runtime.options.get("threads") == 1:
        return None
    worst: dict[Op, tuple[int, StepRecord]] = {}
    for step in _leaves(trial):
        if (repeats := _repeated_indices(step)) > worst.get(step.op, (0,))[0]:
            worst[step.op] = repeats, step
    suspects = sorted(worst.values(), key=lambda entry: -entry[0])[:_SUSPECTS_TRIED]
    tried = (_repeated(trial.alone(step), _patience_for(repeats)) for repeats, step in suspects)
    return next(filter(None, tried), None)


def _patience_for(repeats: int) -> Patience:
    """Fewer duplicate indices get fewer runs, since no runtime splits a few among threads."""
    return _FOR_A_SUSPECT._replace(most=min(max(repeats, 20), _FOR_A_SUSPECT.most))


def _repeated_indices(step: StepRecord) -> int:
    if not step.op.is_standard("ScatterND"):
        return 0
    data, indices = (np.asarray(step.input_values[name]) for name in step.op.inputs[:2])
    if not (indices.size and data.size):
        return 0
    tuples = indices.reshape(-1, indices.shape[-1])
    places = np.ravel_multi_index(tuple(tuples.T), data.shape[: tuples.shape[1]], mode="wrap")
    return len(tuples) - len(np.unique(places))


def _steps(seen: Unsteady) -> Sequence[StepRecord]:
    return [step for step in seen.trial.region.steps if not step.op.is_standard("Constant")]


def _leaves(trial: Trial) -> Iterator[StepRecord]:
    """The trial's steps that run a kernel, at any depth."""
    outer = {step.node.address for step in trial.region.steps}
    for step in trial.stepped.steps:
        computes = not (step.entered or step.op.is_standard("Constant"))
        if computes and not outer.isdisjoint(with_callers(step.node.address)):
            yield step


def _located(seen: Unsteady) -> Unsteady | None:
    """The fewest nodes that are unsteady by themselves, at any depth."""
    trial = seen.trial
    if found := _racing_scatter(trial):
        return found
    results: dict[tuple[Op, ...], Unsteady | None] = {}

    def shows(part: Trial) -> bool:
        ops = tuple(step.op for step in part.region.steps)
        results[ops] = results.get(ops) or _repeated(part, _TO_LOCATE)
        return results[ops] is not None

    group = trial.smallest_part(shows, [step.op for step in _steps(seen)])
    if (found := results.get(tuple(group))) is None:
        return None
    leaves = {step.op: step for step in _leaves(found.trial) if step.node.frame}
    inner = (_repeated(trial.alone(step), _TO_LOCATE) for step in leaves.values())
    return next(filter(None, inner), found)


def _one_thread(whole: Trial, part: Trial) -> Remedy | None:
    """The remedy of using one thread, if that makes both the part and the whole repeatable."""
    runner = whole.runner
    runtime = runner.runtime.with_options(threads=1)
    if runtime is None or runner.runtime.options.get("threads") == 1:
        return None
    with closing(runtime.open(runner.model, runner.resources)) as single:
        tried = [replace(trial, runner=single) for trial in (part, whole)]
        if tried[1].fails() or any(_repeated(trial, _TO_CONFIRM) for trial in tried):
            return None
    text = "Run it on one thread, with intra_op_num_threads = 1 in its SessionOptions."
    return Remedy(text, options={"threads": 1})


def _told(seen: Unsteady) -> str:
    if isinstance(seen.later, RunFailure):
        return f"one run succeeds, and a later one fails: {seen.later}"
    found = seen.trial.difference(seen.first, seen.later)
    assert found is not None
    return f"{quoted(found.output)} {found.difference.told('one run', 'a later one')}."


def _effect(seen: Unsteady | None) -> float | None:
    if seen is None or isinstance(seen.later, RunFailure):
        return seen and math.inf
    return max(relative_error(value, seen.first[name]) for name, value in seen.later.items())


def _with_row(finding: FindingRecord, seen: Unsteady) -> FindingRecord:
    trial, first, later = seen
    if isinstance(later, RunFailure) or not (found := trial.difference(first, later)):
        return finding
    if (maker := trial.region.maker(name := found.output)) is None:
        return finding
    ours, theirs = Ref(first[name]), Ref(later[name])
    row = Row.between(("one run", "another run"), maker.node, name, ours, theirs)
    return replace(finding, value=name, row=row)
