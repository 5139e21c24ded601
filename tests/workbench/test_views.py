"""The views of a compared value: what each holds, and the figures beside it."""

import numpy as np
import pytest

import onnxdbg
from onnxdbg._api.view import unwrap
from onnxdbg._ui.workbench.queries import Queries
from tests.support import parse
from tests.workbench.test_backend import source

MATRIX = {"axes": (0, 1), "point": (0, 0)}


def scaling(*factors):
    numbers = ", ".join(map(str, factors))
    return parse(f"m (float[1, 2] x) => (y) <float[2] k = {{{numbers}}}> {{ y = Mul(x, k) }}")


def numbers(queries, name, view):
    sides = queries.cells(source(name, view=view), MATRIX)["sides"]
    return {side["label"]: side["rows"] for side in sides}


def figures(queries, name):
    return {one["label"]: one["error"] for one in queries.summary(source(name), 0)["views"]}


def test_the_card_the_buttons_and_the_node_give_one_error_relative_to_the_baseline():
    # The baseline gives [3, 4] and the candidate [3, 2], so the norms are 2 over 5.
    report = onnxdbg.compare_models(scaling(1, 1), scaling(1, 0.5), {"x": [[3.0, 4.0]]})
    queries = Queries(unwrap(report))
    facts = dict(queries.node("", 0, "")["facts"])

    assert "differs by 40% on identical inputs" in report.findings[0].message
    assert figures(queries, "y") == dict.fromkeys(
        ("On identical inputs", "Accumulated", "End to end"), "40%"
    )
    assert (facts["own error"], facts["accumulated"], facts["SQNR"]) == ("40%", "40%", "8.0 dB")
    assert facts["largest gap"] == "0.5 of the largest element"
    assert queries.checks(0)[0]["own"] == pytest.approx(0.4)
    row = report.to_pandas().iloc[0]
    assert (row["error"], row["sqnr"]) == pytest.approx((0.5, -20 * np.log10(0.4)))


@pytest.mark.parametrize("swapped", [False, True])
def test_end_to_end_is_what_the_optimised_model_gives(swapped):
    model = parse("""m (int32[1, 2] x, int32[1, 2] d) => (y) <int32 one = {1}> {
        e = Abs(d)  r = Div(one, e)  m = Mul(r, x)  y = Neg(m) }""")
    sides = {"runtime": "onnxruntime", "against": "reference"} if swapped else {}
    queries = Queries(unwrap(onnxdbg.compare(model, {"x": [[10, 20]], "d": [[1, 2]]}, **sides)))

    whole, stepped = (numbers(queries, "y", view) for view in ("end to end", "accumulated"))
    assert (whole["reference"], whole["onnxruntime"]) == ([["-10", "0"]], [["-10", "-10"]])
    assert stepped["onnxruntime"] == [["-10", "0"]]
    assert figures(queries, "y")["End to end"] == ("70.7%" if swapped else "100%")
    # No run of the whole model shows a value inside it.
    assert queries.summary(source("m", view="end to end"), 0)["view"] == "accumulated"


def test_end_to_end_has_the_float16_that_the_whole_model_keeps_in_float32():
    model = parse("m (float16[1, 1] x) => (y) { a = Mul(x, x)  b = Sqrt(a)  y = Div(x, b) }")
    queries = Queries(unwrap(onnxdbg.compare(model, {"x": np.array([[400]], np.float16)})))

    shown = [numbers(queries, "y", view)["onnxruntime"] for view in ("accumulated", "end to end")]
    assert shown == [[["0.0"]], [["1.0"]]]


def test_a_fork_has_no_end_to_end_since_the_whole_model_would_not_see_its_edit():
    with onnxdbg.debug(parse("m (float[1, 2] x) => (y) { a = Neg(x)  y = Neg(a) }")) as session:
        session.step()
        with session.fork({"a": [[1.0, 2.0]]}) as fork:
            shown = figures(Queries(unwrap(fork.compare())), "y")

    assert list(shown) == ["On identical inputs"]


def test_the_difference_leaves_out_what_the_mask_does():
    report = onnxdbg.compare_models(
        scaling(1, 1), scaling(1.5, 100), {"x": [[4.0, 4.0]]}, mask=np.array([[1, 0]])
    )
    queries = Queries(unwrap(report))
    summary = queries.summary(source("y"), 0)

    assert "The mask leaves 1 of 2 elements out of the difference." in summary["notes"]
    assert summary["content"]["sides"][2]["statistics"]["max"] == "2"
    assert numbers(queries, "y", "identical")["difference"] == [["2", "masked"]]
    _, buffers = queries.tile(source("y"), MATRIX, (0, 1, 0, 2))
    assert np.frombuffer(buffers[2]).tolist() == [2, 0]
