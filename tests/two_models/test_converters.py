"""What real converters make of small models."""

import ast
import re

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import QuantType

from onnxdbg import Tolerance, compare_models
from tests.support import names, normal, parse
from tests.two_models import converting as convert
from tests.two_models.models import attention, convnet, with_weights


def advised(text, option):
    return ast.literal_eval(re.search(rf"{option}=(\[.*\])", text)[1])


def output_error(baseline, candidate, inputs):
    """Measured without onnxdbg."""
    a, b = (
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]
        for model in (baseline, candidate)
    )
    return np.linalg.norm(a - b) / np.linalg.norm(a)


@pytest.mark.parametrize(
    ("options", "scale", "culprit"),
    [
        ({}, "r1_scale", "r1_QuantizeLinear"),
        ({}, "image_scale", "image_QuantizeLinear"),
        ({"per_channel": True}, "r2_scale", "r2_QuantizeLinear"),
        ({"form": "QOperator"}, "c2_scale", "conv2_quant"),
        ({"form": "QOperator", "per_channel": True}, "s_scale", "skip_quant"),
    ],
)
def test_a_bad_scale_is_ranked_first_without_the_help_of_names(options, scale, culprit):
    model, inputs = convnet()
    bad = convert.scaled(convert.static(model, inputs, **options), scale, 1 / 16)

    first = compare_models(model, convert.renamed(bad), inputs).findings[0]

    assert (first.kind, first.nodes[0].name) == ("drift", culprit)
    assert "are clipped" in first.message


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_an_activation_folded_into_a_range_is_not_taken_for_an_error(form):
    model, inputs = convnet()
    # Without VNNI, onnxruntime's sums of uint8 × int8 products saturate, which is a real error.
    unsigned = dict.fromkeys(("activation_type", "weight_type"), QuantType.QUInt8)
    quantised = convert.static(model, inputs, form, **unsigned)

    table = compare_models(model, quantised, inputs).to_pandas()

    assert table.error.max() < 0.03
    for activation in ("r1", "r2", "r3"):
        assert table.reason.str.startswith(f'against "{activation}"').any()


@pytest.mark.parametrize("per_channel", [False, True])
def test_only_the_rounding_of_weights_is_told_of_a_sound_operator_form(per_channel):
    model, inputs = convnet()
    quantised = convert.static(model, inputs, "QOperator", per_channel=per_channel)

    messages = "\n".join(f.message for f in compare_models(model, quantised, inputs).findings)

    told = re.findall(r'The constant "(\w+)" (is stored as int8)?', messages)
    assert sorted(told) == [(name, "is stored as int8") for name in ("w1", "w2", "w3", "w4")]


def test_against_a_good_quantisation_only_the_bad_scale_is_found():
    model, inputs = convnet()
    good = convert.static(model, inputs)

    report = compare_models(good, convert.scaled(good, "r2_scale", 1 / 16), inputs)

    assert [names(finding)[0] for finding in report.findings] == ["r2_QuantizeLinear"]


def test_a_quantiser_with_a_copied_dequantiser_is_one_finding():
    model, inputs = attention()
    inputs["mask"][:] = 1
    candidate = convert.optimised(convert.static(model, inputs))

    leads = [names(finding)[0] for finding in compare_models(model, candidate, inputs).findings]

    assert leads.count("x_QuantizeLinear") == 1


@pytest.mark.parametrize("method", ["static", "dynamic"])
def test_the_quantiser_accepts_the_advice_and_it_helps(method):
    x = normal(8, 32)
    w1, w2 = normal(32, 32, seed=1), normal(32, 32, seed=2)
    w1[:, 0] *= 300  # a huge channel, which the next layer ignores
    w2[0] = 0
    model = with_weights(
        """
        net (float[8, 32] x) => (float[8, 32] y) {
          [first] a = Gemm(x, w1, b)
          [relu] r = Relu(a)
          [second] c = MatMul(r, w2)
          [tanh] t = Softsign(c)
          [third] y = MatMul(t, w3)
        }
        """,
        w1=w1,
        w2=w2 / 30,
        w3=normal(32, 32, seed=3),
        b=normal(32, seed=4),
    )
    arguments = (model, {"x": x}) if method == "static" else (model,)
    quantised = getattr(convert, method)(*arguments)

    report = compare_models(model, quantised, {"x": x})
    keep = advised("\n".join(report.notes), "nodes_to_exclude")
    better = getattr(convert, method)(*arguments, nodes_to_exclude=keep)

    assert "third" not in keep
    assert output_error(model, better, {"x": x}) < output_error(model, quantised, {"x": x}) / 10


def test_a_tolerance_that_the_outputs_meet_accepts_a_quantised_model():
    model, inputs = convnet()
    quantised = convert.static(model, inputs)

    assert not compare_models(model, quantised, inputs).ok
    assert compare_models(model, quantised, inputs, tolerance=Tolerance(rtol=0.1)).ok


@pytest.mark.parametrize(
    "converter",
    [
        convert.half,
        lambda model: convert.half(model, keep_io_types=True),
        lambda model: convert.renamed(convert.optimised(model, "ORT_ENABLE_ALL")),
    ],
    ids=["float16", "float16 inside", "optimised"],
)
def test_a_sound_conversion_has_no_finding(converter):
    model, inputs = convnet()

    report = compare_models(model, converter(model), inputs)

    assert report.ok
    assert report.to_dict()["counts"]["unchecked"] == 0


def test_a_tolerance_tighter_than_float16_names_the_worst_rounding():
    model, inputs = convnet()
    tight = Tolerance(rtol=1e-6)

    report = compare_models(model, convert.half(model), inputs, tolerance=tight)

    assert "node_block_list" in report.findings[0].message


def test_float16_rounding_that_the_model_amplifies_is_a_finding():
    model = with_weights(
        "net (float[4, 8] x) => (float[4, 8] y) { [lift] a = Add(x, k) b = Sub(a, k) y = Neg(b) }",
        k=1024,
    )

    (finding,) = compare_models(model, convert.half(model), {"x": normal(4, 8)}).findings

    assert names(finding) == ["lift"]


def test_an_overflow_in_float16_is_found_and_the_advice_removes_it():
    model = with_weights(
        """
        net (float[4, 8] x) => (float[4, 8] y) {
          [grow] big = Mul(x, k)
          [square] s = Mul(big, big)
          [shrink] y = Div(s, k)
        }
        """,
        k=300,
    )
    inputs = {"x": normal(4, 8)}

    report = compare_models(model, convert.half(model, keep_io_types=True), inputs)

    (finding,) = report.findings
    assert names(finding) == ["square"]
    assert "overflows float16" in finding.message
    keep = advised(finding.message, "node_block_list")
    assert keep == ["square", "shrink"]
    assert compare_models(model, convert.mixed(model, keep), inputs).ok


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("[held] f = Constant<value = float[4] {$}>()  [times] a = Mul(t, f)", {"held"}),
        ("[turn] f = Unsqueeze(rates, axes)  [times] a = Mul(t, f)", {"turn"}),
        ("[times] b = Mul(t, rates)  [move] a = Flatten(b)", {"move"}),
    ],
    ids=["a Constant node", "a node on a constant", "a move before the reader"],
)
def test_the_advice_and_the_repair_s_list_keep_a_time_embedding_in_float(steps, expected):
    model = parse(
        f"""net (float[4, 1] t) => (float[4, 4] y)
            <float[4] rates = {{$}}, int64[1] axes = {{0}}, float half = {{0.5}}> {{
              {steps}  [wave] s = Sin(a)  [rest] y = Mul(s, half) }}""".replace(
            "$", "0.9, 0.7, 0.3, 0.11"
        )
    )
    inputs = {"t": np.float32([[4321.7], [2999.3], [3777.1], [1234.4]])}
    half = convert.mixed(model, [])

    report = compare_models(model, half, inputs)

    assert output_error(model, half, inputs) > 0.1
    repair = report.repair(target=0.003)
    for keep in (advised(str(report), "node_block_list"), repair.keep_in_float):
        assert set(keep) == {"times", "wave", *expected}
        assert output_error(model, convert.mixed(model, keep), inputs) < 0.001
    assert "The nodes after it amplify that rounding" in str(report)


def test_the_other_readers_of_an_initializer_are_listed_and_unnamed_ones_are_told_of():
    text = """net (float[4, 1] t) => (float[4, 4] y) <float[4] rates = {{0.9, 0.7, 0.3, 0.11}}> {{
        [times] a = Mul(t, rates)  [wave] s = Sin(a)  {} y = Mul(s, rates) }}"""
    model, unnamed = parse(text.format("[shares]")), parse(text.format(""))
    unnamed.graph.node[-1].name = ""
    inputs = {"t": np.float32([[4321.7], [2999.3], [3777.1], [1234.4]])}
    half = convert.mixed(model, [])

    keep = advised(str(compare_models(model, half, inputs)), "node_block_list")

    assert keep == ["times", "wave", "shares"]
    assert output_error(model, convert.mixed(model, keep), inputs) < 0.001
    assert "lacks nodes that have no name" in str(compare_models(unnamed, half, inputs))


def test_a_clamped_mask_is_kept_in_float_as_far_as_its_softmax():
    model, inputs = attention()

    report = compare_models(model, convert.half(model, max_finite_val=1e4), inputs)

    keep = advised(report.findings[0].message, "node_block_list")
    assert keep == ["bias", "masked", "softmax"]
    assert compare_models(model, convert.mixed(model, keep), inputs).ok


@pytest.mark.parametrize("by_name", [True, False])
def test_a_mask_keeps_padding_out_of_the_figures(by_name):
    model, inputs = attention()
    half = convert.half(model, max_finite_val=1e4)
    mask = "mask" if by_name else inputs["mask"].astype(bool)

    everything = compare_models(model, half, inputs)
    unpadded = compare_models(model, half, inputs, mask=mask)

    assert names(everything.findings[0]) == ["bias"]
    assert unpadded.ok
    errors = [
        report.to_pandas().set_index("value").accumulated_error["y"]
        for report in (everything, unpadded)
    ]
    assert errors[1] < 0.005 < errors[0]


def test_weights_in_four_bits_are_ranked():
    model, inputs = attention()

    report = compare_models(model, convert.renamed(convert.four_bits(model)), inputs)

    assert [finding.nodes[0].op_type for finding in report.findings] == ["MatMulNBits"] * 4
    assert "multiply-adds 14,592 in both" in str(report)


def test_a_node_that_was_fused_and_then_quantised_is_blamed_under_the_name_it_had():
    head = """net (float[1, 6, 16] x, int32[1, 6] mask) => (float[1, 6, 16] y)
        <int64[1] one = {1}, int64[1] two = {2}, float low = {-1e4},
         float zero = {0}, float quarter = {0.25}>"""
    weights = {"w": normal(16, 48, seed=1) / 4, "b": normal(48, seed=2)}
    apart = """[project] p = MatMul(x, w)  s = Add(p, b)
        q, k, v = Split<axis = 2, num_outputs = 3>(s)  t = Transpose<perm = [0, 2, 1]>(k)
        [scores] a = MatMul(q, t)  c = Mul(a, quarter)
        wide = Unsqueeze(mask, two)  turned = Transpose<perm = [0, 2, 1]>(wide)
        seen = Cast<to = 9>(turned)  bias = Where(seen, zero, low)
        m = Add(c, bias)  e = Softmax(m)  [mix] y = MatMul(e, v)"""
    whole = """[lengths] n = ReduceSum<keepdims = 0>(mask, one)
        [fused] y = com.microsoft.Attention<num_heads = 1>(x, w, b, n)"""
    model = with_weights(f"{head} {{ {apart} }}", **weights)
    fused = with_weights(f"{head} {{ {whole} }}", **weights)
    fused.opset_import.add(domain="com.microsoft", version=1)
    inputs = {"x": normal(1, 6, 16), "mask": np.int32([[1, 1, 1, 1, 0, 0]])}

    report = compare_models(model, convert.dynamic(fused), inputs)

    (finding,) = report.findings
    assert names(finding)[0] == "fused_quant"
    assert "The constant" not in finding.message
    assert advised(finding.message, "nodes_to_exclude") == ["fused"]
    assert report.repair().keep_in_float == ["fused"]
    assert output_error(model, convert.dynamic(fused, nodes_to_exclude=["fused"]), inputs) < 1e-5


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "float16"])
def test_the_advice_works_on_the_optimised_model_that_was_converted(form):
    text = "net (float[8, 16] x) => (float[8, 16] y) {{ [grow] g = Mul(x, k)  {} }}"
    weights = {"k": 3e4, "w": normal(16, 16, seed=1) / 3e4, "b": normal(16, seed=2)}
    model = with_weights(text.format("[product] p = MatMul(g, w) [bias] y = Add(p, b)"), **weights)
    fused = with_weights(text.format("[fused] y = Gemm(g, w, b)"), **weights)
    inputs = {"x": normal(8, 16) * 2}

    def converted(keep):
        if form == "float16":
            return convert.mixed(fused, keep)
        return convert.static(fused, inputs, form, nodes_to_exclude=keep)

    report = compare_models(model, converted([]), inputs)

    keep = [name for finding in report.to_dict()["findings"] for name in finding["keep_in_float"]]
    assert output_error(model, converted(keep), inputs) < 1e-5


def test_a_table_with_constant_indices_is_kept_in_float_by_its_gather():
    model = with_weights(
        """net (float[3, 16] x) => (float[3, 16] y) <int64[3] places = {0, 1, 2}> {
            [lookup] p = Gather(table, places)  [add] y = Add(x, p) }""",
        table=normal(8, 16, seed=1),
    )
    inputs = {"x": normal(3, 16)}

    keep = advised(str(compare_models(model, convert.dynamic(model), inputs)), "nodes_to_exclude")

    assert output_error(model, convert.dynamic(model, nodes_to_exclude=keep), inputs) == 0


RMS_NORM = """net (float[4, 16] x) => (float[4, 16] y) <int64[1] last = {-1}> {
    [shrink] h = Mul(x, k)  [square] s = Mul(h, h)  [mean] m = ReduceMean(s, last)
    [guard] g = Add(m, eps)  [root] r = Sqrt(g)  [divide] y = Div(h, r) }"""


@pytest.mark.parametrize("rows", [[1, 1, 1, 1], [1, 1e3, 1e3, 1e3]], ids=["all rows", "one row"])
def test_an_epsilon_that_float16_cannot_hold_is_named_with_the_squares_that_underflow(rows):
    model = with_weights(RMS_NORM, k=1e-4, eps=1e-12)
    inputs = {"x": normal(4, 16) * np.float32(rows)[:, None]}

    report = compare_models(model, convert.mixed(model, []), inputs)

    (finding,) = report.findings
    assert names(finding)[0] == "guard"
    assert '"eps" is too small for float16, and has changed from 1e-12 to 5.96e-08' in str(finding)
    assert 'measured with Mul "square"' in finding.message
    assert "ordinary rounding" not in finding.message
    assert finding.effect == pytest.approx(report.to_dict()["result"]["figure"], rel=0.02)
    keep = advised(finding.message, "node_block_list")
    assert compare_models(model, convert.mixed(model, keep), inputs).ok


def test_a_lost_epsilon_that_changes_nothing_is_not_told_of():
    model = with_weights(RMS_NORM, k=1, eps=1e-12)
    inputs = {"x": normal(4, 16) * np.float32([0, 1, 1, 1])[:, None]}

    report = compare_models(model, convert.mixed(model, []), inputs)

    assert report.ok
    assert "guard" not in str(report)


def test_an_effect_that_another_difference_offsets_is_told_to_be_so():
    text = """net (float[4, 8] x) => (float[4, 8] y) {
        [up] a = Mul(x, k)  t = Abs(a)  [down] y = Mul(t, c) }"""
    baseline, candidate = with_weights(text, k=1, c=1), with_weights(text, k=3, c=0.5)

    first = compare_models(baseline, candidate, {"x": normal(4, 8)}).findings[0].message

    assert 'Mul "up" alone changes the outputs by 200%' in first
    assert "the outputs differ only by 50%" in first
