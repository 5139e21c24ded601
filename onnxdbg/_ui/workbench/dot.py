"""The DOT of one group.

Each group is laid out alone, so unfolding one lays out only it and those around it. The DOT holds
ids and sizes and never a model's text: the browser draws the boxes and writes in them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import graphviz

from onnxdbg._ui.workbench.protocol import Box, Wire

_POINTS_PER_INCH = 72
# The id prefixes of the points where a wire crosses the top and the bottom of its group.
INLET, OUTLET = "a", "z"


def group_dot(children: Mapping[str, Box], wires: Sequence[Wire]) -> str:
    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.42", "nodesep": "0.3", "nslimit": "8", "mclimit": "1"},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"arrowhead": "none"},
    )
    for box_id, box in children.items():
        dot.node(box_id, width=_inches(box["w"]), height=_inches(box["h"]))
    ends = dict.fromkeys(end for wire in wires for end in (wire["tail"], wire["head"]))
    for prefix, rank in ((INLET, "source"), (OUTLET, "sink")):
        if points := [end for end in ends if end.startswith(prefix)]:
            with dot.subgraph(graph_attr={"rank": rank}) as border:
                for point in points:
                    border.node(point, shape="point", width="0.01", height="0.01")
    readers = Counter(wire["value"] for wire in wires)
    for position, wire in enumerate(wires):
        # A mask that every layer reads must not bend the chain of layers towards itself.
        weight = "1" if readers[wire["value"]] > 3 else "20"
        dot.edge(wire["tail"], wire["head"], key=f"e{position}", id=f"e{position}", weight=weight)
    return str(dot.source)


def _inches(pixels: int) -> str:
    return f"{pixels / _POINTS_PER_INCH:.4f}"
