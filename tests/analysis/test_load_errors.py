"""Models that onnxruntime refuses, and the ways out."""

import subprocess

import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg._runtimes import ort_runner
from tests.support import case, floats, names, needs_newer, normal, parse, run_repaired

RUN = """import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
numpy.save(sys.argv[3], session.run(None, dict(numpy.load(sys.argv[2])))[0])"""


@pytest.fixture
def older(older_python):
    return onnxdbg.runtime("onnxruntime", python=older_python)


@pytest.fixture
def run_in_older(older_python, tmp_path):
    def run(repair):
        paths = [tmp_path / name for name in ("model.onnx", "inputs.npz", "y.npy")]
        repair.save(paths[0])
        np.savez(paths[1], **repair.inputs)
        subprocess.run([older_python, "-c", RUN, *paths], check=True)
        return np.load(paths[2])

    return run


@pytest.mark.parametrize(
    ("name", "nodes", "said"),
    [
        ("ir_version_11", [], ["Set ir_version to 10.", "Upgrading onnxruntime"]),
        ("convinteger_int8_weights", ["n1_quant"], ['int8 of "c0_quantized"', "QUInt8", "uint8"]),
    ],
)
def test_what_an_older_onnxruntime_refuses_is_repaired(name, nodes, said, older, run_in_older):
    report = onnxdbg.diagnose(*case(name), against=older)
    (finding,), repair = report.findings, report.repair()

    assert (finding.kind, names(finding)) == ("error", nodes)
    assert [words for words in said if words not in str(finding)] == [], finding
    assert (repair.changes, repair.report.ok) == ([finding.remedy], True)
    expected = onnxdbg.record(*case(name)).outputs["y"]
    np.testing.assert_allclose(run_in_older(repair), expected, rtol=1e-5)


def test_int8_without_zero_points_is_moved_to_uint8_too(older, run_in_older):
    model = parse("""m (uint8[1,1,3] x) => (int32[1,1,4] y) <int8[1,1,2] w = {-128, 127}> {
        y = ConvInteger<pads = [1, 1]>(x, w) }""")
    repair = onnxdbg.diagnose(model, [[[[1, 2, 255]]]], against=older).repair()
    assert run_in_older(repair).ravel().tolist() == [127, 126, 32129, -32640]


def test_an_operator_of_a_newer_opset_is_written_out(older, run_in_older):
    text = "m (float[2,4] x, float[4] g) => (float[2,4] y) { [norm] y = RMSNormalization(x, g) }"
    model, x, g = parse(text, 23), normal(2, 4), normal(4, seed=1)
    model.ir_version = 11
    report = onnxdbg.diagnose(model, [x, g], against=older)
    (finding,), repair = report.findings, report.repair()

    assert finding.remedy.startswith("Set ir_version to 10 and the opset to 22, and write RMSNorm")
    expected = g * x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(run_in_older(repair), expected, rtol=1e-5)


@needs_newer("onnx", "1.19", "cannot run this node")
def test_an_operator_that_cannot_be_written_out_gets_no_remedy(older):
    model = parse(
        """m (float[1,3,1] past, float[1,1,1] new) => (float[1,3,1] y) {
          y = TensorScatter(past, new) }""",
        24,
    )
    (finding,) = onnxdbg.diagnose(model, against=older).findings
    assert finding.remedy is None
    assert "With a lower version the model fails" in finding.message


@pytest.mark.parametrize("opset", [6, onnx.defs.onnx_opset_version() + 3], ids=["old", "new"])
def test_an_opset_that_is_not_loaded_is_one_finding_and_is_changed(opset, tmp_path):
    model = parse("m (float[2] x) => (float[2] y) { a = Add(x, x)  y = Mul(a, x) }", opset)
    report = onnxdbg.diagnose(model, [floats(1, 2)])
    (finding,) = report.findings

    assert f"{opset}" in finding.message
    assert "kernel" not in finding.message
    assert run_repaired(report.repair())["y"].tolist() == [2, 8]
    assert finding.reproduce(tmp_path / "bug").is_dir()


@pytest.mark.parametrize(
    ("text", "inputs", "said", "result"),
    [
        (
            """(double[1,1,2] x) => (double[1,1,1] y) <double[1,1,1] w = {2}> {
              a = Conv(x, w)  y = Conv(a, x) }""",
            [[[[1, 2]]]],
            ['The float64 of "x"', "1 more node like it in float32", "precision of float32"],
            [[[10]]],
        ),
        (
            "(bool[2] c, bool[2] a) => (bool[2] y) { b = Not(a)  y = Where(c, a, b) }",
            [[True, False], [True, True]],
            ['The bool of "a"', "with a Cast from bool and back"],
            [True, False],
        ),
        (
            "(int16[2] x) => (int16[2] y) { y = Relu(x) }",
            [[-1, 30000]],
            ['The int16 of "x"', "in int32"],
            [0, 30000],
        ),
    ],
)
def test_the_type_without_a_kernel_is_named_with_those_that_have_one(text, inputs, said, result):
    report = onnxdbg.diagnose(parse(f"m {text}"), inputs)
    (finding,), repair = report.findings, report.repair()

    assert [words for words in said if words not in str(finding)] == [], finding
    assert len(repair.changes) == 1
    assert run_repaired(repair)["y"].tolist() == result


def test_a_coarser_type_is_no_remedy_where_it_loses_the_numbers():
    model = parse("""m (double[1,1,1] x) => (double[1,1,1] y) <double[1,1,1] w = {1e300}> {
        y = Conv(x, w) }""")
    (finding,) = onnxdbg.diagnose(model).findings
    assert finding.remedy is None
    assert "With float32" in finding.message


def test_a_call_into_pytorch_is_said_to_be_that():
    model = parse('m (float[3] x) => (float[3] y) { y = ATen<operator = "erfinv">(x) }')
    (finding,) = onnxdbg.diagnose(model).findings
    assert "a call into PyTorch" in finding.message
    assert finding.remedy is None


def test_an_onnxruntime_below_the_supported_version_is_said_to_be_that(monkeypatch):
    text = "m (float x) => (float y) { y = Abs(x) }"
    monkeypatch.setattr(ort_runner, "_OLDEST_SUPPORTED", (99, 0))
    report = onnxdbg.diagnose(parse(text))
    assert report.ok
    assert "is too old: onnxdbg needs 99.0 or later" in report.notes[-1]

    monkeypatch.setattr(ort_runner, "_OLDEST_USABLE", (99, 0))
    with pytest.raises(onnxdbg.OnnxDbgError, match=r"onnxruntime 1\.\d+.* is too old"):
        onnxdbg.diagnose(parse(text, onnx.defs.onnx_opset_version() + 3))
