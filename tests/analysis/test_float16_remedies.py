"""Each repair is checked node by node, since whole on a CPU the original passes too."""

import numpy as np
import onnx
import pytest

import onnxdbg
from tests.support import names, normal, parse, run_plainly, run_repaired
from tests.two_models import converting

X = (300 * normal(3, 4)).astype(np.float16)
NORM = """[square] {0}2 = Mul({1}, {1})  [mean] {0}m = ReduceMean<axes = [-1]>({0}2)
    [root] {0}r = Sqrt({0}m)  [divide] {0} = Div({1}, {0}r)"""


def normalised(x):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True))


def unnamed(text):
    return (
        text.replace("[square]", "")
        .replace("[mean]", "")
        .replace("[root]", "")
        .replace("[divide]", "")
    )


def model_of(nodes, constants="", functions=""):
    text = (
        f"m (float16[3,4] x) => (float16[3,4] y) <float16 one = {{15360}}{constants}> {{ {nodes} }}"
    )
    return parse(f"{text} {functions}", 17, local=1)


def assert_repaired(model, expected, x=X):
    report = onnxdbg.diagnose(model, {"x": x})
    repair = report.repair()

    assert repair.report.ok, repair
    assert repair.changes == [report.findings[0].remedy]
    onnx.checker.check_model(repair.model, full_check=True)
    stepped = onnxdbg.record(repair.model, {"x": x}).outputs["y"]
    for y in (stepped, run_repaired(repair)["y"]):
        np.testing.assert_allclose(y, expected, rtol=4e-3, atol=1e-4)
    return report.findings[0], repair


def test_the_stretch_ends_where_the_values_fit_again():
    model = model_of(f"[before] a = Neg(x)  {NORM.format('n', 'a')}  [after] y = Neg(n)")
    model = onnx.shape_inference.infer_shapes(model)
    finding, repair = assert_repaired(model, normalised(X))
    wide = {
        step.node.name
        for step in onnxdbg.record(repair.model, {"x": X})
        if step.node.op_type != "Cast" and any(v.dtype == np.float32 for v in step.outputs.values())
    }

    assert names(finding) == ["square"]
    assert wide == {"square", "mean", "root"}
    assert onnxdbg.diagnose(model, {"x": X}).to_dict()["findings"][0]["keep_in_float"] == [
        *("square", "mean", "root")
    ]
    assert finding.effect > 0.5
    assert repair.model.graph.output == model.graph.output


def test_one_node_that_was_kept_in_float32_is_blamed_with_the_cast_behind_it():
    nodes = """w = Cast<to = 1>(x)  [square] s = Mul(w, w)  [back] h = Cast<to = 10>(s)
        m = ReduceMean<axes = [-1]>(h)  r = Sqrt(m)  y = Div(x, r)"""
    finding, _ = assert_repaired(model_of(nodes), normalised(X))
    assert names(finding) == ["back", "square"]


def test_every_layer_is_mended_at_once():
    layers = [
        unnamed(NORM.format(f"n{n}", f"x{n}")) + f"  x{n + 1} = Mul(n{n}, gain)" for n in range(9)
    ]
    nodes = f"x0 = Identity(x)  {'  '.join(layers)}  y = Div(x9, gain)"
    assert_repaired(model_of(nodes, ", float16 gain = {24576}"), normalised(X))


def test_a_mask_that_overflows_is_blamed_and_not_the_softmax():
    nodes = "[mask] s = Add(x, lowest)  [softmax] y = Softmax(s)"
    x = -np.abs(X) / 64 - 20
    scores = np.exp(x.astype(np.float64))
    model = model_of(nodes, ", float16 lowest = {64511}")
    finding, _ = assert_repaired(model, scores / scores.sum(-1, keepdims=True), x)
    assert names(finding) == ["mask", "softmax"]


def test_an_underflow_that_makes_a_zero_divisor_is_blamed():
    x = X / np.float16(2048) / np.float16(2048)
    finding, _ = assert_repaired(model_of(NORM.format("y", "x")), normalised(x), x)

    assert names(finding)[0] == "square"
    assert "underflows to 0" in finding.message


def test_a_value_that_a_loop_carries_is_widened():
    nodes = """n = Constant<value_int = 4>()  zero = Sub(x, x)
        total = Loop(n, "", zero) <body = b (int64 i, bool c, float16[3,4] s)
            => (bool d, float16[3,4] o) { d = Identity(c)  q = Mul(x, x)  o = Add(s, q) }>
        y = Sqrt(total)"""
    assert_repaired(model_of(nodes), 2 * np.abs(X))


def test_so_is_the_result_of_a_branch():
    nodes = """go = Constant<value = bool {1}>()
        q = If(go) <then_branch = t () => (float16[3,4] p) { p = Mul(x, x) },
                    else_branch = e () => (float16[3,4] r) { r = Abs(x) }>
        y = Sqrt(q)"""
    assert_repaired(model_of(nodes), np.abs(X))


@pytest.mark.parametrize("body", ["w = Mul(v, v)", "q = Mul(v, v)  w = Abs(q)"])
def test_only_the_call_that_overflows_is_widened(body):
    function = f'<domain: "local", opset_import: ["" : 17]> Square (v) => (w) {{ {body} }}'
    nodes = "[small] a = local.Square(one)  [large] b = local.Square(x)  r = Sqrt(b)  y = Mul(r, a)"
    _, repair = assert_repaired(model_of(nodes, functions=function), np.abs(X))
    assert repair.model.functions[0] == model_of(nodes, functions=function).functions[0]


def test_an_output_that_cannot_hold_its_values_becomes_float32():
    finding, repair = assert_repaired(model_of("y = Mul(x, x)"), X.astype(np.float64) ** 2)

    assert 'The output "y" does not fit float16' in finding.remedy
    assert run_repaired(repair)["y"].dtype == np.float32


@pytest.mark.parametrize("nodes", ["y = Exp(x)", "y = Sqrt(x)", "z = Sub(x, x)  y = Div(one, z)"])
def test_what_float32_does_not_cure_gets_no_remedy(nodes):
    report = onnxdbg.diagnose(model_of(nodes), {"x": X})
    assert (report.findings[0].remedy, report.repair().changes) == (None, [])


@pytest.mark.parametrize(("divisor", "is_clamped"), [(3e4, False), (1e6, True)])
def test_converting_again_with_keep_in_float_gives_the_originals_results(divisor, is_clamped):
    original = parse(f"""m (float[3,4] x) => (float[3,4] y) {{
        [size] k = Constant<value = float {{{divisor}}}>()
        [square] s = Mul(x, x)  [scale] d = Div(s, k)  [last] y = Neg(d) }}""")
    inputs = {"x": X.astype(np.float32)}
    report = onnxdbg.diagnose(converting.half(original, keep_io_types=True), inputs)
    again = converting.mixed(original, report.repair().keep_in_float)

    assert report.repair().keep_in_float == ["square", "scale", "size"]
    assert ('"k" holds 65504' in report.findings[0].message) == is_clamped
    assert onnxdbg.diagnose(again, inputs).ok
    expected = -(inputs["x"] ** 2) / divisor
    np.testing.assert_allclose(run_plainly(again, inputs)["y"], expected, rtol=4e-3, atol=1e-6)
