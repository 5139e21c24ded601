"""What classifiers and regressors share: rows in, transformed float32 scores and labels out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx.reference.ops.aionnxml._common_classifier import compute_probit

from onnxdbg._model.values import Array


def rows_of(x: Array) -> Array:
    """A vector is one row."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the input must be [rows, features] or [features], not {list(x.shape)}")
    return np.atleast_2d(x).astype(np.float64)


def table(*alternatives: Sequence[Any] | Array | None) -> Array:
    """The one that is set of several attributes that differ in type, as a vector."""
    for values in alternatives:
        if values is not None:
            array = np.asarray(values)
            return array.astype(object) if array.dtype.kind == "U" else array
    raise ValueError("a list of labels, keys or values is missing from the attributes")


def both_classes(score: Array, *, is_probability: bool = False) -> Array:
    """Two columns from the one score of a binary classifier, which is the second class's."""
    return np.hstack([1 - score if is_probability else -score, score])


def transformed(scores: Array, post_transform: str) -> Array:
    match post_transform:
        case "NONE":
            pass
        case "LOGISTIC":
            scores = 1 / (1 + np.exp(-scores))
        case "SOFTMAX" | "SOFTMAX_ZERO":
            powers = np.exp(scores - scores.max(axis=1, keepdims=True))
            if post_transform == "SOFTMAX_ZERO":
                powers[scores == 0] = 0
            scores = powers / powers.sum(axis=1, keepdims=True)
        case "PROBIT":
            # The specification only names it, so upstream's approximation stays.
            scores = np.vectorize(compute_probit, otypes=[float])(scores)
        case _:
            raise ValueError(f"unknown post_transform {post_transform!r}")
    return scores.astype(np.float32)
