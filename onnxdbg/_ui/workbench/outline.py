"""All that the browser needs to draw and search one graph, before anything has run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model.address import AddressPattern
from onnxdbg._model.graph import Graph, Model, Op
from onnxdbg._model.values import declared_shape
from onnxdbg._ui.workbench.boxes import Box, category_of, group_box, node_box, value_box
from onnxdbg._ui.workbench.dot import INLET, OUTLET, Wire, group_dot
from onnxdbg._ui.workbench.folding import constant_shapes, hosts_of
from onnxdbg._ui.workbench.grouping import Group, group_ops

ROOT = "g0"
# A graph this small is shown whole, shape arithmetic and all.
_SMALL_GRAPH = 40


def graph_key(graph: Graph) -> str:
    """The address of a graph: empty for the main graph, else such as `#4/body`."""
    return f"{graph.owner.address}/{graph.role}" if graph.owner else ""


def find_graph(model: Model, key: str) -> Graph:
    if not key:
        return model.graph
    address, _, role = key.rpartition("/")
    owner = AddressPattern(address).resolve(model.graph)
    if owner is None or role not in owner.roles:
        raise OnnxDbgError(f"There is no graph {quoted(key)} until its node is expanded.")
    return owner.body(role)


def outline(graph: Graph, *, fold_arithmetic: bool = True) -> dict[str, Any]:
    hosts = hosts_of(graph, arithmetic=fold_arithmetic and len(graph.ops) > _SMALL_GRAPH)
    shapes = constant_shapes(graph)
    drawing = _Drawing(graph, hosts, shapes)
    weights = {name: math.prod(shape) for name, shape in shapes.items() if len(shape) > 0}
    return {
        "key": graph_key(graph),
        "trail": list(_trail(graph)),
        "nodes": [
            {
                "name": op.name,
                "op": op.op_type,
                "category": category_of(op),
                "inputs": op.reads,
                "outputs": [name for name in op.outputs if name],
                "box": f"n{hosts.get(op.index, op.index)}",
                "parameters": _claim_parameters(op, weights, hosts),
            }
            for op in graph.ops
        ],
        "boxes": drawing.boxes,
        "groups": drawing.groups(),
        "shapes": {
            name: ["?" if size is None else str(size) for size in shape]
            for name, declared in graph.annotations.items()
            if (shape := declared_shape(declared))
        },
    }


def _claim_parameters(op: Op, weights: dict[str, int], hosts: Mapping[int, int]) -> int:
    """A weight counts for the first node that computes with it, so that the totals are right."""
    if op.index in hosts:
        return 0
    reads = op.inputs[:1] if category_of(op) == "movement" else op.inputs
    return sum(weights.pop(name, 0) for name in reads)


def _trail(graph: Graph) -> Iterator[dict[str, str]]:
    if graph.owner is None:
        yield {"key": "", "label": "main"}
        return
    yield from _trail(graph.owner.graph)
    owner = graph.owner
    label = graph.role if len(owner.roles) > 1 else owner.op_type
    yield {"key": graph_key(graph), "label": label}


class _Drawing:
    def __init__(
        self, graph: Graph, hosts: Mapping[int, int], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self._hosts, self._shapes = hosts, shapes
        self.boxes: dict[str, Box] = {}
        self._children: dict[str, list[str]] = {ROOT: []}
        self._wires: dict[str, dict[Wire, None]] = {}
        self._ports: dict[tuple[str, str], str] = {}

        drawn = [op for op in graph.ops if op.index not in hosts]
        sources = {name: f"n{op.index}" for op in drawn for name in op.outputs}
        # Names that nothing here makes are the graph's inputs, or come from the scopes around it.
        needed = (*graph.inputs, *(name for op in drawn for name in op.reads))
        for name in dict.fromkeys(needed):
            if name not in graph.producers and name not in shapes:
                sources[name] = self._add(f"i{len(self.boxes)}", value_box("input", name), ROOT)
        self._add_children(group_ops(drawn), ROOT)
        for op in drawn:
            for name in op.reads:
                if name in sources:
                    self._connect(sources[name], f"n{op.index}", name)
        for position, name in enumerate(graph.outputs):
            output = self._add(f"o{position}", value_box("output", name), ROOT)
            if name in sources:
                self._connect(sources[name], output, name)

    def groups(self) -> dict[str, Any]:
        return {
            group: {
                "children": children,
                "wires": [vars(wire) for wire in self._wires.get(group, ())],
                "dot": group_dot(
                    {child: self.boxes[child] for child in children}, self._wires.get(group, ())
                ),
            }
            for group, children in self._children.items()
        }

    def _add(self, box_id: str, box: Box, parent: str) -> str:
        self.boxes[box_id] = box | {"parent": parent}
        self._children[parent].append(box_id)
        return box_id

    def _add_children(self, group: Group, group_id: str, path: str = "") -> None:
        for child in group.children:
            if isinstance(child, Op):
                self._add(f"n{child.index}", node_box(child, self._shapes, self._hosts), group_id)
            else:
                box = group_box(child) | {"path": path + child.label}
                child_id = self._add(f"g{len(self._children)}", box, group_id)
                self._children[child_id] = []
                self._add_children(child, child_id, f"{box['path']}/")

    def _lineage(self, box_id: str) -> list[str]:
        """The box and the groups around it, outermost first."""
        return [ROOT] if box_id == ROOT else [*self._lineage(self.boxes[box_id]["parent"]), box_id]

    def _connect(self, source: str, target: str, value: str) -> None:
        """Leads a value out of the groups around its source, and into those around its target."""
        up, down = self._lineage(source), self._lineage(target)
        while len(up) > 2 and len(down) > 2 and up[1] == down[1]:
            del up[0], down[0]
        outlet = self._ports.setdefault((OUTLET, value), f"{OUTLET}{len(self._ports)}")
        inlet = self._ports.setdefault((INLET, value), f"{INLET}{len(self._ports)}")

        def add(group: str, tail: str, head: str) -> None:
            tail_port = outlet if tail in self._children else None
            head_port = inlet if head in self._children else None
            self._wires.setdefault(group, {})[Wire(tail, head, value, tail_port, head_port)] = None

        add(up[0], up[1], down[1])
        for group, child in pairwise(up[1:]):
            add(group, child, outlet)
        for group, child in pairwise(down[1:]):
            add(group, inlet, child)
