"""Attention in which each head has its own keys, with or without the projections before it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.microsoft.body import Body, Input, NotCovered, Results, Tensor
from onnxdbg._runtimes.microsoft.heads import (
    masked,
    merged_heads,
    require_a_key,
    require_bias,
    require_cache,
    scaled_scores,
    split_heads,
)
from onnxdbg._runtimes.microsoft.quantised import integer_product
from onnxdbg._runtimes.microsoft.registry import ANY, defines

_FILTER = -10000.0


@dataclass(frozen=True)
class _Attending:
    """The settings of one node, whose `length` queries come after `past` cached keys."""

    body: Body
    batch: int
    length: int
    past: int
    heads: int
    causal: bool
    scale: float
    filter: float
    mask: Input | None
    bias: Input | None

    def result(self, qkv: Sequence[Tensor], total: int, size: int, value_size: int) -> Tensor:
        body, (query, key, value) = self.body, qkv
        if self.causal and total != self.past + self.length:
            raise NotCovered("a unidirectional attention with more or fewer keys than queries")
        if self.bias is not None:
            require_bias(self.bias, self.batch, self.heads, self.length, total)
        last = self.past + np.arange(self.length)[:, None] if self.causal else total
        in_order, unpadded = np.arange(total) <= last, self._unpadded(total)
        require_a_key(in_order & unpadded, self.bias)
        scores = scaled_scores(query, key, self.scale, size) + self.bias
        if not unpadded.all():
            scores += body.constant(
                np.where(unpadded, 0, self.filter).astype(body.dtype), "padding"
            )
        weights = body.node("Softmax", masked(body, scores, in_order)).named("probabilities")
        return merged_heads(weights @ value, self.batch, self.length, self.heads * value_size)

    def _unpadded(self, total: int) -> Array:
        mask, batch, keys = self.mask, self.batch, np.arange(total)
        if mask is None:
            return np.ones(total, bool)
        if mask.shape in ((batch,), (2 * batch,)):
            # Where each row ends, and then where each begins.
            end, start, *_ = (*mask.value.reshape(-1, batch, 1, 1, 1), 0)
            inside: Array = (keys < end) & (keys >= start)
            return inside
        if mask.rank not in (2, 3) or not np.isin(mask.value, (0, 1)).all():
            raise NotCovered("an attention with this kind of mask")
        mask.require_axis(0, batch, f"the batch size is {batch}")
        mask.require_axis(
            -1, total, f"{self.past} cached and {total - self.past} new keys make {total}"
        )
        if mask.rank == 3:
            mask.require_axis(1, self.length, f"there are {self.length} queries")
        return mask.value.reshape(batch, 1, -1, total) > 0


@defines("MultiHeadAttention")
def multi_head_attention(
    body: Body,
    query: Input,
    key: Input | None = None,
    value: Input | None = None,
    bias: Input | None = None,
    key_padding_mask: Input | None = None,
    attention_bias: Input | None = None,
    past_key: Input | None = None,
    past_value: Input | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
) -> Results:
    """Keys and values of rank 4 are those of a cross attention, split into heads already."""
    if key is None or value is None:
        raise NotCovered("MultiHeadAttention with packed inputs")
    query.require_rank(3)
    key.require_rank(3, 4)
    value.require_rank(key.rank)
    (batch, length, hidden), size, new = query.shape, query.head_size(num_heads), key.shape[-2]
    value.require_same(-2, key, -2, "the number of keys")
    for other in (key, value):
        other.require_same(0, query, 0, "the batch size")
    value_size = value.head_size(num_heads) if key.rank == 3 else value.shape[-1]
    ends = 0, hidden, 2 * hidden, 2 * hidden + num_heads * value_size
    if bias is not None:
        bias.require_count(ends[-1], "the query, the key and the value together have")
    biases = [bias and bias.slice(0, *ends[n : n + 2]) for n in range(3)]
    queries = split_heads(query + biases[0], batch, length, num_heads, size).named("queries")
    keys: Tensor = key
    values: Tensor = value
    if key.rank == 3:
        key.require_same(2, query, 2, "the hidden size")
        keys = split_heads(key + biases[1], batch, new, num_heads, size).named("keys")
        values = split_heads(value + biases[2], batch, new, num_heads, value_size).named("values")
    elif past_key or (bias is not None and bias.value[hidden:].any()):
        raise NotCovered("MultiHeadAttention with a cache or a bias for keys of rank 4")
    past = 0
    if past_key is not None and past_value is not None:
        past = require_cache(past_key, query, num_heads, size)
        require_cache(past_value, query, num_heads, value_size)
        past_value.require_same(2, past_key, 2, "the number of cached tokens")
        keys = body.node("Concat", past_key, keys, axis=2).named("all_keys")
        values = body.node("Concat", past_value, values, axis=2).named("all_values")
    elif past_key or past_value:
        raise NotCovered("MultiHeadAttention with half a cache")
    output = _Attending(
        *(body, batch, length, past, num_heads, bool(unidirectional), scale, mask_filter_value),
        *(key_padding_mask, attention_bias),
    ).result((queries, keys, values), past + new, size, value_size)
    return [one.typed_as(query) for one in ((output, keys, values) if key.rank == 3 else (output,))]


@defines("Attention", do_rotary=0, rotary_embedding_dim=ANY, past_present_share_buffer=0)
def attention(
    body: Body,
    input: Input,
    weights: Input,
    bias: Input | None = None,
    mask_index: Input | None = None,
    past: Input | None = None,
    attention_bias: Input | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
) -> Results:
    _require_projection(input, weights, bias)
    attending = _Attending(
        *(body, input.shape[0], input.shape[1], past.shape[-2] if past else 0, num_heads),
        *(bool(unidirectional), scale, mask_filter_value, mask_index, attention_bias),
    )
    sizes = qkv_hidden_sizes or [weights.head_size(3, "the number of projections")] * 3
    weights.require_axis(1, sum(sizes), f"qkv_hidden_sizes add up to {sum(sizes)}")
    results = _from_projection(attending, input @ weights + bias, sizes, input, past)
    return [one and one.typed_as(input) for one in results]


@defines("QAttention", do_rotary=0, past_present_share_buffer=0)
def quantised_attention(
    body: Body,
    input: Input,
    weight: Input,
    bias: Input,
    input_scale: Input,
    weight_scale: Input,
    mask_index: Input | None = None,
    input_zero_point: Input | None = None,
    weight_zero_point: Input | None = None,
    past: Input | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
) -> Results:
    """Only the projection is in integers."""
    _require_projection(input, weight, bias)
    attending = _Attending(
        *(body, input.shape[0], input.shape[1], past.shape[-2] if past else 0, num_heads),
        *(bool(unidirectional), scale, mask_filter_value, mask_index, None),
    )
    product = integer_product(input, weight, input_zero_point, weight_zero_point)
    projected = product.cast(body.dtype) * (input_scale * weight_scale) + bias
    sizes = [weight.head_size(3, "the number of projections")] * 3
    results = _from_projection(attending, projected, sizes, input, past)
    return [one and one.typed_as(bias) for one in results]


def _require_projection(x: Input, weights: Input, bias: Input | None) -> None:
    x.require_rank(3)
    weights.require_rank(2)
    x.require_same(2, weights, 0, "the hidden size")
    if bias is not None:
        bias.require_same(0, weights, 1, "the size of the projections")


def _from_projection(
    attending: _Attending, projected: Tensor, sizes: Sequence[int], x: Input, past: Input | None
) -> Results:
    """The cache has the keys and the values in one tensor."""
    body, heads = attending.body, attending.heads
    if sizes[0] != sizes[1] or any(size % heads for size in sizes):
        raise NotCovered(f"projections of the sizes {list(sizes)} for {heads} heads")
    parts = body.node_of(3, "Split", projected.named("projected"), list(sizes), axis=2)
    query, key, value = (
        split_heads(part, attending.batch, attending.length, heads, size // heads).named(name)
        for part, size, name in zip(parts, sizes, ("queries", "keys", "values"), strict=True)
    )
    if past is not None:
        require_cache(past, x, heads, sizes[0] // heads, stacked=1)
        key, value = (
            body.node("Concat", body.node("Gather", past, np.array(half)), new, axis=2)
            for half, new in enumerate((key, value))
        )
    total = attending.past + attending.length
    output = attending.result((query, key, value), total, sizes[0] // heads, sizes[2] // heads)
    halves = (body.node("Unsqueeze", half, [0]) for half in (key, value))
    return output, body.node("Concat", *halves, axis=0) if sizes[1] == sizes[2] else None
