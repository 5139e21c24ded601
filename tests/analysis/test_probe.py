"""Faults that both runtimes share, which only other sizes or a row alone can show."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import onnxdbg
from tests.support import case, names, normal, parse, run_repaired


def probe(text, *shapes, opset=18, **options):
    model = parse(f"m {text}", opset, local=1)
    inputs = [normal(*s, seed=n) if isinstance(s, tuple) else s for n, s in enumerate(shapes)]
    assert onnxdbg.diagnose(model, inputs, **options).ok
    return onnxdbg.diagnose(model, inputs, probe=True, **options)


def only_finding(report):
    assert [(f.kind, f.suspect) for f in report.findings] == [("inconsistent", "model")], report
    return report.findings[0]


def notes(report):
    assert report.ok, report
    return "\n".join(report.notes)


def weight(name, *shape):
    numbers = ", ".join(f"{x:.2f}" for x in normal(*shape, seed=7).ravel())
    return f"float{list(shape)} {name} = {{{numbers}}}"


BAKED = """(float[B,S,4] x) => (float[B,S,4] y) <int64[4] heads = {0, 7, 2, 2}> {
    a = Tanh(x)  [split] b = Reshape(a, heads)  c = Softmax(b)  s = Shape(x)  y = Reshape(c, s) }"""


def test_a_length_fixed_at_export_is_found_with_the_inputs_on_which_it_fails():
    finding = only_finding(probe(BAKED, (2, 7, 4)))

    assert names(finding)[0] == "split"
    assert "runs with S = 7, and with no other size that was tried" in finding.message
    assert finding.inputs["x"].shape == (2, 8, 4)
    assert onnxdbg.record(parse(f"m {BAKED}"), dict(finding.inputs)).error.node.name == "split"


@pytest.mark.parametrize("length", [2, 5])
def test_a_constant_of_the_exported_length_is_found_though_one_token_broadcasts(length):
    report = probe(
        f"""(float[B,S,2] x) => (float[B,?,2] y) <{weight("positions", length, 1)}> {{
          [add] y = Add(x, positions) }}""",
        (1, length, 2),
    )
    assert names(only_finding(report)) == ["add"]


def test_a_batch_and_a_length_that_one_reshape_fixes_are_both_repaired():
    repair = probe(BAKED.replace("{0, 7,", "{3, 7,"), (3, 7, 4)).repair()
    x = normal(2, 5, 4)
    powers = np.exp(np.tanh(x).reshape(2, 5, 2, 2))

    assert repair.report.ok, repair
    expected = (powers / powers.sum(-1, keepdims=True)).reshape(x.shape)
    np.testing.assert_allclose(run_repaired(repair, {"x": x})["y"], expected, rtol=1e-5)


def test_a_batch_fixed_in_a_reshape_is_named_though_a_later_node_fails():
    report = probe(
        f"""(float[N,2,2] x) => (float[N,3] y) <int64[2] flat = {{1, -1}}, {weight("w", 4, 3)}> {{
          [view] a = Reshape(x, flat)  [fc] y = MatMul(a, w) }}""",
        (1, 2, 2),
    )
    assert set(names(only_finding(report))) == {"view", "fc"}


@pytest.mark.parametrize("length", [16, 18])
def test_a_fixed_size_is_found_though_a_stride_rounds_its_neighbours_away(length):
    def probed(target):
        return probe(
            f"""(float[1,1,T] x) => (float[?,?] y) <int64[2] flat = {target}> {{
              p = MaxPool<kernel_shape = [4], strides = [4]>(x)  [view] y = Reshape(p, flat) }}""",
            (1, 1, length),
        )

    finding = only_finding(probed("{1, 4}"))
    assert names(finding) == ["view"]
    assert f"no size a whole stride away ({length - 4}, {length + 4})" in finding.message
    assert "Probed without a finding" in notes(probed("{1, -1}"))


def test_a_longer_input_that_only_passes_as_more_rows_is_pointed_out():
    report = probe(
        """(float[B,T] x) => (float[?,?] y) <int64[2] rows = {-1, 6}> { y = Reshape(x, rows) }""",
        (1, 6),
    )
    assert 'With T = 12 it gives "y" 2 rows for 1 row of input' in notes(report)


def test_one_reshape_that_fixes_two_dimensions_is_one_finding():
    report = probe(
        "(float[H,W] x) => (float[15] y) <int64[1] flat = {15}> { [view] y = Reshape(x, flat) }",
        (3, 5),
    )
    assert names(only_finding(report)) == ["view"]


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("declared", ["float[B,4]", "float[?,?]"])
def test_a_loop_that_was_unrolled_for_one_row_is_found_at_any_batch(rows, declared):
    report = probe(
        f"""(float[B,4] x) => ({declared} y) <int64 zero = {{0}}, int64[1] first = {{0}}> {{
          a = Tanh(x)  [pick] b = Gather(a, zero)  c = Softmax(b)  y = Unsqueeze(c, first) }}""",
        (rows, 4),
    )
    finding = only_finding(report)
    assert names(finding)[0] == "pick"
    assert "It reads only row 0" in finding.message


def test_a_loop_over_time_that_was_unrolled_is_found_though_longer_inputs_run():
    report = probe(
        """(float[T,2] x) => (float[2] y) <int64 i = {0}, int64 j = {1}, int64 k = {2}> {
          a = Gather(x, i)  b = Gather(x, j)  [last] c = Gather(x, k)  y = Sum(a, b, c) }""",
        (3, 2),
    )
    assert names(only_finding(report))[0] == "last"


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("end", ["y = Neg(b)", "y = Softmax<axis = 1>(b)"])
def test_a_squeeze_that_also_removes_a_batch_of_one_is_named(rows, end):
    model = parse(f"""m (float[B,3,1] x) => (float[] y) {{
        a = Relu(x)  [squeeze] b = Squeeze(a)  {end} }}""")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    report = onnxdbg.diagnose(model, [normal(rows, 3, 1)], probe=True)
    if rows == 1 and "Softmax" in end:
        assert "not probed" in report.notes[-1]
    else:
        assert names(only_finding(report))[0] == "squeeze"
        assert "It names no axes" in report.findings[0].message
        assert run_repaired(report.repair(), {"x": normal(1, 3, 1)})["y"].shape == (1, 3)


def test_a_squeeze_is_mended_with_the_output_that_the_exporter_declared_as_fixed():
    model = parse("""m (float[B,3,1] x) => (float[2,1] y) <float[3,1] w = {1, 2, 3}> {
        [squeeze] s = Squeeze(x)  y = Gemm(s, w) }""")
    report = onnxdbg.diagnose(model, [normal(2, 3, 1)], probe=True)

    assert "is invalid with B = 1, where only a lenient" in only_finding(report).message
    assert report.findings[0].remedy.endswith('the axes [2]. Declare axis 0 of "y" as B.')
    x = normal(1, 3, 1)
    y = run_repaired(report.repair(), {"x": x})["y"]
    np.testing.assert_allclose(y, x[..., 0] @ [[1], [2], [3]], rtol=1e-6)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    "mixing",
    [
        "[mix] b = Softmax<axis = 0>(a)",
        "[mix] m = ReduceMean(a, first)  b = Sub(a, m)",
        "[mix] m = ReduceMax(a)  b = Div(a, m)",
        "[mix] b = CumSum(a, zero)",
        "b = local.Centre(a)",
    ],
)
def test_the_node_that_mixes_rows_is_named(rows, mixing):
    report = probe(
        f"""(float[batch,4] x) => (float[batch,2] y)
          <int64[1] first = {{0}}, int64 zero = {{0}}, {weight("w", 4, 2)}> {{
          a = Exp(x)  {mixing}  c = MatMul(b, w)  y = Tanh(c) }}
        <domain: "local", opset_import: ["" : 18]>
        Centre (a) => (b) {{ [mix] m = ReduceMean(a)  b = Sub(a, m) }}""",
        (rows, 4),
    )
    finding = only_finding(report)
    assert names(finding)[0] == "mix"
    assert finding.effect > 1e-3
    assert len(finding.inputs["x"]) > 1


@pytest.mark.parametrize(
    "along_axis_0",
    [
        "[mix] y = RNN<hidden_size = 4>(x, w, w)",
        """q = Transpose<perm = [1, 0, 2]>(x)  k = Transpose<perm = [1, 2, 0]>(x)  s = MatMul(q, k)
           [mix] a = MatMul(s, q)  t = Transpose<perm = [1, 0, 2]>(a)  y = Unsqueeze(t, one)""",
    ],
    ids=["recurrent", "attention"],
)
def test_a_sequence_on_the_first_axis_is_a_fault_only_if_that_is_named_as_the_batch(along_axis_0):
    def probed(first):
        return probe(
            f"""(float[{first},2,4] x) => (float[{first},1,2,4] y)
              <int64[1] one = {{1}}, {weight("w", 1, 4, 4)}> {{ {along_axis_0} }}""",
            (5, 2, 4),
        )

    assert '"mix" reads s77 as a sequence' in notes(probed("s77"))
    assert names(only_finding(probed("batch")))[0] == "mix"


def test_a_reshape_in_place_of_a_transpose_mixes_rows():
    report = probe(
        """(float[B,3,2] x) => (float[B,3,2] y) <int64[3] time_first = {3, -1, 2}> {
          [view] a = Reshape(x, time_first)  b = Tanh(a)  y = Transpose<perm = [1, 0, 2]>(b) }""",
        (2, 3, 2),
    )
    assert names(only_finding(report)) == ["view"]


def test_a_batch_on_the_second_axis_is_probed_too():
    report = probe(
        "(float[T,batch,2] x) => (float[T,batch,2] y) { [mix] y = Softmax<axis = 1>(x) }",
        (5, 3, 2),
    )
    assert names(only_finding(report)) == ["mix"]


def test_a_number_declared_for_an_open_axis_is_repaired():
    report = probe("(float[B,4] x) => (float[1,4] y) { a = Neg(x)  y = Tanh(a) }", (1, 4))
    repair = report.repair()

    assert only_finding(report).remedy == 'Declare axis 0 of "y" as B.'
    assert any("Probed without a finding" in note for note in repair.report.notes)
    session = onnxruntime.InferenceSession(repair.model.SerializeToString())
    assert session.get_outputs()[0].shape == ["B", 4]


def test_an_output_that_loses_an_element_is_not_declared_away():
    report = probe(
        """(float[1,1,S] x) => (float[1,1,S] y) {
          [pool] a = MaxPool<kernel_shape = [2]>(x)  y = Neg(a) }""",
        (1, 1, 6),
    )
    finding = only_finding(report)
    assert (names(finding), finding.value, finding.remedy) == (["pool"], "y", None)
    assert "declared float32[1, 1, S] with S = 6, but is float32[1, 1, 5]" in finding.message


def test_a_stale_annotation_that_fits_the_given_size_is_found_at_another():
    model, inputs = case("stale_shape_folding")
    (stale,) = onnxdbg.diagnose(model, inputs).findings
    annotated = parse("""m (float[S] x) => (float[S] y) <float[4] a> {
        [neg] a = Neg(x)  n = Shape(a)  count = Cast<to = 1>(n)  y = Div(a, count) }""")
    assert onnxdbg.diagnose(annotated, [normal(4)]).ok
    (finding,) = onnxdbg.diagnose(annotated, [normal(4)], probe=True).findings

    assert (finding.kind, finding.suspect, names(finding)[0]) == (stale.kind, "model", "neg")
    assert finding.message.startswith("With S = 5: ")


@pytest.mark.parametrize("end", ["y = Add(b, x)", "y = Neg(b)"], ids=["fails", "crops"])
@pytest.mark.parametrize("side", [32, 96])
def test_a_model_that_needs_a_multiple_of_32_gets_a_note(end, side):
    report = probe(
        f"""(float[B,1,H,W] x) => (float[B,1,H,W] y) <float[4] up = {{1, 1, 32, 32}}> {{
          a = AveragePool<kernel_shape = [32, 32], strides = [32, 32]>(x)
          b = Resize(a, , up)  {end} }}""",
        (1, 1, side, 64),
    )
    assert "H seems to need a multiple of 32" in notes(report)
    assert "W seems to need a multiple of 32" in notes(report)


HEALTHY = {
    "a table of positions": (
        f"""(float[B,S,2] x) => (float[B,S,2] y) <{weight("table", 6, 2)}, int64[1] o = {{0}}> {{
          n = Shape<start = 1, end = 2>(x)  p = Slice(table, o, n)  y = Add(x, p) }}""",
        [(2, 6, 2)],
        "S seems to need 6 or less",
    ),
    "a wide kernel": (
        f"""(float[B,1,S] x) => (float[B,1,?] y) <{weight("w", 1, 1, 5)}> {{ y = Conv(x, w) }}""",
        [(2, 1, 5)],
        "S seems to need 5 or more",
    ),
    "open channels": (
        f"""(float[B,C,H,W] x) => (float[B,2,H,W] y)
          <{weight("mean", 1, 3, 1, 1)}, {weight("w", 2, 3, 1, 1)}> {{
          a = Sub(x, mean)  y = Conv(a, w) }}""",
        [(2, 3, 6, 6)],
        "C is dynamic, but of the sizes tried only 3 works",
    ),
    "a classifier on the flat image": (
        f"""(float[B,H,W] x) => (float[B,2] y) <{weight("w", 35, 2)}> {{
          a = Flatten(x)  [fc] y = Gemm(a, w) }}""",
        [(2, 5, 7)],
        'Gemm "fc" is made for that size',
    ),
    "two names for one length": (
        "(float[B,S] x, float[B,L] m) => (float[B,S] y) { y = Mul(x, m) }",
        [(2, 5), (2, 5)],
        "S = 4, 6; L = 4, 6",
    ),
    "a mask for the cache and the tokens": (
        """(float[B,S] x, float[B,past] k, float[B,total] m) => (float[B,total] y) {
          a = Concat<axis = 1>(k, x)  y = Mul(a, m) }""",
        [(2, 3), (2, 0), (2, 3)],
        "past = 1, 2",
    ),
    "a graph's nodes and edges": (
        """(float[N,2] x, int64[E] from) => (float[N,2] y) {
          a = Gather(x, from)  b = ReduceSum(a)  y = Add(x, b) }""",
        [(4, 2), np.array([0, 3, 3])],
        "Probed without a finding",
    ),
    "attention along the first axis": (
        "(float[seq,4] x) => (float[seq,4] y) { y = Softmax<axis = 0>(x) }",
        [(5, 4)],
        "Probed without a finding",
    ),
    "a loss": (
        "(float[B,4] x) => (float y) { y = ReduceMean<keepdims = 0>(x) }",
        [(3, 4)],
        "no output has an axis that follows B",
    ),
    "rows that are flattened and found again by offset": (
        """(float[B,3] x) => (float[B] y)
          <int64[1] flat = {-1}, int64 o = {0}, int64 three = {3}> {
          best = ArgMax<axis = 1, keepdims = 0>(x)  n = Size(x)  starts = Range(o, n, three)
          at = Add(best, starts)  all = Reshape(x, flat)  y = Gather(all, at) }""",
        [(4, 3)],
        "each row of a batch of 4 alone",
    ),
    "pairs of rows": (
        """(float[B,2] x) => (float[?,2] y) <int64[3] pairs = {-1, 2, 2}, int64[1] one = {1}> {
          a = Reshape(x, pairs)  y = ReduceSum<keepdims = 0>(a, one) }""",
        [(4, 2)],
        "B seems to need a multiple of 2",
    ),
    "one branch for the whole batch": (
        """(float[B,2] x) => (float[B,2] y) <float o = {0}> {
          s = ReduceSum<keepdims = 0>(x)  c = Greater(s, o)
          y = If(c) <then_branch = a () => (float[B,2] p) { p = Neg(x) },
                     else_branch = b () => (float[B,2] q) { q = Abs(x) }> }""",
        [np.array([[5, 5], [1, -2]], np.float32)],
        "takes one decision for the whole batch",
    ),
    "no open dimension": (
        "(float[2,2] x) => (float[2,2] y) { y = Softmax<axis = 0>(x) }",
        [(2, 2)],
        "Probed without a finding: the declared shapes of the outputs.",
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_gets_at_most_a_note(name):
    text, shapes, said = HEALTHY[name]
    report = probe(text, *shapes)
    assert said in notes(report)
    assert not report.repair().changes


@pytest.mark.parametrize(
    "sides",
    [
        {"runtime": "onnxruntime", "against": "reference"},
        {"against": {"b": np.zeros((2, 7, 2, 2))}},
    ],
    ids=["stepping onnxruntime", "a dump"],
)
def test_any_two_sides_can_be_probed(sides):
    report = probe(BAKED, np.zeros((2, 7, 4), np.float32), **sides)
    assert names(only_finding(report))[0] == "split"


def test_a_session_probes_unless_a_fork_replaced_a_value():
    with onnxdbg.debug(*case("dynamic_quant_batch_dependence")) as session:
        assert session.diagnose().ok
        assert names(only_finding(session.diagnose(probe=True))) == ["t0_QuantizeLinear"]
        session.step()
        with session.fork({"t0": 1}) as fork:
            assert "not probed" in notes(fork.diagnose(probe=True))


def test_a_finding_at_another_size_can_be_reproduced(tmp_path):
    folder = only_finding(probe(BAKED, (2, 7, 4))).reproduce(tmp_path / "bug")
    assert subprocess.run([sys.executable, folder / "reproduce.py"]).returncode == 1


def test_probe_is_a_switch():
    with pytest.raises(onnxdbg.OnnxDbgError, match="probe must be True or False"):
        onnxdbg.diagnose(parse(f"m {BAKED}"), probe="rows")
