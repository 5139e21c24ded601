"""Wrong types, ranks and attributes: the model's fault, traced to its origin and repaired."""

import numpy as np
import onnx
import pytest

import onnxdbg
from tests.support import floats, names, parse, run_repaired

X = floats(1, 4, 9)
HALF = X.astype(np.float16)


def diagnosed(text, *inputs, opset=21):
    report = onnxdbg.diagnose(parse(f"m {text}", opset, local=1), list(inputs))
    assert [(f.kind, f.suspect) for f in report.findings] == [("error", "model")], report
    return report


def repaired(report, inputs=None):
    repair = report.repair()
    assert repair.report.ok, repair
    onnx.checker.check_model(repair.model, full_check=True)
    return run_repaired(repair, inputs)["y"].tolist()


TYPES = {
    "a constant of another type": (
        "(float[3] x) => (float[3] y) <double k = {0.5}> { a = Neg(x)  [bad] y = Mul(a, k) }",
        [X],
        (["bad"], 'Cast "k" to float32 before Mul "bad".', [-0.5, -2, -4.5]),
    ),
    "a size in arithmetic": (
        "(float[3] x) => (float[3] y) { [size] n = Size(x)  m = Neg(n)  [bad] y = Add(x, m) }",
        [X],
        (["bad", "size"], 'Cast "m" to float32 before Add "bad".', [-2, 1, 6]),
    ),
    "a cast that a float16 conversion missed": (
        """(float16[3] x, int64[3] m) => (float16[3] y) <float16[3] f, float16[3] g> {
          [cast] f = Cast<to = 1>(m)  g = Neg(f)  [bad] y = Mul(g, x) }""",
        [HALF, np.array([1, 0, 2])],
        (["bad", "cast"], 'Set to=FLOAT16 on Cast "cast".', [-1, 0, -18]),
    ),
    "zeros that a float16 conversion missed": (
        """(float16[3] x) => (float16[3] y) {
          s = Shape(x)  [zeros] z = ConstantOfShape(s)  [bad] y = Sub(z, x) }""",
        [HALF],
        (["bad", "zeros"], 'Set a float16 value on ConstantOfShape "zeros".', [-1, -4, -9]),
    ),
    "a float32 stretch that is never cast back, and would overflow in float16": (
        """(float16[3] x) => (float16[3] y) { [up] w = Cast<to = 1>(x)
          square = Mul(w, w)  root = Sqrt(square)  [bad] y = Sub(root, x) }""",
        [HALF * 100],
        (["bad", "up"], 'Cast "root" to float16 before Sub "bad".', [0, 0, 0]),
    ),
    "a cast whose result others need as it is": (
        """(float16[3] x, int64[3] m) => (float16[3] y, float[3] z) {
          [cast] f = Cast<to = 1>(m)  [bad] y = Mul(f, x)  z = Neg(f) }""",
        [HALF, np.array([1, 0, 2])],
        (["bad", "cast"], 'Cast "f" to float16 before Mul "bad".', [1, 0, 18]),
    ),
    "an int32 shape": (
        "(float[3] x) => (float[1,3] y) <int32[2] s = {1, 3}> { [bad] y = Reshape(x, s) }",
        [X],
        (["bad"], 'Cast "s" to int64 before Reshape "bad".', [[1, 4, 9]]),
    ),
    "a root of integers, which spoils the next node too": (
        """(float[3] x, int64 n) => (float[3] y) { [bad] r = Sqrt(n)  y = Div(x, r) }""",
        [X, np.array(4)],
        (["bad"], 'Cast "n" to float32 before Sqrt "bad".', [0.5, 2, 4.5]),
    ),
    "in a function": (
        """(float[3] x) => (float[3] y) { a = local.Twice(x)  y = local.Twice(a) }
        <domain: "local", opset_import: ["" : 21]>
        Twice (a) => (b) { [two] k = Constant<value_int = 2>()  [bad] b = Mul(a, k) }""",
        [X],
        (["bad", "two"], 'Cast "k" to float32 before Mul "bad" at #0/function/#1.', [4, 16, 36]),
    ),
}


@pytest.mark.parametrize("name", TYPES)
def test_a_type_is_traced_to_the_node_that_made_it_and_repaired(name):
    text, inputs, (nodes, remedy, result) = TYPES[name]
    report = diagnosed(text, *inputs)

    assert (names(report.findings[0]), report.findings[0].remedy) == (nodes, remedy)
    assert repaired(report) == result


def test_a_type_that_a_later_opset_takes_is_cast_there_and_back():
    report = diagnosed("(int32[2] x) => (int32[2] y) { y = Relu(x) }", [-1, 2], opset=13)
    assert "and its result back to int32" in report.findings[0].remedy
    assert repaired(report) == [0, 2]


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("(float[3] x, float[1] i) => (float[1] y) { y = Gather(x, i) }", [X, floats(0.5)]),
        ("(float[3] x, int64[3] n) => (int64[3] y) { y = Add(x, n) }", [X, [1, 2, 3]]),
        ("(float16[3] x) => (float16[3] y) <float k = {-1e30}> { y = Add(x, k) }", [HALF]),
        ("(float16[3] x) => (float16[3] y) <float k = {1e-12}> { y = Add(x, k) }", [HALF]),
    ],
    ids=["a fraction", "whole by chance", "an overflow", "an epsilon"],
)
def test_no_cast_is_advised_that_would_lose_a_number(text, inputs):
    report = diagnosed(text, *inputs)
    assert (report.findings[0].remedy, report.repair().changes) == (None, [])


def test_several_casts_that_were_missed_are_mended_one_after_another():
    report = diagnosed(
        """(float16[3] x, int64[3] m) => (float16[3] y) <float16[3] f, float16[3] g> {
          [first] f = Cast<to = 1>(m)  a = Mul(x, f)
          [second] g = Cast<to = 1>(m)  y = Add(a, g) }""",
        *(HALF, np.array([1, 0, 2])),
    )
    assert report.repair().changes == [
        f'Set to=FLOAT16 on Cast "{n}".' for n in ("first", "second")
    ]
    assert repaired(report) == [2, 0, 20]


def test_external_weights_of_another_type_stay_in_their_file(tmp_path):
    model = parse("m (float[1,40] x) => (float[1,40] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(2 * np.eye(40), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    repair = onnxdbg.diagnose(tmp_path / "model.onnx", [np.ones((1, 40), np.float32)]).repair()
    repair.save(tmp_path / "mended.onnx")

    assert onnxdbg.record(tmp_path / "mended.onnx", repair.inputs).outputs["y"].sum() == 80
    assert (tmp_path / "mended.onnx.data").exists()


BRANCHES = """(float[3] x, bool c) => (float[3] y) <int64 k = {2}> {
    [choose] y = If(c) <then_branch = t () => (float[3] p) { p = Neg(x) },
                        else_branch = e () => (RESULT[3] q) { [inner] q = NODE }> }"""


@pytest.mark.parametrize(
    ("result", "node", "said", "other_branch"),
    [
        ("int64", "Cast<to = 7>(x)", 'else_branch gives int64 from Cast "inner"', [1, 4, 9]),
        ("float", "Mul(x, k)", 'Mul "inner" at #0/else_branch/#0 in its body', [2, 8, 18]),
    ],
)
def test_the_branch_that_is_not_taken_is_checked_too(result, node, said, other_branch):
    report = diagnosed(BRANCHES.replace("RESULT", result).replace("NODE", node), X, True)

    assert said in report.findings[0].message
    assert repaired(report) == [-1, -4, -9]
    assert repaired(report, {"x": X, "c": np.array(False)}) == other_branch


def test_a_loop_that_changes_the_type_of_what_it_carries():
    report = diagnosed(
        """(float[3] x) => (float[3] y) <int64 n = {2}> {
          y = Loop(n, , x) <body = b (int64 i, bool c, float[3] v) => (bool d, double[3] u) {
            d = Identity(c)  w = Add(v, v)  u = Cast<to = 11>(w) }> }""",
        X,
    )
    assert '"v" is float32 in the first iteration' in report.findings[0].message
    assert repaired(report) == [4, 16, 36]


@pytest.mark.parametrize(
    ("nodes", "said", "result"),
    [
        ("[made] n = Shape(x)  [bad] y = Range(zero, n, one)", "limit must be a scalar", [0, 1, 2]),
        (
            "[made] n = Size(x)  [bad] c = ConstantOfShape(n)  y = Cast<to = 7>(c)",
            "input must have rank 1",
            [0, 0, 0],
        ),
        (
            "[made] n = Size(x)  k = Sub(n, one)  [bad] v, y = TopK(x, k)",
            'K must have rank 1, but "k" is int64[]',
            [2, 1],
        ),
    ],
)
def test_a_rank_is_traced_to_the_node_that_made_it_and_repaired(nodes, said, result):
    text = f"(float[3] x) => (int64[?] y) <int64 zero = {{0}}, int64 one = {{1}}> {{ {nodes} }}"
    report = diagnosed(text, X)

    assert said in report.findings[0].message
    assert names(report.findings[0]) == ["bad", "made"]
    assert repaired(report) == result


@pytest.mark.parametrize(
    ("opset", "node", "said", "result"),
    [
        (18, "ReduceMax<axes = [0]>(x)", "axes = [0] must be an input at opset 18", [9]),
        (13, "Clip<min = 2.0, max = 5.0>(x)", "must be an input at opset 13", [2, 4, 5]),
        (13, "ReduceMax(x, first)", "axes is an input only from opset 18", [9]),
        (13, "Reshape<allowzero = 0>(x, flat)", "allowzero = 0 is new in opset 14", [1, 4, 9]),
        (21, "ThresholdedRelu<alpha = 5.0, beta = 0.1>(x)", "beta = 0.1 does not exist", None),
        (21, "LeakyRelu<alpha = 1>(x)", "alpha = 1 must be of the type FLOAT", [1, 4, 9]),
        (21, 'Pad<mode = "replicate">(x, pads)', "mode = 'replicate' is not one", [1, 1, 4, 9]),
        (21, 'Gelu<approximate = "fast">(x)', '\'fast\' is not one of "none", "tanh"', None),
        (17, "Gelu(x)", "Gelu is new in opset 20", pytest.approx([0.8413, 4, 9], abs=1e-3)),
    ],
)
def test_an_attribute_is_shown_and_restated_where_its_meaning_is_plain(opset, node, said, result):
    constants = "int64[1] first = {0}, int64[1] flat = {-1}, int64[2] pads = {1, 0}"
    report = diagnosed(
        f"(float[3] x) => (float[?] y) <{constants}> {{ y = {node} }}", X, opset=opset
    )

    assert said in report.findings[0].message
    assert (repaired(report) if report.findings[0].remedy else None) == result


def test_an_attribute_of_the_wrong_length_is_shown():
    text = "(float[1,1,4,4] x) => (y) { y = MaxPool<kernel_shape = [2, 2], pads = [1, 1]>(x) }"
    (finding,) = diagnosed(text, np.ones((1, 1, 4, 4), np.float32)).findings
    assert "pads = [1, 1] must hold 4 numbers" in finding.message


def test_the_opset_is_not_raised_where_that_would_change_another_node():
    text = "(float[2,2,2] x) => (float[2,2,2] y) { a = Softmax<axis = 1>(x)  y = Gelu(a) }"
    assert diagnosed(text, np.ones((2, 2, 2), np.float32), opset=11).findings[0].remedy is None
