"""Nodes that the reference gets wrong in onnx 1.19. They raise no alarm in any version."""

import numpy as np
import pytest

import onnxdbg
from tests.support import floats, normal, parse

X = normal(2, 3, 4)
BOXES = floats([[0, 0, 1, 1], [2, 2, 3, 3]])


@pytest.mark.parametrize(
    ("node", "x"),
    [
        ("k = Constant<value_ints = [2, 1, 4]>()  y = CenterCropPad(x, k)", X),
        ("q, y, zero = DynamicQuantizeLinear(x)", X * 0),
        ("y = GlobalMaxPool(x)", X),
        ("y = LogSoftmax(x)", floats(0, -200)),
        ("y = LpNormalization<p = 1>(x)", X),
        ("y = LpNormalization(x)", X * 0),
        ("y = LRN<size = 3, alpha = 0.5>(x)", normal(1, 5, 2, 2)),
        ("k = Constant<value_ints = [0, -1, 0, 0, 1, 0]>()  y = Pad(x, k)", X),
        ("y = Unique<sorted = 0>(x)", floats(2, 1, 2)),
        (
            """k = Constant<value_ints = [2]>()  s = Constant<value = float[1,1,2] {1, 2}>()
               kept = NonMaxSuppression(x, s, k)  y = Cast<to = 1>(kept)""",
            BOXES,
        ),
    ],
)
def test_a_fault_of_an_older_reference_is_no_finding(node, x):
    model = parse(f"m (float{list(x.shape)} x) => (float[] y) {{ {node} }}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    report = onnxdbg.compare(model, [x])

    assert not report.findings, report
    assert np.isfinite(onnxdbg.record(model, [x]).outputs["y"]).all()


def test_grouped_attention_is_right_or_asks_for_a_newer_onnx():
    model = parse(
        "m (float[1,4,2,3] q, float[1,2,2,3] k) => (float[1,4,2,3] y) { y = Attention(q, k, k) }",
        opset=23,
    )
    q, k = normal(1, 4, 2, 3), normal(1, 2, 2, 3, seed=1)
    trace = onnxdbg.record(model, [q, k])

    if trace.error:
        assert "needs onnx 1.24" in str(trace.error)
    else:
        shared = np.repeat(k, 2, axis=1)
        weights = np.exp(q @ shared.swapaxes(2, 3) / np.sqrt(3))
        expected = weights / weights.sum(-1, keepdims=True) @ shared
        np.testing.assert_allclose(trace.outputs["y"], expected, atol=1e-5)
