import json

import numpy as np
import pytest
from onnx.reference.op_run import OpRun

import onnxdbg
from onnxdbg import OnnxDbgError, Tolerance
from tests.support import case, floats, names, normal, parse
from tests.two_models.models import with_weights


def with_operator(name, function):
    cls = type(name, (OpRun,), {"_run": lambda self, *inputs, **_: (function(*inputs),)})
    return onnxdbg.runtime("reference", new_ops=[cls])


CHAIN = parse("""m (float[4,8] x) => (float[4,8] y) {
    [before] a = Neg(x)  [wrong] b = Tanh(a)  [after] c = Exp(b)  [last] y = Add(c, b) }""")
SKEWED = with_operator("Tanh", lambda x: np.tanh(x) * np.float32(1.001))


def test_only_the_wrong_node_differs_though_its_error_spreads():
    report = onnxdbg.compare(CHAIN, [normal(4, 8)], runtime=SKEWED)
    table = report.to_pandas().set_index("value")

    assert [names(finding) for finding in report.findings] == [["wrong"]]
    assert table["verdict"].tolist() == ["agree", "differ", "agree", "agree"]
    assert table.loc["b", "error"] == pytest.approx(1e-3, rel=0.01)
    assert table.loc["b", "sqnr"] == pytest.approx(60, abs=0.1)
    assert table.loc["b", "cosine"] == pytest.approx(1)
    assert table.loc["y", "error"] < 1e-6 < 5e-4 < table.loc["y", "accumulated_error"]
    assert table.loc["b", ["shape", "against_dtype"]].tolist() == [(4, 8), "float32"]


def test_the_report_as_json_text_and_html():
    report = onnxdbg.compare(*case("maxpool_valid_ceil"))
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))

    assert data == {
        "format": 1,
        "ok": False,
        "counts": {"agree": 8, "differ": 1, "unchecked": 0},
        "findings": [
            {
                "kind": "mismatch",
                "message": report.findings[0].message,
                "suspect": None,
                "optimizer": None,
                "value": "t4",
                "turn": None,
                "remedy": None,
                "keep_in_float": [],
                "effect": None,
                "source": None,
                "nodes": [{"name": "n4", "op_type": "MaxPool", "address": "#4", "source": None}],
            }
        ],
        "providers": {"CPUExecutionProvider": 9},
        "notes": [],
    }
    assert "float32[1, 1, 2, 2] in reference and float32[1, 1, 3, 3] in onnxruntime" in str(report)
    assert "MaxPool &quot;n4&quot;" in report._repr_html_()
    with pytest.raises(AssertionError, match='MaxPool "n4"'):
        report.raise_if_failed()


def test_names_stay_text_in_html_and_in_a_terminal():
    model = parse("m (float[4] x) => (float[4] y) { y = Tanh(x) }")
    model.graph.name = model.graph.node[0].name = "<script>\x1b[2J{0}%s"
    report = onnxdbg.compare(model, runtime=SKEWED)

    assert "<script>" not in report._repr_html_()
    assert "\x1b" not in str(report)
    assert report.to_dict()["findings"][0]["nodes"][0]["name"] == model.graph.name


@pytest.mark.parametrize(
    ("tolerance", "ok"),
    [
        (Tolerance(rtol=1e-2), True),
        (Tolerance(atol=1e-2), True),
        (Tolerance(rtol=1e-4, atol=0), False),
    ],
)
def test_a_tolerance_can_be_chosen(tolerance, ok):
    assert onnxdbg.compare(CHAIN, runtime=SKEWED, tolerance=tolerance).ok == ok


def test_a_tolerance_holds_for_the_whole_model_too():
    model = with_weights(
        """m (float[1,8,16,16] x) => (float[1,8,16,16] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, w)  y = BatchNormalization(c, s, b, b, s) }""",
        w=normal(8, 8, 3, 3),
        s=np.abs(normal(8, seed=1)) + 0.1,
        b=normal(8, seed=2),
    )
    plain = {"runtime": onnxdbg.runtime("onnxruntime", optimization="none")}
    assert onnxdbg.compare(model, **plain).ok
    exact = onnxdbg.compare(model, **plain, tolerance=Tolerance(rtol=0, atol=0))
    assert [finding.kind for finding in exact.findings] == ["optimizer"]


@pytest.mark.parametrize(
    "float16", ["h = Cast<to = 10>(x)  z = Cast<to = 1>(h)", "z = Identity(x)"], ids=["on", "off"]
)
def test_one_float16_value_does_not_excuse_the_whole_model(float16):
    model = parse(f"""m (float[64] x) => (float[64] y)
        <float coarse = {{0.05}}, float fine = {{0.03}}, uint8 zero = {{128}}> {{ {float16}
        a = QuantizeLinear(z, coarse, zero)  b = DequantizeLinear(a, coarse, zero)
        c = QuantizeLinear(b, fine, zero)  d = DequantizeLinear(c, fine, zero)  y = Sin(d) }}""")
    (finding,) = onnxdbg.compare(model, [normal(64)]).findings
    assert finding.optimizer == "DoubleQDQPairsRemover"
    assert [node.op_type for node in finding.nodes[:2]] == ["QuantizeLinear", "DequantizeLinear"]


def test_a_bad_tolerance_is_refused():
    with pytest.raises(OnnxDbgError, match="rtol"):
        Tolerance(rtol=-1)
    with pytest.raises(OnnxDbgError, match="Tolerance"):
        onnxdbg.compare(CHAIN, tolerance=1e-3)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: np.tanh(x).astype(np.float64),
        lambda x: np.tanh(x)[None],
        lambda x: np.where(x > 1, np.float32(np.nan), np.tanh(x)),
        lambda x: np.where(x > 1, np.float32(np.inf), np.tanh(x)),
    ],
)
def test_types_shapes_and_the_places_of_nan_and_inf_must_match(wrong):
    model = parse("m (float[64] x) => (float[64] y) { y = Tanh(x) }")
    report = onnxdbg.diagnose(model, [normal(64)], runtime=with_operator("Tanh", wrong))
    assert [finding.kind for finding in report.findings] == ["mismatch"]


def test_a_huge_mask_does_not_hide_an_error_beside_it():
    model = parse("m (float[4,2] x) => (float[4,1] y) { y = ReduceSum<axes = [1]>(x) }", 11)
    x = floats(-3e38, 0, 1, 1, 2, 2, 3, 3).reshape(4, 2)
    wrong = with_operator("ReduceSum", lambda x: x.sum(1, keepdims=True) + np.float32(0.01))
    assert not onnxdbg.compare(model, [x], runtime=wrong).ok


def centred(*shape):
    x = normal(*shape) * 100
    return x - x.mean(-1, keepdims=True)


@pytest.mark.parametrize(
    ("node", "x"),
    [
        ("y = ReduceMean<axes = [1]>(x)", centred(8, 4096)),
        ("y = Sigmoid(x)", normal(8, 64) - 20),
        ("y = Tanh(x)", normal(8, 64) * 1e-20),
        ("y = Sin(x)", normal(8, 64) * 1e4),
        ("y = Exp(x)", normal(8, 64) - 95),
        ("y = Softplus(x)", normal(8, 64) - 30),
        ("y = Softmax(x)", normal(8, 64) * 50),
        ("y = Log(x)", 1 + np.abs(normal(8, 64)) * 1e-6),
        ("k = Constant<value_ints = [9]>()  y, i = TopK<sorted = 0>(x, k)", normal(8, 64)),
        ("t = Transpose(x)  y = MatMul(x, t)", normal(8, 4096) * 1e15),
    ],
)
def test_rounding_is_no_finding(node, x):
    report = onnxdbg.compare(parse(f"m (float[?,?] x) => (float[?,?] y) {{ {node} }}", 17), [x])
    assert report.ok, report


@pytest.mark.parametrize(
    ("node", "x"),
    [
        (
            "s = Constant<value_int = 160>()  n = Constant<value_int = 400>()"
            '  y = STFT(x, s, "", n)',
            normal(1, 4000, 1),
        ),
        ("y = DFT(x)", normal(1, 3000, 1)),
        (
            "k = Constant<value_floats = [1.0]>()  y = InstanceNormalization(x, k, k)",
            5 + np.abs(normal(1, 1, 1000000)),
        ),
    ],
)
def test_rounding_that_grows_with_size_is_no_finding(node, x):
    report = onnxdbg.compare(parse(f"m (float[?,?,?] x) => (y) {{ {node} }}", 17), [x])
    assert report.ok, report


@pytest.mark.parametrize("window", ["Hann", "Hamming", "Blackman"])
def test_the_ends_of_a_window_are_no_finding(window):
    assert onnxdbg.compare(
        parse(f"m (int64 n) => (float[?] y) {{ y = {window}Window(n) }}"), [400]
    ).ok


@pytest.mark.parametrize("shape", [(2, 70000), (4000, 2)])
def test_a_long_float16_softmax_neither_stalls_nor_overflows(shape):
    axis = int(np.argmax(shape))
    model = parse(f"m (float16[?,?] x) => (float16[?,?] y) {{ y = Softmax<axis = {axis}>(x) }}")
    y = onnxdbg.record(model, [np.zeros(shape, np.float16)]).outputs["y"]
    assert (y == np.float16(1 / max(shape))).all()


def test_a_node_after_one_that_raises_is_still_checked():
    def broken(x):
        raise ValueError("no luck")

    report = onnxdbg.compare(CHAIN, runtime=with_operator("Tanh", broken))

    assert report.to_dict()["counts"] == {"agree": 3, "differ": 1, "unchecked": 0}
    assert 'Tanh "wrong" fails in reference: ValueError: no luck' in report.findings[0].message


def test_an_optional_output_that_nothing_reads_may_differ():
    model = parse("m (float[4] x) => (float[4] y) { y, mask = Dropout(x) }", 10)
    assert onnxdbg.compare(model).ok


def test_a_random_node_is_unchecked_and_its_readers_are_checked():
    model = parse("m (float[9] x) => (float[9] y) { r = RandomNormalLike(x)  y = Add(x, r) }")
    report = onnxdbg.compare(model)

    assert report.ok
    assert report.to_pandas()["verdict"].tolist() == ["unchecked", "agree"]
    assert any("random" in note for note in report.notes)


@pytest.mark.parametrize("runtime", ["reference", "onnxruntime"])
def test_a_runtime_against_itself_checks_nothing_and_is_not_ok(runtime):
    report = onnxdbg.compare(CHAIN, runtime=runtime, against=runtime)
    assert (report.ok, report.findings) == (False, [])
    assert report.to_dict()["counts"] == {"agree": 0, "differ": 0, "unchecked": 4}


def test_a_fault_in_a_loop_is_one_finding_at_its_first_iteration():
    model = parse("""
        m (int64 n, float[2] x) => (float[2] y) {
          y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            d = Identity(c)  u = Add(s, s)  [inner] t = Abs(u)
          }>
        }""")
    clipped = with_operator("Abs", lambda x: np.minimum(np.abs(x), np.float32(5)))
    report = onnxdbg.compare(model, {"n": 5, "x": [1, 1]}, runtime=clipped)

    (finding,) = report.findings
    assert finding.nodes[0].address == "#0/body[2]/#2"
    assert "2 later executions" in finding.message


def test_rounding_that_adds_up_in_a_chaotic_loop_is_no_finding():
    model = parse("""
        m (int64 n, float[16] x) => (float[16] y) <float k = {3.5}> {
          y = Loop(n, "", x) <body = b (int64 i, bool c, float[16] s) => (bool d, float[16] t) {
            d = Identity(c)  u = Sin(s)  t = Mul(u, k)
          }>
        }""")
    report = onnxdbg.compare(model, {"n": 60, "x": normal(16)})

    assert report.ok, report
    assert report.to_pandas()["accumulated_error"].iloc[-1] > 0.01


def test_control_flow_itself_is_compared():
    # onnxruntime obeys a body's condition that the specification says to ignore.
    model = parse("""
        m (int64 n, float x) => (float y) <bool no = {0}> {
          [loop] y = Loop(n, "", x) <body = b (int64 i, bool c, float s) => (bool d, float t) {
            d = Identity(no)  t = Add(s, s)
          }>
        }""")
    (finding,) = onnxdbg.compare(model, {"n": 3, "x": 1}).findings
    assert (finding.kind, names(finding)) == ("mismatch", ["loop"])


def test_comparing_leaves_the_session_where_it_was():
    with onnxdbg.debug(*case("maxpool_valid_ceil")) as session:
        stop = session.step()
        assert names(session.compare().findings[0]) == ["n4"]
        assert (session.stop, len(session.trace)) == (stop, 1)


def test_the_suspect_is_named_with_its_evidence():
    model = parse("m (float[8] x) => (float[8] y) { y = Softsign(x) }")
    (finding,) = onnxdbg.diagnose(model, runtime=with_operator("Softsign", np.tanh)).findings

    assert finding.suspect == "reference"
    assert "function body agrees with onnxruntime" in finding.message


def test_a_float64_rerun_convicts_a_kernel_that_loses_precision():
    def naive_log_softmax(x):
        return np.log(np.exp(x) / np.exp(x).sum())

    model = parse("m (float[2] x) => (float[2] y) { y = LogSoftmax(x) }")
    runtime = with_operator("LogSoftmax", naive_log_softmax)
    (finding,) = onnxdbg.diagnose(model, [floats(100, 99)], runtime=runtime).findings
    assert "reference in float64 agrees with onnxruntime" in finding.message


@pytest.mark.needs("openvino")
def test_a_third_runtime_can_convict_onnxruntime_but_not_clear_it():
    (refused,) = onnxdbg.diagnose(*case("conv_same_dilated")).findings
    (shared,) = onnxdbg.diagnose(*case("maxpool_valid_ceil")).findings

    assert refused.suspect == "onnxruntime"
    assert "OpenVINO agrees with reference" in refused.message
    assert "OpenVINO" not in shared.message


def test_a_shape_that_the_specification_fixes_is_evidence():
    class Flat(OpRun):
        op_domain = ""

        def _run(self, x):
            return (-x.ravel(),)

    flat = onnxdbg.runtime("reference", new_ops=[type("Neg", (Flat,), {})])
    model = parse("m (float[2, 3] x) => (y) { y = Neg(x) }")
    (ours,) = onnxdbg.diagnose(model, runtime=flat).findings
    (theirs,) = onnxdbg.diagnose(*case("maxpool_valid_ceil")).findings

    assert (ours.suspect, theirs.suspect) == ("reference", "onnxruntime")
    assert "shape inference agrees with onnxruntime" in ours.message
    assert "formula for the output's size agrees with reference" in theirs.message
