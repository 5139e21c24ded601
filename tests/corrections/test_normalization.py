import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from tests.corrections.nodes import floats, noise, run


@pytest.mark.parametrize("opset", [7, 9, 13, 15])
def test_batch_normalization_uses_only_the_given_statistics(opset):
    scale, bias, mean, variance = floats([2, 3], [1, -1], [10, 20], [4, 9])
    x = floats([12, 14], [14, 29])[None]

    y = run("BatchNormalization", opset, x, scale, bias, mean, variance, epsilon=0.0)

    assert y.tolist() == [[[3, 5], [-7, 8]]]


def test_batch_normalization_7_can_have_statistics_for_each_position():
    x, (scale, bias, mean), variance = noise(3, 2, 4), noise(3, 2, 4, seed=1), noise(2, 4) ** 2

    y = run("BatchNormalization", 7, x, scale, bias, mean, variance, spatial=0)

    assert_allclose(y, (x - mean) / np.sqrt(variance + 1e-5) * scale + bias, rtol=1e-5, atol=1e-6)


def test_more_outputs_put_batch_normalization_9_in_training_mode():
    parameters = floats([1], [0], [10], [3])

    outputs = run(
        "BatchNormalization", 9, floats([1], [3]), *parameters, outputs=5, epsilon=0.0, momentum=0.5
    )

    assert [output.ravel().tolist() for output in outputs] == [[-1, 1], [6], [2], [2], [1]]


@pytest.mark.parametrize("opset", [7, 11])
@pytest.mark.parametrize(
    ("attributes", "axes"), [({}, (1, 2)), ({"axis": 0}, (0, 1, 2)), ({"axis": 2}, 2)]
)
def test_the_old_softmax_family_works_on_all_axes_from_its_axis(opset, attributes, axes):
    x = noise(2, 3, 4)
    shares = np.exp(x) / np.exp(x).sum(axes, keepdims=True)

    assert_allclose(run("Softmax", opset, x, **attributes), shares, rtol=1e-5)
    assert_allclose(run("LogSoftmax", opset, x, **attributes), np.log(shares), rtol=1e-5)
    assert_allclose(run("Hardmax", opset, x, **attributes), x == x.max(axes, keepdims=True))


def test_layer_normalization_can_stash_in_float64():
    double = onnx.TensorProto.DOUBLE

    y, mean, inverse = run(
        "LayerNormalization",
        17,
        floats(1, 5),
        floats(2, 3),
        outputs=3,
        epsilon=0.0,
        stash_type=double,
    )

    assert (y.tolist(), mean.tolist(), inverse.tolist()) == ([-2, 3], [3], [0.5])
    assert (y.dtype, mean.dtype) == (np.float32, np.float64)


def test_rms_normalization_keeps_the_precision_of_float64():
    y = run("RMSNormalization", 23, np.array([1.0, 3.0]), np.array([1.0, 2.0]), epsilon=0.0)

    assert_allclose(y, np.array([1, 6]) / 5**0.5, rtol=1e-14)


def test_a_large_mean_does_not_swallow_the_variance():
    assert_allclose(run("MeanVarianceNormalization", 13, floats(9999, 10001), axes=[0]), [-1, 1])


def test_attention_shows_the_product_before_the_softcap_in_mode_0():
    q, k, v = noise(3, 1, 1, 2, 4)

    *_, product = run("Attention", 23, q, k, v, outputs=4, softcap=0.5, scale=1.0)

    assert_allclose(product, q @ k.swapaxes(2, 3), rtol=1e-5)
