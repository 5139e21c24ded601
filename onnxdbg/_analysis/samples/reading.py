"""Reads what the user gives as `samples`, one sample at a time."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxdbg._errors import OnnxDbgError, as_path
from onnxdbg._model.graph import Graph
from onnxdbg._model.value_files import read_values
from onnxdbg._model.values import declared_shape

_SUFFIXES = (".npz", ".npy", ".pb", ".json")


def each_sample(samples: Any, graph: Graph | None = None) -> Iterator[Any]:
    """Each is in a form that `inputs` takes. With the graph, a file may hold a stack of them."""
    if isinstance(samples, str | os.PathLike):
        return _in_path(as_path(samples), graph)
    if hasattr(samples, "get_next"):  # onnxruntime's CalibrationDataReader
        return _until_none(samples)
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise OnnxDbgError(
            "samples is a list or a generator of inputs, or the path of a folder with a file for "
            f"each, not {type(samples).__name__}. Give a single sample as inputs."
        )
    return iter(samples)


def _until_none(reader: Any) -> Iterator[Any]:
    while (sample := reader.get_next()) is not None:
        yield sample


def _in_path(path: Path, graph: Graph | None) -> Iterator[Any]:
    if path.is_dir() and not (path / "input_0.pb").exists():
        found = [
            entry
            for entry in path.iterdir()
            if entry.suffix.lower() in _SUFFIXES or (entry / "input_0.pb").is_file()
        ]
        if not found:
            raise OnnxDbgError(f"The folder {path} has no {', '.join(_SUFFIXES)} file.")
        yield from sorted(found, key=_by_number)
    elif graph is not None and (stacks := _stacks(read_values(path, [], graph), graph)):
        if len(set(map(len, stacks.values()))) > 1:
            raise OnnxDbgError(f"The arrays in {path} hold different numbers of samples.")
        yield from (
            dict(zip(stacks, row, strict=True)) for row in zip(*stacks.values(), strict=True)
        )
    else:
        yield path


def _by_number(path: Path) -> list[str | int]:
    """So that 2.npz comes before 10.npz."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _stacks(values: Any, graph: Graph) -> Mapping[str, Any]:
    """The arrays by name, if each has one more axis than its input."""
    if isinstance(values, tuple):
        values = dict(zip(graph.inputs, values, strict=False))
    if not isinstance(values, Mapping) or not values.keys() <= graph.annotations.keys():
        return {}
    shapes = ((array, declared_shape(graph.annotations[name])) for name, array in values.items())
    fits = (isinstance(a, np.ndarray) and s is not None and a.ndim == len(s) + 1 for a, s in shapes)
    return values if all(fits) else {}
