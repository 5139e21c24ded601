"""Nodes that normalise, multiply matrices, recur, attend and transform signals."""

import numpy as np

from tests.corrections.sweep.draw import generates


@generates("Hardmax LogSoftmax Softmax LpNormalization")
def along_axis(d):
    x = d.data(2)
    return d.case(x, axis=d.maybe(d.axis(x.ndim)), p=d.pick(None, 1, 2))


@generates("BatchNormalization")
def batch_normalization(d):
    x = d.data(2, empty=0)
    spatial = d.flag() if d.has("spatial") else None
    training = d.flag() if d.has("training_mode") else None
    shape = x.shape[1:] if spatial == 0 else x.shape[1:2]
    return d.case(
        x,
        *(d.tensor(shape, x.dtype) for _ in range(3)),
        d.uniform(0.1, 2, shape, x.dtype),
        outputs=3 if training else d.pick(1, 1, 5) if d.opset == 9 else 1,
        epsilon=d.maybe(0.01),
        momentum=d.maybe(0.5),
        spatial=spatial,
        training_mode=training,
    )


@generates("InstanceNormalization GroupNormalization")
def instance_normalization(d):
    dtype = d.dtype()
    x = d.tensor([d.int(1, 2), 4, *d.ints(3, 5, d.int(1, 3))], dtype)
    scale, bias = d.tensor([4], dtype), d.tensor([4], dtype)
    return d.case(x, scale, bias, epsilon=d.maybe(0.01), num_groups=d.pick(1, 2, 4))


@generates("LayerNormalization RMSNormalization")
def layer_normalization(d):
    x = d.tensor([*d.shape(0, 3), d.int(4, 8)], d.dtype())
    axis = d.maybe(d.axis(x.ndim))
    shape = d.pick(x.shape[-1 if axis is None else axis :], d.broadcastable(x.shape))
    return d.case(
        x,
        d.tensor(shape, x.dtype),
        B=d.maybe(d.tensor(shape, x.dtype)),
        outputs=d.int(1, 3),
        axis=axis,
        epsilon=d.maybe(0.01),
    )


@generates("MeanVarianceNormalization")
def mean_variance_normalization(d):
    x = d.tensor(d.ints(4, 6, 4)) + d.pick(0, 100)
    return d.case(x, axes=d.maybe(d.axes(4)))


@generates("LRN")
def lrn(d):
    x = d.tensor(d.ints(1, 6, 4))
    return d.case(x, size=d.int(1, 5), alpha=d.maybe(0.5), beta=d.maybe(0.5), bias=d.maybe(2.0))


@generates("Gemm")
def gemm(d):
    dtype = d.dtype()
    m, k, n = (d.int(0 if d.chance(0.1) else 1, 4) for _ in range(3))
    trans_a, trans_b = d.flag(), d.flag()
    return d.case(
        d.tensor([k, m] if trans_a else [m, k], dtype),
        d.tensor([n, k] if trans_b else [k, n], dtype),
        d.maybe(d.tensor(d.broadcastable([m, n]), dtype), 1 if d.opset < 11 else 0.7),
        transA=trans_a,
        transB=trans_b,
        alpha=d.maybe(2.0),
        beta=d.pick(None, 0.0, 3.0),
    )


@generates("MatMul")
def matmul(d):
    a = d.data(1)
    shape = d.pick([a.shape[-1]], [*d.broadcastable(a.shape[:-2]), a.shape[-1], d.int(1, 4)])
    return d.case(a, d.tensor(shape, a.dtype))


@generates("Einsum")
def einsum(d):
    equation = d.pick(
        *("ij,jk->ik", "ij,jk", "bij, bjk -> bik", "ii->i", "ii", "ij->", "ji", "i,i"),
        *("...ij,...jk->...ik", "...i->...", "ij,jk,kl->il", "iK,Kj", "jI", "bhid,bhjd->bhij"),
    )
    dtype = d.dtype()
    terms = equation.split("->")[0].replace(" ", "").replace("...", "xy").split(",")
    return d.case(
        *(d.tensor([2 + ord(c) % 3 for c in term], dtype) for term in terms), equation=equation
    )


@generates("Det")
def det(d):
    size = d.int(1, 3)
    return d.case(d.tensor([*d.shape(0, 2), size, size]))


# The activations of recurrent layers, and how many parameters each takes.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], 0),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], 1),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], 2),
}


@generates("GRU LSTM RNN")
def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op_type]
    steps, batch, features, size = d.ints(1, 4, 4)
    direction = d.pick(None, "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    layout = d.maybe(1, 0.15) if d.has("layout") else None
    state = [batch, count, size] if layout else [count, batch, size]
    names = [d.pick(*_ACTIVATIONS) for _ in range(functions * count)] if d.chance(0.4) else []
    given = d.chance(0.8)
    alphas, betas = (
        [d.pick(0.25, 0.5, 0.75) for name in names if given and _ACTIVATIONS[name] > place]
        for place in (0, 1)
    )
    return d.case(
        d.tensor([batch, steps, features] if layout else [steps, batch, features]),
        d.tensor([count, gates * size, features], scale=0.5),
        d.tensor([count, gates * size, size], scale=0.5),
        d.maybe(d.tensor([count, 2 * gates * size], scale=0.5)),
        d.maybe(d.integers(0, steps, batch, np.int32)),
        initial_h=d.maybe(d.tensor(state)),
        initial_c=d.maybe(d.tensor(state)),
        P=d.maybe(d.tensor([count, 3 * size], scale=0.5)),
        outputs=d.int(1, 3),
        hidden_size=size,
        direction=direction,
        layout=layout,
        activations=names or None,
        activation_alpha=alphas or None,
        activation_beta=betas or None,
        clip=d.maybe(0.6, 0.3),
        input_forget=d.flag(),
        linear_before_reset=d.flag(),
    )


@generates("Attention")
def attention(d):
    batch, kv_heads, queries, keys, past = d.ints(1, 3, 5)
    heads, flat, cached = kv_heads * d.int(1, 2), d.chance(), d.chance(0.4)
    shapes = [(heads, queries, 4), (kv_heads, keys, 4), (kv_heads, keys, d.pick(2, 4))]
    mask_shape = [*d.pick([], [1, 1], [batch, 1], [batch, heads]), queries, keys + past * cached]
    return d.case(
        *(d.tensor([batch, s, h * e] if flat else [batch, h, s, e]) for h, s, e in shapes),
        d.maybe(d.tensor(mask_shape, d.pick(np.float32, np.bool_))),
        *(d.tensor([batch, h, past, e]) for h, _, e in shapes[1:] if cached),
        nonpad_kv_seqlen=None if cached else d.maybe(d.integers(1, keys, batch)),
        outputs=d.pick(3, 4) if cached else 1,
        q_num_heads=heads if flat else None,
        kv_num_heads=kv_heads if flat else None,
        is_causal=d.flag(),
        scale=d.maybe(0.3),
        softcap=d.maybe(2.0, 0.3),
        qk_matmul_output_mode=d.maybe(d.int(0, 3)),
    )


@generates("RotaryEmbedding")
def rotary_embedding(d):
    batch, heads, steps = d.ints(1, 3, 3)
    flat, rotated, positions = d.chance(), d.maybe(4), d.maybe(d.integers(0, 5, [batch, steps]))
    cache = [*([batch, steps] if positions is None else [6]), (rotated or 8) // 2]
    return d.case(
        d.tensor([batch, steps, heads * 8] if flat else [batch, heads, steps, 8]),
        d.tensor(cache),
        d.tensor(cache),
        positions,
        interleaved=d.flag(),
        num_heads=heads if flat or rotated else None,
        rotary_embedding_dim=rotated,
    )


@generates("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    x = d.tensor(d.ints(2, 4, d.int(2, 4)))
    return d.case(
        x,
        d.integers(0, x.shape[1] - 1, [x.shape[0], *x.shape[2:]]),
        d.maybe(d.uniform(0.5, 2, x.shape[1])),
        outputs=d.int(1, 2),
        reduction=d.pick(None, "none", "sum"),
        ignore_index=d.maybe(1),
    )


@generates("DFT")
def dft(d):
    inverse, onesided = d.flag(), d.flag()
    parts = (2 if inverse else 1) if onesided else d.int(1, 2)
    x = d.tensor([*d.ints(2, 8, d.int(2, 3)), parts], d.pick(np.float32, np.float64))
    axis = d.maybe(d.pick(1, x.ndim - 2, -2))
    return d.case(
        x, dft_length=d.maybe(d.int(2, 10)), axis=axis, inverse=inverse, onesided=onesided
    )


@generates("STFT")
def stft(d):
    last, length = d.pick([], [1], [2]), d.int(2, 12)
    window = d.maybe(d.uniform(0, 1, length))
    return d.case(
        d.tensor([d.int(1, 2), d.int(12, 30), *last]),
        np.array(d.int(1, 5)),
        window,
        frame_length=d.maybe(length, 1 if window is None else 0.5),
        onesided=0 if last == [2] else d.flag(),
    )


@generates("MelWeightMatrix")
def mel_weight_matrix(d):
    counts = [d.int(2, 40), d.pick(16, 64, 400, 512), 16000]
    edges = [d.pick(0, 20, 125), d.pick(3800, 7600, 8000)]
    return d.case(*map(np.array, counts), *(np.array(edge, np.float32) for edge in edges))
