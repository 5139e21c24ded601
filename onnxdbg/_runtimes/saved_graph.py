"""Saves the graph that the optimiser makes, and runs it with its values exposed.

Exposing a value of the original model stops the rewrites that would remove it. So the values are
exposed in the optimised graph instead, where many have kept their names.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from uuid import uuid4

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo

from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.protos import captured_names
from onnxdbg._model.values import Ref, Value, identical, is_small, type_of
from onnxdbg._model.weights import from_bytes, read_tensor
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.microsoft import has_body, is_default

Lookup = Callable[[str], Ref | None]


@dataclass(frozen=True)
class SavedGraph:
    """`values` are those that kept their names.

    `kept` has the nodes that kept their operator and attributes, with what they read now.
    """

    values: Mapping[str, Ref]
    kept: Mapping[Op, Sequence[Ref | None]]
    op_types: Collection[str]
    # Set if each region started from the recorded values, and not from the graph's own.
    on_recorded: bool = False


def save_optimised(runner: Runner, inputs: Mapping[str, Ref]) -> SavedGraph | None:
    """None where the graph cannot be saved, or does not run once it has been."""
    with suppress(RunFailure):
        return _save_and_run(runner, inputs, thrifty=True)
    return None


def _save_and_run(runner: Runner, inputs: Mapping[str, Ref], *, thrifty: bool) -> SavedGraph:
    with place_to_save() as path:
        runner.run_model(None, save_to=path)
        return SavedFile(runner, path).run_whole(inputs, thrifty=thrifty)


@contextmanager
def place_to_save() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="onnxdbg-") as folder:
        yield Path(folder, "optimised.onnx")


class SavedFile:
    """The optimised graph that `runner` has saved. A run edits it, so it serves only one."""

    def __init__(self, runner: Runner, path: Path) -> None:
        self._runner, self._path = runner, path
        self._original = original = runner.model.graph
        self._model = onnx.load(path, load_external_data=False)
        self._graph = graph = self._model.graph
        self._op_types = [node.op_type for node in graph.node]
        self._weights = _weights(graph, path, original)
        self._kept = {op: list(n.input) for n in graph.node if (op := _original_of(n, original))}
        targets = _targets(original)
        self._survivors = [name for name in _survivors(original, graph) if name not in targets]
        self._intact = _intact(original, self._kept, self._weights, targets)

    def run_whole(self, inputs: Mapping[str, Ref], *, thrifty: bool) -> SavedGraph:
        """If `thrifty`, values between nodes that are as they were take a second run to read."""
        graph = self._graph
        later = self._between_intact_nodes() if thrifty else set()
        graph.output.extend(onnx.ValueInfoProto(name=n) for n in self._survivors if n not in later)
        feeds = {one.name: inputs[one.name] for one in graph.input if one.name in inputs}
        values = dict(zip((one.name for one in graph.output), self._run(feeds), strict=True))
        everything = cache(partial(_save_and_run, self._runner, inputs, thrifty=False))

        def fetch(name: str) -> Value:
            return everything().values[name].get()

        values |= {n: Ref.lazy(partial(fetch, n)) for n in self._survivors if n in later}
        readable = {**feeds, **values, **self._weights}
        reads = {op: [readable.get(name) for name in names] for op, names in self._kept.items()}
        return SavedGraph(values, reads, self._op_types)

    def run_rewrites(self, recorded: Lookup) -> SavedGraph:
        """Runs only the rewritten nodes. Each reads the recorded value wherever a name survives."""
        graph = self._graph
        names = [*self._survivors, *(one.name for one in graph.output)]
        values = {name: ref for name in names if (ref := recorded(name))}
        intact = {op.outputs[0] for op in self._intact if self._has_same_weights(op, recorded)}
        nodes = [node for node in graph.node if intact.isdisjoint(node.output[:1])]
        read = {name for node in nodes for name in (*node.input, *captured_names(node))}
        feeds = {n: ref for n, ref in values.items() if n in read and n not in self._weights}
        results = {name: name for name in values if name in self._weights}
        # A node's result gets another name, since its readers are fed under the old one.
        mark = uuid4().hex
        for node in nodes:
            results |= {name: name + mark for name in node.output if name in values}
            node.output[:] = [results.get(name, name) for name in node.output]
        given = {one.name for one in graph.input}
        graph.input.extend(
            onnx.ValueInfoProto(name=name, type=type_of(ref.get()))
            for name, ref in feeds.items()
            if name not in given
        )
        feeds |= {name: ref for name in given if (ref := recorded(name)) and not ref.constant}
        del graph.node[:], graph.output[:]
        graph.node.extend(nodes)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in results.values())
        values |= zip(results, self._run(feeds), strict=True)
        return SavedGraph(values, {}, self._op_types, on_recorded=True)

    def _run(self, feeds: Mapping[str, Ref]) -> list[Ref]:
        self._path.write_bytes(self._model.SerializeToString())
        outputs = self._runner.run_model(feeds, model=self._path, level="none")
        return list(map(self._runner.resources.store.keep, outputs))

    def _has_same_weights(self, op: Op, recorded: Lookup) -> bool:
        pairs = zip(op.inputs, map(self._weights.get, self._kept[op]), strict=True)
        return all(
            (before := recorded(name)) and identical(before.get(), now.get())
            for name, now in pairs
            if now is not None
        )

    def _between_intact_nodes(self) -> set[str]:
        intact, readers = self._intact, self._original.consumers
        made = {name for op in intact for name in op.outputs}
        made -= {name for op, names in self._kept.items() if op not in intact for name in names}
        return {name for name in made if intact.issuperset(readers.get(name, ()))}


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


def _intact(
    graph: Graph,
    kept: Mapping[Op, Sequence[str]],
    weights: Mapping[str, Ref | None],
    targets: set[str],
) -> set[Op]:
    """The kept nodes that read what they did before, except perhaps for small weights."""

    def is_as_it_was(before: str, now: str) -> bool:
        if now not in weights:
            return before == now and now not in targets
        weight, original = weights[now], graph.initializers.get(before)
        if weight is None or before in targets:
            return False
        return weight is original or is_small(weight.get())

    return {
        op
        for op, names in kept.items()
        if len(names) == len(op.inputs) and all(map(is_as_it_was, op.inputs, names))
        if targets.isdisjoint(op.outputs)
    }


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
