"""Normalisation, activations and fused products, from their formulas."""

import numpy as np

from tests.microsoft.nodes import Case, draws, erf, wide


def normalised(x, centred):
    x = x - x.mean(-1, keepdims=True) if centred else x
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-3)


@draws("SimplifiedLayerNormalization")
def simplified(draw, _):
    x, scale = draw.floats(2, 3, 24), draw.floats(24)
    return Case([x, scale], {"epsilon": 1e-3}, [normalised(wide(x), False) * scale])


@draws("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip(draw, op_type):
    centred = op_type == "SkipLayerNormalization"
    x, other = draw.floats(2, 3, 24), draw.floats(*draw.pick((2, 3), (1, 3), (3,)), 24)
    gamma, beta, bias = draw.floats(24), draw.maybe(24) if centred else None, draw.maybe(24)
    total = wide(x) + other + wide(bias)
    y = normalised(total, centred) * gamma + wide(beta)
    inputs = [x, other, gamma, *([beta] if centred else []), bias]
    return Case(inputs, {"epsilon": 1e-3}, draw.pick([y], [y, None, None, total]))


@draws("EmbedLayerNormalization")
def embed(draw, _):
    ids, segments, places = (draw.random.integers(0, n, (2, 4), np.int32) for n in (9, 2, 6))
    words, positions, kinds = (draw.floats(n, 24) for n in (9, 6, 2))
    gamma, beta, places = draw.floats(24), draw.floats(24), draw.pick(None, places)
    total = wide(words)[ids] + positions[np.arange(4) if places is None else places]
    segments, kinds = draw.pick((None, None), (segments, kinds))
    total = total if kinds is None else total + kinds[segments]
    mask = np.array([[1, 1, 1, 1], [1, 1, 0, 0]], np.int32)
    inputs = [ids, segments, words, positions, kinds, gamma, beta, mask, places]
    return Case(inputs, {"epsilon": 1e-3}, [normalised(total, True) * gamma + beta, [4, 2], total])


@draws("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
def gelu(draw, op_type):
    data = draw.floats(2, 3, 24) * 3
    bias = {"BiasGelu": draw.floats(24), "FastGelu": draw.maybe(24)}.get(op_type)
    x, attributes = wide(data) + wide(bias), {}
    gate = (1 + erf(x / 2**0.5)) / 2
    if op_type == "FastGelu":
        gate = (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
    if op_type == "QuickGelu":
        attributes = draw.pick({}, {"alpha": 1.0})
        gate = 1 / (1 + np.exp(-attributes.get("alpha", 1.702) * x))
    return Case([data] if bias is None else [data, bias], attributes, [x * gate])


@draws("FusedMatMul")
def fused_matmul(draw, _):
    a, b, attributes, stored = draw.floats(2, 3, 4, 5), draw.floats(2, 3, 5, 6), {"alpha": 0.5}, []
    for side, x in zip("AB", (a, b), strict=True):
        swapped, batch = draw.pick(0, 1), draw.pick(0, 1)
        attributes |= {f"trans{side}": swapped, f"transBatch{side}": batch}
        x = x.swapaxes(2, 3) if swapped else x
        stored.append(np.ascontiguousarray(np.moveaxis(x, 2, 0) if batch else x))
    return Case(stored, attributes, [0.5 * wide(a) @ b])


ACTIVATIONS = {
    "Relu": ([], lambda x: np.maximum(x, 0)),
    "Tanh": ([], np.tanh),
    "Sigmoid": ([], lambda x: 1 / (1 + np.exp(-x))),
    "LeakyRelu": ([0.25], lambda x: np.maximum(x, x / 4)),
    "HardSigmoid": ([0.25, 0.5], lambda x: np.clip(x / 4 + 0.5, 0, 1)),
}


@draws("FusedGemm")
def fused_gemm(draw, _):
    a, b, c, name = draw.floats(3, 5), draw.floats(4, 5), draw.floats(4), draw.pick(*ACTIVATIONS)
    parameters, function = ACTIVATIONS[name]
    attributes = dict(zip(("activation_alpha", "activation_beta"), parameters, strict=False))
    attributes |= {"activation": name, "transB": 1, "beta": 2.0}
    return Case([a, b, c], attributes, [function(wide(a) @ b.T + 2 * c)])


@draws("FusedConv")
def fused_conv(draw, _):
    x, w, b, z = (
        draw.floats(1, 2, 5, 5),
        draw.floats(3, 2, 3, 3),
        draw.maybe(3),
        draw.maybe(1, 3, 3, 3),
    )
    every = ACTIVATIONS | {"Clip": ([0.0, 2.0], lambda x: np.clip(x, 0, 2))}
    parameters, function = every[name := draw.pick(*every)]
    padded = np.pad(wide(x), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    y = np.einsum("nchwij,mcij->nmhw", windows, w) + np.reshape(wide(b), (-1, 1, 1)) + wide(z)
    attributes = {"activation": name, "pads": [1] * 4, "strides": [2, 2]}
    attributes |= {"activation_params": parameters} if parameters else {}
    return Case([x, w, b, z], attributes, [function(y)])
