"""Turns what the user gave as inputs into values of the model's declared types."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxdbg._errors import OnnxDbgError, counted, listed, quoted, suggestion
from onnxdbg._model.generate import generate_inputs
from onnxdbg._model.graph import Graph
from onnxdbg._model.limits import Limits
from onnxdbg._model.value_files import read_archive, read_values
from onnxdbg._model.values import (
    Array,
    EmptySequence,
    Ref,
    Value,
    declared_shape,
    describe,
    describe_type,
    dtype_name,
    frozen,
    is_float,
    is_from_ml_dtypes,
    numpy_dtype,
    type_of,
)

_ALIKE_LISTED = 3


@dataclass(frozen=True)
class Inputs:
    values: Mapping[str, Ref]
    notes: tuple[str, ...] = ()


def prepare_inputs(
    graph: Graph, given: Any, limits: Limits, dims: Mapping[str, int] | None = None, seed: int = 0
) -> Inputs:
    required = [name for name in graph.inputs if name not in graph.initializers]
    if given is None:
        made = generate_inputs(graph, required, dims or {}, seed, limits)
        note = f"The inputs were generated (seed {seed}): {_summary(made)}."
        refs = {name: Ref(frozen(value)) for name, value in made.items()}
        return Inputs(refs, (note,) if made else ())
    if dims:
        raise OnnxDbgError("dims sets the sizes of generated inputs. Leave out dims or the inputs.")
    notes: list[str] = []
    if isinstance(given, str | os.PathLike):
        given = read_values(given, notes, graph)
    elif isinstance(given, np.lib.npyio.NpzFile):
        given = read_archive(given)
    values = {
        name: Ref(conform(name, value, graph.annotations.get(name, onnx.TypeProto()), notes))
        for name, value in _by_name(graph, required, given).items()
    }
    return Inputs(values, tuple(notes))


def _summary(values: Mapping[str, Value]) -> str:
    """A decoder's cache is dozens of inputs of one shape, which are said once."""
    alike: dict[str, list[str]] = {}
    for name, value in values.items():
        alike.setdefault(describe(value), []).append(name)
    parts = []
    for kind, names in alike.items():
        if len(names) > _ALIKE_LISTED:
            parts.append(f"{quoted(names[0])} and {len(names) - 1} more {kind}")
        else:
            parts += [f"{quoted(name)} {kind}" for name in names]
    return ", ".join(parts)


def _by_name(graph: Graph, required: Sequence[str], given: Any) -> Mapping[str, Any]:
    if hasattr(given, "columns") and set(given.columns) & set(graph.inputs):  # a DataFrame
        given = dict(given)
    if not isinstance(given, Mapping):
        positional = _positional(graph, required, given)
        if len(positional) != len(required):
            raise OnnxDbgError(
                f"The model takes {counted(len(required), 'input')} ({listed(required)}) and was "
                f"given {len(positional)}. Pass a mapping of name to value."
            )
        return dict(zip(required, positional, strict=True))
    for name in given:
        if name not in graph.inputs:
            hint = suggestion(str(name), graph.inputs)
            raise OnnxDbgError(f"The model has no input {quoted(str(name))}.{hint}")
    missing = [name for name in required if name not in given]
    types = {name: graph.annotations.get(name, onnx.TypeProto()) for name in missing}
    if needed := [name for name in missing if not types[name].HasField("optional_type")]:
        wanted = ", ".join(f"{quoted(name)} {describe_type(types[name])}" for name in needed)
        raise OnnxDbgError(
            f"The model also needs {wanted}. Give every input, or none to have them generated."
        )
    return {name: given.get(name) for name in graph.inputs if name in given or name in missing}


def _positional(graph: Graph, required: Sequence[str], given: Any) -> Sequence[Any]:
    if not isinstance(given, list | tuple):
        return [given]
    if len(required) != 1:
        return given
    # For a single input, a list holds either that input or the input's own elements.
    declared = graph.annotations.get(required[0], onnx.TypeProto())
    if len(given) == 1 and declared.HasField("tensor_type"):
        shape = declared_shape(declared)
        return given if shape is None or _rank(required[0], given[0]) == len(shape) else [given]
    return given if len(given) == 1 and not isinstance(given[0], np.ndarray) else [given]


def _rank(name: str, value: Any) -> int:
    return as_array(f"{quoted(name)} must be a tensor", value).ndim


def conform(name: str, value: Any, declared: onnx.TypeProto, notes: list[str]) -> Value:
    """A read-only copy of `value` in the declared type."""
    if declared.HasField("optional_type"):
        element = declared.optional_type.elem_type
        return None if value is None else conform(name, value, element, notes)
    expected = f"{quoted(name)} must be {describe_type(declared)}"
    if declared.HasField("sequence_type"):
        if not isinstance(value, list | tuple):
            raise OnnxDbgError(f"{expected}: give a list, not {type(value).__name__}.")
        element = declared.sequence_type.elem_type
        if not value:
            return EmptySequence(numpy_dtype(element.tensor_type.elem_type or 1))
        return [conform(name, item, element, notes) for item in value]
    if declared.HasField("map_type"):
        if not isinstance(value, Mapping):
            raise OnnxDbgError(f"{expected}: give a dict, not {type(value).__name__}.")
        return dict(value)
    array = as_array(expected, value)
    if elem_type := declared.tensor_type.elem_type:
        converted = _convert(expected, array, numpy_dtype(elem_type))
        if array.dtype.hasobject and (nulls := sum(item is None for item in array.flat)):
            notes.append(f"{quoted(name)} holds {counted(nulls, 'null')}, read as NaN.")
        if hasattr(value, "dtype") and dtype_name(array.dtype) != dtype_name(converted.dtype):
            notes.append(_conversion_note(name, array.dtype, converted.dtype))
        array = converted
    shape = declared_shape(declared)
    if shape is not None and len(shape) != array.ndim:
        raise OnnxDbgError(
            f"{expected}, of rank {len(shape)}, but it is {describe(array)}. Add or remove an axis."
        )
    return frozen(array)


def _conversion_note(name: str, given: np.dtype[Any], declared: np.dtype[Any]) -> str:
    note = f"{quoted(name)} was converted from {given} to {dtype_name(declared)}."
    if declared.kind == "O" or (given.kind == "V" and not is_from_ml_dtypes(given)):
        return note
    module = "ml_dtypes" if is_from_ml_dtypes(declared) else "np"
    return (
        f"{note} onnxruntime would refuse it as it was given: pass it with "
        f".astype({module}.{'bool_' if declared.kind == 'b' else declared.name})."
    )


def as_array(expected: str, value: Any) -> Array:
    if value is None:
        raise OnnxDbgError(f"{expected}, but it is None.")
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if hasattr(value, "detach"):  # a PyTorch tensor, perhaps with a gradient or on a GPU
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    try:
        return np.asarray(value).copy()
    except (TypeError, ValueError) as error:
        raise OnnxDbgError(f"{expected}, but it cannot be made an array: {error}") from error


def _convert(expected: str, array: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "O":
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
        if not all(isinstance(text, str) for text in texts):
            raise OnnxDbgError(f"{expected}, but it holds {array.dtype} values.")
        return np.array([str(text) for text in texts], object).reshape(array.shape)
    if array.dtype == dtype:
        return array
    anonymous = array.dtype.kind == "V" and not is_from_ml_dtypes(array.dtype)
    if anonymous and array.itemsize == dtype.itemsize:
        return array.view(dtype)  # numpy saves bfloat16 and its like as anonymous bytes
    if array.dtype.kind in "US":
        raise OnnxDbgError(f"{expected}, but it holds text.")
    if array.dtype.kind == "c" and dtype.kind != "c" and array.imag.any():
        raise OnnxDbgError(f"{expected}, but it holds complex numbers.")
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
            exact, kept = array.astype(np.complex128), converted.astype(np.complex128)
    except (TypeError, ValueError, OverflowError) as error:
        raise OnnxDbgError(f"{expected}, and its values cannot be converted: {error}") from error
    # Rounding to a narrower float is expected. Overflow, or any change to an integer, is not.
    changed = np.isfinite(exact) != np.isfinite(kept) if is_float(dtype) else exact != kept
    if changed.any():
        raise OnnxDbgError(
            f"{expected}, but it holds {array[changed].flat[0]}, which {dtype} cannot hold."
        )
    return converted


def conform_to(name: str, value: Any, current: Value) -> Value:
    """A replacement for `current`. It keeps the element type, and a number fills the shape."""
    if current is None:
        return None if value is None else conform(name, value, onnx.TypeProto(), [])
    declared = type_of(current)
    if isinstance(current, np.ndarray):
        declared.tensor_type.ClearField("shape")
        if isinstance(value, int | float | str):
            value = np.full(current.shape, value)
    return conform(name, value, declared, [])
