"""Finds the tensors in whatever was returned, and the graph's output that each one is."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from onnxdbg._analysis.counterparts.eager.recording import Tensor
from onnxdbg._analysis.counterparts.second_model.likeness import UNLIKE, sample, unlikeness
from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._model.inputs import as_array
from onnxdbg._model.values import Array, Ref, Value, describe, frozen, is_float

# An object that is no container is searched this deep, which reaches the keys of a KV cache.
_DEEPEST_OBJECT = 2
_WRAP = (
    "Wrap it in a module, or a function, that returns the graph's outputs in their order or as a "
    "dict by their names."
)


def flattened(result: Any) -> dict[str, Any]:
    """By their path, such as `logits` or `1.0`. A lone tensor has an empty one."""
    return {".".join(path): leaf for path, leaf in _leaves(result, (), 0)}


def _leaves(
    value: Any, path: tuple[str, ...], objects: int
) -> Iterator[tuple[tuple[str, ...], Any]]:
    parts: Any = ()
    if isinstance(value, Mapping):
        parts = value.items()
    elif hasattr(value, "__array__") or (not objects and _is_plain_data(value)):
        yield path, value
    elif dataclasses.is_dataclass(value):
        parts = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif isinstance(value, list | tuple):
        parts = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif hasattr(value, "__dict__") and objects < _DEEPEST_OBJECT and not callable(value):
        parts, objects = vars(value).items(), objects + 1
    for key, part in parts:
        yield from _leaves(part, (*path, str(key)), objects)


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(x, str) or _is_plain_data(x) for x in value)
    return isinstance(value, Number)


def as_tensor(value: Any) -> Tensor:
    array = as_array("The baseline must return arrays", value)
    return Tensor(Ref(frozen(array)), array.shape, varies=True)


def as_table(value: Value) -> Value:
    """A classifier's ZipMap gives a dict for each row, where `predict_proba` gives a matrix."""
    if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
        return frozen(np.array([list(row.values()) for row in value], np.float32))
    return value


def paired_outputs(
    names: Sequence[str], ours: Mapping[str, Value], theirs: Mapping[str, Tensor]
) -> dict[str, str]:
    """For each of the graph's outputs, the baseline's: by name, by position, or else by likeness.

    `ours` lacks those that a failed run did not reach.
    """
    if not theirs:
        raise OnnxDbgError(f"The baseline returns no tensor. {_WRAP}")
    lasts = [path.rpartition(".")[2] for path in theirs]
    short = {last: path for last, path in zip(lasts, theirs, strict=True) if lasts.count(last) == 1}
    known = {key: path for key, path in short.items() if not key.isdigit()}
    known |= {path: path for path in theirs if not path.isdigit()}
    pairs = {name: known[name] for name in names if name in known}
    left = [name for name in names if name not in pairs]
    right = [path for path in theirs if path not in pairs.values()]
    arrays = {n: v for n in left if isinstance(v := as_table(ours.get(n)), np.ndarray)}
    scored = sorted(
        (_unlikeness(array, theirs[path].array), row, column, name, path)
        for row, (name, array) in enumerate(arrays.items())
        for column, path in enumerate(right)
    )
    fits = {(name, path): score for score, _, _, name, path in scored if score < np.inf}
    if len(left) == len(right):
        in_order = dict(zip(left, right, strict=True))
        # Exporters differ in how they order a dict, so only a tuple's order is the user's word.
        is_tuple = all(path.replace(".", "").isdigit() for path in right)
        if is_tuple or len(left) == 1 or not fits:
            return pairs | in_order
    # Beside an output that is paired already, one that is unlike all others is another thing.
    for (name, path), score in fits.items():
        vacant = name not in pairs and path not in pairs.values()
        if vacant and (score < UNLIKE or not pairs or len(left) == len(right)):
            pairs[name] = path
    left = [name for name in left if name not in pairs]
    right = [path for path in right if path not in pairs.values()]
    if len(left) == len(right) or (not pairs and len(ours) < len(names)):
        pairs |= dict(zip(left, right, strict=False))
    if not pairs:
        given = ", ".join(f"{quoted(p)} {describe(t.array)}" for p, t in list(theirs.items())[:4])
        raise OnnxDbgError(
            f"The baseline's outputs ({given}) have neither the names nor the shapes of the "
            f"graph's ({listed(names)}). {_WRAP}"
        )
    return {name: pairs[name] for name in names if name in pairs}


def _unlikeness(ours: Array, theirs: Array) -> float:
    if ours.squeeze().shape != theirs.squeeze().shape:
        return np.inf
    other_kind = is_float(ours.dtype) != is_float(theirs.dtype)
    return unlikeness(sample(ours), sample(frozen(theirs))) + other_kind * UNLIKE / 2
