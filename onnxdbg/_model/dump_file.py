"""Values that some other runtime computed, such as TensorRT or an NPU, or that are expected."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxdbg._errors import OnnxDbgError, as_path, listed, quoted
from onnxdbg._model.dump_folders import by_spelling, names_meant, read_folder
from onnxdbg._model.graph import Graph
from onnxdbg._model.inputs import as_array
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.value_files import read_named
from onnxdbg._model.values import Ref, Value, frozen


@dataclass(frozen=True, eq=False)
class Dump:
    """`by_name` is for the main graph. Only a trace also knows values inside bodies."""

    by_name: Mapping[str, Ref]
    by_address: Mapping[tuple[str, str], Ref] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    name: str = "the dump"

    def value(self, node: NodeRecord, name: str) -> Ref | None:
        if node.frame:
            return self.by_address.get((node.address, name))
        return self.by_name.get(name)

    def fitted_to(self, graph: Graph) -> "Dump":
        """Under the graph's own names. Tools replace what a file name cannot hold."""
        names = [*graph.inputs, *graph.producers]
        spellings = by_spelling(names)
        guessed = {
            meant[0]: ref
            for key, ref in self.by_name.items()
            if len(meant := names_meant(key, spellings)) == 1
        }
        fitted = guessed | {name: self.by_name[name] for name in names if name in self.by_name}
        if not any(name in graph.producers for name in fitted):
            raise OnnxDbgError(
                f"No value of {self.name} is one that the model computes. There are "
                f"{listed(self.by_name, 4) or 'none'}; the model has {listed(graph.producers, 4)}."
            )
        notes = self.notes
        used = set(fitted.values())
        unused = [key for key, ref in self.by_name.items() if ref not in used]
        if strangers := [key for key in unused if key not in graph.initializers]:
            notes += (f"The model has no value for these of {self.name}: {listed(strangers, 4)}.",)
        return replace(self, by_name=fitted, notes=notes)


def read_dump(source: str | os.PathLike[str]) -> Dump:
    path = as_path(source)
    if not path.is_dir():
        notes: list[str] = []
        return Dump(_refs(read_named(path, notes)), notes=tuple(notes))
    return Dump(read_folder(path))


def expected_values(values: Mapping[Any, Any]) -> Dump:
    return Dump(_refs(values), name="the expected values")


def _refs(values: Mapping[Any, Any]) -> dict[str, Ref]:
    """A list may be a tensor or a sequence, which only the model's own value tells."""

    def read(name: str, value: Any) -> Value:
        if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
            return [read(name, element) for element in value]
        if isinstance(value, Mapping):
            return dict(value)
        return frozen(
            as_array(f"{quoted(name)} must be a tensor", np.nan if value is None else value)
        )

    return {str(name): Ref(read(str(name), value)) for name, value in values.items()}
