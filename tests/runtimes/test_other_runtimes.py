import pytest

import onnxdbg
from tests.support import case, names, parse


@pytest.fixture
def openvino():
    return onnxdbg.runtime("openvino")


def short(minilm):
    path, inputs = minilm
    return path, {name: array[:, -40:] for name, array in inputs.items()}


def test_two_versions_of_onnxruntime_agree_on_minilm(minilm, older_python):
    older = onnxdbg.runtime("onnxruntime", python=older_python)
    report = onnxdbg.compare(*short(minilm), runtime="onnxruntime", against=older)
    assert (report.ok, report.to_dict()["counts"]["agree"]) == (True, 637), report


def test_an_optimiser_fault_is_found_on_either_side(older_python):
    older = onnxdbg.runtime("onnxruntime", python=older_python)
    report = onnxdbg.compare(*case("integer_div_mul_fusion"), runtime="onnxruntime", against=older)
    assert [finding.optimizer for finding in report.findings] == ["DivMulFusion"] * 2
    assert "onnxruntime 1.22" in report.findings[0].message


def test_two_levels_are_compared_as_whole_models():
    plain = onnxdbg.runtime("onnxruntime", optimization="none")
    broken = onnxdbg.compare(*case("integer_div_mul_fusion"), runtime="onnxruntime", against=plain)

    assert [finding.kind for finding in broken.findings] == ["optimizer"]
    assert onnxdbg.compare(*case("softmax_opset11"), runtime="onnxruntime", against=plain).ok


def test_a_custom_operator_library_reaches_the_worker(tmp_path):
    library = tmp_path / "ops.so"
    library.write_text("not a library")
    runtime = onnxdbg.runtime("onnxruntime", custom_op_libraries=[library])
    with pytest.raises(onnxdbg.OnnxDbgError, match=r"ops\.so"):
        onnxdbg.compare(*case("softmax_opset11"), against=runtime)


def test_openvino_agrees_on_minilm(minilm, openvino):
    report = onnxdbg.compare(*short(minilm), against=openvino)
    assert report.ok, report
    assert report.to_dict()["counts"]["agree"] >= 0.97 * 637, report


def test_a_disagreement_with_openvino_is_named_and_reproduced(openvino, tmp_path):
    (finding,) = onnxdbg.diagnose(*case("maxpool_valid_ceil"), against=openvino).findings
    assert names(finding) == ["n4"]
    assert "openvino 20" in (finding.reproduce(tmp_path) / "README.md").read_text()


def test_openvino_can_be_stepped(openvino):
    model = parse("m (float[2] x) => (float[2] y) { y = Neg(x) }")
    (step,) = onnxdbg.record(model, {"x": [1, 2]}, runtime=openvino)
    assert (step.runtime, step.outputs["y"].tolist()) == ("openvino", [-1, -2])
