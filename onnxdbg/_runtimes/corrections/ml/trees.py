"""Ensembles of decision trees, with all rows and trees descending at once.

Upstream cannot read the float64 attributes (`*_as_tensor`), and raises for a NaN unless
`nodes_missing_value_tracks_true` is given.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.ml.scores import both_classes, rows_of, table, transformed
from onnxdbg._runtimes.corrections.registry import ML, corrects

_RULES: dict[str, np.ufunc] = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
# fmin and fmax skip the NaN that stands for "no vote".
_AGGREGATES: dict[str, tuple[np.ufunc, float]] = {
    "SUM": (np.add, 0),
    "AVERAGE": (np.add, 0),
    "MIN": (np.fmin, np.nan),
    "MAX": (np.fmax, np.nan),
}


@corrects("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(
    x: Array, *, aggregate_function: str, n_targets: int, post_transform: str, **attributes: Any
) -> Array:
    """The output is float32. Upstream keeps the input's type, and has no transforms."""
    scores = _Forest(attributes).scores(rows_of(x), "target", n_targets, aggregate_function)
    return transformed(scores + _numbers(attributes, "base_values"), post_transform)


@corrects("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(
    x: Array, *, post_transform: str, **attributes: Any
) -> tuple[Array, Array]:
    """With two classes, converters give only the second one's score.

    It is a probability if it is not transformed and no weight is negative, otherwise a margin.
    Upstream takes every score without a transform for a probability.
    """
    labels = table(attributes["classlabels_int64s"], attributes["classlabels_strings"])
    scores = _Forest(attributes).scores(rows_of(x), "class", len(labels), "SUM")
    scores += _numbers(attributes, "base_values")
    voted = list(set(attributes["class_ids"]))
    if len(labels) == 2 and len(voted) == 1:
        nonnegative = bool(_numbers(attributes, "class_weights").min() >= 0)
        is_probability = nonnegative and post_transform in ("NONE", "PROBIT")
        scores = both_classes(scores[:, voted], is_probability=is_probability)
    # In the output's precision, so that a tied vote is a tie.
    winners = scores.astype(np.float32).argmax(axis=1)
    return labels[winners], transformed(scores, post_transform)


class _Forest:
    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._attributes = attributes
        self._trees = attributes["nodes_treeids"]
        keys = zip(self._trees, attributes["nodes_nodeids"], strict=True)
        self._positions = {key: position for position, key in enumerate(keys)}
        self._modes = np.array(attributes["nodes_modes"])
        if unknown := set(attributes["nodes_modes"]) - {"LEAF", *_RULES}:
            raise ValueError(f"unknown node mode {unknown.pop()!r}")

    def scores(self, rows: Array, prefix: str, width: int, aggregate: str) -> Array:
        """[row, class or target]: the votes of the leaves that each row reaches."""
        if aggregate not in _AGGREGATES:
            raise ValueError(f"unknown aggregate_function {aggregate!r}")
        combine, blank = _AGGREGATES[aggregate]
        trees, nodes, columns = (
            self._attributes[f"{prefix}_{name}"] for name in ("treeids", "nodeids", "ids")
        )
        voters = [self._positions[key] for key in zip(trees, nodes, strict=True)]
        votes = np.full((len(self._modes), width), blank, np.float64)
        combine.at(votes, (voters, columns), _numbers(self._attributes, f"{prefix}_weights"))
        leaves = self._leaves(rows)
        total = np.full((len(rows), width), blank, np.float64)
        for reached in leaves.T:
            combine(total, votes[reached], out=total)
        return np.where(
            np.isnan(total), 0, total / (leaves.shape[1] if aggregate == "AVERAGE" else 1)
        )

    def _leaves(self, rows: Array) -> Array:
        """[row, tree]: the position of the leaf that is reached."""
        features = np.array(self._attributes["nodes_featureids"])
        thresholds = _numbers(self._attributes, "nodes_values")
        if_true, if_false = (
            self._children("nodes_truenodeids"),
            self._children("nodes_falsenodeids"),
        )
        if_missing = np.zeros(len(features), bool)
        if_missing[:] = self._attributes["nodes_missing_value_tracks_true"] or False
        is_branch = self._modes != "LEAF"
        rules = [
            (rule, self._modes == mode) for mode, rule in _RULES.items() if mode in self._modes
        ]
        roots = np.unique(self._trees, return_index=True)[1]
        current = np.tile(roots, (len(rows), 1))
        for _ in range(len(features)):
            row, tree = np.nonzero(is_branch[current])
            if not row.size:
                return current
            node = current[row, tree]
            value = rows[row, features[node]]
            holds = np.any([used[node] & rule(value, thresholds[node]) for rule, used in rules], 0)
            holds = np.where(np.isnan(value), if_missing[node], holds)
            current[row, tree] = np.where(holds, if_true[node], if_false[node])
        raise ValueError("a tree has a cycle")

    def _children(self, name: str) -> Array:
        links = zip(
            self._trees, self._attributes[name], self._attributes["nodes_modes"], strict=True
        )
        return np.array([-1 if mode == "LEAF" else self._positions[t, n] for t, n, mode in links])


def _numbers(attributes: Mapping[str, Any], name: str) -> Array:
    """An attribute that may be given as floats or as a float64 tensor; 0 if it is neither."""
    return table(attributes.get(f"{name}_as_tensor"), attributes[name] or None, [0.0])
