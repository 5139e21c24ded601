"""The Gelu family, and products with what the optimiser fuses into them."""

from collections.abc import Sequence
from typing import Any

from onnxdbg._runtimes.microsoft.body import Body, Input, NotCovered, Tensor
from onnxdbg._runtimes.microsoft.registry import defines

# Each with the attributes that its parameters stand for.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


@defines("Gelu")
def gelu(body: Body, X: Input) -> Tensor:
    return body.node("Gelu", X).typed_as(X)


@defines("BiasGelu")
def bias_gelu(body: Body, A: Input, B: Input) -> Tensor:
    return body.node("Gelu", _with_bias(A, B)).typed_as(A)


@defines("FastGelu")
def fast_gelu(body: Body, X: Input, bias: Input | None = None) -> Tensor:
    return body.node("Gelu", _with_bias(X, bias), approximate="tanh").typed_as(X)


@defines("QuickGelu")
def quick_gelu(body: Body, X: Input, *, alpha: float = 1.702) -> Tensor:
    return (X * body.node("Sigmoid", X * alpha)).typed_as(X)


def _with_bias(x: Input, bias: Input | None) -> Tensor:
    if bias is not None:
        bias.require_rank(1)
        bias.require_same(0, x, -1, "the hidden size")
    return x + bias


@defines("FusedMatMul")
def fused_matmul(
    body: Body,
    A: Input,
    B: Input,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """`transBatch` moves the first axis behind the batch's. `trans` then swaps the last two."""
    orders = _order(A.rank, transA, transBatchA), _order(B.rank, transB, transBatchB)
    A.require_same(orders[0][-1], B, orders[1][-2 if B.rank > 1 else 0], "the inner size")
    product = A.transpose(*orders[0]) @ B.transpose(*orders[1])
    return (product * alpha).typed_as(A)


def _order(rank: int, swapped: int, batch_later: int) -> list[int]:
    order = list(range(rank))
    if batch_later:
        if rank < 3:
            raise NotCovered("FusedMatMul with transBatch on a matrix")
        order = [*order[1:-1], 0, order[-1]]
    return [*order[:-2], *order[:-3:-1]] if swapped else order


@defines("FusedGemm")
def fused_gemm(
    body: Body,
    A: Input,
    B: Input,
    C: Input | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    require_matrices(A, B, transA, transB)
    product = body.node("Gemm", A, B, C, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = [given[name] for name in _ACTIVATIONS.get(activation, ())]
    return _activated(product, activation, parameters).typed_as(A)


def require_matrices(a: Input, b: Input, transpose_a: int, transpose_b: int) -> None:
    a.require_rank(2)
    b.require_rank(2)
    a.require_same(0 if transpose_a else 1, b, 1 if transpose_b else 0, "the inner size")


@defines("FusedConv")
def fused_conv(
    body: Body,
    X: Input,
    W: Input,
    B: Input | None = None,
    Z: Input | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    group: int = 1,
    auto_pad: str | None = None,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """`Z` is added before the activation."""
    X.require_rank(W.rank)
    X.require_axis(1, W.shape[1] * group, f"the weights take {W.shape[1] * group} channels")
    window: dict[str, Any] = {"auto_pad": auto_pad, "kernel_shape": kernel_shape, "pads": pads}
    result = body.node("Conv", X, W, B, group=group, dilations=dilations, strides=strides, **window)
    return _activated(result + Z, activation, activation_params).typed_as(X)


def _activated(x: Tensor, activation: str, parameters: Sequence[float | None]) -> Tensor:
    if not activation:
        return x
    if activation == "Clip":
        low, high = parameters
        return x.body.node("Clip", x, low, high)
    if activation not in _ACTIVATIONS:
        raise NotCovered(f"the fused activation {activation}")
    return x.body.node(
        activation, x, **dict(zip(_ACTIVATIONS[activation], parameters, strict=True))
    )
