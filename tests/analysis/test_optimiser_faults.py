"""Faults of onnxruntime's optimiser, beside things that could hide them."""

import ast
import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import onnxdbg
from tests.support import names, normal, parse

# The optimiser moves Mul's operands about, and so divides integers in another order.
FAULT = "[div] q = Div(one, a)  [mul] p = Mul(q, b)"
INPUTS = {"a": np.array([2, 3, 4]), "b": np.array([10, 20, 30])}


def model_of(nodes, inputs="", outputs="", constants=""):
    return parse(f"""m (int64[3] a, int64[3] b{inputs}) => (float[3] y{outputs})
        <int64 one = {{1}}{constants}> {{ {nodes} }}""")


def assert_remedy_works(finding, model, inputs):
    """In plain onnxruntime."""
    assert "That cures the model (tried)." in finding.message
    passes = ast.literal_eval(re.search(r"disabled_optimizers=(\[.*\])", finding.message)[1])
    session = onnxruntime.InferenceSession(model.SerializeToString(), disabled_optimizers=passes)
    expected = onnxdbg.record(model, inputs).outputs["y"]
    np.testing.assert_allclose(session.run(["y"], inputs)[0], expected, atol=0.2)


def test_float16_that_cancels_hides_no_fault_after_it():
    model = model_of(
        """c = ReduceMean(h)  e = Sub(h, c)  f = Cast<to = 1>(e)
        [div] q = Div(one, a)  [mul] p = Mul(q, b)  g = Cast<to = 1>(p)  y = Add(f, g)""",
        inputs=", float16[3] h",
    )
    inputs = {"a": INPUTS["a"], "b": INPUTS["a"], "h": np.float16([299, 300.25, 301])}
    (finding,) = onnxdbg.compare(model, inputs).findings

    assert (finding.optimizer, names(finding)) == ("DivMulFusion", ["div", "mul"])
    assert_remedy_works(finding, model, inputs)


# At 300 the float16 results lie on the first quantiser's grid, so the four alone show no fault.
@pytest.mark.parametrize(("size", "named"), [(30, ["q1", "d1", "q2", "d2"]), (300, ["q1"])])
def test_float16_that_cancels_does_not_hide_the_pass_that_breaks_what_it_feeds(size, named):
    model = parse("""m (float16[4,6] h) => (float[4,6] y)
        <float s = {0.25}, uint8 z = {128}, float t = {0.03}, uint8 w = {120}> {
        c = ReduceMean(h)  e = Sub(h, c)  f = Cast<to = 1>(e)
        [q1] a = QuantizeLinear(f, s, z)  [d1] b = DequantizeLinear(a, s, z)
        [q2] g = QuantizeLinear(b, t, w)  [d2] d = DequantizeLinear(g, t, w)  y = Neg(d) }""")
    (finding,) = onnxdbg.compare(model, [(normal(4, 6) + size).astype(np.float16)]).findings

    assert finding.optimizer == "DoubleQDQPairsRemover"
    assert list(filter(None, names(finding))) == named
    assert "That cures the model (tried)." in finding.message


def test_a_load_error_is_blamed_on_its_own_pass_and_the_remedy_covers_a_second_fault():
    model = model_of(
        f"{FAULT}  y = Cast<to = 1>(p)  [relu] r = Relu(u)  [clip] z = Clip(r, low, high)",
        *(", double[3] u", ", double[3] z", ", double low = {-2}, double high = {1}"),
    )
    inputs = INPUTS | {"u": normal(3).astype(float)}
    (finding,) = onnxdbg.compare(model, inputs).findings

    assert (finding.optimizer, names(finding)) == ("FuseReluClip", ["relu", "clip"])
    assert_remedy_works(finding, model, inputs)


LOOP = model_of(
    f"""y, noise = Loop(one, "", start) <body = body (int64 i, bool on, float[3] s)
        => (bool still, float[3] t, float[2] r) {{ still = Identity(on)
        r = RandomNormal<shape = [2]>()  unit = Constant<value_int = 1>()
        {FAULT.replace("one", "unit")}  t = Cast<to = 1>(p) }}>""",
    outputs=", float[?,2] noise",
    constants=", float[3] start = {0, 0, 0}",
)


def test_an_output_that_no_random_number_reaches_is_checked():
    report = onnxdbg.compare(LOOP, INPUTS)

    assert 'so the output "noise" is unchecked' in report.notes[-1]
    assert_remedy_works(report.findings[0], LOOP, INPUTS)


def test_so_is_that_of_a_second_model():
    rest = "y = Cast<to = 1>(p)  noise = RandomNormal<shape = [2]>()"
    safe = model_of(f"q = Div(one, a)  k = Abs(q)  p = Mul(k, b)  {rest}", "", ", float[2] noise")
    faulty = model_of(f"{FAULT} {rest}", "", ", float[2] noise")
    report = onnxdbg.compare_models(safe, faulty, INPUTS)
    assert [finding.kind for finding in report.findings] == ["optimizer"]


@pytest.mark.parametrize("condition", ["still = Less(r, half)", "still = Identity(on)"])
def test_what_a_random_condition_steers_is_random(condition):
    model = parse(f"""m (int64 n, float x) => (float y) <float half = {{0.9}}, bool go = {{1}}> {{
        y = Loop(n, go, x) <body = body (int64 i, bool on, float s) => (bool still, float t) {{
            r = RandomUniformLike(x)  {condition}  t = Add(s, x) }}> }}""")
    report = onnxdbg.compare(model, {"n": 99, "x": 1})

    assert report.ok, report
    assert ("outputs are unchecked" in str(report)) == ("Less" in condition)


def test_a_fused_operator_is_named_and_not_its_quantisers():
    model = parse("""m (float[64,4] x) => (float[64,4] y)
        <float s = {0.02}, float t = {0.003921569}, uint8 z = {128}, uint8 zero = {0}> {
        a = QuantizeLinear(x, s, z)  b = DequantizeLinear(a, s, z)  [softmax] c = Softmax(b)
        d = QuantizeLinear(c, t, zero)  y = DequantizeLinear(d, t, zero) }""")
    (finding,) = onnxdbg.diagnose(model, [normal(64, 4)]).findings
    assert "softmax" in names(finding)


def test_int8_arithmetic_that_the_optimiser_chooses_for_4_bit_weights_is_named():
    model = parse(
        """m (float[8,64] x) => (float[8,32] y) {
        w = DequantizeLinear<axis = 0, block_size = 32>(q, s)  y = MatMul(x, w) }""",
        21,
    )
    weights = {"q": normal(64, 32, seed=1).clip(-2, 2) * 3, "s": np.full((2, 32), 0.1, np.float32)}
    weights["q"] = weights["q"].astype(np.int8).astype(ml_dtypes.int4)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, n) for n, v in weights.items())
    (finding,) = onnxdbg.diagnose(model, [normal(8, 64)]).findings

    assert "accuracy_level=1 it stays fused, and the outputs agree (tried)" in finding.message
