"""RNN, GRU and LSTM.

Upstream ignores `sequence_lens`, `clip` and `input_forget`, and most of `activations`.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.indexing import check_sequence_lengths
from onnxdbg._runtimes.corrections.registry import corrects

Activation = Callable[[Array], Array]
State = tuple[Array, ...]

# Each function, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, float]]] = {
    "relu": (lambda x: np.maximum(x, 0), {}),
    "tanh": (np.tanh, {}),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (lambda x, alpha: np.where(x >= 0, x, alpha * x), {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: np.where(x >= alpha, x, 0), {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1, "beta": 1}),
    "hardsigmoid": (
        lambda x, alpha, beta: (alpha * x + beta).clip(0, 1),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "elu": (lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x)), {"alpha": 1}),
    "softsign": (lambda x: x / (1 + np.abs(x)), {}),
    "softplus": (lambda x: np.logaddexp(x, 0), {}),
}


@dataclass(frozen=True)
class _Direction:
    """What a cell needs of the direction that it runs in."""

    index: int
    recurrence: Array  # R, transposed
    recurrence_bias: Array
    activations: Sequence[Activation]
    clip: float | None

    def activate(self, which: int, x: Array) -> Array:
        return self.activations[which](x if self.clip is None else x.clip(-self.clip, self.clip))


# From the input's share of the gates and the state, to the next state.
Cell = Callable[[_Direction, Array, State], State]


@corrects("RNN", since=7)
def rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    **attributes: Any,
) -> State:
    """`H = f(X W' + H R' + Wb + Rb)`."""

    def cell(direction: _Direction, projected: Array, state: State) -> State:
        total = projected + state[0] @ direction.recurrence + direction.recurrence_bias
        return (direction.activate(0, total),)

    return _unroll(cell, 1, ["Tanh"], x, w, r, bias, lengths, [initial_h], **attributes)


@corrects("GRU", since=7)
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    *,
    linear_before_reset: int,
    **attributes: Any,
) -> State:
    """The gates are in the order update, reset, hidden."""

    def cell(direction: _Direction, projected: Array, state: State) -> State:
        (h,) = state
        size = h.shape[1]
        gates, hidden = slice(2 * size), slice(2 * size, None)
        weights, offset = direction.recurrence, direction.recurrence_bias
        opened = direction.activate(0, projected[:, gates] + h @ weights[:, gates] + offset[gates])
        update, reset = opened[:, :size], opened[:, size:]
        if linear_before_reset:
            recurrent = reset * (h @ weights[:, hidden] + offset[hidden])
        else:
            recurrent = (reset * h) @ weights[:, hidden] + offset[hidden]
        candidate = direction.activate(1, projected[:, hidden] + recurrent)
        return ((1 - update) * candidate + update * h,)

    return _unroll(cell, 3, ["Sigmoid", "Tanh"], x, w, r, bias, lengths, [initial_h], **attributes)


@corrects("LSTM", since=7)
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    input_forget: int,
    **attributes: Any,
) -> State:
    """The gates are in the order input, output, forget, cell. `clip` bounds these four."""

    def cell(direction: _Direction, projected: Array, state: State) -> State:
        h, c = state
        gates = projected + h @ direction.recurrence + direction.recurrence_bias
        i, o, f, candidate = gates.reshape(len(h), 4, h.shape[1]).swapaxes(0, 1)
        peep = None if peepholes is None else peepholes[direction.index].reshape(3, -1)
        if peep is not None:
            i, f = i + peep[0] * c, f + peep[2] * c
        i = direction.activate(0, i)
        f = 1 - i if input_forget else direction.activate(0, f)
        c = f * c + i * direction.activate(1, candidate)
        o = direction.activate(0, o if peep is None else o + peep[1] * c)
        return o * direction.activations[2](c), c

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _unroll(cell, 4, defaults, x, w, r, bias, lengths, [initial_h, initial_c], **attributes)


def _unroll(
    cell: Cell,
    gates: int,
    default_activations: list[str],
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    initial: list[Array | None],
    *,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    activations: list[str] | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    layout: int = 0,
) -> State:
    """Y, followed by the last value of each state."""
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}.get(
        direction
    )
    if backwards is None:
        raise ValueError(f"unknown direction {direction!r}")
    if x.ndim != 3:
        raise ValueError(f"X must have 3 axes, but is {list(x.shape)}")
    if layout:
        x = x.swapaxes(0, 1)
    steps, batch, features = x.shape
    count, size = len(backwards), hidden_size or r.shape[-1]
    _check_shape("W", w, (count, gates * size, features))
    _check_shape("R", r, (count, gates * size, size))
    bias = np.zeros((count, 2 * gates * size), x.dtype) if bias is None else bias
    _check_shape("B", bias, (count, 2 * gates * size))
    lengths = np.full(batch, steps) if lengths is None else lengths
    check_sequence_lengths(lengths, batch, steps)
    states = np.zeros((len(initial), count, batch, size), x.dtype)
    for state, given in zip(states, initial, strict=True):
        if given is not None:
            _check_shape("an initial state", given, (batch, count, size) if layout else state.shape)
            state[...] = given.swapaxes(0, 1) if layout else given

    each = len(default_activations)
    functions = _bound(
        activations or default_activations * count, activation_alpha, activation_beta
    )
    if len(functions) < each * count:
        raise ValueError(f"{each * count} activations are needed, but there are {len(functions)}")
    y = np.zeros((steps, count, batch, size), x.dtype)
    for index, reverse in enumerate(backwards):
        input_bias, recurrence_bias = np.split(bias[index], 2)
        way = _Direction(index, r[index].T, recurrence_bias, functions[index * each :], clip)
        projected = x.reshape(steps * batch, features) @ w[index].T + input_bias
        projected = projected.reshape(steps, batch, gates * size)
        for step in reversed(range(steps)) if reverse else range(steps):
            # A row that is past its length keeps its state, so backwards it starts at its own end.
            active = (step < lengths)[:, None]
            following = cell(way, projected[step], tuple(states[:, index]))
            np.copyto(states[:, index], following, where=active)
            np.copyto(y[step, index], following[0], where=active)
    # A row of length 0 has no last output. It gets zeros, as Y does.
    states[:, :, lengths == 0] = 0
    return (y.transpose(2, 0, 1, 3), *states.swapaxes(1, 2)) if layout else (y, *states)


def _bound(
    names: list[str], alphas: list[float] | None, betas: list[float] | None
) -> list[Activation]:
    """Each function consumes the next alpha or beta only if it takes one."""
    remaining = {"alpha": iter(alphas or ()), "beta": iter(betas or ())}
    functions: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"unknown activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(remaining[key], default) for key, default in defaults.items()}
        functions.append(functools.partial(function, **parameters))
    return functions


def _check_shape(name: str, tensor: Array, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} is {list(tensor.shape)}, but must be {list(shape)}")
