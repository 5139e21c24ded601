"""Saves the graph that the optimiser makes, and runs it with its values exposed.

Exposing a value of the original model stops the rewrites that would remove it. So the values are
exposed in the optimised graph instead, where many have kept their names.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo

from onnxdbg._model import operators
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.values import Ref, Value, identical, is_small
from onnxdbg._model.weights import from_bytes, read_tensor
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.microsoft import has_body, is_default

# One repeat is always made. A quick model gets more, since a race does not show in every run.
_MOST_REPEATS, _SECONDS_FOR_REPEATS = 8, 0.03


@dataclass(frozen=True)
class SavedGraph:
    """`values` are those that kept their names.

    `kept` has the nodes that kept their operator and attributes, with what they read now.
    """

    values: Mapping[str, Ref]
    kept: Mapping[Op, Sequence[Ref | None]]
    op_types: Collection[str]


class Untouched(NamedTuple):
    """The outputs of the model as the user runs it, and the optimised graph if that is due.

    `later` is what more runs of the same session gave, or raised.
    """

    outputs: list[Value]
    saved: SavedGraph | None = None
    later: Sequence[list[Value] | RunFailure] = ()


RunUntouched = Callable[[Runner, Mapping[str, Ref]], Untouched]


def run_untouched(runner: Runner, inputs: Mapping[str, Ref]) -> Untouched:
    def once(**saving: Any) -> Untouched:
        return Untouched(runner.run_model(inputs, **saving))

    return _with_graph_if_due(runner, inputs, once)


def run_untouched_repeatedly(runner: Runner, inputs: Mapping[str, Ref]) -> Untouched:
    def repeatedly(**saving: Any) -> Untouched:
        with closing(runner.run_repeatedly(inputs, **saving)) as runs:
            first, later = next(runs), list[list[Value] | RunFailure]()
            end = time.monotonic() + _SECONDS_FOR_REPEATS
            try:
                while not later or (len(later) < _MOST_REPEATS and time.monotonic() < end):
                    again = next(runs)
                    later.append(first if all(map(identical, first, again)) else again)
            except RunFailure as failure:
                later.append(failure)
        return Untouched(first, later=later)

    return _with_graph_if_due(runner, inputs, repeatedly)


def _with_graph_if_due(
    runner: Runner, inputs: Mapping[str, Ref], run: Callable[..., Untouched]
) -> Untouched:
    # The outputs of a random model prove nothing, so its regions are needed in any case.
    random = any(op.op_type in operators.RANDOM_OPS for op in runner.model.graph.ops)
    if random and len(runner.levels) > 1:
        with suppress(RunFailure):
            untouched, saved = _save_and_expose(runner, inputs, run)
            return untouched._replace(saved=saved)
    return run()


def save_optimised(runner: Runner, inputs: Mapping[str, Ref]) -> SavedGraph | None:
    """None where the graph cannot be saved, or does not run once it has been."""
    with suppress(RunFailure):
        return _save_and_expose(runner, inputs)[1]
    return None


def _save_and_expose(
    runner: Runner,
    inputs: Mapping[str, Ref],
    run: Callable[..., Untouched] | None = None,
    *,
    thrifty: bool = True,
) -> tuple[Untouched, SavedGraph]:
    """`run` saves the graph while it runs the model. Without it the model is only loaded.

    If `thrifty`, values between nodes that are as they were take a second run to read.
    """
    graph = runner.model.graph
    with tempfile.TemporaryDirectory(prefix="onnxdbg-") as folder:
        path = Path(folder, "optimised.onnx")
        unwatched = run(save_to=path) if run else Untouched(runner.run_model(None, save_to=path))
        model = onnx.load(path, load_external_data=False)
        optimised = model.graph
        weights = _weights(optimised, path, graph)
        kept = {op: node.input for node in optimised.node if (op := _original_of(node, graph))}
        targets = _targets(graph)
        survivors = [name for name in _survivors(graph, optimised) if name not in targets]
        later = _between_intact_nodes(graph, kept, weights, targets) if thrifty else set()
        optimised.output.extend(onnx.ValueInfoProto(name=n) for n in survivors if n not in later)
        path.write_bytes(model.SerializeToString())
        read = {value.name for value in optimised.input}
        feeds = {name: ref for name, ref in inputs.items() if name in read}
        outputs = runner.run_model(feeds, model=path, level="none")
    everything = cache(partial(_save_and_expose, runner, inputs, thrifty=False))

    def fetch(name: str) -> Value:
        return everything()[1].values[name].get()

    keep = runner.resources.store.keep
    values = {one.name: keep(value) for one, value in zip(optimised.output, outputs, strict=True)}
    values |= {name: Ref.lazy(partial(fetch, name)) for name in survivors if name in later}
    readable = {**feeds, **values, **weights}
    reads = {op: [readable.get(name) for name in names] for op, names in kept.items()}
    return unwatched, SavedGraph(values, reads, {node.op_type for node in optimised.node})


def _survivors(original: Graph, optimised: onnx.GraphProto) -> list[str]:
    """The names that are left of the original's values, but for the outputs."""
    present = [
        *(name for node in optimised.node for name in node.output),
        *(tensor.name for tensor in optimised.initializer),
    ]
    return [
        name
        for name in dict.fromkeys(present)
        if name in original.producers and name not in original.outputs
    ]


def _between_intact_nodes(
    graph: Graph,
    kept: Mapping[Op, Sequence[str]],
    weights: Mapping[str, Ref | None],
    targets: set[str],
) -> set[str]:
    def is_as_it_was(before: str, now: str) -> bool:
        if now not in weights:
            return before == now and now not in targets
        weight, original = weights[now], graph.initializers.get(before)
        if weight is None or before in targets:
            return False
        return weight is original or is_small(weight.get())

    intact = {
        op
        for op, names in kept.items()
        if len(names) == len(op.inputs) and all(map(is_as_it_was, op.inputs, names))
        if targets.isdisjoint(op.outputs)
    }
    made = {name for op in intact for name in op.outputs}
    made -= {name for op, names in kept.items() if op not in intact for name in names}
    return {name for name in made if intact.issuperset(graph.consumers.get(name, ()))}


def _targets(graph: Graph) -> set[str]:
    """The values that no node reads, except as the target of a Reshape.

    A target keeps its name when sizes in it are rewritten as 0 or -1.
    """
    read = (op.inputs[:1] if op.is_standard("Reshape") else op.reads for op in graph.ops)
    return {*graph.producers, *graph.initializers, *graph.inputs}.difference(*read)


def _weights(optimised: onnx.GraphProto, path: Path, original: Graph) -> dict[str, Ref | None]:
    """None for a large one that the optimiser made or changed, as its file is about to go."""
    # The runtime has just written these files, so they need none of the checks of a user's.
    mapped = cache(lambda location: np.asarray(np.memmap(path.parent / location, np.uint8, "r")))

    def read(tensor: onnx.TensorProto) -> Value:
        if not tensor.external_data:
            return read_tensor(tensor, path)
        place = ExternalDataInfo(tensor)
        return from_bytes(tensor, mapped(place.location)[place.offset :][: place.length])

    def weight(tensor: onnx.TensorProto) -> Ref | None:
        known = original.initializers.get(tensor.name)
        if known is not None and identical(known.get(), read(tensor)):
            return known
        return None if tensor.external_data else Ref(read(tensor), constant=True)

    return {tensor.name: weight(tensor) for tensor in optimised.initializer}


def _original_of(node: onnx.NodeProto, graph: Graph) -> Op | None:
    op = graph.producers.get(next(iter(node.output), ""))
    if op is None or op.roles or (op.schema is None and not has_body(op)):
        return None
    if (node.domain, node.op_type, tuple(node.output)) != (op.domain, op.op_type, op.outputs):
        return None
    if list(node.attribute) == list(op.proto.attribute):
        return op
    # onnxruntime writes out the attributes that were left to their defaults.
    formals = op.schema.attributes if op.schema else {}
    defaults = {name: formal.default_value for name, formal in formals.items()}
    before, after = (defaults | {a.name: a for a in one.attribute} for one in (op.proto, node))
    if op.schema is None:
        after = {a.name: a for a in node.attribute if a.name in before or not is_default(op, a)}
    return op if before == after else None
