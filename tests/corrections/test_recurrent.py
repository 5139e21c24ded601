import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.corrections.nodes import floats, noise, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def weights(op_type, directions=2):
    size = 3 * GATES[op_type]
    return noise(directions, size, 2), noise(directions, size, 3), noise(directions, 2 * size)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@pytest.mark.parametrize("op_type", GATES)
def test_each_row_runs_as_it_would_alone_at_its_own_length(op_type):
    x, lengths = noise(4, 3, 2), np.array([4, 1, 2], np.int32)
    options = {
        "direction": "bidirectional",
        "hidden_size": 3,
        "outputs": 3 if op_type == "LSTM" else 2,
    }

    y, *states = run(op_type, 14, x, *weights(op_type), lengths, **options)

    for row, length in enumerate(lengths):
        alone = x[:length, row : row + 1]
        expected, *last = run(op_type, 14, alone, *weights(op_type), corrections=False, **options)
        assert_allclose(y[:length, :, row], expected[:, :, 0], atol=1e-5)
        assert not y[length:, :, row].any()
        assert_allclose(np.array(states)[:, :, row], np.array(last)[:, :, 0], atol=1e-5)


@pytest.mark.parametrize("op_type", GATES)
def test_batch_first_is_the_same_computation_transposed(op_type):
    x, h = noise(4, 5, 2), noise(2, 5, 3)
    options = {"direction": "bidirectional", "hidden_size": 3, "outputs": 2}
    expected, last = run(op_type, 14, x, *weights(op_type), None, h, corrections=False, **options)

    y, y_h = run(
        op_type,
        14,
        x.swapaxes(0, 1),
        *weights(op_type),
        None,
        h.swapaxes(0, 1),
        layout=1,
        **options,
    )

    assert_allclose(y, expected.transpose(2, 0, 1, 3), atol=1e-5)
    assert_allclose(y_h, last.swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize("input_forget", [0, 1])
def test_lstm_with_clip_peepholes_and_coupled_gates_follows_the_equations(input_forget):
    x, w, r, p = [2.0, -1.0, 3.0], [0.5, -0.4, 0.3, 0.9], [0.2, 0.7, -0.6, 0.1], [0.3, -0.2, 0.5]
    h = c = 0
    for value in x:
        i, o, f, g = (value * w[gate] + h * r[gate] for gate in range(4))
        i = sigmoid(np.clip(i + p[0] * c, -0.8, 0.8))
        f = 1 - i if input_forget else sigmoid(np.clip(f + p[2] * c, -0.8, 0.8))
        c = f * c + i * math.tanh(np.clip(g, -0.8, 0.8))
        h = sigmoid(np.clip(o + p[1] * c, -0.8, 0.8)) * math.tanh(c)
    inputs = [
        floats(x).reshape(3, 1, 1),
        floats(w)[..., None],
        floats(r)[..., None],
        *[None] * 4,
        floats(p),
    ]

    _, y_h, y_c = run("LSTM", 14, *inputs, outputs=3, clip=0.8, input_forget=input_forget)

    assert_allclose([y_h.item(), y_c.item()], [h, c], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Relu", 0),
        ("Affine", -0.75),
        ("LeakyRelu", -1),
        ("ThresholdedRelu", 0),
        ("ScaledTanh", 0.5 * math.tanh(-0.5)),
        ("HardSigmoid", 0),
        ("Elu", 0.5 * math.expm1(-2)),
        ("Softsign", -2 / 3),
        ("Softplus", math.log1p(math.exp(-2))),
    ],
)
def test_each_activation_of_the_specification(name, expected):
    one = np.ones((1, 1, 1), np.float32)

    y = run(
        "RNN",
        14,
        -2 * one,
        one,
        one,
        activations=[name],
        activation_alpha=[0.5],
        activation_beta=[0.25],
    )

    assert y.item() == pytest.approx(expected)


def test_only_an_activation_that_takes_an_alpha_consumes_one():
    x, w = np.full((1, 1, 1), -2, np.float32), np.ones((1, 3, 1), np.float32)

    y = run("GRU", 14, x, w, w, activations=["Sigmoid", "LeakyRelu"], activation_alpha=[0.5])

    assert y.item() == pytest.approx((1 - sigmoid(-2)) * -1)
