"""Values that some other runtime computed, such as TensorRT or an NPU, standing in for it."""

import os
import re
from collections.abc import Hashable, Mapping
from functools import partial
from threading import Event

import numpy as np

from onnxdbg._errors import OnnxDbgError, as_path, listed
from onnxdbg._model.graph import Graph, Model, Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.value_files import read_named, read_npy, read_pb
from onnxdbg._model.values import Ref, frozen
from onnxdbg._runtimes.base import Outcome, Runner, RuntimeRecord, Unsupported


class Dump(RuntimeRecord):
    """`by_name` is for the main graph. Only a trace also knows values inside bodies."""

    name = "dump"

    def __init__(
        self,
        by_name: Mapping[str, Ref],
        by_address: Mapping[tuple[str, str], Ref] | None = None,
        notes: tuple[str, ...] = (),
    ) -> None:
        self.by_name = by_name
        self._by_address = by_address or {}
        self.notes = notes

    def value(self, node: NodeRecord, name: str) -> Ref | None:
        if node.frame:
            return self._by_address.get((node.address, name))
        return self.by_name.get(name)

    def open(self, model: Model, interrupt: Event) -> Runner:
        return _NoRunner()

    def fitted_to(self, graph: Graph) -> "Dump":
        """Under the graph's own names. Tools replace what a file name cannot hold."""
        names = [*graph.inputs, *graph.producers]
        spellings: dict[str, list[str]] = {}
        for name in names:
            spellings.setdefault(_plain(name), []).append(name)
        guessed = {
            meant[0]: ref
            for key, ref in self.by_name.items()
            if len(meant := spellings.get(_plain(key), [])) == 1
        }
        fitted = guessed | {name: self.by_name[name] for name in names if name in self.by_name}
        if not any(name in graph.producers for name in fitted):
            raise OnnxDbgError(
                f"No value of the dump is one that the model computes. The dump has "
                f"{listed(self.by_name, 4) or 'none'}; the model has {listed(graph.producers, 4)}."
            )
        notes = self.notes
        used = set(fitted.values())
        unused = [key for key, ref in self.by_name.items() if ref not in used]
        if strangers := [key for key in unused if key not in graph.initializers]:
            notes += (f"The model has no value for these of the dump: {listed(strangers, 4)}.",)
        return Dump(fitted, self._by_address, notes)


class _NoRunner(Runner):
    name = Dump.name

    def run_node(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        raise Unsupported(self.name, "a dump cannot run a node")

    def kernel_id(self, op: Op) -> Hashable:
        return self.name


def read_dump(source: str | os.PathLike[str]) -> Dump:
    path = as_path(source)
    if not path.is_dir():
        notes: list[str] = []
        values = read_named(path, notes)
        refs = {name: Ref(frozen(np.asarray(value))) for name, value in values.items()}
        return Dump(refs, notes=tuple(notes))
    refs = {}
    # A name with slashes in it may have become folders.
    for file in sorted(path.rglob("*")):
        stem = file.relative_to(path).with_suffix("").as_posix()
        if file.suffix.lower() == ".npy":
            refs[stem] = Ref.lazy(partial(read_npy, file))
        elif file.suffix.lower() == ".pb":
            name, array = read_pb(file)
            refs[name or stem] = Ref(frozen(array))
    return Dump(refs)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")
