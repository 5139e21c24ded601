import itertools
from graphlib import TopologicalSorter

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxdbg._model.loading import load_model
from onnxdbg._ui.workbench.grouping import MOST_CHILDREN
from onnxdbg._ui.workbench.outline import ROOT, outline
from tests.support import parse
from tests.workbench.models import hostile


def outline_of(model, **options):
    return outline(load_model(model).graph, **options)


def sums(names, reads):
    """Node `i` adds up the values of the nodes `reads[i]`, or else reads the input."""
    nodes = [
        onnx.helper.make_node("Sum", [f"v{read}" for read in earlier] or ["x"], [f"v{i}"], name)
        for i, (name, earlier) in enumerate(zip(names, reads, strict=True))
    ]
    ends = [onnx.ValueInfoProto(name=name) for name in ("x", f"v{len(nodes) - 1}")]
    return onnx.helper.make_model(onnx.helper.make_graph(nodes, "sums", ends[:1], ends[1:]))


def in_a_row(names):
    return sums(names, [[i - 1] if i else [] for i in range(len(names))])


def tree(drawn, group=ROOT):
    boxes = [(child, drawn["boxes"][child]) for child in drawn["groups"][group]["children"]]
    return [
        {box["title"]: tree(drawn, child)} if box["kind"] == "group" else box["index"]
        for child, box in boxes
        if box["kind"] in ("node", "group")
    ]


def assert_sound(drawn):
    """Every level is small and has no cycle, and every wire into a group goes on inside it."""
    for group in drawn["groups"].values():
        assert sum(child[0] in "ng" for child in group["children"]) <= MOST_CHILDREN
        sorter = TopologicalSorter()
        for wire in group["wires"]:
            sorter.add(wire["head"], wire["tail"])
            for end, other in (("head", "tail"), ("tail", "head")):
                if port := wire[f"{end}_port"]:
                    inner = drawn["groups"][wire[end]]["wires"]
                    assert any(w[other] == port and w["value"] == wire["value"] for w in inner)
        sorter.prepare()


def test_nodes_are_grouped_by_module_and_unnamed_ones_stay_with_their_neighbours():
    names = ["/net/layer.0/A", "Add_7", "/net/layer.0/B", "/net/layer.1/A", "/net/layer.1/B", "/C"]

    assert tree(outline_of(in_a_row(names))) == [
        {"net": [{"layer.0": [0, 1, 2]}, {"layer.1": [3, 4]}]},
        5,
    ]


def test_a_module_that_is_called_twice_is_two_groups():
    names = ["/act/A", "/act/B", "/C", "/act/A_1", "/act/B_1"]

    assert tree(outline_of(in_a_row(names))) == [{"act": [0, 1]}, 2, {"act": [3, 4]}]


def test_flat_names_are_cut_where_the_fewest_values_pass():
    # Residual blocks of seven nodes: a cut inside one would cross its skip connection.
    reads = [[i - 1, i - 7] if i % 7 == 0 else [i - 1] for i in range(1, 141)]
    parts = tree(outline_of(sums([""] * 141, [[], *reads])))

    assert len(parts) > 2
    assert all(indices[-1] % 7 == 0 for part in parts for indices in part.values())


@settings(deadline=None, max_examples=60)
@given(st.data())
def test_any_naming_draws_each_node_once_and_without_cycles(data):
    scopes = st.sampled_from(["", "/", "/a/", "/b/", "/a/c/", "/a/d/", "b/c/"])
    names = [f"{scope}N" for scope in data.draw(st.lists(scopes, min_size=1, max_size=90))]
    reads = [
        data.draw(st.sets(st.integers(0, i - 1), max_size=3)) if i else []
        for i in range(len(names))
    ]
    drawn = outline_of(sums(names, reads))

    assert_sound(drawn)
    children = itertools.chain(*(group["children"] for group in drawn["groups"].values()))
    assert sorted(int(child[1:]) for child in children if child[0] == "n") == list(
        range(len(names))
    )


@pytest.mark.parametrize("fixture", ["minilm", "minilm_int8", "piper"])
def test_real_models_fold_into_small_levels(fixture, request):
    assert_sound(outline_of(request.getfixturevalue(fixture)[0]))


def test_constants_and_shape_arithmetic_become_rows_of_their_consumer():
    filler = "\n".join(f"t{i + 1} = Neg(t{i})" for i in range(40))
    model = parse(f"""
        m (float[n, 2] t0) => (y) <float[2, 2] w = {{1, 2, 3, 4}}> {{
            shape = Shape(t0)
            one = Constant<value_ints = [1, 1]>()
            same = Mul(shape, one)
            half = Constant<value_float = 0.5>()
            scaled = Mul(t0, half)
            mixed = MatMul(scaled, w)
            y = Reshape(mixed, same)
            {filler}
        }}
    """)
    drawn = outline_of(model)

    assert [node["box"] for node in drawn["nodes"][:7]] == [
        "n6",
        "n6",
        "n6",
        "n4",
        "n4",
        "n5",
        "n6",
    ]
    rows = [
        (row["label"], row["text"]) for i in (4, 5, 6) for row in drawn["boxes"][f"n{i}"]["rows"]
    ]
    assert rows == [("B", "0.5"), ("B", "⟨2×2⟩"), ("shape", "computed")]
    assert sum(node["parameters"] for node in drawn["nodes"]) == 4
    assert outline_of(model, fold_arithmetic=False)["nodes"][0]["box"] == "n0"


def test_a_broken_graph_is_still_drawn():
    drawn = outline_of(
        parse("m (float[2] x) => (y, lost) { y = Add(late, nowhere) late = Unknown(y) }")
    )

    assert {"nowhere", "Add", "Unknown", "lost"} <= {
        box["title"] for box in drawn["boxes"].values()
    }


def test_no_text_of_a_model_reaches_the_dot():
    dots = "".join(group["dot"] for group in outline_of(hostile())["groups"].values())

    assert "n0 -> n1" in dots
    assert dots.isascii()
    assert not any(text in dots for text in ("script", "img", "quoted", "\\", "<"))


def test_weights_in_bodies_count_for_the_node_that_holds_them():
    model = parse("""m (bool c, float[2] x) => (y) <float[2] outer = {1, 2}> {
        y = If(c) <then_branch = a () => (p) <float[3] inner = {1, 2, 3}> { p = Neg(inner) },
                   else_branch = b () => (q) { q = Mul(x, outer) }> }""")

    assert [node["parameters"] for node in outline(load_model(model).graph)["nodes"]] == [5]
