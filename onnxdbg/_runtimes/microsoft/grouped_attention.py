"""GroupQueryAttention, and the lengths by which it reads and writes its KV cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxdbg._errors import counted, quoted
from onnxdbg._model.values import Array
from onnxdbg._runtimes.microsoft.body import (
    Body,
    Contradiction,
    DoesNotFit,
    Input,
    NotCovered,
    Part,
    Results,
    Tensor,
)
from onnxdbg._runtimes.microsoft.heads import (
    masked,
    merged_heads,
    require_a_key,
    require_bias,
    require_cache,
    scaled_scores,
    split_heads,
)
from onnxdbg._runtimes.microsoft.registry import ANY, defines
from onnxdbg._runtimes.microsoft.rotary import Rotation


@dataclass(frozen=True)
class _Lengths:
    """The token counts of one step.

    Each row has `past` tokens before the `new` ones, and `ends` in all, not counting its padding.
    `total` is the length of the mask.
    """

    past: Array
    ends: Array
    new: int
    total: int
    # The length of the cache that comes out. Beyond `total`, it is a buffer with room to spare.
    room: int
    # How many of the oldest tokens a windowed cache has dropped, before this step and after it.
    dropped: tuple[int, int] = (0, 0)

    @property
    def positions(self) -> Array:
        positions: Array = self.past[:, None] + np.arange(self.new)
        return positions


@defines(
    "GroupQueryAttention",
    qk_norm_epsilon=ANY,
    q_norm_epsilon=ANY,
    k_norm_epsilon=ANY,
    k_quant_type="NONE",
    v_quant_type="NONE",
    kv_cache_bit_width=0,
    qk_output=0,
    causal=1,
)
def group_query_attention(
    body: Body,
    query: Input,
    key: Input | None,
    value: Input | None,
    past_key: Input | None,
    past_value: Input | None,
    seqlens_k: Input,
    total_sequence_length: Input,
    cos_cache: Input | None = None,
    sin_cache: Input | None = None,
    position_ids: Input | None = None,
    attention_bias: Input | None = None,
    head_sink: Input | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    sliding_window_cache: int = 0,
) -> Results:
    """A window includes the query's own token. The result for a padding token is unspecified."""
    (queries, keys, values), size = _heads(query, key, value, num_heads, kv_num_heads)
    batch, length, _ = query.shape
    if bool(past_key) != bool(past_value) or (past_key and past_key.dtype != query.dtype):
        raise NotCovered("GroupQueryAttention with half a cache, or with a quantised one")
    if past_key is not None and past_value is not None:
        for cache in (past_key, past_value):
            require_cache(cache, query, kv_num_heads, size)
        past_value.require_same(2, past_key, 2, "the length of the cache")
    window = local_window_size if sliding_window_cache else None
    lengths = _lengths(query, past_key, seqlens_k, total_sequence_length, window)
    first, kept_from = lengths.dropped
    positions = lengths.positions
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise DoesNotFit("do_rotary is set, but there is no cos_cache or no sin_cache")
        angles = _angles(lengths, position_ids)
        rotation = Rotation(body, angles, cos_cache, sin_cache, size, bool(rotary_interleaved))
        queries, keys = rotation.of(queries), rotation.of(keys)
    present = [
        _appended(body, past, new, lengths).named(name)
        for past, new, name in ((past_key, keys, "all_keys"), (past_value, values, "all_values"))
    ]
    group_of = body.constant(np.arange(num_heads) // (num_heads // kv_num_heads), "group_of_head")
    in_use = [one.slice(2, 0, lengths.total - first) for one in present]
    if window is not None:
        start = kept_from - first
        present = [one.slice(2, start, start + lengths.room) for one in present]
    keys, values = (body.node("Gather", one, group_of, axis=1) for one in in_use)
    behind = positions[:, None, :, None] - np.arange(first, lengths.total)
    visible = (behind >= 0) & (behind < (local_window_size if local_window_size > 0 else math.inf))
    if attention_bias is not None:
        require_bias(attention_bias, batch, num_heads, length, lengths.total)
        if first:
            raise NotCovered("GroupQueryAttention with a bias, once its cache has dropped tokens")
        require_a_key(visible, attention_bias)
    scores = scaled_scores(queries, keys, scale, size)
    if softcap > 0:
        scores = body.node("Tanh", scores / softcap) * softcap
    scores = masked(body, scores + attention_bias, visible)
    if head_sink is not None or smooth_softmax == 1:
        # One more score in each row, whose share goes to no value.
        sink = head_sink.reshape(num_heads, 1, 1) if head_sink else 0.0
        column = body.node("Expand", sink, [batch, num_heads, length, 1])
        weights = body.node("Softmax", body.node("Concat", scores, column, axis=3))
        weights = weights.slice(3, 0, lengths.total - first)
    else:
        weights = body.node("Softmax", scores)
    output = merged_heads(weights.named("probabilities") @ values, batch, length, num_heads * size)
    unused = np.arange(lengths.room)[:, None] >= lengths.ends.reshape(-1, 1, 1, 1) - kept_from
    if unused.any():
        free = (positions >= lengths.ends[:, None])[..., None], unused, unused
        body.leeway = lambda: [body.node("Where", one, math.inf, 0.0) for one in free]
    return [one.typed_as(query) for one in (output, *present)]


def _heads(
    query: Input, key: Input | None, value: Input | None, heads: int, groups: int
) -> tuple[list[Tensor], int]:
    """The queries, keys and values by head, and a head's size. `query` may pack all three."""
    query.require_rank(3)
    batch, length, _ = query.shape
    if groups < 1 or heads % groups:
        raise DoesNotFit(f"num_heads is {heads}, which kv_num_heads = {groups} does not divide")
    counts, parts = (heads, groups, groups), list[Tensor]()
    if key is None and value is None:
        size = query.head_size(sum(counts), "num_heads + 2 * kv_num_heads")
        parts = query.body.node_of(3, "Split", query, [n * size for n in counts], axis=2)
    elif key is None or value is None or key.shape[1:2] != (length,):
        raise NotCovered("GroupQueryAttention with more or fewer new keys than queries")
    else:
        size, parts = query.head_size(heads), [query, key, value]
        for other in (key, value):
            other.require_same(0, query, 0, "the batch size")
            other.require_axis(2, groups * size, f"{groups} heads of {size} make {groups * size}")
    named = zip(parts, counts, ("queries", "keys", "values"), strict=True)
    return [split_heads(x, batch, length, n, size).named(name) for x, n, name in named], size


def _lengths(
    query: Input, cache: Input | None, last: Input, longest: Input, window: int | None
) -> _Lengths:
    """Checks the lengths against the cache.

    `last` is seqlens_k, `longest` is total_sequence_length, and `window` is set if the cache is
    windowed.
    """
    batch, new, _ = query.shape
    last.require_count(batch, "the batch size is")
    longest.require_count(1, "one number for the whole batch is")
    ends, total = last.value.ravel().astype(np.int64) + 1, int(longest.value.item())
    held = cache.shape[2] if cache else 0
    # Only a prompt can be padded, and it has nothing before it.
    past = ends - new if total > new else np.zeros_like(ends)
    parts: list[Part] = [(longest.actual, (0,) * longest.rank)]
    parts += [(cache.actual, 2)] if cache else []

    def contradiction(claim: str, effect: str) -> Contradiction:
        have = f"the cache holds {counted(held, 'token')} and this step adds {new}, which makes"
        return Contradiction(f"{have} {held + new}, but {claim}. {effect}", parts)

    if not (new and batch) or ends.min() < 1:
        raise NotCovered("GroupQueryAttention with a row that has no token")
    if window is not None:
        return _windowed(_Lengths(past, ends, new, total, held), window, parts[1:])
    if total < new or past.max() > held:
        claim = f"total_sequence_length is {total}"
        if new <= total <= held + new:
            claim = f"seqlens_k counts {ends.max()}"
        raise contradiction(claim, "The mask must cover just the cached tokens and the new ones")
    if cache is not None and total < held + new and not _is_buffer(cache, longest, ends):
        raise contradiction(
            f"total_sequence_length is {total}",
            "Cached tokens would be overwritten, as when the mask was not extended",
        )
    if ends.max() > total:
        counts = f"{quoted(last.actual)} counts {ends.max()} tokens"
        raise DoesNotFit(f"{counts}, but total_sequence_length is {total}", parts[:1])
    if past.min() < 0:
        raise NotCovered("GroupQueryAttention with padding among tokens that follow a cache")
    return _Lengths(past, ends, new, total, max(total, held))


def _is_buffer(cache: Input, longest: Input, ends: Array) -> bool:
    """Whether a cache that does not grow is a buffer of fixed size, with room for the new tokens.

    The signs are an empty last slot, a mask as long as the buffer that is not yet all ones, or a
    shorter total length that the user gave directly.
    """
    total, room = int(longest.value.item()), cache.shape[2]
    if ends.max() < total == room or (total < room and not longest.is_computed):
        return True
    return not cache.value[:, :, -1:].any()


def _windowed(lengths: _Lengths, window: int, parts: Sequence[Part]) -> _Lengths:
    """A full windowed cache drops its oldest tokens in batches, and always keeps one window."""
    room, total = lengths.room, lengths.total
    if not 0 < window <= room:
        text = f"local_window_size is {window}, and the windowed cache has room for {room}"
        raise DoesNotFit(f"{text}. It must hold one window", parts)
    if (lengths.ends != total).any() or total < lengths.new:
        raise NotCovered("GroupQueryAttention with a windowed cache and padding")
    step = room - window + 1
    before, after = (
        step * max(math.ceil((n - room) / step), 0) for n in (total - lengths.new, total)
    )
    return replace(lengths, dropped=(before, after))


def _angles(lengths: _Lengths, given: Input | None) -> Array:
    """The positions by which the new tokens are rotated."""
    if given is None:
        return lengths.positions
    given.require_rank(2)
    if lengths.total > lengths.new:
        given.require_axis(0, len(lengths.past), f"the batch size is {len(lengths.past)}")
        given.require_axis(1, lengths.new, f"there are {lengths.new} new tokens")
    elif (given.value != given.value.flat[0] + np.arange(given.shape[1])).any():
        # The documentation has a prompt count on from the first, and not every kernel does.
        raise NotCovered("GroupQueryAttention on a prompt whose position_ids do not count up")
    else:
        positions: Array = given.value.flat[0] + lengths.positions
        return positions
    return given.value


def _appended(body: Body, cache: Input | None, new: Tensor, lengths: _Lengths) -> Tensor:
    """Each row's cached tokens, then its new ones, then zeros."""
    first, kept_from = lengths.dropped

    def joined(old: Tensor | None, fresh: Tensor, past: int) -> Tensor:
        if old is not None and past:
            fresh = body.node("Concat", old.slice(2, 0, past), fresh, axis=2)
        spare = lengths.room + kept_from - first - past - lengths.new
        return body.node("Pad", fresh, [0, 0, 0, 0, 0, 0, spare, 0]) if spare else fresh

    if len(set(lengths.past)) == 1:
        return joined(cache, new, int(lengths.past[0]) - first)
    rows = [
        joined(cache and cache.slice(0, row, row + 1), new.slice(0, row, row + 1), int(past))
        for row, past in enumerate(lengths.past)
    ]
    return body.node("Concat", *rows, axis=0)
