"""Edits a copy of a model. What is not edited keeps its name, its place and its metadata."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import onnx

from onnxdbg._model import protos
from onnxdbg._model.graph import FUNCTION, Graph, Model, Op
from onnxdbg._model.values import Array

Scope: TypeAlias = onnx.GraphProto | onnx.FunctionProto


class Editor:
    """Takes the `Op`s of the original, at any depth. To edit a function edits all calls of it."""

    def __init__(self, model: Model) -> None:
        self.proto = onnx.ModelProto()
        self.proto.CopyFrom(model.proto)
        self._original = model
        self._own_functions: dict[Op, onnx.FunctionProto] = {}
        # New nodes wait here, so that the old ones keep their numbers until `finish`.
        self._added: dict[int, tuple[Scope, dict[int, list[onnx.NodeProto]]]] = {}

    def scope(self, graph: Graph) -> Scope:
        """The copy of a graph, or of the function that it is the body of."""
        if (owner := graph.owner) is None:
            return self.proto.graph
        if graph.role != FUNCTION:
            return dict(protos.subgraphs(self.node(owner)))[graph.role]
        if owner in self._own_functions:
            return self._own_functions[owner]
        number = next(n for n, f in enumerate(graph.model.proto.functions) if f == owner.function)
        return self.proto.functions[number]

    def unshare(self, graph: Graph) -> None:
        """Gives each call around the graph a function of its own. It precedes any edit there."""
        if (owner := graph.owner) is None or owner in self._own_functions:
            return
        self.unshare(owner.graph)
        if graph.role != FUNCTION:
            return
        call, function = self.node(owner), self.scope(graph)
        assert isinstance(function, onnx.FunctionProto)
        each = (node for node in protos.all_nodes(self.proto) if node.op_type == call.op_type)
        if sum(node.domain == call.domain for node in each) > 1:
            self.proto.functions.append(function)
            function = self.proto.functions[-1]
            function.name = call.op_type = self.new_name(function.name)
        self._own_functions[owner] = function

    def node(self, op: Op) -> onnx.NodeProto:
        return self.scope(op.graph).node[op.number]

    def new_name(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" for number in range(1, len(self._names) + 2))
        name = wanted if wanted not in self._names else None
        name = name or next(one for one in numbered if one not in self._names)
        self._names.add(name)
        return name

    def before(
        self, op: Op, op_type: str, inputs: Sequence[str], name: str, **attributes: Any
    ) -> str:
        """Adds a node ahead of `op`. Gives the name of its output, which is like `name`."""
        output = self.new_name(name)
        self._add(op.graph, op.number, op_type, inputs, output, attributes)
        return output

    def after(
        self, op: Op, op_type: str, inputs: Sequence[str], output: str, **attributes: Any
    ) -> None:
        """Adds a node right behind `op`, which makes `output`."""
        self._add(op.graph, op.number + 1, op_type, inputs, output, attributes)

    def at_start(
        self, graph: Graph, op_type: str, inputs: Sequence[str], output: str, **attributes: Any
    ) -> None:
        """As `after`, ahead of the graph's first node."""
        self._add(graph, 0, op_type, inputs, output, attributes)

    def at_end(
        self, graph: Graph, op_type: str, inputs: Sequence[str], name: str, **attributes: Any
    ) -> str:
        """As `before`, behind the graph's last node."""
        output = self.new_name(name)
        self._add(graph, len(graph.ops), op_type, inputs, output, attributes)
        return output

    def insert(self, op: Op, node: onnx.NodeProto) -> None:
        """Adds a finished node ahead of `op`."""
        scope = self.scope(op.graph)
        self._added.setdefault(id(scope), (scope, {}))[1].setdefault(op.number, []).append(node)

    def constant(self, op: Op, value: Array, name: str) -> str:
        """A node and not an initializer, since functions and old IR versions take none."""
        return self.before(op, "Constant", [], name, value=onnx.numpy_helper.from_array(value))

    def set_attribute(self, op: Op, name: str, value: Any) -> None:
        """None removes it."""
        attributes = self.node(op).attribute
        for position in [n for n, one in enumerate(attributes) if one.name == name][::-1]:
            del attributes[position]
        if value is not None:
            attributes.append(onnx.helper.make_attribute(name, value))

    def finish(self) -> Model:
        """The edited model, which finds its external weights where the original does."""
        for scope, by_place in self._added.values():
            for place in sorted(by_place, reverse=True):
                for node in reversed(by_place[place]):
                    scope.node.insert(place, node)
        self._added = {}
        original = self._original
        self._remove_constants(_read_names(original.proto) - _read_names(self.proto))
        model = Model(
            self.proto,
            original.path,
            name=original.name,
            sort=original.sort,
            sparse=original.sparse,
        )
        model.stamps = original.stamps
        return model

    def _add(
        self,
        graph: Graph,
        place: int,
        op_type: str,
        inputs: Sequence[str],
        output: str,
        attributes: dict[str, Any],
    ) -> None:
        scope, name = self.scope(graph), self.new_name(f"{output}_{op_type}")
        node = onnx.helper.make_node(op_type, inputs, [output], name, **attributes)
        self._added.setdefault(id(scope), (scope, {}))[1].setdefault(place, []).append(node)

    @cached_property
    def _names(self) -> set[str]:
        names = {n for node in protos.all_nodes(self.proto) for n in (node.name, *node.output)}
        names |= {function.name for function in self.proto.functions}
        for scope in scopes(self.proto):
            names |= set(_declared(scope.input)) | {value.name for value in scope.value_info}
            names |= {tensor.name for tensor in getattr(scope, "initializer", ())}
        return names

    def _remove_constants(self, unread: set[str]) -> None:
        """onnxruntime warns of a weight that nothing reads."""
        for scope in scopes(self.proto) if unread else ():
            gone = set()
            if isinstance(scope, onnx.GraphProto):
                spare = unread - set(_declared(scope.input))
                gone = {tensor.name for tensor in scope.initializer} & spare
                remove_named(scope.initializer, gone)
            for position, node in reversed(list(enumerate(scope.node))):
                if node.op_type == "Constant" and unread.issuperset(node.output):
                    gone.update(node.output)
                    del scope.node[position]
            remove_named(scope.value_info, gone)


Edit: TypeAlias = Callable[[Editor], object]


def edited(model: Model, edit: Edit) -> Model:
    editor = Editor(model)
    edit(editor)
    return editor.finish()


def scopes(model: onnx.ModelProto) -> Iterator[Scope]:
    yield model.graph
    yield from model.functions
    for node in protos.all_nodes(model):
        yield from (graph for _, graph in protos.subgraphs(node))


def remove_named(entries: Any, names: set[str]) -> None:
    """From a repeated field."""
    for position in [n for n, entry in enumerate(entries) if entry.name in names][::-1]:
        del entries[position]


def _declared(values: Any) -> Iterator[str]:
    return (value if isinstance(value, str) else value.name for value in values)


def _read_names(model: onnx.ModelProto) -> set[str]:
    names = {name for node in protos.all_nodes(model) for name in node.input}
    return names | {name for scope in scopes(model) for name in _declared(scope.output)}
