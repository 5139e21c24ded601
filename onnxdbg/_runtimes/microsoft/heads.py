"""What all kinds of attention share. Heads are [batch, heads, tokens, head size]."""

import math

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.microsoft.body import Body, Input, NotCovered, Tensor

# A bias this low is a mask.
_HIDES = -1e4


def split_heads(x: Tensor, batch: int, length: int, heads: int, size: int) -> Tensor:
    return x.reshape(batch, length, heads, size).transpose(0, 2, 1, 3)


def merged_heads(x: Tensor, batch: int, length: int, hidden: int) -> Tensor:
    return x.transpose(0, 2, 1, 3).reshape(batch, length, hidden)


def scaled_scores(query: Tensor, key: Tensor, scale: float, size: int) -> Tensor:
    """A scale of 0 stands for the usual one."""
    return ((query @ key.transpose(0, 1, 3, 2)) * (scale or 1 / math.sqrt(size))).named("scores")


def masked(body: Body, scores: Tensor, visible: Array) -> Tensor:
    if visible.all():
        return scores
    return body.node("Where", body.constant(visible, "visible"), scores, -math.inf).named("masked")


def require_bias(bias: Input, batch: int, heads: int, length: int, total: int) -> None:
    bias.require_rank(4)
    if bias.shape[0] != 1:
        bias.require_axis(0, batch, f"the batch size is {batch}")
    if bias.shape[1] != 1:
        bias.require_axis(1, heads, f"there are {heads} heads")
    bias.require_axis(2, length, f"there are {length} new tokens")
    bias.require_axis(3, total, f"the cache and the new tokens make {total}")


def require_a_key(visible: Array, bias: Input | None) -> None:
    """What a query gets that sees nothing depends on how a kernel writes minus infinity."""
    if bias is not None:
        visible = visible & ~(bias.value.astype(np.float32) <= _HIDES)
    if not visible.any(axis=-1).all():
        raise NotCovered("an attention in which all keys are hidden from some query")


def require_cache(cache: Input, query: Input, heads: int, size: int, stacked: int = 0) -> int:
    """Gives its length. `stacked` counts the axes before the batch."""
    cache.require_rank(4 + stacked)
    cache.require_same(stacked, query, 0, "the batch size")
    cache.require_axis(-3, heads, f"there are {heads} heads")
    cache.require_axis(-1, size, f"a head has the size {size}")
    return int(cache.shape[-2])
