"""Finds the thresholds of a tree ensemble that rounding to float32 moved across an input.

An input is moved by at most one float32 step, on one side. If both sides then agree on the row, the
thresholds that it passed on the way are the cause.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice, product

import numpy as np

from onnxdbg._analysis.counterparts.eager.matching import in_form_of
from onnxdbg._analysis.counterparts.eager.outputs import as_table
from onnxdbg._analysis.exports.piece import Cause, Piece
from onnxdbg._engine.execution import run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import OnnxDbgError, counted
from onnxdbg._model.values import Array, Ref, frozen, identical
from onnxdbg._runtimes.failures import RunFailure

_MOST_ROWS, _TRIES_FOR_A_ROW, _LISTED = 500, 64, 5
# Each feature that is moved, with its new value.
_Move = Sequence[tuple[int, np.float32]]
# For each row that a move has cured, the features with the threshold that each one passed.
_Cured = dict[int, list[tuple[int, np.float32]]]


def is_forest(step: StepRecord) -> bool:
    return step.op.op_type.startswith("TreeEnsemble")


def moved_thresholds(piece: Piece) -> Cause | None:
    forest = next(filter(is_forest, piece.steps), None)
    if forest is None or piece.partner is None or piece.has_other_shape:
        return None
    x = np.asarray(forest.inputs[forest.op.inputs[0]].get())
    theirs = np.asarray(piece.partner.ref.get())
    if x.dtype != np.float32 or x.ndim != 2 or theirs.shape[:1] != x.shape[:1]:
        return None
    trials = _Trials(piece, forest, x, theirs)
    wrong = trials.differing_rows()
    tried = wrong[:_MOST_ROWS]
    cured = trials.in_the_function(tried)
    cured |= trials.in_the_graph([row for row in tried if row not in cured])
    return _cause(forest, x, trials.splits, cured, len(wrong)) if cured else None


class _Trials:
    """`x` is what the forest reads, and `theirs` what the function gives."""

    def __init__(self, piece: Piece, forest: StepRecord, x: Array, theirs: Array) -> None:
        self.splits = _splits(forest)
        self._piece, self._forest, self._x, self._theirs = piece, forest, x, theirs
        self._ours = np.asarray(as_table(piece.ours.get()))
        self._scale = float(np.abs(theirs).mean()) if theirs.dtype.kind == "f" else 0
        self._is_strict = not _modes(forest).isdisjoint(("BRANCH_LT", "BRANCH_GTE", 1, 2))

    def differing_rows(self) -> list[int]:
        ours, theirs = self._ours, self._theirs
        unequal = np.flatnonzero((ours != theirs).reshape(len(ours), -1).any(1))
        return [row for row in unequal.tolist() if not self._agree(ours[row], theirs[row])]

    def in_the_function(self, rows: list[int]) -> _Cured:
        """From the edge of the float64 numbers that round to an input, every threshold that
        rounds to it lies on the same side. So the function must then give the graph's result."""
        x, recording = self._x, self._piece.following.recording
        arrays = {n: v for n, v in recording.given.items() if isinstance(v, np.ndarray)}
        floats = (n for n, v in arrays.items() if v.dtype.kind == "f")
        name = next((n for n in floats if identical(arrays[n].astype(np.float32), x)), None)
        if name is None or not rows:
            return {}
        outwards = np.float32(np.inf if self._is_strict else -np.inf)
        edges = (x.astype(float) + np.nextafter(x, outwards)) / 2
        edges = np.where(edges.astype(np.float32) == x, edges, np.nextafter(edges, -outwards))
        ties = np.zeros(x.shape, bool)
        for feature, thresholds in self.splits.items():
            ties[rows, feature] = np.isin(x[rows, feature], list(thresholds))
        found = self._function_on(name, np.where(ties, edges, arrays[name]))
        rows = [row for row in rows if self._agree(found[row], self._ours[row])]
        cured: _Cured = {}
        # A feature matters if the function gives something else again without its move.
        for feature in np.flatnonzero(ties[rows].any(0)).tolist():
            others = ties & (np.arange(x.shape[1]) != feature)
            found = self._function_on(name, np.where(others, edges, arrays[name]))
            for row in (one for one in rows if not self._agree(found[one], self._ours[one])):
                cured.setdefault(row, []).append((feature, x[row, feature]))
        return cured

    def in_the_graph(self, rows: list[int]) -> _Cured:
        """Also where other nodes come before the forest."""
        x = self._x
        moves = ((row, islice(_moves(x[row], self.splits), _TRIES_FOR_A_ROW)) for row in rows)
        tries = [(row, move) for row, each in moves for move in each]
        if not tries:
            return {}
        moved = x[[row for row, _ in tries]]
        for number, (_, move) in enumerate(tries):
            for feature, value in move:
                moved[number, feature] = value
        results = _results(self._piece, self._forest.inputs[self._forest.op.inputs[0]], moved)
        # Between two neighbouring numbers, `<=` parts at the lower and `<` at the upper.
        parting = max if self._is_strict else min
        cured: _Cured = {}
        for (row, move), result in zip(tries, results, strict=False):
            if row not in cured and self._agree(result, self._theirs[row]):
                cured[row] = [(feature, parting(x[row, feature], to)) for feature, to in move]
        return cured

    def _function_on(self, name: str, rows: Array) -> Array:
        """One that refuses float64 shows nothing."""
        recording, target = self._piece.following.recording, self._piece.target
        path = next((path for path, one in recording.outputs.items() if one is target), None)
        if recording.again is not None and path is not None:
            with suppress(OnnxDbgError):
                found = recording.again({**recording.given, name: rows}).outputs[path]
                return np.asarray(in_form_of(self._ours, found))
        return self._theirs

    def _agree(self, first: Array, second: Array) -> bool:
        """Beside the typical result, so that one near 0 is not held to more digits."""
        if not self._scale:
            return bool(np.all(first == second))
        pair = (np.append(one, self._scale).astype(one.dtype) for one in (first, second))
        return self._piece.following.matcher.agree(*pair)


def _splits(forest: StepRecord) -> dict[int, Counter[np.float32]]:
    """For each feature, how many nodes have each threshold."""
    attributes = forest.op.attributes
    names = ("nodes_values", "nodes_values_as_tensor", "nodes_splits")
    values = next(attributes[name] for name in names if name in attributes)
    splits: dict[int, Counter[np.float32]] = {}
    columns = attributes["nodes_featureids"], values, attributes["nodes_modes"]
    for feature, value, mode in zip(*columns, strict=True):
        if mode != "LEAF":
            splits.setdefault(feature, Counter())[np.float32(value)] += 1
    return splits


def _moves(row: Array, splits: dict[int, Counter[np.float32]]) -> Iterator[_Move]:
    """Of one feature, then of two, and so on."""
    options = []
    for feature, thresholds in splits.items():
        value = row[feature]
        steps = [np.nextafter(value, np.float32(end)) for end in (np.inf, -np.inf)]
        if near := [(feature, to) for to in steps if to in thresholds or value in thresholds]:
            options.append(near)
    for count in range(1, len(options) + 1):
        for features in combinations(options, count):
            yield from product(*features)


def _results(piece: Piece, given: Ref, rows: Array) -> Array:
    changes = {given: Ref(frozen(rows))}
    try:
        for step in piece.steps:
            if not changes.keys().isdisjoint(step.inputs.values()):
                inputs = {name: changes.get(ref, ref) for name, ref in step.inputs.items()}
                made = run_alone(step.node, inputs, piece.following.run.leaves).outputs
                changes |= {ref: made[name] for name, ref in step.outputs.items()}
    except RunFailure:
        return np.empty(0)
    return np.asarray(as_table(changes[piece.steps[-1].outputs[piece.name]].get()))


def _cause(
    forest: StepRecord,
    x: Array,
    splits: dict[int, Counter[np.float32]],
    cured: _Cured,
    wrong: int,
) -> Cause:
    rows: dict[tuple[int, np.float32], list[int]] = {}
    for row, passed in sorted(cured.items()):
        for split in passed:
            rows.setdefault(split, []).append(row)
    ranked = sorted(rows.items(), key=lambda item: -len(item[1]))
    lines = [
        f"Feature {feature}, threshold {threshold!s} in "
        f"{counted(splits[feature][threshold], 'node')}: {counted(len(found), 'row')}, such as "
        f"row {found[0]} with {x[found[0], feature]!s}."
        for (feature, threshold), found in ranked[:_LISTED]
    ]
    lines += [f"And {len(ranked) - _LISTED:,} more."] if ranked[_LISTED:] else []
    lines.append("In float32, such an input equals its threshold or is the next number.")
    tried = min(wrong, _MOST_ROWS)
    lines.append(
        f"With the inputs moved across them by at most one float32 step, both sides agree on "
        f"{len(cured):,} of the {'first ' if tried < wrong else ''}"
        f"{counted(tried, 'differing row')}."
    )
    count = counted(len(ranked), "threshold")
    text = f"Rounding to float32 moved {count} of {forest.node} across an input."
    advice = "It may help to train on float32 features whose values lie many float32 steps apart."
    return Cause(text, None, forest.node.address, lines, advice)


def _modes(forest: StepRecord) -> set[object]:
    return set(np.ravel(forest.op.attributes["nodes_modes"]).tolist())
