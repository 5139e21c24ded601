"""Pooling and convolution, against their definitions written as loops."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.corrections.nodes import floats, ints, noise, run


def row(*values):
    return floats(*values).reshape(1, 1, -1)


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_finds_each_maximum_and_its_index_in_the_whole_input(storage_order):
    x = noise(2, 3, 6, 7)
    window = {"kernel_shape": [2, 3], "strides": [2, 1], "dilations": [2, 1], "pads": [1, 0, 0, 2]}

    y, indices = run("MaxPool", 12, x, outputs=2, storage_order=storage_order, **window)

    assert y.shape == (2, 3, 3, 7)
    for n, c, i, j in np.ndindex(y.shape):
        places = itertools.product([2 * i - 1, 2 * i + 1], range(j, j + 3))
        value, h, w = max((x[n, c, h, w], h, w) for h, w in places if 0 <= h < 6 and w < 7)
        assert y[n, c, i, j] == value
        assert indices[n, c, i, j] == (n * 3 + c) * 42 + (w * 6 + h if storage_order else h * 7 + w)


def test_max_pool_never_chooses_the_padding():
    x = np.array([[[-128, -128, -5]]], np.int8)

    y, indices = run("MaxPool", 12, x, outputs=2, kernel_shape=[2], pads=[1, 1])

    assert y.ravel().tolist() == [-128, -128, -5, -5]
    assert indices.ravel().tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [2, 4]),
        ({"ceil_mode": 1}, [2, 4, 5]),
        ({"auto_pad": "VALID", "ceil_mode": 1}, [2, 4]),
        ({"auto_pad": "SAME_UPPER"}, [2, 4, 5]),
        ({"auto_pad": "SAME_LOWER"}, [1, 3, 5]),
        ({"auto_pad": "SAME_UPPER", "dilations": [2]}, [2, 4, 4]),
        ({"pads": [1, 1], "ceil_mode": 1}, [1, 3, 5]),
    ],
)
def test_windows_lie_where_the_shape_formulas_put_them(attributes, expected):
    y = run("MaxPool", 12, row(1, 2, 3, 4, 5), kernel_shape=[2], strides=[2], **attributes)

    assert y.ravel().tolist() == expected


@pytest.mark.parametrize(("include_pad", "expected"), [(0, [4.5, 9, 13.5]), (1, [3, 9, 9])])
def test_average_pool_counts_padding_only_on_request(include_pad, expected):
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 1]}

    y = run("AveragePool", 11, row(3, 6, 9, 12, 15), count_include_pad=include_pad, **window)

    assert y.ravel().tolist() == expected


@pytest.mark.parametrize(("dilation", "expected"), [(1, [1.5, 4]), (2, [2, 2])])
def test_what_ceil_mode_adds_counts_only_in_a_dilated_average(dilation, expected):
    window = {"kernel_shape": [2], "strides": [3], "dilations": [dilation], "ceil_mode": 1}

    y = run("AveragePool", 19, row(1, 2, 3, 4), count_include_pad=1, **window)

    assert y.ravel().tolist() == expected


@pytest.mark.parametrize("op_type", ["AveragePool", "LpPool", "MaxPool"])
def test_pooling_does_not_hide_a_nan(op_type):
    y = run(op_type, 11, row(1, np.nan, 3, 4), kernel_shape=[2])

    assert np.isnan(y).ravel().tolist() == [True, True, False]


def test_padding_adds_nothing_to_a_norm():
    y = run("LpPool", 11, row(3, -4), kernel_shape=[2], pads=[1, 1])

    assert y.ravel().tolist() == [3, 5, 4]


@pytest.mark.parametrize("group", [1, 2, 4])
def test_conv_transpose_adds_a_kernel_for_each_element_and_a_bias_for_each_channel(group):
    x, w, bias = noise(2, 4, 3, 2), noise(4, 2, 2, 3), noise(2 * group)
    full = np.zeros((2, 2 * group, 7, 7))
    for n, c, i, j, m, k, q in np.ndindex(2, 4, 3, 2, 2, 2, 3):
        full[n, c * group // 4 * 2 + m, 2 * i + k, 2 * j + 2 * q] += x[n, c, i, j] * w[c, m, k, q]
    window = {
        "strides": [2, 2],
        "dilations": [1, 2],
        "pads": [1, 0, 0, 2],
        "output_padding": [1, 0],
    }

    y = run("ConvTranspose", 11, x, w, bias, group=group, **window)

    assert_allclose(y, full[:, :, 1:, :-2] + bias[:, None, None], atol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [1, 2, 13, 20, 30]),
        ({"output_shape": [4]}, [2, 13, 20, 30]),
        ({"output_shape": [6]}, [1, 2, 13, 20, 30, 0]),
        ({"auto_pad": "SAME_UPPER"}, [1, 2, 13, 20]),
        ({"auto_pad": "SAME_LOWER"}, [2, 13, 20, 30]),
    ],
)
def test_conv_transpose_derives_its_padding(attributes, expected):
    y = run("ConvTranspose", 11, row(1, 10), row(1, 2, 3), strides=[2], **attributes)

    assert y.ravel().tolist() == expected


def test_col2im_sums_the_blocks_where_they_overlap():
    blocks = floats([1, 2, 3], [10, 20, 30])[None]

    y = run("Col2Im", 18, blocks, ints(4), ints(2), dilations=[2], pads=[1, 0])

    assert_array_equal(y, row(2, 13, 20, 30))


@pytest.mark.parametrize("shape", [(1, 400, 3000), (1, 400, 90, 20)])
@pytest.mark.parametrize(
    ("before", "after", "stride", "dilation"), [(1, 1, 1, 1), (5, 0, 2, 3), (1200, 1300, 1, 2)]
)
def test_padding_each_band_equals_padding_the_input(shape, before, after, stride, dilation):
    others = len(shape) - 3
    if others:
        before, after = min(before, 70), min(after, 80)  # still whole bands of padding
    x, w = noise(*shape), noise(2, 400, *[3] * (others + 1))
    window = {"strides": [stride, *[1] * others], "dilations": [dilation, *[1] * others]}
    padded = np.pad(x, [(0, 0), (0, 0), (before, after), *[(1, 1)] * others])

    y = run("Conv", 22, x, w, pads=[before, *[1] * others, after, *[1] * others], **window)

    assert_allclose(y, run("Conv", 22, padded, w, **window), atol=1e-4)


@pytest.mark.parametrize(("shape", "group"), [((2, 8, 50_001), 1), ((1, 32, 151, 67), 2)])
def test_a_convolution_in_several_bands_is_the_sum_over_its_kernel(shape, group):
    rank = len(shape) - 2
    x, w = noise(*shape), noise(6, shape[1] // group, *[3] * rank)
    windows = np.lib.stride_tricks.sliding_window_view(x, [3] * rank, range(2, 2 + rank))
    kernel = list(range(-rank, 0))
    parts = [
        np.tensordot(some.astype(np.float64), weights, ([1, *kernel], [1, *kernel]))
        for some, weights in zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    ]

    expected = np.moveaxis(np.concatenate(parts, -1), -1, 1)
    assert_allclose(run("Conv", 22, x, w, group=group), expected, atol=1e-4)
