"""Layer normalisation, fused with the sum before it."""

import numpy as np

from onnxdbg._runtimes.microsoft.body import Body, DoesNotFit, Input, NotCovered, Results, Tensor
from onnxdbg._runtimes.microsoft.registry import ANY, defines


@defines("SimplifiedLayerNormalization", domain="", stash_type=1)
def simplified_layer_normalization(
    body: Body, X: Input, scale: Input, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """RMSNormalization before ONNX had it. onnxruntime keeps it in the standard domain."""
    axes = list(range(range(X.rank)[axis], X.rank))
    if len(axes) == scale.rank == 1:
        scale.require_same(0, X, -1, "the hidden size")
    if scale.shape != X.shape[axes[0] :]:
        raise NotCovered("SimplifiedLayerNormalization with a scale that is broadcast")
    return (_over_root_mean_square(body, X, axes, epsilon) * scale).typed_as(scale)


@defines("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    body: Body,
    input: Input,
    skip: Input,
    gamma: Input,
    bias: Input | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = _sum(input, skip, bias, gamma)
    output = _over_root_mean_square(body, total, [-1], epsilon) * gamma
    return output.typed_as(input), None, None, total.typed_as(input)


@defines("SkipLayerNormalization")
def skip_layer_normalization(
    body: Body,
    input: Input,
    skip: Input,
    gamma: Input,
    beta: Input | None = None,
    bias: Input | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = _sum(input, skip, bias, gamma, beta)
    output = body.node("LayerNormalization", total, gamma, beta, epsilon=epsilon)
    return output.typed_as(input), None, None, total.typed_as(input)


@defines("EmbedLayerNormalization", mask_index_type=ANY)
def embed_layer_normalization(
    body: Body,
    input_ids: Input,
    segment_ids: Input | None,
    word_embedding: Input,
    position_embedding: Input,
    segment_embedding: Input | None,
    gamma: Input,
    beta: Input,
    mask: Input | None = None,
    position_ids: Input | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    input_ids.require_rank(2)
    batch, length = input_ids.shape
    for other in filter(None, (segment_ids, mask)):
        other.require_same(0, input_ids, 0, "the batch size")
        other.require_same(1, input_ids, 1, "the sequence length")
    input_ids.require_below(word_embedding.shape[0], "words in the table")
    positions = position_embedding.shape[0]
    if position_ids is not None:
        position_ids.require_below(positions, "positions in the table")
    elif length > positions:
        text = f"there are {length:,} tokens, and only {positions:,} positions in the table"
        raise DoesNotFit(text, [(input_ids.actual, 1)])
    total = body.node("Gather", word_embedding, input_ids).named("words")
    total += body.node("Gather", position_embedding, position_ids or np.arange(length))
    if segment_ids is not None and segment_embedding is not None:
        segment_ids.require_below(segment_embedding.shape[0], "segments in the table")
        total += body.node("Gather", segment_embedding, segment_ids)
    output = body.node("LayerNormalization", total.named("sum"), gamma, beta, epsilon=epsilon)
    if mask is None:
        words = body.node("Identity", np.zeros(batch, np.int32))
    elif np.isin(mask.value, (0, 1)).all() and (np.diff(mask.value) <= 0).all():
        words = body.node("ReduceSum", mask, [1], keepdims=0)
    else:  # The documentation names both the first 0 and the number of words.
        raise NotCovered("EmbedLayerNormalization with a mask that is not ones and then zeros")
    return output.typed_as(gamma), words, total.typed_as(gamma)


def _sum(x: Input, skip: Input, bias: Input | None, *parameters: Input | None) -> Tensor:
    x.require_rank(2, 3)
    skip.require_rank(*range(2, x.rank + 1))
    skip.require_same(-2, x, -2, "the sequence length")
    if skip.rank == 3 and skip.shape[0] != 1:
        skip.require_same(0, x, 0, "the batch size")
    for vector in filter(None, (bias, *parameters)):
        vector.require_rank(1)
    for other in filter(None, (skip, bias, *parameters)):
        other.require_same(-1, x, -1, "the hidden size")
    return (x + skip + bias).named("sum")


def _over_root_mean_square(body: Body, x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    mean_square = body.node("ReduceMean", x * x, axes).named("mean_square")
    return (x / body.node("Sqrt", mean_square + epsilon)).named("normalised")
