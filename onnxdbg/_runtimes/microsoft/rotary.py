"""Rotary position embedding, by itself and inside an attention."""

import numpy as np

from onnxdbg._errors import quoted
from onnxdbg._model.values import Array
from onnxdbg._runtimes.microsoft.body import Body, DoesNotFit, Input, NotCovered, Tensor
from onnxdbg._runtimes.microsoft.heads import merged_heads, split_heads
from onnxdbg._runtimes.microsoft.registry import defines


@defines("RotaryEmbedding", scale=1.0, is_packed_batching=0)
def rotary_embedding(
    body: Body,
    input: Input,
    position_ids: Input,
    cos_cache: Input,
    sin_cache: Input,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """A single position is that of the first token."""
    input.require_rank(3, 4)
    batch, length = input.shape[0], input.shape[-2]
    turned = 2 * cos_cache.shape[-1]
    if input.rank == 4:
        size = input.shape[-1]
    else:
        size = input.head_size(num_heads) if rotary_embedding_dim else turned
    if turned != (rotary_embedding_dim or size) or input.shape[-1] % size:
        raise NotCovered("RotaryEmbedding with caches of another width than what it rotates")
    if position_ids.rank < 2 and position_ids.value.size == 1:
        positions = position_ids.value.reshape(1, 1) + np.arange(length)
    else:
        position_ids.require_rank(2)
        position_ids.require_same(0, input, 0, "the batch size")
        position_ids.require_same(1, input, -2, "the sequence length")
        position_ids.require_below(cos_cache.shape[0], "positions in the rotary caches")
        positions = position_ids.value
    rotation = Rotation(body, positions, cos_cache, sin_cache, size, bool(interleaved))
    if input.rank == 4:
        return rotation.of(input).typed_as(input)
    heads = input.shape[-1] // size
    rotated = rotation.of(split_heads(input, batch, length, heads, size))
    return merged_heads(rotated, batch, length, heads * size).typed_as(input)


class Rotation:
    """Turns the first elements of each head in pairs, as many as the caches have angles for."""

    def __init__(
        self, body: Body, positions: Array, cos: Input, sin: Input, size: int, interleaved: bool
    ) -> None:
        cos.require_rank(2)
        sin.require_same(-1, cos, -1, "half of what is rotated")
        self._body, self._size, self._pairs = body, size, cos.shape[1]
        if 2 * self._pairs > size:
            cos.require_axis(1, size // 2, f"a head of {size} has only {size // 2} pairs")
        for position in (positions.min(initial=0), positions.max(initial=0)):
            if not 0 <= position < len(cos.value):
                raise DoesNotFit(
                    f"a token is at position {position}, but {quoted(cos.actual)} has "
                    f"{len(cos.value):,} positions",
                    [(cos.actual, 0)],
                )
        rows = body.constant(positions[:, None].astype(np.int64), "positions")
        self._cos = body.node("Gather", cos, rows).named("cos")
        self._sin = body.node("Gather", sin, rows).named("sin")
        self._interleaved = interleaved

    def of(self, x: Tensor) -> Tensor:
        """`x` is [batch, heads, tokens, head size]."""
        body, pairs = self._body, self._pairs
        if self._interleaved:
            real, imaginary = x.slice(3, 0, 2 * pairs, 2), x.slice(3, 1, 2 * pairs, 2)
        else:
            real, imaginary = x.slice(3, 0, pairs), x.slice(3, pairs, 2 * pairs)
        parts = [real * self._cos - imaginary * self._sin, imaginary * self._cos + real * self._sin]
        if self._interleaved:
            order = np.arange(2 * pairs).reshape(2, pairs).T.ravel()
            parts = [body.node("Gather", body.node("Concat", *parts, axis=3), order, axis=3)]
        if 2 * pairs < self._size:
            parts.append(x.slice(3, 2 * pairs, self._size))
        return body.node("Concat", *parts, axis=3).named("rotated")
