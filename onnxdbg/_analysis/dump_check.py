"""Judges a dump. Each node runs on the dump's own inputs, so only the culprit is blamed."""

from collections.abc import Mapping, Sequence

import numpy as np

from onnxdbg._analysis.growth import size_allowance
from onnxdbg._analysis.judge import RANDOM, Verdict
from onnxdbg._analysis.metrics import largest_gap
from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.noise import NOISE_FACTOR, noisy
from onnxdbg._analysis.tolerance import Difference, Tolerance, difference
from onnxdbg._engine.execution import Execution, Leaves, run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.values import Ref, Value, frozen, is_float
from onnxdbg._runtimes.base import RunFailure
from onnxdbg._runtimes.dump import Dump

_ABSENT = Verdict("unchecked", "the dump has no value that depends on it")
_IN_REGION = Verdict("unchecked", "it lies in a region that differs")


def judge_dump(runs: Runs, dump: Dump, leaves: Leaves) -> dict[str, Verdict]:
    verdicts = _Checker(runs, dump, leaves).check()
    return {s.node.address: verdicts.get(s.node.address, _ABSENT) for s in runs.steps}


class _Checker:
    def __init__(self, runs: Runs, dump: Dump, leaves: Leaves) -> None:
        self._runs = runs
        self._dump = dump
        self._leaves = leaves
        self._verdicts: dict[str, Verdict] = {}
        # The values that the dump lacks, with the step that made each and its place in the run.
        self._unseen: dict[Ref, tuple[int, StepRecord]] = {}

    def check(self) -> dict[str, Verdict]:
        runs = self._runs
        run = Execution(runs.ours.graph, runs.ours.inputs, self._leaves)
        while run.advance():
            moment = run.moments[-1]
            if (step := moment.step) is None:
                continue
            runs.tick("Comparing with the dump", moment.steps_done, len(runs.steps))
            dumped = {n: ref for n in step.outputs if (ref := self._dump.value(step.node, n))}
            for name, ref in step.outputs.items():
                if name not in dumped:
                    self._unseen.setdefault(ref, (moment.steps_done, step))
            if dumped:
                run.substitute(self._judge(step, dumped))
        return self._verdicts

    def _judge(self, step: StepRecord, dumped: Mapping[str, Ref]) -> dict[str, Ref]:
        """Returns the dump's values in the model's own types, for the nodes that follow."""
        region = self._region(step)
        theirs = {n: Ref(_like(ref.get(), step.output_values[n])) for n, ref in dumped.items()}
        computing = [one for one in region if one.node.op_type != "Constant"] or region
        if any(self._is_random(one) for one in region):
            verdict = inner = RANDOM
        else:
            gaps = {n: self._difference(computing, n, dumped[n], theirs[n]) for n in dumped}
            found = {name: gap for name, gap in gaps.items() if gap}
            nodes = tuple(one.node for one in computing)
            verdict = Verdict("differ" if found else "agree", "", theirs, found, None, step, nodes)
            inner = _IN_REGION if found else Verdict("agree")
        for one in region[:-1]:
            self._verdicts.setdefault(one.node.address, inner)
        self._verdicts[step.node.address] = verdict
        return theirs

    def _is_random(self, step: StepRecord) -> bool:
        if not step.entered:
            return operators.is_random(step.op, step.inputs)
        inside = (s for s in self._runs.steps if s.node.address.startswith(f"{step.node.address}/"))
        return any(operators.is_random(s.op, s.inputs) for s in inside)

    def _region(self, last: StepRecord) -> list[StepRecord]:
        """The steps since the values that the dump does have, in order."""
        found: dict[int, StepRecord] = {}
        pending = [last]
        while pending:
            for ref in pending.pop().inputs.values():
                number, step = self._unseen.get(ref, (0, None))
                if step is not None and number not in found:
                    found[number] = step
                    pending.append(step)
        return [*(found[number] for number in sorted(found)), last]

    def _difference(
        self, region: Sequence[StepRecord], name: str, dumped: Ref, theirs: Ref
    ) -> Difference | None:
        step, tolerance = region[-1], self._runs.subject.tolerance
        ours, other = step.output_values[name], theirs.get()
        op = step.op if len(region) == 1 and not step.entered else None
        if (coarser := _coarser_type(dumped.get(), ours)) is not None:
            # The other runtime computed in that type, with its weights rounded to it as well.
            ours, other, op = _rounded(ours, coarser), _rounded(other, coarser), None
        found = difference(ours, other, tolerance, op)
        if found and found.in_elements and tolerance == Tolerance():
            slack = np.maximum(self._noise(region, name), size_allowance(step, ours))
            found = difference(ours, other, tolerance, op, slack)
        return found

    def _noise(self, region: Sequence[StepRecord], name: str) -> float:
        shaken: dict[Ref, Ref] = {}
        leaves = noisy(self._leaves, requantise=len(region) > 1)
        try:
            for step in region:
                inputs = {key: shaken.get(ref, ref) for key, ref in step.inputs.items()}
                again = run_alone(step.node, inputs, leaves)
                shaken |= {ref: again.outputs[key] for key, ref in step.outputs.items()}
        except RunFailure:
            return 0
        clean = region[-1].outputs[name]
        gap = largest_gap(clean.get(), shaken[clean].get())
        return NOISE_FACTOR * gap if np.isfinite(gap) else 0


def _like(dumped: Value, ours: Value) -> Value:
    """Dumps often hold int32 for int64, float16 for float32, or a flat buffer."""
    if not (isinstance(dumped, np.ndarray) and isinstance(ours, np.ndarray)):
        return dumped
    if dumped.size == ours.size and (
        dumped.ndim == 1 or dumped.squeeze().shape == ours.squeeze().shape
    ):
        dumped = dumped.reshape(ours.shape)
    if "O" in (dumped.dtype.kind, ours.dtype.kind):
        return frozen(dumped)
    with np.errstate(all="ignore"):
        converted = dumped.astype(ours.dtype, copy=False)
    return frozen(converted if is_float(ours.dtype) or np.all(converted == dumped) else dumped)


def _coarser_type(dumped: Value, ours: Value) -> np.dtype[np.generic] | None:
    if isinstance(dumped, np.ndarray) and isinstance(ours, np.ndarray):
        floats = is_float(dumped.dtype) and is_float(ours.dtype)
        return dumped.dtype if floats and dumped.itemsize < ours.itemsize else None
    return None


def _rounded(value: Value, dtype: np.dtype[np.generic]) -> Value:
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(dtype)
