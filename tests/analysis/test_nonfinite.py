import numpy as np
import pytest

import onnxdbg
from tests.support import case, floats, names, parse

MODEL = """m (float[4] x, float[4] mask) => (y)
    <float zero = {0}, float one = {1}, float big = {100}, float minus_inf = {-inf},
     float lowest = {-3.4028234e38}, float fill = {-1e9}, float[4,1] broken = {1, nan, 1, 1},
     float[4,1] infinite = {1, 1, inf, 1}> { NODES }"""
INPUTS = {"x": floats(1, -2, 0, 3), "mask": floats(1, 1, 0, 1)}
KEEP = "keep = Greater(mask, zero) "
HIDDEN = "hidden = Sub(one, mask) "


def diagnose(nodes, **changes):
    return onnxdbg.diagnose(parse(MODEL.replace("NODES", nodes)), INPUTS | changes)


@pytest.mark.parametrize(
    ("nodes", "phrases"),
    [
        (
            "[bad] a = Sqrt(x)  [b] b = Neg(a)  [c] y = Add(b, b)",
            ["makes NaN in 1 of 4", "at [1] is Sqrt(x = -2.0)", '"y": bad -> b -> c'],
        ),
        ("[bad] a = Div(one, x)  y = Mul(a, zero)", ["makes Inf", "x = 0.0"]),
        (
            "a = Mul(x, big)  [bad] b = Exp(a)  [squash] y = Tanh(b)",
            ["overflow", 'Tanh "squash" turns it into finite numbers'],
        ),
        (KEEP + "a = Where(keep, x, minus_inf)  [bad] y = Mul(a, mask)", ["a = -inf"]),
        (
            "a = Log(x)  good = Greater(x, zero)  b = Where(good, a, zero)  c = Neg(b)"
            "  [bad] y = Sqrt(c)",
            ["makes NaN in 1 of 4", "at [3]"],
        ),
        ("a = Mul(x, big)  b = Softmax(a)  [bad] y = Log(b)", ["makes Inf"]),
        ("a = Relu(mask)  b = Mul(a, lowest)  [bad] y = Add(b, b)", ["overflow"]),
        (
            KEEP + "a = Where(keep, x, minus_inf)  b = Abs(x)  c = Sub(b, one)  [bad] d = Div(a, c)"
            "  y = Tanh(d)",
            ["at [0] is Div(a = 1.0, c = 0.0)"],
        ),
        (HIDDEN + "[bad] y = Mul(hidden, minus_inf)", ["makes NaN in 3 of 4"]),
        (
            "[bad] a = MatMul(x, broken)  y = Neg(a)",
            ['the weight "broken", which is nan at [1, 0]'],
        ),
        ("a = Abs(mask)  b = Add(a, one)  [bad] y = MatMul(b, infinite)", ['weight "infinite"']),
        ("a = Mul(x, fill)  b = Abs(a)  c = Neg(b)  [bad] y = Cast<to = 10>(c)", ["65504"]),
    ],
)
def test_the_node_that_makes_it_is_the_one_finding(nodes, phrases):
    report = diagnose(nodes)
    (finding,) = report.findings

    assert (finding.kind, names(finding), finding.suspect) == ("nonfinite", ["bad"], "model")
    assert [phrase for phrase in phrases if phrase not in finding.message] == [], finding


@pytest.mark.parametrize(
    "nodes",
    [
        KEEP + "a = Where(keep, x, minus_inf)  y = Softmax(a)",
        HIDDEN + "a = Mul(hidden, lowest)  b = Add(a, a)  c = Add(b, x)  y = Softmax(c)",
        HIDDEN + "a = Mul(hidden, fill)  b = Cast<to = 10>(a)  y = Softmax(b)",
        "a = Log(mask)  b = Add(a, x)  y = Softmax(b)",
        "y = Clip(x, minus_inf, one)",
    ],
)
def test_a_masks_infinity_is_no_finding(nodes):
    report = diagnose(nodes)
    assert (report.ok, report.notes) == (True, []), report


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Log(x)  good = Greater(x, zero)  y = Where(good, a, zero)",
        "a = Div(one, x)  y = Atan(a)",
        # T5's position buckets
        "a = Abs(x)  b = Log(a)  c = Cast<to = 7>(b)  n = Cast<to = 7>(a)  d = Add(c, n)"
        "  e = Min(d, n)  small = Less(a, one)  f = Where(small, n, e)  y = Gather(mask, f)",
        "a = Abs(x)  b = Log(a)  c = Cast<to = 12>(b)  k = Constant<value_ints = [0, 3]>()"
        "  y = Gather(c, k)",
        "a = Abs(x)  b = Log(a)  y = Max(b, fill)",
    ],
)
def test_what_is_discarded_is_a_note(nodes):
    report = diagnose(nodes)
    assert report.ok, report
    assert "does no harm" in report.notes[0]


def test_nan_in_an_input_is_a_note_and_hides_no_new_nan():
    x = floats(np.nan, -1, 1, 1)
    passed_on, made = diagnose("y = Abs(x)", x=x), diagnose("y = Sqrt(x)", x=x)

    assert (passed_on.ok, passed_on.notes) == (True, ['The input "x" already holds NaN.'])
    assert "at [1] is Sqrt" in made.findings[0].message


def test_two_causes_are_two_findings():
    report = diagnose("[first] a = Sqrt(x)  b = Neg(x)  [second] c = Sqrt(b)  y = Add(a, c)")
    assert [names(finding) for finding in report.findings] == [["first"], ["second"]]


def test_nan_in_one_row_of_an_input_hides_no_overflow_in_another():
    model = parse("m (float16[2,2] x) => (y) { [sum] y = ReduceSum<axes = [1]>(x) }", 11)
    report = onnxdbg.diagnose(model, [np.array([[np.nan, 1], [6e4, 6e4]], np.float16)])
    assert "The first is at [1, 0]" in report.findings[0].message


def test_a_broken_weight_is_one_finding_however_many_read_it():
    report = diagnose("[bad] a = MatMul(x, broken)  b = MatMul(mask, broken)  y = Add(a, b)")
    assert [names(finding) for finding in report.findings] == [["bad"]]


def test_a_disagreement_about_nan_follows_from_the_nan():
    report = diagnose("[bad] a = Sqrt(x)  y = ReduceMax(a)")
    assert [names(finding) for finding in report.findings] == [["bad"]]


@pytest.mark.parametrize(
    "use",
    [
        "y = Identity(i)",
        "s = ReduceSum(i)  y = Cast<to = 1>(s)",
        "c = Less(x, zero)  k = Cast<to = 7>(x)  y = Where(c, i, k)",
        "c = Equal(i, i)  y = Where(c, x, mask)",
        """c = Less(zero, one)  y = If(c) <then_branch = t () => (p) { p = Neg(i) },
                                         else_branch = e () => (q) { q = Abs(i) }>""",
        """n = Constant<value_int = 2>()  all = Loop(n, "") <body = b (int64 k, bool c) =>
             (bool d, int64[4] o) { d = Identity(c)  o = Neg(i) }>  y = Neg(all)""",
    ],
)
def test_a_nan_that_is_cast_to_an_integer_and_used_is_a_finding(use):
    (finding,) = diagnose(f"[bad] a = Sqrt(x)  [cast] i = Cast<to = 7>(a)  {use}").findings
    assert names(finding) == ["bad"]
    assert 'Cast "cast" turns it into an integer' in finding.message


@pytest.mark.parametrize("between", ["Identity(i)", "Neg(i)", "ReduceMin(i)"])
def test_an_index_that_a_nan_was_cast_to_fails_as_part_of_that_finding(between):
    # Some processors cast NaN to 0, so the index is put out of range there too.
    (finding,) = diagnose(f"""[bad] a = Sqrt(x)  i = Cast<to = 7>(a)  j = {between}
        nan = IsNaN(a)  k = Cast<to = 7>(nan)  far = Constant<value_int = 99>()
        l = Mul(k, far)  m = Add(j, l)  [pick] y = Gather(mask, m)""").findings
    assert names(finding) == ["bad"]
    assert 'Gather "pick" then fails: the index' in finding.message


def test_a_wrong_shape_does_not_follow_from_a_nan_in_the_data():
    report = diagnose("a = Sqrt(x)  s = Constant<value_ints = [3]>()  y = Reshape(a, s)")
    assert [finding.kind for finding in report.findings] == ["nonfinite", "error"]


def test_a_broken_weight_is_the_models_fault_though_onnxruntime_swallows_it():
    model = parse("""m (float[2,1,1] x) => (y)
        <float[1,4,1] w = {1, nan, 1, 1}, float[1,4,1] r = {1, 1, 1, 1}> {
          [bad] y = LSTM<hidden_size = 1>(x, w, r) }""")
    (finding,) = onnxdbg.diagnose(model).findings
    assert (finding.kind, finding.suspect) == ("nonfinite", "model")
    assert 'the weight "w"' in finding.message


def test_the_path_through_a_scan_starts_at_the_origin():
    (finding,) = diagnose("""[bad] a = Sqrt(x)
        y = Scan(zero, a) <num_scan_inputs = 1,
            body = b (float s, float v) => (float o) { [in] o = Add(s, v) }>
        """).findings
    assert ": bad -> in" in finding.message


def test_the_cpu_hiding_a_float16_overflow_is_said():
    report = onnxdbg.diagnose(*case("fp16_square_overflow"))
    assert "CPU kernels can hide this" in report.findings[0].message
    assert any("Running node by node changes" in note for note in report.notes)


def test_compare_agrees_on_a_nan_and_points_to_diagnose():
    report = onnxdbg.compare(*case("softmax_masked_row"))
    assert report.ok
    assert "diagnose" in report.notes[0]


def test_every_origin_among_many_is_counted_once():
    nodes = " ".join(f"a{n} = Sqrt(x)  s{n + 1} = Add(s{n}, a{n})" for n in range(300))
    model = parse(f"m (float[2] x, float[2] s0) => (float[2] s300) {{ {nodes} }}")
    report = onnxdbg.diagnose(model, [floats(1, -1), floats(0, 0)])

    assert [finding.value for finding in report.findings] == [f"a{n}" for n in range(300)]
    assert "#2 -> #3 -> #5 -> (295 more) -> #597 -> #599" in report.findings[1].message
