"""Operators that draw random numbers."""

from typing import Any

import numpy as np

from onnxdbg._model.values import Array, numpy_dtype
from onnxdbg._runtimes.corrections.registry import Call, corrects


@corrects("Multinomial")
def multinomial(logits: Array, *, dtype: int, sample_size: int, seed: float | None) -> Array:
    """Classes drawn from each row of unnormalised log-probabilities. Upstream lacks it."""
    if logits.ndim != 2:
        raise ValueError(f"the input must be [batch, classes], not {list(logits.shape)}")
    weights = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    bounds = weights.cumsum(axis=1)
    draws = np.random.default_rng(_legal(seed)).random((len(logits), sample_size)) * bounds[:, -1:]
    classes = np.zeros(draws.shape, numpy_dtype(dtype))
    for row in range(len(logits)):
        classes[row] = np.searchsorted(bounds[row, :-1], draws[row], side="right")
    return classes


@corrects("Dropout", since=12)
def dropout(
    x: Array,
    ratio: Array | None = None,
    training_mode: Array | None = None,
    *,
    call: Call,
    seed: int | None,
) -> tuple[Array, ...]:
    """The ratio is 0.5 also when it is omitted by an empty name. Upstream raises."""
    ratio = np.array(0.5) if ratio is None else ratio
    if training_mode and not 0 <= ratio < 1:
        raise ValueError(f"the ratio must be in [0, 1), not {ratio}")
    return call.upstream(x, ratio, training_mode, seed=_legal(seed))


@corrects("Bernoulli")
@corrects("RandomNormal")
@corrects("RandomNormalLike")
@corrects("RandomUniform")
@corrects("RandomUniformLike")
def with_any_seed(*inputs: Array, call: Call, seed: float | None, **_: Any) -> tuple[Any, ...]:
    """A seed is any number. Upstream raises unless it fits 32 unsigned bits."""
    return call.upstream(*inputs, seed=_legal(seed))


def _legal(seed: float | None) -> int | None:
    return None if seed is None or np.isnan(seed) else int(seed) % 2**32
