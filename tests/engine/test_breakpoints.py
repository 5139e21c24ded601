import numpy as np
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from tests.support import case, floats, parse

X = {"x": floats(1, -2, 3)}


def stops(session):
    found = []
    while (stop := session.resume()).reason in ("breakpoint", "watch"):
        found.append(stop.node.name)
    return found


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"where": "block_neg"}, ["block_neg"]),
        ({"where": "scale"}, ["scale"]),
        ({"where": "positive"}, ["block_relu"]),
        ({"where": "x"}, ["scale", "last"]),
        ({"where": "block_*"}, ["block_relu", "block_neg"]),
        ({"where": "#3"}, ["last"]),
        ({"where": "Neg"}, ["block_neg"]),
        ({"op_type": "Add"}, ["last"]),
        ({"where": "block_*", "op_type": "Neg"}, ["block_neg"]),
        (
            {"when": lambda step: any(v.max() == 6 for v in step.inputs.values())},
            ["block_relu", "block_neg"],
        ),
    ],
)
def test_breakpoints_stop_before_what_they_match(chain, options, expected):
    session = onnxdbg.debug(chain, X)
    session.break_at(**options)
    assert stops(session) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "blok_neg"}, 'Did you mean "block_neg"'),
        ({"where": "nothing*"}, "No node or value matches"),
        ({"op_type": "relu"}, 'Did you mean "Relu"'),
        ({"where": "last", "op_type": "Neg"}, "No Neg node"),
        ({"where": "#9"}, "has 4 nodes"),
        ({"where": "#0/body/#0"}, "has no body"),
        ({"where": 3}, "a name, a glob or an address"),
        ({"where": "last", "hit": 0}, "1 or more"),
        ({}, "Say where"),
    ],
)
def test_a_breakpoint_that_matches_nothing_is_an_error(chain, options, message):
    session = onnxdbg.debug(chain, X)
    with pytest.raises(OnnxDbgError, match=message):
        session.break_at(**options)
    assert session.breakpoints == []


def test_a_name_that_looks_like_a_glob_is_a_name_first(chain):
    chain.graph.node[2].name = "layer[0]*"
    session = onnxdbg.debug(chain, X)
    session.break_at("layer[0]*")
    assert stops(session) == ["layer[0]*"]


def test_breakpoints_can_be_disabled_and_removed(chain):
    session = onnxdbg.debug(chain, X)
    session.break_at("block_relu").enabled = False
    session.break_at("block_neg").remove()
    session.break_at("last")

    assert len(session.breakpoints) == 2
    assert stops(session) == ["last"]


def test_a_predicate_that_raises_leaves_the_session_usable(chain):
    session = onnxdbg.debug(chain, X)
    broken = session.break_at("last", when=lambda step: step.inputs["nope"])
    with pytest.raises(OnnxDbgError, match=r'KeyError at Add "last"'):
        session.resume()
    broken.remove()
    assert session.resume().reason == "end"


@pytest.mark.parametrize(
    "options",
    [{"where": "add", "iteration": 2}, {"where": "add", "hit": 3}, {"where": "#0/body[2]/#1"}],
)
def test_one_iteration_is_found_in_both_directions(counting_loop, options):
    session = onnxdbg.debug(counting_loop, {"trips": np.array(5)})
    session.break_at(**options)

    assert session.resume().node.address == "#0/body[2]/#1"
    assert session.resume().reason == "end"
    assert session.resume_back().node.address == "#0/body[2]/#1"
    assert session.resume_back().reason == "start"


RISKY = """
    m (float[2] x) => (float[2] y) <float big = {70000}> {
      [grow] a = Mul(x, big)  [exp] b = Exp(a)  [neg] c = Neg(b)  [sum] d = Add(b, c)
      [last] y = Abs(d)
    }"""


@pytest.mark.parametrize(
    ("watch", "expected"),
    [
        (("fp16_overflow",), ["grow"]),
        (("inf",), ["exp"]),
        (("nan",), ["sum"]),
        (("nan", "last"), ["last"]),
        ((lambda step: "c" in step.outputs,), ["neg"]),
    ],
)
def test_watches_stop_where_the_value_arises(watch, expected):
    session = onnxdbg.debug(parse(RISKY), {"x": floats(0, 1)})
    session.watch(*watch)
    assert stops(session) == expected


def test_an_infinity_in_one_element_hides_no_new_one_in_another():
    model = parse("""m (float[2] x, float[2] d) => (float[2] y) {
        [mask] a = Log(x)  [same] b = Neg(a)  [divide] y = Div(b, d) }""")
    session = onnxdbg.debug(model, {"x": floats(0, 2), "d": floats(1, 0)})
    session.watch("inf")
    assert stops(session) == ["mask", "divide"]


def test_a_watch_stops_after_its_node_and_hides_no_breakpoint():
    session = onnxdbg.debug(parse(RISKY), {"x": floats(0, 1)})
    session.watch("inf")
    session.break_at("neg")

    assert session.resume().reason == "watch"
    assert session["b"][1] == np.inf
    assert (session.resume().reason, session.stop.node.name) == ("breakpoint", "neg")
    assert (session.resume_back().reason, session.stop.node.name) == ("watch", "exp")
    assert session.back().node.name == "exp"
    assert "b" not in session


def test_a_watch_on_a_bodys_last_node_stops_inside_the_body(counting_loop):
    session = onnxdbg.debug(counting_loop, {"trips": np.array(3)})
    session.watch(lambda step: step.outputs.get("seen") == 1)

    assert session.resume().node.address == "#0/body[1]/#2"
    assert session["seen"] == 1
    assert session.step().node.address == "#0/body[2]/#0"


def test_the_mismatch_watch_stops_where_the_runtimes_disagree():
    with onnxdbg.debug(*case("maxpool_valid_ceil")) as session:
        session.watch("mismatch")
        assert stops(session) == ["n4"]


def test_an_unknown_watch_lists_the_known_ones(chain):
    with pytest.raises(OnnxDbgError, match="fp16_overflow"):
        onnxdbg.debug(chain, X).watch("NaN!")
