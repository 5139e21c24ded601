"""A finding knows its execution and its value, and keeps both sides of it."""

import numpy as np
import onnxruntime
from onnx.reference.op_run import OpRun

import onnxdbg
from onnxdbg._api.view import unwrap
from tests.support import case, floats, normal, parse
from tests.two_models.models import with_weights


def sides(finding):
    """Ours and theirs on identical inputs, then both end to end."""
    row = unwrap(finding).row
    assert row.name == finding.value
    refs = row.ours, row.theirs, row.our_end_to_end, row.their_end_to_end()
    return [ref.get() for ref in refs]


def test_a_mismatch_in_a_loop_has_the_values_of_its_iteration():
    class Abs(OpRun):
        def _run(self, x):
            return (np.minimum(x, np.float32(5)),)

    class Neg(OpRun):
        def _run(self, x):
            return (-x - np.float32(0.25),)

    model = parse("""m (int64 n, float x) => (float y) { s0 = Neg(x)
        y = Loop(n, "", s0) <body = b (int64 i, bool c, float s) => (bool d, float t) {
            d = Identity(c)  u = Add(s, s)  t = Abs(u) }> }""")
    wrong = onnxdbg.runtime("reference", new_ops=[Abs, Neg])
    _, finding = onnxdbg.compare(model, {"n": 3, "x": -1}, runtime=wrong).findings

    assert (finding.value, finding.nodes[0].address) == ("t", "#1/body[2]/#2")
    assert sides(finding) == [5, 6, 5, 8]


def test_a_dumps_value_is_its_own_end_to_end():
    model = parse("m (float[1] x) => (float[1] y) { a = Neg(x)  y = Add(a, a) }")
    _, finding = onnxdbg.compare(model, [[1]], against={"a": [-2], "y": [7]}).findings
    assert (finding.value, sides(finding)) == ("y", [-4, 7, -2, 7])


def test_an_optimisers_fault_has_the_value_that_the_rewrite_makes():
    model = parse("""m (int64[2] a, int64[2] b) => (int64[2] y) <int64 one = {1}> {
        q = Div(one, a)  p = Mul(q, b)  kept = Abs(p)  y = Neg(kept) }""")
    inputs = {"a": np.array([2, 3]), "b": np.array([10, 30])}
    (optimised,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    (finding,) = onnxdbg.compare(model, inputs).findings

    assert finding.value == "p"
    np.testing.assert_array_equal(sides(finding), [[0, 0], -optimised] * 2)


def test_drift_has_the_candidates_value_and_the_baselines():
    text = "m (float[4,8] x) => (float[4,8] y) { a = MatMul(x, w)  y = Tanh(a) }"
    x, w = normal(4, 8), normal(8, 8, seed=1) / 4
    report = onnxdbg.compare_models(with_weights(text, w=w), with_weights(text, w=w * 1.1), [x])
    (finding,) = report.findings

    assert finding.value == "a"
    np.testing.assert_allclose(sides(finding), [x @ w * 1.1, x @ w] * 2, atol=1e-5)


def test_nan_is_about_the_value_in_which_it_arises():
    model = parse("m (float[2] x) => (float[2] y) { a = Sqrt(x)  y = Neg(a) }")
    (finding,) = onnxdbg.diagnose(model, [floats(4, -1)]).findings

    assert finding.value == "a"
    np.testing.assert_array_equal(sides(finding), [[2, np.nan]] * 4)


def test_an_error_is_about_the_input_that_does_not_fit():
    assert onnxdbg.diagnose(*case("reshape_baked_length")).findings[0].value == "t5"
