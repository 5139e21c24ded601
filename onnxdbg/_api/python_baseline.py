"""Pairs the inputs of a module or a function with those of its export, for `compare_models`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onnxdbg._analysis.comparing_models import paired_names
from onnxdbg._analysis.counterparts.eager.baseline import PythonBaseline
from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.samples.yardstick import Sample
from onnxdbg._analysis.subject import Subject
from onnxdbg._model.graph import Graph
from onnxdbg._model.inputs import prepare_inputs
from onnxdbg._model.value_files import read_archive, read_values
from onnxdbg._model.values import Array, Value


def python_sample(
    baseline: PythonBaseline,
    subject: Subject,
    read_mask: Callable[[Mapping[str, Value]], Array | None],
    dims: Mapping[str, int] | None,
    seed: int,
    inputs: Any,
) -> Sample:
    """The baseline gets what the user gave, and the graph the same in its declared types."""
    notes: list[str] = []
    graph, limits = subject.model.graph, subject.resources.limits
    if isinstance(inputs, str | os.PathLike):
        inputs = read_values(inputs, notes, graph)
    elif isinstance(inputs, np.lib.npyio.NpzFile):
        inputs = read_archive(inputs)
    if isinstance(inputs, tuple) and baseline.positional_names:
        inputs = _named(baseline, graph, inputs)
    names, given = dict[str, str](), inputs
    if isinstance(inputs, Mapping):
        wanted = [n for n in graph.inputs if n in inputs or n not in graph.initializers]
        names = paired_names(wanted, [n for n, value in inputs.items() if _is_data(value)])
        names |= {name: name for name in wanted if name in inputs}
        # The exporter drops an input that it found no use for, and fixes options such as flags.
        own = [n for n in inputs if n not in names.values() and _is_its_own(baseline, n, inputs[n])]
        stray = [n for n in inputs if n not in names.values() and n not in own]
        given = {name: inputs[key] for name, key in names.items()} | {n: inputs[n] for n in stray}
        if dropped := [name for name in own if _is_data(inputs[name])]:
            notes.append(f"The graph has no input {', '.join(dropped)}. Only the baseline gets it.")
    prepared = prepare_inputs(graph, given, limits, dims, seed)
    fed = {name: ref.get() for name, ref in prepared.values.items()}
    if isinstance(inputs, Mapping):
        ordered = dict.fromkeys([*(names[name] for name in fed if name in names), *inputs])
        back = {key: name for name, key in names.items()}
        theirs = {key: _as_given(inputs[key], fed.get(back.get(key, ""))) for key in ordered}
    elif inputs is None or isinstance(inputs, list | tuple):
        items = inputs if isinstance(inputs, tuple) and len(inputs) == len(fed) else fed.values()
        theirs = {n: _as_given(item, fed[n]) for n, item in zip(fed, items, strict=True)}
    else:  # one array, or a DataFrame whose columns are the graph's inputs
        theirs = {next(iter(fed)): inputs}
    return Sample(theirs, fed, Padding(read_mask({**theirs, **fed})), (*notes, *prepared.notes))


def _named(baseline: PythonBaseline, graph: Graph, inputs: tuple[Any, ...]) -> Any:
    """A tuple that is longer than the graph's inputs can only be the baseline's arguments."""
    required = [name for name in graph.inputs if name not in graph.initializers]
    names = baseline.positional_names
    is_longer = len(required) < len(inputs) <= len(names)
    fits = len(required) == len(inputs) and set(required) == set(names[: len(inputs)])
    return dict(zip(names, inputs, strict=False)) if is_longer or fits else inputs


def _is_its_own(baseline: PythonBaseline, name: str, value: Any) -> bool:
    return baseline.takes(name) or not _is_data(value)


def _is_data(value: Any) -> bool:
    return hasattr(value, "__array__") or isinstance(value, list)


def _as_given(value: Any, fed: Value) -> Any:
    """A list of numbers has no type of its own."""
    return fed if isinstance(value, list) and isinstance(fed, np.ndarray) else value
