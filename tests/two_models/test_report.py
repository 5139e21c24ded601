"""What goes in, what comes out, and what is refused."""

import json

import numpy as np
import onnx
import pytest

from onnxdbg import OnnxDbgError, compare_models
from tests.support import names, normal, parse
from tests.two_models import converting as convert
from tests.two_models.models import attention, convnet

HOSTILE = "<b>'\x1b[2J\n"


def net(body, inputs="float[2, 3] x", outputs="float[2, 3] y"):
    return parse(f"net ({inputs}) => ({outputs}) {{ {body} }}")


def test_the_report_has_every_form_and_text_from_the_model_stays_text(tmp_path):
    model, inputs = convnet()
    convert.node_named(model, "head").name = HOSTILE

    report = compare_models(model, convert.static(model, inputs, "QOperator"), inputs)

    assert f"nodes_to_exclude={[HOSTILE]!r}" in str(report)
    assert "\x1b" not in str(report)
    assert "<b>'" not in report._repr_html_()
    content = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert {finding["kind"] for finding in content["findings"]} == {"drift"}
    assert sum(content["counts"].values()) == len(report.to_pandas())
    report.to_html(tmp_path / "report.html")
    assert "conv1_quant" in (tmp_path / "report.html").read_text()
    with pytest.raises(AssertionError, match="drift"):
        report.raise_if_failed()


def test_the_notes_say_what_was_aligned_and_what_the_conversion_changed():
    model, _ = convnet()
    wider = convert.renamed(model)
    wider.graph.node.append(onnx.helper.make_node("Neg", [wider.graph.output[0].name], ["extra"]))

    notes = "\n".join(compare_models(model, wider, dims={"N": 1}).notes)

    parameters = 8 * 27 + 8 + 2 * 8 * 72 + 8 + 5 * 288 + 5 + 2
    multiply_adds = 144 * 8 * (27 + 2 * 72) + 5 * 288
    assert "The inputs were generated" in notes
    assert "Aligned 10 of the baseline's 10 values" in notes
    assert f"parameters {parameters:,} in both; multiply-adds {multiply_adds:,} in both" in notes
    assert "Operators: Neg 0 to 1." in notes
    assert "Unchecked, as no aligned value is made from the result: 1 node." in notes


def test_models_and_inputs_come_from_files_and_each_may_have_more(tmp_path):
    onnx.save(net("y = Relu(x) z = Neg(x)", outputs="float[2, 3] y, float[2, 3] z"), tmp_path / "a")
    onnx.save(net("y = Max(x, floor)", "float[2, 3] x, float floor"), tmp_path / "b")
    np.savez(tmp_path / "inputs.npz", x=normal(2, 3), floor=np.float32(0))
    stages = set()

    report = compare_models(
        tmp_path / "a",
        tmp_path / "b",
        tmp_path / "inputs.npz",
        progress=lambda stage, done, total: stages.add(stage),
    )

    assert report.ok
    assert 'Only the baseline has the output "z", which is not compared.' in report.notes
    assert "Running the candidate" in stages


@pytest.mark.parametrize("side", ["baseline", "candidate"])
def test_a_model_that_fails_is_a_finding(side):
    good = net("a = Relu(x) y = Neg(a)")
    bad = net("a = Relu(x) s = Constant<value_ints = [7]>() [bad] y = Reshape(a, s)")

    report = compare_models(*((bad, good) if side == "baseline" else (good, bad)))

    (finding,) = report.findings
    assert (finding.kind, names(finding)) == ("error", ["bad"])
    assert f"In the {side}" in finding.message


def test_a_candidate_that_cannot_be_loaded_whole_is_a_finding():
    model = net("a = Relu(x) y = Neg(a)")
    stale = net("a = Relu(x) y = Neg(a)")
    stale.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 10, [2, 3]))

    (finding,) = compare_models(model, stale).findings

    assert finding.kind == "error"
    assert "fails on the whole model" in finding.message


def test_a_candidate_that_goes_wrong_only_when_optimised_is_a_finding():
    text = "net (int64[2] a, int64[2] b) => (int64[2] y) <int64 one = {{1}}> {{ {} }}"
    plain = parse(text.format("r = Div(one, a) s = Abs(r) y = Mul(s, b)"))
    fusable = parse(text.format("r = Div(one, a) y = Mul(r, b)"))

    report = compare_models(plain, fusable, {"a": [2, 3], "b": [10, 30]})

    assert [finding.kind for finding in report.findings] == ["optimizer"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (net("t = Cos(x) y = Exp(t)"), "Nothing could be aligned"),
        (net("y = Transpose(x)", outputs="float[3, 2] y"), "Nothing could be aligned"),
        (net("p = Neg(x) q = Abs(x)", outputs="float[2, 3] p, float[2, 3] q"), "the same names"),
        (net("y = Neg(x)", "float[6] x", "float[6] y"), "cannot take the baseline's inputs"),
        (net("y = Add(x, z)", "float[2, 3] x, float[2, 3] z"), 'also needs "z"'),
        ("missing.onnx", "Cannot read the model"),
    ],
)
def test_models_that_have_nothing_in_common_are_refused(other, message):
    with pytest.raises(OnnxDbgError, match=message):
        compare_models(net("a = Neg(x) y = Tanh(a)"), other, runtime="reference")


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ("maks", 'not an input of the baseline. Did you mean "mask"'),
        ("x", "1 for data and 0 for padding"),
        ([[1], [1, 0]], "cannot be made an array"),
        (object(), "1 for data and 0 for padding"),
        (np.zeros((2, 6)), "nothing to compare"),
        (np.ones((3, 7)), "fits no value"),
    ],
)
def test_a_mask_that_is_none_is_refused(mask, message):
    model, inputs = attention()

    with pytest.raises(OnnxDbgError, match=message):
        compare_models(model, model, inputs, mask=mask, runtime="reference")
