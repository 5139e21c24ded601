"""Why a layer suffers, and which other setting of the quantiser helps."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType

from onnxdbg import compare_models
from tests.support import names, normal
from tests.two_models import converting as convert
from tests.two_models.models import attention, error_of, with_weights

X = {"x": normal(64, 32)}
ONE_LARGE = np.where(np.arange(32) == 7, 100, 1).astype(np.float32)


def layer(weight):
    return with_weights("net (float[N, 32] x) => (y) { [dense] y = MatMul(x, w) }", w=weight)


def chain(first, second):
    text = """net (float[N, 32] x) => (float[N, 32] y) {
        [first] h = MatMul(x, w)  [second] y = MatMul(h, v) }"""
    return with_weights(text, w=normal(32, 32, seed=1) * first, v=normal(32, 32, seed=2) * second)


def advised(report, start):
    """The figure that the report got by trying a setting, and the arguments that it gives."""
    told = next(note for note in report.notes if note.startswith(start))
    figure = float(told.split("falls to ")[1].split("%")[0]) / 100
    return figure, eval(f"dict({told.split('. Give ')[1].split(' ', 1)[1]})")


@pytest.mark.parametrize(
    ("factor", "cause"), [(1 / 4, "The cause is clipping"), (20, "times too wide")]
)
def test_a_range_that_does_not_fit_is_named_and_the_range_that_was_tried_works(factor, cause):
    model = chain(1, 1)
    calibration = {"x": X["x"] * factor}
    report = compare_models(model, convert.static(model, calibration, reduce_range=True), X)

    assert cause in report.findings[0].message
    figure, options = advised(report, "Tried another range")
    again = convert.static(model, calibration, reduce_range=True, **options)
    assert error_of(model, again, [X]) == pytest.approx(figure, rel=0.1)
    assert figure < report.to_dict()["result"]["figure"] / 2


@pytest.mark.parametrize("method", ["QDQ", "QOperator", "dynamic"])
def test_an_outlier_among_the_weights_is_named_and_a_scale_for_each_channel_is_tried(method):
    model = with_weights(
        """net (float[N, 32] x) => (float[N, 32] y) {
            [dense] h = MatMul(x, w)  [squash] y = Softsign(h) }""",
        w=normal(32, 32, seed=1) * ONE_LARGE / 8,
    )

    def quantised(**options):
        options["reduce_range"] = True  # or the cause would depend on the processor
        if method == "dynamic":
            return convert.dynamic(model, **options)
        wide = {"h": [{"rmin": np.float32(-4), "rmax": np.float32(4)}]}
        return convert.static(
            model, X, method, extra_options={"TensorQuantOverrides": wide}, **options
        )

    report = compare_models(model, quantised(), X)

    assert "quantising the weights" in report.findings[0].message
    assert "The cause is clipping" not in report.findings[0].message
    assert "an outlier sets it: channel 7 on axis 1" in report.findings[0].message
    figure, options = advised(report, "Tried a scale for each channel")
    assert error_of(model, quantised(**options), [X]) == pytest.approx(figure, rel=0.1)


def test_weights_that_are_too_small_for_their_scale_are_counted():
    sizes = np.logspace(-2, 1, 32, dtype=np.float32)
    weight = normal(32, 32) / sizes[:, None]
    quantised = convert.dynamic(layer(weight), reduce_range=True)
    stored = next(t for t in quantised.graph.initializer if t.name == "w_quantized")

    (finding,) = compare_models(layer(weight), quantised, X["x"] * sizes).findings

    zeros = np.count_nonzero(onnx.numpy_helper.to_array(stored) == 0)
    assert f"too coarse for the small ones: {zeros} of 1,024 become 0" in finding.message


def test_the_products_in_a_branch_are_the_nodes_to_exclude():
    model = with_weights(
        """net (float[N, 32] x) => (float[N, 32] y) <float zero = {0}> {
            total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)
            [choose] y = If(positive) <
                then_branch = one () => (float[N, 32] a) { [left] a = MatMul(x, w) },
                else_branch = other () => (float[N, 32] b) { [right] b = MatMul(x, v) }> }""",
        w=normal(32, 32, seed=1),
        v=normal(32, 32, seed=2),
    )
    options = {"extra_options": {"EnableSubgraph": True}}
    samples = [X, {"x": -X["x"]}]

    report = compare_models(model, convert.dynamic(model, **options), samples=samples)

    assert names(report.findings[0])[0] == "choose"
    assert "give quantize_dynamic nodes_to_exclude=['left', 'right']" in str(report.findings[0])
    again = convert.dynamic(model, nodes_to_exclude=report.repair().keep_in_float, **options)
    assert error_of(model, again, samples) == 0


def test_an_outlier_among_the_activations_is_named():
    model = chain(ONE_LARGE, 1 / ONE_LARGE[:, None])
    quantised = convert.dynamic(model, nodes_to_exclude=["first"], weight_type=QuantType.QUInt8)

    (finding,) = compare_models(model, quantised, X).findings

    assert "mostly from quantising the activations" in finding.message
    assert "channel 7 on axis 1" in finding.message


def test_saturation_is_named_exactly_where_the_processor_saturates():
    model, x = layer(np.abs(normal(32, 32)) / 20 + 1), {"x": np.abs(normal(8, 32)) / 20 + 1}
    quantised = convert.dynamic(model)
    saturates = error_of(model, quantised, [x]) > 0.05

    report = compare_models(model, quantised, x)

    assert ("u8s8 saturation" in str(report)) == saturates
    if saturates:
        figure, options = advised(report, "Tried")
        assert options["reduce_range"]
        assert max(figure, error_of(model, convert.dynamic(model, **options), [x])) < 0.01


def test_a_fused_node_leads_its_finding():
    model = with_weights(
        """net (float[1, 6, 16] x) => (float[1, 6, 16] y) <float one = {1}> {
            [before] a = Mul(x, one)
            [attend] y = com.microsoft.Attention<num_heads = 2>(a, w, b) }""",
        w=normal(16, 48, seed=1) / 4,
        b=normal(48, seed=2),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    quantised = convert.dynamic(model, op_types_to_quantize=["Attention"])

    first = compare_models(model, quantised, normal(1, 6, 16)).findings[0]

    assert first.message.startswith('QAttention "attend_quant"')


def test_four_bits_name_the_tool_that_makes_them():
    model, inputs = attention()

    report = compare_models(model, convert.four_bits(model), inputs, mask="mask")

    assert "Its weights have 4 bits" in report.findings[0].message
    assert "give MatMulNBitsQuantizer nodes_to_exclude" in report.findings[0].message
    assert "quantize_static" not in str(report)


def test_a_layer_that_amplifies_a_small_error_is_measured_among_many(monkeypatch):
    """Only the layers of one shape reach the output at full strength."""
    monkeypatch.setattr("onnxdbg._analysis.drift.effects._BUDGET_BYTES", 0)
    lines, weights, noise = [], {}, {}
    for n in range(16):
        width, strength, noise[n] = {0: (8, 1, 0.06), 1: (8, 1, 0.02)}.get(n, (16, 0.01, 0.05))
        lines.append(f"[in{n}] a{n} = MatMul(x, w{n})  b{n} = MatMul(a{n}, v{n})")
        weights[f"w{n}"] = normal(32, width, seed=n)
        weights[f"v{n}"] = strength * normal(width, 32, seed=20 + n)
    total = ", ".join(f"b{n}" for n in range(16))
    text = f"net (float[N, 32] x) => (y) {{ {' '.join(lines)}  y = Sum({total}) }}"
    changed = model = with_weights(text, **weights)
    for n, size in noise.items():
        changed = convert.scaled(changed, f"w{n}", 1 + size)

    second = compare_models(model, changed, X).findings[1]

    alone = convert.scaled(model, "w1", 1.02)
    assert names(second) == ["in1"]
    assert "estimated" not in second.message
    assert second.effect == pytest.approx(error_of(model, alone, [X]), rel=1e-3)


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_an_outlier_in_an_lstm_is_named_and_a_scale_for_each_channel_is_tried(direction, count):
    w = normal(count, 32, 32, seed=1) / 6
    w[0, 3, 2] = 40
    model = with_weights(
        f"""net (float[N, 1, 32] x) => (float[N, {count}, 1, 8] y) {{
            [cell] y = LSTM<hidden_size = 8, direction = "{direction}">(x, w, r) }}""",
        w=w,
        r=normal(count, 32, 8, seed=2) / 6,
    )
    inputs = {"x": normal(9, 1, 32)}

    report = compare_models(model, convert.dynamic(model), inputs)

    assert "an outlier sets it: channel 3 on axis 1 reaches 40" in report.findings[0].message
    assert f"multiply-adds {9 * count * 32 * (32 + 8):,} in both" in str(report)
    figure, options = advised(report, "Tried a scale for each channel")
    again = convert.dynamic(model, **options)
    assert error_of(model, again, [inputs]) == pytest.approx(figure, rel=0.1)


def test_an_outlier_that_lies_in_every_column_s_block_is_named():
    weight = normal(32, 32) * ONE_LARGE[:, None]
    rows, columns = (
        compare_models(layer(w), convert.four_bits(layer(w)), X) for w in (weight, weight.T)
    )

    assert "each block that holds it: channel 7 on axis 0" in rows.findings[0].message
    assert "outlier" not in columns.findings[0].message


@pytest.mark.parametrize("inserted", ["Mul(b, k)", "Relu(b)", "Transpose(b)"])
def test_a_node_put_in_before_an_unchanged_quantiser_is_named_instead_of_it(inserted):
    def model(node):
        text = f"""net (float[32, 32] x) => (y)
            <float s = {{0.02}}, int8 z = {{0}}, float k = {{2}}> {{
            b = Tanh(x)  [new] c = {node}  q = QuantizeLinear(c, s, z)
            d = DequantizeLinear(q, s, z)  y = MatMul(d, w) }}"""
        return with_weights(text, w=normal(32, 32))

    baseline = model("Identity(b)")
    del baseline.graph.node[1]
    baseline.graph.node[1].input[0] = "b"
    (finding,) = compare_models(baseline, model(inserted), [normal(32, 32)]).findings

    assert names(finding)[0] == "new"
    assert "in steps of" not in finding.message
