"""Strings and n-grams."""

from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.registry import Call, corrects


@corrects("StringNormalizer")
def string_normalizer(
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str | None,
    stopwords: list[str] | None,
) -> Array:
    """Only whole elements are stop words. Upstream also drops empty strings, and edits others."""
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"the input must be [C] or [1, C], not {list(x.shape)}")
    folded = str if is_case_sensitive else str.lower
    stops = {folded(word) for word in stopwords or ()}
    changed = {"LOWER": str.lower, "UPPER": str.upper}.get(case_change_action, str)
    kept = [changed(word) for word in x.flat if folded(word) not in stops]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


@corrects("StringSplit")
def string_split(
    x: Array, *, call: Call, delimiter: str | None, maxsplit: int | None
) -> tuple[Any, ...]:
    """Without a delimiter, trailing whitespace goes. Upstream keeps it after `maxsplit`."""
    if not delimiter:
        x = np.array([text.strip() for text in x.flat], object).reshape(x.shape)
    return call.upstream(x)


@corrects("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None,
    pool_strings: list[str] | None,
    weights: list[float] | None,
) -> Array:
    """The weights are optional, and in the order of the pool. Upstream needs the output's order."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the input must be [C] or [N, C], not {list(x.shape)}")
    pool: list[Any] = pool_strings or pool_int64s or []
    sections = zip(ngram_counts, [*ngram_counts[1:], len(pool)], strict=True)
    grams = [
        tuple(pool[i : i + length])
        for length, (start, end) in enumerate(sections, start=1)
        for i in range(start, end, length)
    ]
    positions = {gram: position for position, gram in enumerate(grams)}
    rows = np.atleast_2d(x).tolist()
    counts = np.zeros((len(rows), len(grams)), np.float32)
    for length in range(min_gram_length, max_gram_length + 1):
        for step in range(1, max_skip_count + 2 if length > 1 else 2):
            for row, tokens in zip(counts, rows, strict=True):
                for gram in zip(*(tokens[i * step :] for i in range(length)), strict=False):
                    if gram in positions:
                        row[positions[gram]] += 1
    if mode == "IDF":
        counts = np.minimum(counts, 1)
    if mode != "TF" and weights:
        counts *= np.array(weights, np.float32)
    y = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
    np.add.at(y, (slice(None), ngram_indexes), counts)  # type: ignore[arg-type]
    return y.reshape(*x.shape[:-1], y.shape[1])
