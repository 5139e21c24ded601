"""Runs each row of a batch alone. Its results should not depend on the other rows."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Run, Unchecked, Verdict, compare
from onnxdbg._analysis.compare.region import behind
from onnxdbg._analysis.counterparts.batch import InTheBatch
from onnxdbg._analysis.experiments.amplification import how_far, measured_cause
from onnxdbg._analysis.experiments.trial import Departure, Outputs, Trial
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.probing.attempt import Attempt, Probe
from onnxdbg._analysis.probing.parting import TwoSizes
from onnxdbg._analysis.probing.shapes import how_it_drops
from onnxdbg._analysis.report import Case, FindingRecord, Row
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.dimensions import Dimension, OpenInputs
from onnxdbg._model.values import describe, element_dtype, identical, is_float
from onnxdbg._runtimes.failures import RunFailure

_MOST_ROWS = 32
_SIDES = "the row alone", "the batch"


class _Lone(NamedTuple):
    """A row whose outputs alone differ from `shares`, its slices of the batch's outputs."""

    error: float
    row: int
    trial: Trial
    shares: Outputs
    departure: Departure


class RowProbe:
    """Compares rows run alone with `batch`, which has several rows along `dimension`."""

    def __init__(self, probe: Probe, batch: Attempt, dimension: Dimension) -> None:
        self._probe, self._batch, self._dimension = probe, batch, dimension
        self._rows = batch.size_of(dimension)
        self._inputs = OpenInputs(batch.run.graph, batch.run.inputs)

    def run(self) -> str | None:
        """Runs the probe, and returns a phrase that says what was compared.

        Returns None if it added a finding or a note instead. Raises `Unchecked` if rows cannot be
        compared.
        """
        if self._rows < 2:
            raise Unchecked("no larger batch runs")
        rows = np.unique(np.linspace(0, self._rows - 1, min(self._rows, _MOST_ROWS)).astype(int))
        worst: _Lone | None = None
        for row in map(int, rows):
            run = self._alone(row)
            if run.error is not None:
                raise Unchecked(f"row {row} does not run alone")
            trial = self._probe.trial(run)
            if not (shares := self._shares(trial, row)):
                self._probe.findings.append(self._without_rows(trial))
                return None
            ours = {name: trial.node_by_node[name] for name in shares}
            if departure := trial.departure(ours, shares):
                error = max(relative_error(shares[name], ours[name]) for name in shares)
                if worst is None or error > worst.error:
                    worst = _Lone(error, row, trial, shares, departure)
        if worst is not None and self._explains(worst):
            return None
        some = "each row" if len(rows) == self._rows else f"{len(rows)} rows"
        return f"{some} of a batch of {self._rows} alone"

    def _alone(self, row: int) -> Run:
        return self._probe.run(self._inputs.row(self._dimension, row), f"Probing row {row} alone")

    def _shares(self, trial: Trial, row: int) -> Outputs:
        batch, shares = InTheBatch(self._batch.run, self._rows, row), {}
        for name, value in trial.node_by_node.items():
            maker = trial.region.maker(name)
            if maker and (share := batch.share(maker.node, name, value)) is not None:
                shares[name] = share
        return shares

    def _without_rows(self, alone: Trial) -> FindingRecord:
        """The finding for outputs without a batch axis, if all rows but the first are ignored.

        Otherwise it raises `Unchecked`, since a loss, for example, rightly has no such axis.
        """
        batch, dimension = self._batch.run, self._dimension
        if not alone.node_by_node:
            raise Unchecked("the outputs are random")
        two = TwoSizes(batch, alone.stepped, (self._rows, 1))
        makers = filter(None, map(batch.producers.get, batch.outputs.values()))
        losers = [two.loser(maker) for maker in makers]
        picked = all(one and one.op.is_standard("Gather", "Slice") for one in losers)
        outputs = {name: batch.outputs[name].get() for name in alone.node_by_node}
        ignored = picked and not alone.difference(alone.node_by_node, outputs)
        if not (ignored and losers and losers[0] and dimension.is_named_as_batch):
            raise Unchecked(f"no output has an axis that follows {dimension}")
        lines = [
            f"A batch of {self._rows} rows gives the outputs of its first row alone.",
            f"  {how_it_drops(losers[0], dimension)}",
        ]
        return FindingRecord("inconsistent", lines, (losers[0].node,), "model", inputs=batch.inputs)

    def _explains(self, lone: _Lone) -> bool:
        """Adds a finding or a note for the row. False if the difference is only rounding."""
        batch = InTheBatch(self._batch.run, self._rows, lone.row)
        if (verdict := self._first_difference(lone, batch)) is None:
            return False
        last = verdict.suspects[-1]
        if any(step.op.is_standard("NonZero", "NonMaxSuppression") for step in verdict.suspects):
            raise Unchecked(f"{last.node} depends on the rows' places in the batch")
        if _reads_a_sequence(last) and not self._dimension.is_named_as_batch:
            raise Unchecked(f"{last.node} reads {self._dimension} as a sequence")
        ours = {name: lone.trial.node_by_node[name] for name in lone.shares}
        mixer, how = self._mixer(verdict, batch)
        if "DynamicQuantize" in mixer.op.op_type:
            # A different scale only rounds differently. That is a fault only if it does more harm
            # than rounding.
            if (cause := measured_cause(lone.trial, ours, lone.shares)).is_rounding:
                self._probe.notes.append(
                    f"{mixer.node} takes one scale from the whole batch, so a row is rounded "
                    f"differently when it runs alone. That moves the outputs {cause.text}"
                )
                return True
            how = "It takes one scale from the whole batch, so a large row coarsens the others."
        elif not lone.trial.difference(ours, lone.shares):
            return False
        if self._batch_steers(last):
            self._probe.notes.append(
                f"{last.node} takes one decision for the whole batch, by {mixer.node}. So a row "
                f"gives other outputs when it runs alone, {how_far(lone.error)}."
            )
        else:
            self._probe.findings.append(self._finding(lone, verdict, mixer, how))
        return True

    def _batch_steers(self, step: StepRecord) -> bool:
        """Whether the step is an If on a statistic of the whole batch, which is surely intended."""
        if not step.op.is_standard("If"):
            return False
        other, condition = self._batch.run.by_address[step.node.address], step.op.inputs[0]
        return not identical(other.input_values[condition], step.input_values[condition])

    def _first_difference(self, lone: _Lone, batch: InTheBatch) -> Verdict | None:
        """The first verdict that differs, preferably among the nodes that reach the output."""
        nodes, run = self._probe.nodes, lone.trial.stepped
        try:
            verdicts = compare(run, batch, nodes.criterion, nodes.progress)
        except RunFailure:
            return None
        maker = lone.trial.region.maker(lone.departure.output)
        before = behind(filter(None, [maker]), lambda _, ref: run.producers.get(ref))
        reaching = {step.node.address for step in before}
        differing = [(at, verdict) for at, verdict in verdicts.items() if verdict.differences]
        differing.sort(key=lambda entry: entry[0] not in reaching)
        return differing[0][1] if differing else None

    def _mixer(self, verdict: Verdict, batch: InTheBatch) -> tuple[StepRecord, str]:
        """The first step that makes one value out of all rows, or else the one that differs."""
        for step in verdict.suspects:
            for name, alone in step.output_values.items():
                whole = batch.whole(step.node, name)
                shared = is_float(element_dtype(alone)) and describe(whole) == describe(alone)
                if shared and not identical(whole, alone):
                    return step, f"It gives all rows one {quoted(name)}, {describe(alone)}."
        return verdict.suspects[-1], ""

    def _finding(self, lone: _Lone, verdict: Verdict, mixer: StepRecord, how: str) -> FindingRecord:
        dimension, last = self._dimension, verdict.suspects[-1]
        (name, difference), *_ = verdict.differences.items()
        if not how and (axis := mixer.op.attributes.get("axis")) is not None:
            how = f"It works along axis {axis}."
        lines = [
            f"A row's results depend on the other rows of its batch, from {mixer.node} on.",
            *([f"  {how}"] if how else []),
            f"  On identical inputs, row {lone.row} of {quoted(name)} {difference.told(*_SIDES)}.",
            f"  Row {lone.row} of the {lone.departure.told(*_SIDES)}.",
        ]
        if not dimension.is_named_as_batch:
            lines.append(f"{dimension} was assumed to be the batch. If not, ignore this.")
        ours, theirs = verdict.ours[name], verdict.theirs[name]
        return FindingRecord(
            "inconsistent",
            lines,
            tuple(dict.fromkeys([mixer.node, last.node])),
            "model",
            value=name,
            row=Row.between(_SIDES, last.node, name, ours, theirs),
            case=partial(_case, lone),
            effect=lone.error,
            inputs=self._batch.run.inputs,
        )


def _reads_a_sequence(step: StepRecord) -> bool:
    """For a step that mixes rows: whether it is recurrent, or attends to them."""
    return "Attention" in step.op.op_type or step.op.is_standard("LSTM", "GRU", "RNN", "MatMul")


def _case(lone: _Lone) -> Case:
    """A reproducer of the row alone, which expects the results that it gave in the batch."""
    outputs = lone.trial.region.outputs
    expected = [lone.shares.get(name, ref.get()) for name, ref in outputs.items()]
    case = lone.trial.whole_case("rows")
    return replace(case, expected=expected, difference=lone.departure.difference)
