"""One Llama of two layers with random weights, in standard operators and in onnxruntime's own."""

import logging

import numpy as np
import onnxruntime
from onnx import numpy_helper

from tests.support import parse, run_plainly

WORDS, HIDDEN, HEADS, SIZE, POSITIONS = 48, 32, 2, 16, 24
PROMPT = {"input_ids": np.array([[3, 14, 15, 9]])}


def _weights():
    random = np.random.default_rng(1)
    shapes = {"words": (WORDS, HIDDEN), "head": (HIDDEN, WORDS)}
    for layer in range(2):
        shapes |= {f"{name}{layer}": (HIDDEN, HIDDEN) for name in ("wq", "wk", "wv", "wo")}
        shapes |= {f"{name}{layer}": (HIDDEN, HIDDEN) for name in ("gate", "up", "down")}
    weights = {name: random.standard_normal(shape) / 5 for name, shape in shapes.items()}
    angles = np.arange(POSITIONS)[:, None] / 1e4 ** (np.arange(0, SIZE, 2) / SIZE)
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles), "gamma": np.ones(HIDDEN)}
    return {name: value.astype(np.float32) for name, value in weights.items()}


WEIGHTS = _weights()

_HEADER = """decoder (int64[batch, tokens] input_ids, int64[batch, total] attention_mask, {past})
    => (float[batch, tokens, 48] logits, {present})
    <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] a0 = {{0}},
     int64[1] a1 = {{1}}, int64[1] a2 = {{2}}, int64[2] a12 = {{1, 2}}, int64[1] last = {{-1}},
     int64[1] far = {{99}}, int64[4] split = {{0, 0, 2, 16}}, int64[3] merge = {{0, 0, 32}},
     float low = {{-1e9}}, float quarter = {{0.25}}, int64[1] window = {{-6}}>
"""
_MLP = """
    r$ = Add(h$, o$)
    n$ = SimplifiedLayerNormalization<epsilon = 1e-6>(r$, gamma)
    g$ = MatMul(n$, gate$)
    s$ = Sigmoid(g$)
    silu$ = Mul(g$, s$)
    u$ = MatMul(n$, up$)
    m$ = Mul(silu$, u$)
    [down_$] d$ = MatMul(m$, down$)
    h@ = Add(r$, d$)
"""
_PROJECTIONS = """
    x$ = SimplifiedLayerNormalization<epsilon = 1e-6>(h$, gamma)
    q$ = MatMul(x$, wq$)
    k$ = MatMul(x$, wk$)
    v$ = MatMul(x$, wv$)
"""
_END = """
    final = SimplifiedLayerNormalization<epsilon = 1e-6>(h2, gamma)
    [head_] logits = MatMul(final, head)
"""
_STANDARD_START = """
    ids_shape = Shape(input_ids)
    new = Gather(ids_shape, one)
    past_shape = Shape(past_key_0)
    cached = Gather(past_shape, two)
    total_ = Add(cached, new)
    [count] counted = Range(zero, new, one)
    [offset] at = Add(counted, cached)
    [cosines] c = Gather(cos, at)
    s = Gather(sin, at)
    every = Range(zero, total_, one)
    [column] queries = Unsqueeze(at, a1)
    [causal] before = LessOrEqual(every, queries)
    is_token = Cast<to = 9>(attention_mask)
    unpadded = Unsqueeze(is_token, a12)
    [visible] sees = And(before, unpadded)
    h0 = Gather(words, input_ids)
"""
_HEADS = """
    %r$ = Reshape(%$, split)
    %h$ = Transpose<perm = [0, 2, 1, 3]>(%r$)
"""
_ROTATION = """
    %a$, %b$ = Split<axis = 3, num_outputs = 2>(%h$)
    %ac$ = Mul(%a$, c)
    %as$ = Mul(%a$, s)
    %bc$ = Mul(%b$, c)
    %bs$ = Mul(%b$, s)
    %re$ = Sub(%ac$, %bs$)
    %im$ = Add(%bc$, %as$)
    %turned$ = Concat<axis = 3>(%re$, %im$)
"""
_STANDARD_ATTENTION = """
    [join_keys$] keys$ = Concat<axis = 2>(past_key_$, kturned$)
    [join_values$] values$ = Concat<axis = 2>(past_value_$, vh$)
    [give_keys$] present_key_$ = Identity(keys$)
    [give_values$] present_value_$ = Identity(values$)
    kt$ = Transpose<perm = [0, 1, 3, 2]>(keys$)
    [scores_$] scores$ = MatMul(qturned$, kt$)
    scaled$ = Mul(scores$, quarter)
    [mask$] masked$ = Where(sees, scaled$, low)
    [softmax$] p$ = Softmax(masked$)
    mixed$ = MatMul(p$, values$)
    back$ = Transpose<perm = [0, 2, 1, 3]>(mixed$)
    a$_ = Reshape(back$, merge)
    o$ = MatMul(a$_, wo$)
"""
_FUSED_START = """
    ones = ReduceSum<keepdims = 0>(attention_mask, a1)
    [last_place] last64 = Sub(ones, one)
    seqlens = Cast<to = 6>(last64)
    mask_shape = Shape(attention_mask)
    total64 = Gather(mask_shape, one)
    total_ = Cast<to = 6>(total64)
    h0 = Gather(words, input_ids)
"""
_FUSED_ATTENTION = """
    [attention$] a$_, present_key_$, present_value_$ = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 2, do_rotary = 1>
        (q$, k$, v$, past_key_$, past_value_$, seqlens, total_, cos, sin)
    o$ = MatMul(a$_, wo$)
"""


def _model(start, attention, size, changes):
    layer = _PROJECTIONS + attention + _MLP
    layers = "".join(layer.replace("$", str(n)).replace("@", str(n + 1)) for n in range(2))
    names = [f"{half}_{n}" for n in range(2) for half in ("key", "value")]
    past = ", ".join(f"float[batch, 2, past, {size}] past_{name}" for name in names)
    present = ", ".join(f"float[batch, 2, ?, {size}] present_{name}" for name in names)
    text = f"{_HEADER.format(past=past, present=present)}{{{start}{layers}{_END}}}"
    for old, new in changes:
        assert old in text, old
        text = text.replace(old, new)
    model = parse(text, com_microsoft=1)
    model.graph.initializer.extend(numpy_helper.from_array(v, n) for n, v in WEIGHTS.items())
    return model


def standard(*changes):
    """Each change is a piece of the model's text, and what stands in its place."""
    heads = "".join(_HEADS.replace("%", name) for name in "qkv")
    rotations = "".join(_ROTATION.replace("%", name) for name in "qk")
    return _model(_STANDARD_START, heads + rotations + _STANDARD_ATTENTION, 16, changes)


def fused(*changes):
    """As onnxruntime-genai's builder writes it, with a symbolic head size."""
    return _model(_FUSED_START, _FUSED_ATTENTION, "kv_cache_dim", changes)


def windowed(size, more=""):
    old = "present_value_1 = com.microsoft.GroupQueryAttention\n        <"
    return fused((old, f"{old}local_window_size = {size}, {more}"))


def in_four_bits(model):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(model, block_size=16, is_symmetric=True, accuracy_level=4)
    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.WARNING)
    quantiser.process()
    return quantiser.model.model


def with_squares(turn, half):
    """A Mul squares the embeddings. One is too large for float16, and only `turn` reads it."""
    model = standard(
        (
            "h0 = Gather(words, input_ids)",
            f"""e = Gather(words, input_ids)
            narrow = Cast<to = {10 if half else 1}>(e)
            [square] squares = Mul(narrow, narrow)
            mean = ReduceMean(squares, last)
            root = Sqrt(mean)
            normed = Div(narrow, root)
            h0 = Cast<to = 1>(normed)""",
        )
    )
    token = generate_plainly(model, turn)[-1].argmax()
    words = WEIGHTS["words"].copy()
    words[token] *= 300 / np.abs(words[token]).max()
    (tensor,) = (one for one in model.graph.initializer if one.name == "words")
    tensor.CopyFrom(numpy_helper.from_array(words, "words"))
    return model


def in_one_pass(model, input_ids, attention_mask):
    """The logits of every token, from an empty cache."""
    empty = np.zeros((1, HEADS, 0, SIZE), np.float32)
    cache = {f"past_{half}_{n}": empty for n in range(2) for half in ("key", "value")}
    inputs = {"input_ids": input_ids, "attention_mask": attention_mask, **cache}
    return run_plainly(model, inputs)["logits"]


def generate_plainly(model, turns, prompt=PROMPT["input_ids"]):
    """Greedy decoding in onnxruntime, without onnxdbg. Gives each turn's logits."""
    source = model.SerializeToString() if hasattr(model, "graph") else model
    session = onnxruntime.InferenceSession(source)
    pasts = [one for one in session.get_inputs() if one.name.startswith("past")]
    presents = [one.name for one in session.get_outputs()[1:]]
    cache = {one.name: np.zeros((1, HEADS, 0, SIZE), np.float32) for one in pasts}
    ids, logits = prompt, []
    for turn in range(turns):
        mask = np.ones((1, prompt.shape[1] + turn), np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, **cache}
        latest, *kept = session.run(["logits", *presents], feeds)
        ids, cache = latest[:, -1:].argmax(-1), dict(zip(cache, kept, strict=True))
        logits.append(latest[0, -1])
    return np.array(logits)
