"""Look-ups, and conversions between maps and tensors."""

from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.ml.scores import table
from onnxdbg._runtimes.corrections.registry import ML, corrects


@corrects("ZipMap", domain=ML)
def zip_map(
    x: Array, *, classlabels_int64s: list[int] | None, classlabels_strings: list[str] | None
) -> list[dict[Any, float]]:
    """One map for each row, from the labels to its columns. Upstream lacks it."""
    labels = table(classlabels_int64s, classlabels_strings).tolist()
    if x.ndim not in (1, 2) or x.shape[-1] != len(labels):
        raise ValueError(f"the input is {list(x.shape)}, but there are {len(labels)} labels")
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


@corrects("CastMap", domain=ML)
def cast_map(x: dict[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    """One row of the values, in the order of their keys. Upstream lacks it."""
    if map_form == "SPARSE" and not all(0 <= key < max_map for key in x):
        raise ValueError(f"the keys must be in [0, {max_map}), but are {sorted(x)}")
    values = [x.get(key, 0) for key in (range(max_map) if map_form == "SPARSE" else sorted(x))]
    if cast_to == "TO_STRING":
        return np.array([[str(value) for value in values]], object)
    numbers = np.array([[float(value) for value in values]])
    return numbers.astype(np.int64 if cast_to == "TO_INT64" else np.float32)


@corrects("DictVectorizer", domain=ML)
def dict_vectorizer(
    x: dict[Any, Any], *, int64_vocabulary: list[int] | None, string_vocabulary: list[str] | None
) -> Array:
    """One row of the map's value type. Upstream gives a vector of float64."""
    sample = next(iter(x.values()), 0.0)
    # A Python float in a map stands for float32, as it does for onnxruntime.
    dtype = np.dtype(np.float32) if type(sample) is float else table([sample]).dtype
    blank = "" if isinstance(sample, str) else 0
    keys = table(int64_vocabulary, string_vocabulary).tolist()
    return np.array([[x.get(key, blank) for key in keys]], dtype)


@corrects("CategoryMapper", domain=ML)
def category_mapper(
    x: Array,
    *,
    cats_int64s: list[int],
    cats_strings: list[str],
    default_int64: int,
    default_string: str,
) -> Array:
    """Strings to integers or back, by the input's type. Upstream lacks it."""
    if x.dtype == object:
        return _looked_up(x, table(cats_strings), table(cats_int64s), default_int64)
    return _looked_up(x, table(cats_int64s), table(cats_strings), default_string)


@corrects("LabelEncoder", before=2, domain=ML)
def label_encoder_by_position(x: Array, *, classes_strings: list[str], **defaults: Any) -> Array:
    """At version 1 a label's integer is its position. Upstream raises."""
    positions = list(range(len(classes_strings)))
    return category_mapper(x, cats_int64s=positions, cats_strings=classes_strings, **defaults)


@corrects("LabelEncoder", since=2, domain=ML)
def label_encoder(x: Array, **attributes: Any) -> Array:
    """NaN is a key like any other. Upstream never finds it."""
    kinds = ("floats", "int64s", "strings", "tensor")
    keys = table(*(attributes.get(f"keys_{kind}") for kind in kinds))
    values = table(*(attributes.get(f"values_{kind}") for kind in kinds))
    if (default := attributes.get("default_tensor")) is not None:
        return _looked_up(x, keys, values, default.item())
    name = {"f": "default_float", "O": "default_string"}.get(values.dtype.kind, "default_int64")
    return _looked_up(x, keys, values, attributes[name])


def _looked_up(x: Array, keys: Array, values: Array, default: Any) -> Array:
    def hashable(tensor: Array) -> list[Any]:
        return [None if key != key else key for key in tensor.ravel().tolist()]

    mapping = dict(zip(hashable(keys), values.tolist(), strict=True))
    found = [mapping.get(key, default) for key in hashable(x)]
    return np.array(found, values.dtype).reshape(x.shape)
