"""Public models against what converters make of them."""

import onnx
import pytest

from onnxdbg import compare_models
from tests.real_models import Unavailable
from tests.support import names, unavailable
from tests.two_models import converting as convert
from tests.two_models import lossy
from tests.two_models.models import error_of


@pytest.fixture(scope="module")
def sentences(minilm):
    """The ends of the usual inputs, which hold padding and cost less."""
    return {name: array[:, -48:] for name, array in minilm[1].items()}


def test_one_scaled_weight_of_minilm_is_one_finding(minilm, sentences):
    model = onnx.load(minilm[0])
    node = convert.node_named(model, "/encoder/layer.2/attention/self/query/MatMul")

    report = compare_models(model, convert.scaled(model, node.input[1], 1.02), sentences)

    assert [names(finding) for finding in report.findings] == [[node.name]]
    assert report.to_dict()["counts"] == {"agree": 636, "differ": 1, "unchecked": 0}


def test_every_quantised_matmul_of_minilm_is_aligned_and_ranked(minilm, minilm_int8, sentences):
    nodes = onnx.load(minilm_int8[0]).graph.node
    quantised = {node.name for node in nodes if node.op_type == "MatMulInteger"}

    report = compare_models(minilm[0], minilm_int8[0], sentences, mask="attention_mask")

    leads = {names(finding)[0]: finding for finding in report.findings}
    assert len(quantised) == 36
    for name in quantised:
        assert f"nodes_to_exclude={[name.removesuffix('_quant')]}" in leads[name].message
    assert {leads[name].nodes[0].op_type for name in leads.keys() - quantised} == {"Gather"}


def test_minilm_simplified_has_no_finding(minilm, sentences):
    try:
        import onnxsim
    except ImportError:
        unavailable("onnxsim is missing")
    simplified, _ = onnxsim.simplify(onnx.load(minilm[0]))

    report = compare_models(minilm[0], simplified, sentences)

    assert report.ok
    assert report.to_dict()["counts"] == {
        "agree": len(simplified.graph.node),
        "differ": 0,
        "unchecked": 0,
    }


def test_a_bad_scale_in_resnet_is_ranked_first(resnet50):
    path, inputs = resnet50
    quantised = convert.static(onnx.load(path), inputs)
    quantiser = [node for node in quantised.graph.node if node.op_type == "QuantizeLinear"][30]

    report = compare_models(path, convert.scaled(quantised, quantiser.input[1], 1 / 16), inputs)

    assert names(report.findings[0])[0] == quantiser.name
    assert "Aligned 122 of the baseline's 122 values" in str(report)


def test_the_clamped_mask_of_distilgpt2_is_ranked_first(distilgpt2):
    path, inputs = distilgpt2
    left_padded = inputs | {"attention_mask": inputs["attention_mask"][:, ::-1]}
    half = convert.half(onnx.load(path), keep_io_types=True)

    first = compare_models(path, half, left_padded).findings[0]

    assert first.nodes[0].op_type == "Where"
    assert "is clamped from -3.4e+38 to -65504" in first.message


def made(make, *arguments):
    try:
        return make(*arguments)
    except Unavailable as error:
        unavailable(str(error))


def test_half_the_error_of_minilm_in_uint8_costs_under_40_percent_of_its_weights():
    case = made(lossy.minilm_dynamic)

    model = compare_models(case.baseline, case.candidate, samples=case.seen).repair().model

    before, after = (error_of(case.baseline, one, case.unseen) for one in (case.candidate, model))
    assert after <= before / 2
    assert 0.6 <= lossy.share_converted(case, model) < 1


def test_minilm_with_an_overflow_comes_within_1_percent_and_stays_float16():
    case = made(lossy.minilm_overflowing)
    report = compare_models(case.baseline, case.candidate, case.seen[0])

    model = report.repair(target=0.01).model

    (finding,) = report.findings
    assert names(finding)[0] == "/encoder/layer.3/intermediate/dense/MatMul"
    assert lossy.error_node_by_node(case, model, case.unseen[:1]) < 0.01
    assert 0.9 <= lossy.share_converted(case, model) < 1


@pytest.mark.needs("safetensors")
def test_resnet18_in_qdq_comes_under_5_percent_with_fewer_than_15_convs_in_float():
    case = made(lossy.resnet18_qdq, 6)
    report = compare_models(case.baseline, case.candidate, samples=case.seen)

    model = report.repair(target=0.05).model

    before, after = (error_of(case.baseline, one, case.unseen) for one in (case.candidate, model))
    assert after < 0.05 < before
    assert lossy.float_convs(case.candidate) == 0 < lossy.float_convs(model) < 15
    assert "Give quantize_static per_channel=True" in str(report)
