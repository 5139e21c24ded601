"""Arithmetic, shapes, indices, sequences, text and random numbers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto

from tests.corrections.nodes import floats, ints, noise, run


def strings(*values):
    return np.array(values, object)


def scalar(value):
    return np.array(value, np.float32)


LARGEST = float(np.finfo(np.float32).max)

EXAMPLES = {
    "quotient is truncated": (
        "Div",
        14,
        [ints(-7, 7, 2**62 + 1), ints(2, -2, 1)],
        {},
        [-3, -3, 2**62 + 1],
    ),
    "float divided by zero": ("Div", 14, [floats(1), floats(0)], {}, [math.inf]),
    "nothing divided by zero": ("Div", 14, [ints(), ints(0)], {}, []),
    "negative exponent": ("Pow", 15, [ints(2, -1, 1, 3), ints(-1, -3, -2, 2)], {}, [0, -1, 1, 9]),
    "scalar softsign": ("Softsign", 22, [scalar(3)], {}, 0.75),
    "omitted bound clips inf": ("Clip", 13, [floats(np.inf, -1), scalar(0)], {}, [LARGEST, 0]),
    "boolean to text": (
        "Cast",
        13,
        [np.array([True, False])],
        {"to": TensorProto.STRING},
        ["1", "0"],
    ),
    "text to boolean": ("Cast", 13, [strings("0", "2")], {"to": TensorProto.BOOL}, [False, True]),
    "cast like with a round mode": (
        "CastLike",
        24,
        [floats(2.5), ints(0)],
        {"round_mode": "down"},
        [2],
    ),
    "integer log sum": ("ReduceLogSum", 13, [ints(10, 11)], {}, [3]),
    "scalar log sum exp": ("ReduceLogSumExp", 18, [scalar(2)], {}, 2),
    "axis in a vector": ("CumSum", 14, [ints(1, 2, 3), ints(0)], {}, [1, 3, 6]),
    "three scalars": ("Max", 13, [scalar(1), scalar(3), scalar(2)], {}, 3),
    "padded strings": ("Pad", 13, [strings("a"), ints(1, 0)], {}, ["", "a"]),
    "start is clamped": ("Slice", 13, [ints(4, 5), ints(-9), ints(-9), ints(0), ints(-1)], {}, [4]),
    "scatter": (
        "Scatter",
        9,
        [floats([1, 2, 3]), ints([2, 0]), floats([8, 9])],
        {"axis": 1},
        [[9, 2, 8]],
    ),
    "fractional classes": (
        "OneHot",
        11,
        [floats(1.7, -1), floats(2.9), ints(0, 5)],
        {},
        [[0, 5], [0, 5]],
    ),
    "unique rows": (
        "Unique",
        11,
        [strings(["b", "a"], ["a", "c"], ["b", "a"])],
        {"axis": 0},
        [["a", "c"], ["b", "a"]],
    ),
    "whole stop words": (
        "StringNormalizer",
        10,
        [strings("a b", "", "A")],
        {"stopwords": ["a"]},
        ["a b", ""],
    ),
    "position in a vector": ("SequenceAt", 11, [[ints(1), ints(2)], ints(-1)], {}, [2]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_worked_example(name):
    op_type, opset, inputs, attributes, expected = EXAMPLES[name]

    assert run(op_type, opset, *inputs, **attributes).tolist() == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_rounding_of_the_c_library(dtype):
    special = [0, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.linspace(-7, 7, 20001), np.logspace(-30, 0, 2000), special]).astype(
        dtype
    )

    assert_allclose(run("Erf", 13, x), [math.erf(v) for v in x], rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("exponent", [3, 4, 7, 2.5])
def test_a_power_of_a_negative_base_has_the_c_librarys_sign(exponent):
    x = floats(-2.5, -0.0, 0.0, 1.5, -np.inf, np.inf, np.nan)
    with np.errstate(invalid="ignore"):
        expected = np.power(x.astype(np.float64), np.full(x.shape, exponent))
    y = run("Pow", 15, x, scalar(exponent))

    assert_allclose(y, expected, rtol=2e-7)
    assert np.signbit(y[1]) == np.signbit(expected[1])


@pytest.mark.parametrize("alpha", [0.1, 1.0, 0.0, 3.0, -0.5])
def test_leaky_relu_scales_what_is_negative_and_nothing_else(alpha):
    x = floats(-2, 0, 4, np.inf, np.nan)

    assert_allclose(run("LeakyRelu", 16, x, alpha=alpha), [-2 * alpha, 0, 4, np.inf, np.nan], 1e-7)


@pytest.mark.parametrize("axes", [[0, 3], [3, 0], [-1, 0], [-4, -1]])
def test_the_axes_of_squeeze_and_unsqueeze_11_come_in_any_order(axes):
    assert run("Unsqueeze", 11, noise(2, 3), axes=axes).shape == (1, 2, 3, 1)
    assert run("Squeeze", 11, noise(1, 2, 3, 1), axes=axes).shape == (2, 3)


def test_an_empty_tensor_can_be_flattened():
    assert run("Flatten", 13, noise(0, 2, 3)).shape == (0, 6)


@pytest.mark.parametrize(
    ("largest", "k", "expected"), [(1, 3, [0, 2, 1]), (0, 2, [1, 3]), (1, 0, [])]
)
def test_top_k_breaks_ties_by_index_and_may_select_nothing(largest, k, expected):
    _, indices = run("TopK", 11, floats(5, 1, 5, 1), ints(k), outputs=2, largest=largest)

    assert indices.tolist() == expected


@pytest.mark.parametrize(("count", "position"), [(0, 0), *((2, p) for p in range(-2, 3))])
def test_sequence_insert_does_what_a_list_does(count, position):
    expected = list(range(count))
    expected.insert(position, 9)

    y = run("SequenceInsert", 11, [floats(i) for i in range(count)], floats(9), np.array(position))

    assert [tensor.item() for tensor in y] == expected


def test_sequence_erase_takes_the_position_in_a_vector():
    y = run("SequenceErase", 11, [ints(1), ints(2)], ints(0))

    assert [tensor.item() for tensor in y] == [2]


def test_the_last_part_of_a_split_string_has_no_trailing_whitespace():
    parts, _ = run("StringSplit", 20, strings(" a b c "), outputs=2, maxsplit=1)

    assert parts.tolist() == [["a", "b c"]]


@pytest.mark.parametrize(
    ("weights", "expected"), [({}, [1, 1, 2]), ({"weights": [2.0, 3.0, 5.0]}, [3, 5, 4])]
)
def test_weights_of_n_grams_are_optional_and_in_the_order_of_the_pool(weights, expected):
    pool = {"pool_int64s": [7, 8, 7, 8], "ngram_counts": [0, 2], "ngram_indexes": [2, 0, 1]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0}

    y = run("TfIdfVectorizer", 9, ints(7, 8, 7), mode="TFIDF", **pool, **lengths, **weights)

    assert y.tolist() == expected


def test_multinomial_draws_in_proportion_to_the_exponentials():
    logits = floats([0, math.log(3), -np.inf], [500, 500, 500])

    y = run("Multinomial", 7, logits, sample_size=20000, seed=1.0)

    assert y.dtype == np.int32
    shares = [np.bincount(row, minlength=3) / 20000 for row in y]
    assert_allclose(shares, [[0.25, 0.75, 0], [1 / 3] * 3], atol=0.015)


def test_a_negative_seed_repeats_like_any_other():
    first, second = (run("RandomUniform", 22, shape=[50], seed=-1.0) for _ in range(2))

    assert first.tolist() == second.tolist()
    assert len(set(first.tolist())) == 50


def test_dropout_with_an_omitted_ratio_drops_half():
    y = run("Dropout", 13, np.ones(4000, np.float32), None, np.array(True), seed=0)

    assert set(y.tolist()) == {0, 2}
    assert y.mean() == pytest.approx(1, abs=0.06)
