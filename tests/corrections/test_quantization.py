import numpy as np
import pytest

from tests.corrections.nodes import floats, run

ONE = np.array(1, np.float32)


def uint8(values):
    return np.array(values, np.uint8)


@pytest.mark.parametrize("opset", [10, 13, 18])
def test_quantising_and_back_by_tensor(opset):
    scale, zero_point = ONE / 2, uint8(10)

    codes = run("QuantizeLinear", opset, floats(-100, -1, 0.25, 0.75, 500), scale, zero_point)

    assert codes.tolist() == [0, 8, 10, 12, 255]
    assert run("DequantizeLinear", opset, codes, scale, zero_point).tolist() == [
        -5,
        -1,
        0,
        1,
        122.5,
    ]


def test_dequantising_by_axis():
    y = run("DequantizeLinear", 13, uint8([[0, 3], [4, 6]]), floats(2, 10), uint8([1, 5]), axis=0)

    assert y.tolist() == [[-2, 4], [-10, 10]]


def test_a_value_beyond_int32_saturates_on_its_own_side():
    y = run("QuantizeLinear", 21, floats(1e12, np.inf, -1e12), ONE, np.array(0, np.int8))

    assert y.tolist() == [127, 127, -128]


@pytest.mark.parametrize(("opset", "expected"), [(21, 17), (23, 18)])
def test_the_division_has_the_precision_of_the_scale_from_opset_23(opset, expected):
    # The quotient is 17.495, which float16 rounds to 17.5.
    x, scale = np.array([12.25], np.float16), np.array(0.7, np.float16)

    assert run("QuantizeLinear", opset, x, scale).item() == expected


def test_an_empty_tensor_can_be_quantised_dynamically():
    y, scale, zero_point = run("DynamicQuantizeLinear", 11, floats(), outputs=3)

    assert (y.shape, y.dtype, scale.item(), zero_point.item()) == ((0,), np.uint8, 1, 0)


def test_matmul_integer_is_exact_beyond_the_precision_of_float32():
    a, b = uint8([[255] * 4001]), np.full((4001, 1), -127, np.int8)

    assert run("MatMulInteger", 10, a, b).item() == -255 * 127 * 4001


def test_a_vector_of_zero_points_or_scales_for_a_is_by_row():
    a, zero_points, identity = uint8([[3, 4], [15, 16]]), uint8([1, 10]), uint8([[1, 0], [0, 1]])
    plain = [ONE, uint8(0)]

    assert run("MatMulInteger", 10, a, identity, zero_points).tolist() == [[2, 3], [5, 6]]
    y = run("QLinearMatMul", 10, a, floats(1, 2), zero_points, identity, *plain, *plain)
    assert y.tolist() == [[2, 3], [10, 12]]


def test_conv_integer_has_zero_points_by_channel_in_one_dimension():
    y = run(
        "ConvInteger",
        10,
        uint8([[[2, 3, 5]]]),
        uint8([[[1, 2]], [[7, 5]]]),
        uint8(1),
        uint8([0, 6]),
    )

    assert y.tolist() == [[[5, 10], [-1, -2]]]


def test_qlinear_conv_rounds_to_even_before_it_adds_the_zero_point():
    x = [uint8([[[1, 3, 5]]]), ONE, uint8(0)]
    w = [uint8([[[1]], [[1]]]), floats(0.5, 2), uint8([0, 0])]

    y = run("QLinearConv", 10, *x, *w, ONE, uint8(1))

    assert y.tolist() == [[[1, 3, 3], [3, 7, 11]]]
