"""Attention and its parts, computed one query at a time."""

import numpy as np

from tests.microsoft.nodes import Case, draws, softmax, wide


def split(x, heads):
    return wide(x).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def attend(q, k, v, sees, scale, bias=None, cap=0.0, sinks=None):
    """`sees(row, query)` lists the keys of a query."""
    batch, heads, length, size = q.shape
    out = np.full((batch, length, heads, v.shape[-1]), np.nan)
    for row, head, at in np.ndindex(batch, heads, length):
        if keys := list(sees(row, at)):
            group = head // (heads // k.shape[1])
            scores = k[row, group, keys] @ q[row, head, at] * (scale or size**-0.5)
            scores = cap * np.tanh(scores / cap) if cap else scores
            if bias is not None:
                scores = scores + bias[row % len(bias), head % bias.shape[1], at, keys]
            weights = softmax(scores if sinks is None else np.append(scores, sinks[head]))
            out[row, at, head] = weights[: len(keys)] @ v[row, group, keys]
    return out.reshape(batch, length, -1)


def rotated(x, positions, cos, sin, interleaved):
    """As complex numbers."""
    pairs, out = cos.shape[1], x.copy()
    real, imaginary = np.s_[..., :pairs], np.s_[..., pairs : 2 * pairs]
    if interleaved:
        real, imaginary = np.s_[..., : 2 * pairs : 2], np.s_[..., 1 : 2 * pairs : 2]
    turned = (x[real] + 1j * x[imaginary]) * (wide(cos) + 1j * wide(sin))[positions][:, None]
    out[real], out[imaginary] = turned.real, turned.imag
    return out


def angles(draw, pairs):
    phases = draw.floats(16, pairs)
    return np.cos(phases), np.sin(phases)


@draws("RotaryEmbedding")
def rotary(draw, _):
    heads, pairs, interleaved = 2, draw.pick(8, 4), draw.pick(0, 1)
    x, (cos, sin) = draw.floats(2, 3, heads * 16), angles(draw, pairs)
    given = draw.pick(draw.random.integers(0, 16, (2, 3)), np.array([5]))
    positions = given if given.ndim == 2 else np.tile(5 + np.arange(3), (2, 1))
    y = rotated(split(x, heads), positions, cos, sin, interleaved)
    attributes = {"interleaved": interleaved}
    if pairs == 4:
        attributes |= {"num_heads": heads, "rotary_embedding_dim": 8}
    if draw.pick(True, False):
        return Case([split(x, heads).astype(x.dtype), given, cos, sin], attributes, [y])
    return Case([x, given, cos, sin], attributes, [y.swapaxes(1, 2).reshape(x.shape)])


@draws("GroupQueryAttention")
def grouped(draw, _):
    return draw.pick(_with_full_cache, _with_full_cache, _with_windowed_cache)(draw)


def _with_windowed_cache(draw):
    """The cache is filled one token at a time, and drops a batch of tokens whenever it is full."""
    (window, room), past, new = draw.pick((3, 3), (3, 5)), draw.pick(0, 2, 5, 7), draw.pick(1, 7)
    x = [draw.floats(1, past + new, 32) for _ in range(3)]
    q, k, v = (split(one, 2) for one in x)

    def cache(heads, tokens, unused):
        held = []
        for token in range(tokens):
            held = [*held[room - window + 1 if len(held) == room else 0 :], token]
        spare = [(0, 0), (0, 0), (0, room - len(held)), (0, 0)]
        return np.pad(heads[:, :, held], spare, constant_values=unused)

    y = attend(q, k, v, lambda _, at: range(max(at + 1 - window, 0), at + 1), 0)[:, past:]
    before = [cache(one, past, 9).astype(draw.dtype) for one in (k, v)]
    lengths = np.array([past + new - 1], np.int32), np.array(past + new, np.int32)
    attributes = {"num_heads": 2, "kv_num_heads": 2, "local_window_size": window}
    return Case(
        [*(one[:, past:] for one in x), *before, *lengths],
        attributes | {"sliding_window_cache": 1},
        [y, *(cache(one, past + new, np.nan) for one in (k, v))],
    )


def _with_full_cache(draw):
    heads, groups, size = 4, draw.pick(1, 2, 4), 16
    past, new = draw.pick((0, 5), (4, 1), (4, 1), (3, 2))
    batch = 1 if past and new > 1 else 2
    total, room = past + new, draw.pick(past, past, 9)
    # The last row may be shorter.
    ends = np.array([total] * (batch - 1) + [total - draw.pick(0, batch - 1)], np.int32)
    starts = ends - new if past else np.zeros(batch, int)
    x = [draw.floats(batch, new, n * size) for n in (heads, groups, groups)]
    caches = [draw.floats(batch, groups, room, size) for _ in range(2)]
    for cache in caches:
        cache[:, :, past:] = 0
    attributes = {"num_heads": heads, "kv_num_heads": groups, "scale": draw.pick(0.0, 0.1)}
    window, cap = draw.pick(-1, 2), draw.pick(0.0, 2.0)
    attributes |= {"local_window_size": window, "softcap": cap}
    q, k, v = (split(one, n) for one, n in zip(x, (heads, groups, groups), strict=True))
    tables = None, None
    if draw.pick(True, False):
        tables, interleaved = angles(draw, 8), draw.pick(0, 1)
        attributes |= {"do_rotary": 1, "rotary_interleaved": interleaved}
        positions = starts[:, None] + np.arange(new)
        q, k = (rotated(one, positions, *tables, interleaved) for one in (q, k))
    present = np.full((2, batch, groups, max(room, total), size), np.nan)
    for half, row in np.ndindex(2, batch):
        joined = np.concatenate([caches[half][row, :, : starts[row]], (k, v)[half][row]], 1)
        present[half, row, :, : ends[row]] = joined[:, : ends[row]]

    def sees(row, at):
        last = starts[row] + at
        return range(
            max(last + 1 - window, 0) if window > 0 else 0, (last + 1) * (last < ends[row])
        )

    bias, sinks = draw.pick(None, draw.maybe(batch, 1, new, total)), draw.maybe(heads)
    y = attend(q, *present, sees, attributes["scale"], bias, cap, sinks)
    x = draw.pick(x, [np.concatenate(x, -1), None, None])
    lengths = ends - 1, np.array(total, np.int32)
    return Case([*x, *caches, *lengths, *tables, None, bias, sinks], attributes, [y, *present])


def padded(draw, past, total, causal):
    """A mask that hides the last key of the second row, in one of its forms, and what is seen."""
    ends = np.array([total, total - 1], np.int32)
    mask = draw.pick(None, ends, (np.arange(total) < ends[:, None]).astype(np.int32))
    ends = [total, total] if mask is None else ends
    return mask, lambda row, at: range(min(ends[row], past + at + 1 if causal else total))


@draws("MultiHeadAttention")
def multi_head(draw, _):
    heads, past, causal, new = 2, draw.pick(0, 3), draw.pick(0, 1), draw.pick(1, 3)
    keys = new if causal or past else 4
    x, bias = [draw.floats(2, n, 16) for n in (new, keys, keys)], draw.maybe(48)
    added = np.split(wide(bias, np.zeros(48)), 3)
    q, k, v = (split(one + extra, heads) for one, extra in zip(x, added, strict=True))
    caches = [draw.floats(2, heads, past, 8) if past else None for _ in range(2)]
    if past:
        k, v = (np.concatenate(pair, 2) for pair in zip(caches, (k, v), strict=True))
    mask, sees = padded(draw, past, past + keys, causal) if past + keys > 1 else (None, None)
    scale, scores = draw.pick(0.0, 0.2), draw.maybe(draw.pick(1, 2), heads, new, past + keys)
    y = attend(q, k, v, sees or (lambda *_: [0]), scale, scores)
    attributes = {"num_heads": heads, "unidirectional": causal, "scale": scale}
    return Case([*x, bias, mask, scores, *caches], attributes, [y, k, v])


@draws("Attention", "QAttention")
def projected(draw, op_type):
    heads, past, causal = 2, draw.pick(0, 2), draw.pick(0, 1)
    bias, cache = draw.floats(48), draw.floats(2, 2, heads, past, 8) if past else None
    mask, sees = padded(draw, past, past + 3, causal)
    if op_type == "Attention":
        x, weights = draw.floats(2, 3, 16), draw.floats(16, 48) / 4
        scores = None if past else draw.maybe(2, heads, 3, 3)
        inputs, product = [x, weights, bias, mask, cache, scores], wide(x) @ wide(weights)
    else:
        x, weights, scores = draw.codes(2, 3, 16), draw.codes(16, 48), None
        scales, zero = (draw.scale() / 4, draw.scale() / 4), np.array(128, np.uint8)
        inputs = [x, weights, bias, *map(np.asarray, scales), mask, zero, zero, cache]
        product = (wide(x) - 128) @ (wide(weights) - 128) * scales[0] * scales[1]
    q, k, v = (split(one, heads) for one in np.split(product + bias, 3, -1))
    if past:
        k, v = (np.concatenate(pair, 2) for pair in zip(cache, (k, v), strict=True))
    expected = [attend(q, k, v, sees, 0, scores), *([np.stack([k, v])] if past else [])]
    return Case(inputs, {"num_heads": heads, "unidirectional": causal}, expected)
