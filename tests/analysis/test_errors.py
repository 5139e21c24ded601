import numpy as np
import onnx
import pytest

import onnxdbg
from tests.support import case, floats, names, normal, parse

SETUP = """m (float[B,S] x, int64[N] ids) => (y)
    <float[3,2] w = {1, 2, 3, 4, 5, 6}, float[3] v = {1, 2, 3}, int64[2] parts = {1, 2},
     int64[1] one = {1}, int64 two = {2}, int64[2] odd = {-1, 3}, int64[2] wide = {2, 3}> {
      h = Relu(x)  NODES }"""
INPUTS = {"x": normal(2, 5), "ids": np.array([0, 7, 2])}


@pytest.mark.parametrize(
    ("nodes", "phrases"),
    [
        ("[bad] y = Add(h, v)", ["[2, 5] and [3] do not broadcast", "S = 5", "fits S = 3", '"v"']),
        ("[bad] y = MatMul(h, w)", ["inner sizes", 'the input "x", S = 5']),
        ("[bad] y = Gemm(h, w)", ["inner sizes"]),
        ("t = Transpose(h)  [bad] y = Concat<axis = 1>(t, w)", ["only axis 1 may differ", "S = 5"]),
        ("[bad] y = Reshape(h, odd)", ["10 elements", "a multiple of 3"]),
        ("[bad] y = Expand(h, wide)", ["does not broadcast to [2, 3]", "fits S = 3"]),
        ("[bad] y = Squeeze(h, one)", ["is 5 and not 1", "fits S = 1"]),
        ("[bad] y, z = Split<axis = 1>(h, parts)", ["add up to 3", "fits S = 3"]),
        ("[bad] y = Softmax<axes = [0]>(h)", ["not a valid node", "axes"]),
        (
            "r = Constant<value_ints = [1, -1]>()  f = Reshape(h, r)  [bad] y = Add(f, v)",
            ['is computed from axis 0 of the input "x", B = 2'],
        ),
        ("[bad] y = Softmax<axis = 2>(h)", ["its axis is 2", "rank 2"]),
        (
            "u = Unsqueeze(ids, one)  [bad] y = Gather(w, u)",
            ["index 7 at [1, 0]", "-3 to 2", 'the input "ids", which is 7 at [1]'],
        ),
        ("[bad] y = GatherElements(v, ids)", ["index 7", '"ids"']),
        ("u = Unsqueeze(ids, one)  [bad] y = GatherND(w, u)", ["index 7", '"ids"']),
        (
            """s = Shape(h)  n = Gather(s, one)  k = Squeeze(n)  o = Constant<value_int = 1>()
               p = Range(o, k, o)  [bad] y = Gather(w, p)""",
            ["index 3", 'is computed from axis 1 of the input "x", S = 5'],
        ),
        ("[bad] y = Gather(h, two)", ["needs B to be 3 or more", "unrolled"]),
        (
            """s = Shape(h)  n = Gather(s, one)  d = Sub(ids, ids)  p = Add(d, n)
               [bad] y = Gather(w, p)""",
            ["index 5", 'comes from axis 1 of the input "x", S = 5'],
        ),
        (
            "m = ReduceMax(h, one)  c = Concat<axis = 1>(m, h)  [bad] y = Add(c, v)",
            ['is computed from axis 1 of the input "x", S = 5'],
        ),
        ("[bad] y = Add(h, two)", ['"h" is float32 and "two" is int64', "Cast"]),
        ("[bad] y = Sqrt(ids)", ['"ids" is int64, which it does not take']),
        (
            "d = Sub(ids, two)  [bad] y = Div(ids, d)",
            ["by zero", 'the input "ids", which is 2 at [2]'],
        ),
    ],
)
def test_an_error_is_explained_and_traced_to_its_origin(nodes, phrases):
    report = onnxdbg.diagnose(parse(SETUP.replace("NODES", nodes)), INPUTS)
    (finding,) = report.findings

    assert (finding.kind, names(finding), finding.suspect) == ("error", ["bad"], "model")
    assert [phrase for phrase in phrases if phrase not in finding.message] == [], finding


def test_a_size_that_follows_the_input_is_not_called_fixed():
    nodes = "t = Transpose(h)  [bad] y = Add(h, t)"
    (finding,) = onnxdbg.diagnose(parse(SETUP.replace("NODES", nodes)), INPUTS).findings
    assert "export" not in finding.message


def test_a_baked_length_names_the_dimension_and_the_constant():
    (finding,) = onnxdbg.diagnose(*case("reshape_baked_length")).findings
    assert finding.message.startswith(
        'Reshape "n6" fails: 20 elements do not fit the shape [7, 2, 2], which holds 28.'
    )
    assert 'That fits S = 7, so the constant "c1" was probably fixed at export' in finding.message


def test_an_error_in_a_body_is_named_with_its_iteration():
    model = parse("""
        m (int64 n, float[3] table) => (float[?] all) {
          all = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float item) {
            d = Identity(c)  [pick] item = Gather(table, i)
          }>
        }""")
    (finding,) = onnxdbg.diagnose(model, {"n": 5, "table": floats(1, 2, 3)}).findings
    assert finding.nodes[0].address == "#0/body[3]/#1"


LOOP = """m (float[time] x) => (y) <int64 six = {6}, int64 one = {1}> {
    size = Size(x)  longer = Add(size, one)
    [loop] all = Loop(TRIPS, "") <body = b (int64 i, bool c) => (bool d, float item) {
      d = Identity(c)  BODY }>
    [join] y = Add(all, x) }"""


def loop_finding(trips, body):
    model = parse(LOOP.replace("TRIPS", trips).replace("BODY", body))
    (finding,) = onnxdbg.diagnose(model, [normal(4)]).findings
    return finding


def test_a_constant_trip_count_beyond_the_input_was_fixed_at_export():
    finding = loop_finding("six", "[pick] item = Gather(x, i)")
    assert names(finding) == ["pick", "loop"]
    assert 'whose trip count 6 comes from the constant "six"' in finding.message
    assert 'time = 6, so the trip count of Loop "loop" was probably fixed at' in finding.message


def test_a_trip_count_that_follows_the_input_is_not_called_fixed():
    finding = loop_finding("longer", "item = Gather(x, i)")
    assert 'the counter of Loop "loop", whose trip count 5 is computed from' in finding.message
    assert "export" not in finding.message


def test_a_loops_rows_are_traced_to_its_constant_trip_count():
    finding = loop_finding("six", "item = Cast<to = 1>(i)")
    assert 'time = 6, so the constant "six" was probably fixed at export' in finding.message


def test_a_misfit_is_put_down_to_an_input_of_another_size_than_declared():
    model = parse("""m (float[batch,3] x) => (y) <float[3] v = {1, 2, 3}> {
        h = Relu(x)  y = MatMul(h, v) }""")
    (finding,) = onnxdbg.diagnose(model, [normal(2, 5)]).findings
    assert 'takes "x" as float32[batch, 3], but was given float32[2, 5]' in finding.message
    assert "dynamic" not in finding.message


def test_a_length_beyond_the_time_axis_is_traced_to_its_input():
    model = parse("""m (float[time,2,1] x, int32[2] lengths) => (y) <float[1,1,1] w = {1}> {
        y = RNN<hidden_size = 1>(x, w, w, "", lengths) }""")
    (finding,) = onnxdbg.diagnose(model, [normal(3, 2, 1), [2, 5]]).findings
    assert 'the length 5 at [1] is out of range: "x" has 3 steps' in finding.message
    assert 'the input "lengths", which is 5 at [1]' in finding.message


def test_a_kernel_that_onnxruntime_lacks_is_unchecked_and_why_it_cannot_load_the_model(tmp_path):
    model = parse("m (double[1,1,2] x) => (double[1,1,2] y) { a = Abs(x)  [conv] y = Conv(a, a) }")
    compared, diagnosed = onnxdbg.compare(model), onnxdbg.diagnose(model)

    assert compared.to_dict()["counts"] == {"agree": 1, "differ": 0, "unchecked": 1}
    assert any("cannot load the whole model" in note for note in compared.notes)
    assert [(finding.kind, names(finding)) for finding in diagnosed.findings] == [
        ("error", ["conv"])
    ]
    assert diagnosed.findings[0].reproduce(tmp_path).is_dir()


def test_an_opset_that_onnxruntime_does_not_know_yet_is_the_finding():
    model = parse("m (float x) => (float y) { y = Abs(x) }", onnx.defs.onnx_opset_version() + 50)
    (finding,) = onnxdbg.diagnose(model).findings
    assert "up to opset" in finding.message


def test_an_input_that_contradicts_its_declared_size_is_named():
    model = parse("m (float[1,3] x) => (float[?,?] y) { [reader] y = Abs(x) }")
    (finding,) = onnxdbg.diagnose(model, [normal(2, 3)]).findings
    assert 'the input "x" is annotated as float32[1, 3] but is float32[2, 3]' in finding.message


@pytest.mark.parametrize("annotation", ["int64[N] a", "float[N,2] a"])
def test_a_stale_annotation_is_named_with_its_node(annotation):
    model = parse(f"""m (float[N] x) => (float[?] y) <{annotation}, float[9] harmless> {{
        harmless = Sin(x)  [maker] a = Abs(x)  s = Shape(a)
        f = Cast<to = 1>(s)  y = Add(a, f) }}""")
    report = onnxdbg.diagnose(model, [floats(1, 2)])
    assert all(names(f)[0] == "maker" and '"a"' in f.message for f in report.findings), report
    assert report.ok == annotation.startswith("float"), report


def test_a_stale_annotation_in_a_body_is_named():
    model = parse("""
        m (float[3,4] x, float[1,4] z, int64 n) => (float[?,?] y) {
          y = Loop(n, "", x) <body = b (int64 i, bool c, float[T,4] s) => (bool d, float[?,?] o)
              <float[T,4] grown> {
            d = Identity(c)  t1 = Tanh(s)  t2 = Sin(t1)  t3 = Cos(t2)
            [grow] grown = Concat<axis = 0>(t3, z)
            t5 = Neg(grown)  t6 = Abs(t5)  t7 = Cos(t6)  o = Sum(t5, t6, t7)
          }>
        }""")
    (finding,) = onnxdbg.diagnose(model, {"x": normal(3, 4), "z": normal(1, 4), "n": 2}).findings
    assert (names(finding), finding.suspect) == (["grow"], "model")


def test_an_optimiser_fault_in_a_body_names_the_nodes_inside(tmp_path):
    model = parse("""
        m (int64[3] a, int64[3] b, bool c) => (int64[3] y) {
          y = If(c) <else_branch = e () => (int64[3] q) { q = Neg(a) },
                     then_branch = t () => (int64[3] p) <int64 one = {1}> {
            n = Abs(a)  [div] d = Div(one, n)  [mul] m = Mul(d, b)  p = Neg(m) }>
        }""")
    (finding,) = onnxdbg.diagnose(model, {"a": [2, 3, 1], "b": [7, 9, 5], "c": True}).findings

    assert (names(finding), finding.optimizer) == (["div", "mul"], "DivMulFusion")
    assert finding.nodes[0].address == "#0/then_branch/#1"
    assert finding.reproduce(tmp_path).is_dir()


def test_a_fault_in_a_branch_that_never_runs_is_still_located():
    model = parse("""
        m (bool c, float x) => (float y) <int64 k = {1}> {
          a = Neg(x)
          [choose] b = If(c) <then_branch = t () => (float p) { p = Neg(a) },
                              else_branch = e () => (float q) { q = Add(a, k) }>
          y = Abs(b)
        }""")
    (finding,) = onnxdbg.diagnose(model, {"c": True, "x": 1}).findings
    assert (finding.kind, names(finding)) == ("error", ["choose"])
