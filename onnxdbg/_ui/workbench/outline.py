"""All that the browser needs to draw and search one graph, before anything has run."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from onnxdbg._engine.frames import frame_name
from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model.address import LOOPS, AddressPattern
from onnxdbg._model.graph import FUNCTION, Graph, Model, Op
from onnxdbg._model.source import module_path
from onnxdbg._model.values import declared_shape
from onnxdbg._ui.workbench.boxes import category_of, group_box, node_box, value_box
from onnxdbg._ui.workbench.dot import INLET, OUTLET, group_dot
from onnxdbg._ui.workbench.folding import constant_shapes, hosts_of
from onnxdbg._ui.workbench.grouping import Group, group_ops
from onnxdbg._ui.workbench.parameters import parameters_of
from onnxdbg._ui.workbench.protocol import Box, Crumb, GroupLayout, Outline, Wire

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


def outline(graph: Graph, *, fold_arithmetic: bool = True) -> Outline:
    hosts = hosts_of(graph, arithmetic=fold_arithmetic and len(graph.ops) > _SMALL_GRAPH)
    shapes = constant_shapes(graph)
    drawing = _Drawing(graph, hosts, shapes)
    parameters = parameters_of(graph, hosts)
    return {
        "key": graph_key(graph),
        "trail": list(_trail(graph)),
        "nodes": [
            {
                "name": op.name,
                "op": op.op_type,
                "module": module_path(op.proto) or "",
                "category": category_of(op),
                "inputs": list(op.reads),
                "outputs": [name for name in op.outputs if name],
                "box": _box_id(hosts.get(op, op)),
                "parameters": parameters.get(op, 0),
            }
            for op in graph.numbered
        ],
        "boxes": drawing.boxes,
        "groups": drawing.groups(),
        "shapes": {
            name: ["?" if size is None else str(size) for size in shape]
            for name, declared in graph.annotations.items()
            if (shape := declared_shape(declared))
        },
    }


def _box_id(op: Op) -> str:
    return f"n{op.number}"


def _trail(graph: Graph) -> Iterator[Crumb]:
    owner = graph.owner
    if owner is not None:
        yield from _trail(owner.graph)
    loop = owner is not None and owner.is_standard(*LOOPS) and graph.role != FUNCTION
    label = owner.op_type if owner and loop else frame_name(graph, None)
    yield {"key": graph_key(graph), "label": label, "loop": loop}


class _Drawing:
    def __init__(
        self, graph: Graph, hosts: Mapping[Op, Op], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self._hosts, self._shapes = hosts, shapes
        self.boxes: dict[str, Box] = {}
        self._children: dict[str, list[str]] = {ROOT: []}
        self._wires: dict[str, dict[tuple[str, str, str], Wire]] = {}
        self._ports: dict[tuple[str, str], str] = {}

        drawn = [op for op in graph.ops if op not in hosts]
        sources = {name: _box_id(op) for op in drawn for name in op.outputs}
        # Names that nothing here makes are the graph's inputs, or come from the scopes around it.
        needed = (*graph.inputs, *(name for op in drawn for name in op.reads))
        for name in dict.fromkeys(needed):
            if name not in graph.producers and name not in shapes:
                sources[name] = self._add(f"i{len(self.boxes)}", value_box("input", name), ROOT)
        self._add_children(group_ops(drawn, hosts), ROOT)
        for op in drawn:
            for name in op.reads:
                if name in sources:
                    self._connect(sources[name], _box_id(op), name)
        for position, name in enumerate(graph.outputs):
            output = self._add(f"o{position}", value_box("output", name), ROOT)
            if name in sources:
                self._connect(sources[name], output, name)

    def groups(self) -> dict[str, GroupLayout]:
        layouts: dict[str, GroupLayout] = {}
        for group, children in self._children.items():
            wires = list(self._wires.get(group, {}).values())
            dot = group_dot({child: self.boxes[child] for child in children}, wires)
            layouts[group] = {"children": children, "wires": wires, "dot": dot}
        return layouts

    def _add(self, box_id: str, box: Box, parent: str) -> str:
        self.boxes[box_id] = {**box, "parent": parent}
        self._children[parent].append(box_id)
        return box_id

    def _add_children(self, group: Group, group_id: str, path: str = "") -> None:
        for child in group.children:
            if isinstance(child, Op):
                self._add(_box_id(child), node_box(child, self._shapes, self._hosts), group_id)
            else:
                box: Box = {**group_box(child), "path": path + child.label}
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
            self._wires.setdefault(group, {})[tail, head, value] = {
                "tail": tail,
                "head": head,
                "value": value,
                "tail_port": outlet if tail in self._children else None,
                "head_port": inlet if head in self._children else None,
            }

        add(up[0], up[1], down[1])
        for group, child in pairwise(up[1:]):
            add(group, child, outlet)
        for group, child in pairwise(down[1:]):
            add(group, inlet, child)
