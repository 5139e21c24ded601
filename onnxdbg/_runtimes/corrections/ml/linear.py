"""Linear models and support vector machines."""

import itertools
from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.ml.scores import both_classes, rows_of, table, transformed
from onnxdbg._runtimes.corrections.registry import ML, corrects

Floats = list[float] | None


@corrects("LinearRegressor", domain=ML)
def linear_regressor(
    x: Array, *, coefficients: Floats, intercepts: Floats, post_transform: str, targets: int
) -> Array:
    """The intercepts are optional. Upstream gives NaN without them, and has no transforms."""
    scores = rows_of(x) @ table(coefficients).reshape(targets, -1).T + (intercepts or 0)
    return transformed(scores, post_transform)


@corrects("LinearClassifier", domain=ML)
def linear_classifier(
    x: Array,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: Floats,
    intercepts: Floats,
    multi_class: int,
    post_transform: str,
) -> tuple[Array, Array]:
    """The scores are float32 and the intercepts optional. Upstream breaks both."""
    rows, labels = rows_of(x), table(classlabels_ints, classlabels_strings)
    scores = rows @ table(coefficients).reshape(-1, rows.shape[1]).T + (intercepts or 0)
    if scores.shape[1] == 1 and len(labels) == 2:
        scores = both_classes(scores)
    return labels[scores.argmax(axis=1)], transformed(scores, post_transform)


@corrects("SVMRegressor", domain=ML)
def svm_regressor(
    x: Array,
    *,
    coefficients: Floats,
    n_supports: int,
    one_class: int,
    post_transform: str,
    rho: Floats,
    **kernel: Any,
) -> Array:
    """The output is float32. Upstream keeps the input's type, and has no transforms."""
    features = _similarities(rows_of(x), **kernel) if n_supports else rows_of(x)
    scores = features @ table(coefficients)[:, None] + table(rho)[0]
    return transformed(np.where(scores > 0, 1, -1) if one_class else scores, post_transform)


@corrects("SVMClassifier", domain=ML)
def svm_classifier(
    x: Array,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: Floats,
    post_transform: str,
    prob_a: Floats,
    prob_b: Floats,
    rho: Floats,
    vectors_per_class: list[int] | None,
    **kernel: Any,
) -> tuple[Array, Array]:
    """One vote for each pair of classes, as in libsvm.

    With more than two classes upstream's probabilities are wrong.
    """
    rows, labels = rows_of(x), table(classlabels_ints, classlabels_strings)
    if not vectors_per_class:
        scores = rows @ table(coefficients).reshape(len(labels), -1).T + table(rho)[0]
        return labels[scores.argmax(axis=1)], transformed(scores, post_transform)

    similarities = _similarities(rows, **kernel)
    weights = table(coefficients).reshape(len(labels) - 1, -1)
    own = [slice(*ends) for ends in itertools.pairwise([0, *np.cumsum(vectors_per_class)])]
    first, second = np.triu_indices(len(labels), 1)
    margins = [
        similarities[:, own[i]] @ weights[j - 1, own[i]]
        + similarities[:, own[j]] @ weights[i, own[j]]
        for i, j in zip(first, second, strict=True)
    ]
    scores = np.stack(margins, axis=1) + table(rho)
    winners = np.where(scores > 0, first, second)
    votes = (winners[..., None] == np.arange(len(labels))).sum(axis=1)
    if prob_a:
        wins = (1 / (1 + np.exp(scores * prob_a + prob_b))).clip(1e-7, 1 - 1e-7)
        pairwise = np.zeros((len(rows), len(labels), len(labels)))
        pairwise[:, first, second], pairwise[:, second, first] = wins, 1 - wins
        scores = np.array([_coupled(each) for each in pairwise]).reshape(votes.shape)
    elif len(labels) == 2:
        scores = both_classes(scores)
    return labels[votes.argmax(axis=1)], transformed(scores, post_transform)


def _similarities(
    rows: Array, *, kernel_params: Floats, kernel_type: str, support_vectors: Floats
) -> Array:
    """The kernel function of each row with each support vector."""
    vectors = table(support_vectors).reshape(-1, rows.shape[1]).astype(np.float64)
    gamma, offset, degree = kernel_params or (0, 0, 0)
    products: Array = rows @ vectors.T
    match kernel_type:
        case "LINEAR":
            return products
        case "POLY":
            return np.asarray((gamma * products + offset) ** degree)
        case "SIGMOID":
            return np.tanh(gamma * products + offset)
        case "RBF":
            squares = np.square(rows).sum(axis=1)[:, None] + np.square(vectors).sum(axis=1)
            return np.asarray(np.exp(-gamma * (squares - 2 * products)))
    raise ValueError(f"unknown kernel_type {kernel_type!r}")


def _coupled(wins: Array) -> Array:
    """Class probabilities from the probability that class i beats class j.

    Minimises `p Q p` over the simplex, one coordinate at a time. It stops as early as libsvm
    does, since the model was calibrated with that.
    """
    count = len(wins)
    q = np.diag(np.square(wins).sum(axis=0)) - wins * wins.T
    p = np.full(count, 1 / count)
    for _ in range(max(100, count)):
        if np.abs(q @ p - p @ q @ p).max() < 0.005 / count:
            break
        for i in range(count):
            p[i] += (p @ q @ p - q[i] @ p) / q[i, i]
            p /= p.sum()
    return p
