"""Preprocessing of features."""

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.ml.scores import table
from onnxdbg._runtimes.corrections.registry import ML, corrects


@corrects("Scaler", domain=ML)
def scaler(x: Array, *, offset: list[float] | None, scale: list[float] | None) -> Array:
    """The output is float32. Upstream keeps the input's type, which truncates integers."""
    y: Array = (x - np.array(offset or 0, np.float32)) * np.array(scale or 1, np.float32)
    return y.astype(np.float32)


@corrects("Normalizer", domain=ML)
def normalizer(x: Array, *, norm: str) -> Array:
    """MAX divides by the maximum. Upstream divides by the largest magnitude."""
    y = x.astype(np.float64)
    if norm == "MAX":
        divisor = y.max(axis=-1, keepdims=True)
    elif norm in ("L1", "L2"):
        divisor = np.linalg.norm(y, int(norm[1]), axis=-1, keepdims=True)
    else:
        raise ValueError(f"unknown norm {norm!r}")
    return np.where(divisor == 0, y, y / divisor).astype(np.float32)


@corrects("Imputer", domain=ML)
def imputer(
    x: Array,
    *,
    imputed_value_floats: list[float] | None,
    imputed_value_int64s: list[int] | None,
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Array:
    """The features are the last axis, at any rank. Upstream takes only matrices."""
    replaced = replaced_value_float if x.dtype.kind == "f" else replaced_value_int64
    missing = np.isnan(x) if np.isnan(replaced) else x == replaced
    return np.where(missing, table(imputed_value_floats, imputed_value_int64s).astype(x.dtype), x)


@corrects("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Array, *, cats_int64s: list[int] | None, cats_strings: list[str] | None, zeros: int
) -> Array:
    """Numbers are cast to integers first, and any rank will do. Upstream does neither."""
    keys = x if x.dtype == object else x.astype(np.int64)
    hot: Array = keys[..., None] == table(cats_int64s, cats_strings)
    if not zeros and (unknown := ~hot.any(axis=-1)).any():
        raise ValueError(f"{x[unknown].tolist()[0]!r} is not among the categories")
    return hot.astype(np.float32)


@corrects("FeatureVectorizer", domain=ML)
def feature_vectorizer(*parts: Array, inputdimensions: list[int]) -> Array:
    """A vector is one row, and the output is float32. Upstream makes it a column."""
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        matrix = np.atleast_2d(part)[:, :width]
        columns.append(np.pad(matrix, [(0, 0), (0, width - matrix.shape[1])]))
    return np.hstack(columns).astype(np.float32)
