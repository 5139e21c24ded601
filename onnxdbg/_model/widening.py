"""Makes some nodes of a float16 model compute in float32, with Casts where the two types meet."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import onnx

from onnxdbg._model.editing import Editor
from onnxdbg._model.graph import FUNCTION, Graph, Op
from onnxdbg._model.values import tensor_type_in

_FLOAT, _FLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


class Named(NamedTuple):
    """A value, in the graph that defines it."""

    graph: Graph
    name: str


class Slot(NamedTuple):
    """Where a value is read: an input of a node, or an output of a graph."""

    reader: Op | Graph
    position: int

    @property
    def value(self) -> Named:
        if isinstance(self.reader, Op):
            return resolve(self.reader.graph, self.reader.inputs[self.position])
        return resolve(self.reader, self.reader.outputs[self.position])


class Link(NamedTuple):
    """Values that share a type: what some slots read, and what is made of that.

    A node that computes is one link. Each value that enters or leaves a body is another.
    """

    reads: tuple[Slot, ...]
    makes: tuple[Named, ...]
    op: Op | None = None

    @property
    def is_output(self) -> bool:
        """Of the main graph."""
        return self.op is None and not self.makes


def resolve(graph: Graph, name: str) -> Named:
    while graph.owner is not None and graph.role != FUNCTION:
        if name in graph.producers or name in graph.inputs or name in graph.initializers:
            break
        graph = graph.owner.graph
    return Named(graph, name)


class Wiring:
    """The links of a graph and of its bodies. Of functions, only the `entered` calls are opened."""

    def __init__(self, main: Graph, entered: Collection[Op]) -> None:
        self.links = list(_links(main, entered))
        self.links += [Link((Slot(main, n),), ()) for n in range(len(main.outputs))]
        self.maker = {value: link for link in self.links for value in link.makes}
        self.readers: dict[Named, list[tuple[Slot, Link]]] = {}
        for link in self.links:
            for slot in link.reads:
                self.readers.setdefault(slot.value, []).append((slot, link))


def _links(graph: Graph, entered: Collection[Op]) -> Iterator[Link]:
    for op in graph.ops:
        bodies = [op.body(role) for role in op.roles if role != FUNCTION or op in entered]
        if bodies and (op.function or op.is_standard("If", "Loop", "Scan")):
            yield from _ports(op, bodies)
        else:
            reads = tuple(Slot(op, n) for n, name in enumerate(op.inputs) if name)
            yield Link(reads, tuple(Named(graph, name) for name in op.outputs if name), op)
        for body in bodies:
            yield from _links(body, entered)


def _ports(op: Op, bodies: list[Graph]) -> Iterator[Link]:
    body = bodies[0]
    # Loop's first two inputs and its body's first output steer it, and are not floats.
    first_input, first_output = (2, 1) if op.is_standard("Loop") else (0, 0)
    inputs = range(first_input, min(len(op.inputs), len(body.inputs)))
    scanned = op.attributes.get("num_scan_inputs", 0)
    carried = len(inputs) - scanned if op.is_standard("Loop", "Scan") else 0
    entering = [Link((Slot(op, n),), (Named(body, body.inputs[n]),)) for n in inputs]
    leaving = [
        Link(tuple(Slot(one, first_output + n) for one in bodies), (Named(op.graph, name),))
        for n, name in enumerate(op.outputs)
        if all(first_output + n < len(one.outputs) for one in bodies)
    ]
    for a, b in zip(entering[:carried], leaving, strict=False):
        yield Link(a.reads + b.reads, a.makes + b.makes)
    yield from (*entering[carried:], *leaving[carried:])


@dataclass(frozen=True)
class Widened:
    """An edit. The `wide` links get float32 in place of those values that are `half`."""

    wiring: Wiring
    wide: Collection[Link]
    half: Collection[Named]

    @cached_property
    def _links(self) -> list[Link]:
        return [link for link in self.wiring.links if link in self.wide]

    def __call__(self, editor: Editor) -> None:
        for link in self._links:
            for slot in link.reads:
                editor.unshare(slot.reader.graph if isinstance(slot.reader, Op) else slot.reader)
            for value in link.makes:
                editor.unshare(value.graph)
        made = (value for link in self._links for value in link.makes if value in self.half)
        names = {value: self._make_wide(editor, value) for value in made}
        casts: dict[tuple[Graph, Named], str] = {}
        for link in self._links:
            if link.op and link.op.is_standard("Cast") and link.op.attributes.get("to") == _FLOAT16:
                editor.set_attribute(link.op, "to", _FLOAT)
            for slot in link.reads:
                # What enters or leaves a body has the link's type, though its branch never ran.
                if slot.value in self.half or link.op is None:
                    _read(editor, slot, names.get(slot.value) or _cast_up(editor, slot, casts))

    def _make_wide(self, editor: Editor, value: Named) -> str:
        """The name under which the value is float32. Where it is needed as before, it stays."""
        graph, name = value
        scope, op = editor.scope(graph), graph.producers.get(name)
        if all(link in self.wide for _, link in self.wiring.readers.get(value, ())):
            for declared in (*scope.value_info, *scope.input):
                if not isinstance(declared, str) and declared.name == name:
                    _declare(declared, name)
            return name
        wide = editor.new_name(f"{name}_float32")
        if op is not None:
            editor.node(op).output[op.outputs.index(name)] = wide
            editor.after(op, "Cast", [wide], name, to=_FLOAT16)
        else:
            _rename(scope.input, graph.inputs.index(name), wide)
            editor.at_start(graph, "Cast", [wide], name, to=_FLOAT16)
        return wide


def _cast_up(editor: Editor, slot: Slot, casts: dict[tuple[Graph, Named], str]) -> str:
    reader, value = slot.reader, slot.value
    wanted = f"{value.name}_float32"
    if not isinstance(reader, Op):
        return editor.at_end(reader, "Cast", [value.name], wanted, to=_FLOAT)
    # The links come in order, so the Cast is ahead of every reader that shares it.
    if (key := (reader.graph, value)) not in casts:
        casts[key] = editor.before(reader, "Cast", [value.name], wanted, to=_FLOAT)
    return casts[key]


def _read(editor: Editor, slot: Slot, name: str) -> None:
    if isinstance(slot.reader, Op):
        editor.node(slot.reader).input[slot.position] = name
    else:
        _rename(editor.scope(slot.reader).output, slot.position, name)


def _rename(values: Any, position: int, name: str) -> None:
    """An input or an output of a graph or a function, which is float32 from now on."""
    if isinstance(values[position], str):
        values[position] = name
    else:
        _declare(values[position], name)


def _declare(value: onnx.ValueInfoProto, name: str) -> None:
    value.name = name
    if (tensor := tensor_type_in(value.type).tensor_type).elem_type:
        tensor.elem_type = _FLOAT
