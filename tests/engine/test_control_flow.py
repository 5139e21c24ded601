"""Each model's right answer is worked out by hand or in numpy, and onnxruntime must agree too."""

import numpy as np
import onnx
import pytest

import onnxdbg
from tests.support import floats, needs_newer, normal, parse


def outputs(model, inputs, *, compare=True):
    trace = onnxdbg.record(model, inputs)
    assert trace.error is None
    if compare:
        report = onnxdbg.compare(model, inputs)
        assert report.ok, report
        assert report.to_dict()["counts"]["unchecked"] == 0, report
    return list(trace.outputs.values())


def doubling_loop(header):
    return parse(f"""
        m (int64 n, bool go, float[2,2] x) => (float[2,2] y, float[?,2,2] all)
          <float limit = {{7}}> {{
          y, all = Loop({header}, x) <body = b (int64 i, bool c, float[2,2] s) => (
              bool more, float[2,2] t, float[2,2] kept) {{
            t = Add(s, s)
            kept = Identity(t)
            top = ReduceMax<keepdims = 0>(t)
            more = Less(top, limit)
          }}>
        }}""")


@pytest.mark.parametrize(
    ("header", "n", "go", "trips"),
    [
        ("n, go", 9, True, 3),
        ("n, go", 2, True, 2),
        ("n, go", 0, True, 0),
        ("n, go", 5, False, 0),
        ('"", go', 0, True, 3),
        ('n, ""', 2, False, 2),
    ],
)
def test_a_loop_stacks_one_scan_output_for_each_trip(header, n, go, trips):
    x = np.ones((2, 2), np.float32)
    y, stacked = outputs(doubling_loop(header), {"n": n, "go": go, "x": x})

    np.testing.assert_array_equal(y, x * 2**trips)
    assert stacked.shape == (trips, 2, 2)
    assert stacked[:, 0, 0].tolist() == [2, 4, 8][:trips]


def test_a_counted_loop_ignores_its_bodys_condition_as_the_specification_says():
    inputs = {"n": 5, "go": True, "x": np.ones((2, 2))}
    assert len(outputs(doubling_loop('n, ""'), inputs, compare=False)[1]) == 5


def test_an_empty_scan_output_takes_its_type_from_inference():
    model = parse("""
        m (int64 n, int32[3] x) => (int32[?,3] all) {
          all = Loop(n, "") <body = b (int64 i, bool c) => (bool d, twice) {
            d = Identity(c)
            twice = Add(x, x)
          }>
        }""")
    (stacked,) = outputs(model, {"n": 0, "x": [1, 2, 3]})
    assert (stacked.shape, stacked.dtype) == ((0, 3), np.int32)


def test_a_bodys_own_input_and_initializer_shadow_outer_names():
    model = parse("""
        m (float s, int64 n) => (float y) <float k = {100}, float start = {1}> {
          y = Loop(n, "", start) <body = b (int64 i, bool c, float s) => (bool d, float t)
            <float k = {3}> {
            d = Identity(c)
            [mul] t = Mul(s, k)
          }>
        }""")
    assert outputs(model, {"s": 50, "n": 2}, compare=False) == [9]
    session = onnxdbg.debug(model, {"s": 50, "n": 2})
    session.goto("mul")
    assert (session["s"], session["k"], session.stack[0].values["s"]) == (1, 3, 50)
    assert not session.stack[1].captured


SUM_BODY = """body = b (float[?] s, float[?] e) => (float[?] t, float[?] u) {
    t = Add(s, e)  u = Identity(t) }"""


@pytest.mark.parametrize("in_axis", [0, 1, -1])
@pytest.mark.parametrize(("backward", "out_axis", "prepend"), [(0, 1, 0), (1, 0, 0), (1, -1, 1)])
def test_scan_takes_every_axis_and_direction(in_axis, backward, out_axis, prepend):
    model = parse(f"""
        m (float[?] start, float[?,?] x) => (float[?] last, float[?,?] sums) {{
          last, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [{in_axis}],
            scan_input_directions = [{backward}], scan_output_axes = [{out_axis}],
            scan_output_directions = [{prepend}], {SUM_BODY}>
        }}""")
    x = normal(3, 4)
    rows = np.moveaxis(x, in_axis, 0)[:: -1 if backward else 1]
    expected = np.moveaxis(np.cumsum(rows, 0)[:: -1 if prepend else 1], 0, out_axis)

    _, sums = outputs(model, {"start": np.zeros(rows.shape[1]), "x": x})
    np.testing.assert_allclose(sums, expected, atol=1e-6)


def test_scan_at_opset_8_has_a_batch_axis_and_lengths():
    model = parse(
        f"""m (int64[2] lengths, float[2,1] start, float[2,3,1] x)
          => (float[2,1] last, float[2,3,1] sums) {{
          last, sums = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1], {SUM_BODY}>
        }}""",
        opset=8,
    )
    x = floats(1, 2, 3, 10, 20, 30).reshape(2, 3, 1)
    last, sums = outputs(model, {"lengths": [3, 2], "start": np.zeros((2, 1)), "x": x})

    assert last.ravel().tolist() == [6, 30]
    assert sums.ravel().tolist() == [3, 5, 6, 20, 30, 0]


def test_sequence_map_captures_an_outer_value():
    model = parse("""
        m (seq(float[?]) xs, float shift, float scale) => (seq(float[?]) ys) {
          ys = SequenceMap(xs, shift) <body = b (float[?] x, float s) => (float[?] y) {
            moved = Add(x, s)
            y = Mul(moved, scale)
          }>
        }""")
    (ys,) = outputs(model, {"xs": [floats(1), floats(2, 3)], "shift": 1, "scale": 10})
    assert [y.tolist() for y in ys] == [[20], [30, 40]]


def test_a_loop_carries_a_sequence_that_starts_empty():
    model = parse("""
        m (int64 n) => (int64[?] y) {
          empty = SequenceEmpty<dtype = 7>()
          full = Loop(n, "", empty) <body = b (int64 i, bool c, seq(int64) s)
              => (bool d, seq(int64) t) {
            d = Identity(c)
            t = SequenceInsert(s, i)
          }>
          y = ConcatFromSequence<axis = 0, new_axis = 1>(full)
        }""")
    assert outputs(model, {"n": 3})[0].tolist() == [0, 1, 2]


FUNCTIONS = """
    m (float[2] x) => (float[2] y) {{ y = {call} }}

    <domain: "local", opset_import: ["" : 21, "local" : 1]>
    Outer <slope> (v) => (w) {{ w = local.Leaky<a: float = @slope>(v) }}

    <domain: "local", opset_import: ["" : 21]>
    Leaky <a: float = 0.5> (v) => (w) {{ w = LeakyRelu<alpha: float = @a>(v) }}

    <domain: "local", opset_import: ["" : 21]>
    Plain <a> (v) => (w) {{ w = LeakyRelu<alpha: float = @a>(v) }}

    <domain: "local", opset_import: ["" : 21]>
    Bound (v, low, high) => (w) {{ w = Clip(v, low, high) }}
"""


@pytest.mark.parametrize(
    ("call", "first"),
    [
        ("local.Leaky<a = 0.25>(x)", -25),
        ("local.Leaky(x)", -50),
        ("local.Plain(x)", -1),
        ("local.Outer<slope = 0.1>(x)", -10),
        ("local.Bound(x)", -100),
    ],
)
def test_function_attributes_and_inputs_may_be_linked_defaulted_or_omitted(call, first):
    (y,) = outputs(parse(FUNCTIONS.format(call=call), local=1), {"x": floats(-100, 1)})
    np.testing.assert_allclose(y, [first, 1], rtol=1e-6)


@needs_newer("onnxruntime", "1.22", "confuses overloads, which is a true finding")
def test_overloads_are_told_apart():
    model = parse(
        """
        m (float x) => (float a, float b) { a = local.F:neg(x)  b = local.F:abs(x) }
        <domain: "local", overload: "neg", opset_import: ["" : 21]>
        F (v) => (w) { w = Neg(v) }
        <domain: "local", overload: "abs", opset_import: ["" : 21]>
        F (v) => (w) { w = Abs(v) }""",
        local=1,
    )
    assert outputs(model, {"x": 2}) == [-2, 2]


def test_a_scan_in_a_function_takes_linked_attributes():
    model = parse(
        f"""
        m (float[1] start, float[3,1] x) => (float[3,1] y) {{ y = local.Sums<way = [1]>(start, x) }}
        <domain: "local", opset_import: ["" : 21]>
        Sums <way> (first, all) => (sums) {{
          last, sums = Scan(first, all) <num_scan_inputs = 1,
            scan_input_directions: ints = @way, {SUM_BODY}>
        }}""",
        local=1,
    )
    (y,) = outputs(model, {"start": [0], "x": [[1], [2], [3]]})
    assert y.ravel().tolist() == [3, 5, 6]


def test_a_branch_that_is_not_taken_is_never_built():
    model = parse("""
        m (bool c, float x) => (float y) {
          y = If(c) <then_branch = t () => (float a) { a = Neg(x) },
                     else_branch = e () => (float b) { b = nowhere.Unknown(missing) }>
        }""")
    assert outputs(model, {"c": True, "x": 1}, compare=False) == [-1]
    assert onnxdbg.record(model, {"c": False, "x": 1}).error.node.address == "#0/else_branch/#0"


def test_endless_recursion_is_an_error():
    model = parse(
        """m (float x) => (float y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        F (v) => (w) { w = local.F(v) }""",
        local=1,
    )
    assert "as in endless recursion" in str(onnxdbg.record(model).error)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[bad] y = Abs(b)  [late] b = Neg(a)", 'Neg "late" makes only later'),
        ("[bad] a = Abs(x)  y = Neg(a)", 'Neg "ok" has already written'),
        ("[bad] y = Add(a, xx)", 'no node, input or weight provides. Did you mean "x"'),
        ("[bad] y = nowhere.Unknown(a)", "no nowhere.Unknown"),
        ("[bad] y = Concat(a, a)", "axis"),
        ("[bad] y = If(a) <then_branch = t () => (float[2] z) { z = Neg(x) }>", "one element"),
    ],
)
def test_a_model_that_the_checker_rejects_runs_up_to_its_fault(nodes, message):
    model = parse(f"m (float[2] x) => (float[2] y) {{ [ok] a = Neg(x)  {nodes} }}")
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(model)

    with onnxdbg.debug(model, {"x": floats(1, 2)}) as session:
        stop = session.resume()
        assert (stop.reason, stop.node.name) == ("error", "bad")
        assert message in str(stop.error)
        assert session["a"].tolist() == [-1, -2]
        report = session.diagnose()
    if "late" in nodes:
        # onnxruntime sorts the nodes and runs them, so the comparison does too.
        assert (report.ok, report.to_pandas()["address"].tolist()) == (True, ["#0", "#2", "#1"])
        assert "not sorted" in report.notes[0]
    else:
        assert report.findings[0].nodes[0].name == "bad"


def test_a_cycle_is_an_error():
    model = parse("m (float x) => (float y) { a = Add(x, y)  y = Neg(a) }")
    assert "only later" in onnxdbg.diagnose(model).findings[0].message


def test_an_output_that_nothing_makes_is_an_error():
    report = onnxdbg.diagnose(parse("m (float x) => (float y) { a = Neg(x) }"))
    assert 'has the output "y"' in report.findings[0].message


def test_nodes_with_one_name_keep_their_own_addresses():
    model = parse("m (float x) => (float y) { [same] a = Neg(x)  [same] y = Abs(a) }")
    assert [step.node.address for step in onnxdbg.record(model)] == ["#0", "#1"]
