"""Finds the thresholds of a tree ensemble that rounding to float32 moved across an input.

An input is moved by one float32 step. If that gives the row the function's result, the thresholds
that it passed on the way are the cause.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, product

import numpy as np

from onnxdbg._analysis.counterparts.eager.outputs import as_table
from onnxdbg._analysis.exports.piece import Cause, Piece
from onnxdbg._engine.execution import run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted
from onnxdbg._model.values import Array, Ref, frozen
from onnxdbg._runtimes.failures import RunFailure

_MOST_ROWS, _TRIES_FOR_A_ROW, _LISTED = 500, 64, 5
# Each feature that is moved, with its new value.
_Move = Sequence[tuple[int, np.float32]]


def moved_thresholds(piece: Piece) -> Cause | None:
    forest = next((s for s in piece.steps if s.op.op_type.startswith("TreeEnsemble")), None)
    if forest is None or piece.partner is None or piece.has_other_shape:
        return None
    given = forest.inputs[forest.op.inputs[0]]
    x, theirs = np.asarray(given.get()), np.asarray(piece.partner.ref.get())
    ours, agree = np.asarray(as_table(piece.ours.get())), piece.following.matcher.agree
    if x.dtype != np.float32 or x.ndim != 2 or theirs.shape[:1] != x.shape[:1]:
        return None
    splits = _splits(forest)
    unequal = np.flatnonzero((ours != theirs).reshape(len(x), -1).any(1))
    scale = float(np.abs(theirs).mean()) if theirs.dtype.kind == "f" else 0

    def is_right(found: Array, row: int) -> bool:
        """Beside the typical result, so that one near 0 is not held to more digits."""
        pair = (np.append(one, scale).astype(one.dtype) for one in (found, theirs[row]))
        return agree(*pair) if scale else bool(np.all(found == theirs[row]))

    wrong = [row for row in map(int, unequal) if not is_right(ours[row], row)]
    tries = [
        (row, move)
        for row in wrong[:_MOST_ROWS]
        for move in islice(_moves(x[row], splits), _TRIES_FOR_A_ROW)
    ]
    if not tries:
        return None
    moved = x[[row for row, _ in tries]]
    for number, (_, move) in enumerate(tries):
        for feature, value in move:
            moved[number, feature] = value
    results = _results(piece, given, moved)
    cured: dict[int, _Move] = {}
    for (row, move), result in zip(tries, results, strict=False):
        if row not in cured and is_right(result, row):
            cured[row] = move
    return _cause(forest, x, splits, cured, len(wrong)) if cured else None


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
    cured: dict[int, _Move],
    wrong: int,
) -> Cause:
    is_strict = any(mode in ("BRANCH_LT", "BRANCH_GTE", 1, 2) for mode in _modes(forest))
    rows: dict[tuple[int, np.float32], list[int]] = {}
    for row, move in cured.items():
        for feature, to in move:
            # Between two neighbouring numbers, `<=` parts at the lower and `<` at the upper.
            threshold = (max if is_strict else min)(x[row, feature], to)
            rows.setdefault((feature, threshold), []).append(row)
    ranked = sorted(rows.items(), key=lambda item: -len(item[1]))
    lines = [
        f"Feature {feature}, threshold {threshold!s} in "
        f"{counted(splits[feature][threshold], 'node')}: {counted(len(found), 'row')}, such as "
        f"row {found[0]} with {x[found[0], feature]!s}."
        for (feature, threshold), found in ranked[:_LISTED]
    ]
    lines += [f"And {len(ranked) - _LISTED:,} more."] if ranked[_LISTED:] else []
    tried = min(wrong, _MOST_ROWS)
    lines.append(
        f"Moved across them by one float32 step, {len(cured):,} of the "
        f"{'first ' if tried < wrong else ''}{counted(tried, 'differing row')} "
        f"{'gets' if len(cured) == 1 else 'get'} the function's result."
    )
    count = counted(len(ranked), "threshold")
    text = f"Rounding to float32 moved {count} of {forest.node} across an input."
    advice = "Train on values that float32 tells apart well, or convert the model with float64."
    return Cause(text, None, forest.node.address, lines, advice)


def _modes(forest: StepRecord) -> set[object]:
    return set(np.ravel(forest.op.attributes["nodes_modes"]).tolist())
