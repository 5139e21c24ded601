"""Operators on 8-bit tensors, as the quantisers write them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxdbg._runtimes.microsoft.body import Body, Input, NotCovered, Tensor
from onnxdbg._runtimes.microsoft.fused import require_matrices
from onnxdbg._runtimes.microsoft.registry import defines

# Integer kernels fold their scales together, so this near to a tie they may fall to either side.
_NEAR_A_TIE = 0.02


def integer_product(a: Tensor, b: Input, a_zero: Tensor | None, b_zero: Input | None) -> Tensor:
    if isinstance(a_zero, Input) and a_zero.value.size != 1:
        raise NotCovered("an integer product with several zero points for its left side")
    return b.body.node("MatMulInteger", a, b, a_zero, b_zero).named("integer_product")


@defines("MatMulIntegerToFloat")
def matmul_integer_to_float(
    body: Body,
    A: Input,
    B: Input,
    a_scale: Input,
    b_scale: Input,
    a_zero_point: Input | None = None,
    b_zero_point: Input | None = None,
    bias: Input | None = None,
) -> Tensor:
    if a_scale.value.size != 1:
        raise NotCovered("MatMulIntegerToFloat with several scales for A")
    _require_inner_size(A, B)
    product = integer_product(A, B, a_zero_point, b_zero_point).cast(body.dtype)
    return (product * (a_scale * b_scale) + bias).typed_as(a_scale)


@defines("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    body: Body,
    A: Input,
    B: Input,
    b_scale: Input,
    b_zero_point: Input | None = None,
    bias: Input | None = None,
) -> Tensor:
    _require_inner_size(A, B)
    quantised, scale, zero_point = body.node_of(3, "DynamicQuantizeLinear", A)
    product = integer_product(quantised, B, zero_point, b_zero_point).cast(body.dtype)

    def leeway() -> list[Tensor]:
        """What the elements of A that are near a tie can change between them."""
        weights = body.node(
            "Abs", B.cast(body.dtype) - (b_zero_point and b_zero_point.cast(body.dtype))
        )
        ties = _near_a_tie(A / scale, 256 * float(np.finfo(np.float32).eps))
        return [(ties @ weights) * body.node("Abs", scale * b_scale)]

    body.leeway = leeway
    return product * (scale * b_scale) + bias


def _require_inner_size(a: Input, b: Input) -> None:
    if b.rank < 2:
        raise NotCovered("a quantised product with a vector on its right side")
    a.require_same(-1, b, -2, "the inner size")


@defines("QGemm")
def quantised_gemm(
    body: Body,
    A: Input,
    a_scale: Input,
    a_zero_point: Input,
    B: Input,
    b_scale: Input,
    b_zero_point: Input,
    C: Input | None = None,
    y_scale: Input | None = None,
    y_zero_point: Input | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`C` is in the scale of the product. Without a scale of its own, the result is float."""
    require_matrices(A, B, transA, transB)
    left, right = A.transpose(1, 0) if transA else A, B.transpose(1, 0) if transB else B
    product = body.node("MatMulInteger", left, right, a_zero_point, b_zero_point) + C
    result = product.cast(body.dtype) * (a_scale * b_scale * alpha)
    if y_scale is None and y_zero_point is None:
        return result
    if y_scale is None or y_zero_point is None:
        raise NotCovered("QGemm with only one of y_scale and y_zero_point")
    return _quantised(result, y_scale, y_zero_point, y_zero_point)


@defines("QLinearAdd")
def add(
    body: Body,
    A: Input,
    A_scale: Input,
    A_zero_point: Input | None,
    B: Input,
    B_scale: Input,
    B_zero_point: Input | None,
    C_scale: Input,
    C_zero_point: Input | None = None,
) -> Tensor:
    _require_broadcast(A, B)
    total = _real(A, A_scale, A_zero_point) + _real(B, B_scale, B_zero_point)
    return _quantised(total, C_scale, C_zero_point, A)


@defines("QLinearMul")
def multiply(
    body: Body,
    A: Input,
    A_scale: Input,
    A_zero_point: Input | None,
    B: Input,
    B_scale: Input,
    B_zero_point: Input | None,
    C_scale: Input,
    C_zero_point: Input | None = None,
) -> Tensor:
    _require_broadcast(A, B)
    product = _real(A, A_scale, A_zero_point) * _real(B, B_scale, B_zero_point)
    return _quantised(product, C_scale, C_zero_point, A)


def _require_broadcast(a: Input, b: Input) -> None:
    for axis in range(-min(a.rank, b.rank), 0):
        if 1 not in (a.shape[axis], b.shape[axis]):
            a.require_same(axis, b, axis, "broadcast together")


@defines("QLinearLeakyRelu")
def leaky_relu(
    body: Body,
    X: Input,
    X_scale: Input,
    X_zero_point: Input | None,
    Y_scale: Input,
    Y_zero_point: Input | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    result = body.node("LeakyRelu", _real(X, X_scale, X_zero_point), alpha=alpha)
    return _quantised(result, Y_scale, Y_zero_point, X)


@defines("QLinearSigmoid")
def sigmoid(
    body: Body,
    X: Input,
    X_scale: Input,
    X_zero_point: Input | None,
    Y_scale: Input,
    Y_zero_point: Input | None = None,
) -> Tensor:
    result = body.node("Sigmoid", _real(X, X_scale, X_zero_point))
    return _quantised(result, Y_scale, Y_zero_point, X)


@defines("QLinearSoftmax")
def softmax(
    body: Body,
    X: Input,
    X_scale: Input,
    x_zero_point: Input | None,
    y_scale: Input,
    y_zero_point: Input,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """Before opset 13, Softmax takes all axes from `axis` on as one."""
    real = _real(X, X_scale, x_zero_point)
    if opset < 13:
        rows = real.reshape(math.prod(X.shape[:axis]), math.prod(X.shape[axis:]))
        result = body.node("Softmax", rows).reshape(*X.shape)
    else:
        result = body.node("Softmax", real, axis=axis)
    return _quantised(result, y_scale, y_zero_point, X)


@defines("QLinearWhere")
def where(
    body: Body,
    condition: Input,
    X: Input,
    x_scale: Input,
    x_zero_point: Input,
    Y: Input,
    y_scale: Input,
    y_zero_point: Input,
    z_scale: Input,
    z_zero_point: Input,
) -> Tensor:
    sides = _real(X, x_scale, x_zero_point), _real(Y, y_scale, y_zero_point)
    return _quantised(body.node("Where", condition, *sides), z_scale, z_zero_point, X)


@defines("QLinearConcat")
def concat(body: Body, Y_scale: Input, Y_zero_point: Input, *inputs: Input, axis: int) -> Tensor:
    """Each tensor is followed by its scale and its zero point."""
    parts = [_real(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return _quantised(body.node("Concat", *parts, axis=axis), Y_scale, Y_zero_point, Y_zero_point)


@defines("QLinearGlobalAveragePool")
def global_average_pool(
    body: Body,
    X: Input,
    x_scale: Input,
    x_zero_point: Input,
    y_scale: Input,
    y_zero_point: Input,
    *,
    channels_last: int = 0,
) -> Tensor:
    space = range(1, X.rank - 1) if channels_last else range(2, X.rank)
    mean = body.node("ReduceMean", _real(X, x_scale, x_zero_point), list(space))
    return _quantised(mean, y_scale, y_zero_point, X)


@defines("QLinearAveragePool")
def average_pool(
    body: Body,
    X: Input,
    x_scale: Input,
    x_zero_point: Input | None,
    y_scale: Input,
    y_zero_point: Input | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str | None = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    channels_last: int = 0,
) -> Tensor:
    if ceil_mode and count_include_pad:  # The documentation does not say what is counted then.
        raise NotCovered("QLinearAveragePool with both ceil_mode and count_include_pad")
    real = _real(X, x_scale, x_zero_point)
    if channels_last:
        real = real.transpose(0, X.rank - 1, *range(1, X.rank - 1))
    window: dict[str, Any] = {"auto_pad": auto_pad, "kernel_shape": kernel_shape, "pads": pads}
    window |= {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad, "strides": strides}
    mean = body.node("AveragePool", real, **window)
    if channels_last:
        mean = mean.transpose(0, *range(2, X.rank), 1)
    return _quantised(mean, y_scale, y_zero_point, X)


@defines("QuantizeLinear")
def quantize_linear(
    body: Body, x: Input, y_scale: Input, y_zero_point: Input | None = None, *, axis: int = 1
) -> Tensor:
    """The standard operator, which once lacked 4 and 16 bits."""
    return body.node("QuantizeLinear", x, y_scale, y_zero_point, axis=axis)


@defines("DequantizeLinear")
def dequantize_linear(
    body: Body, x: Input, x_scale: Input, x_zero_point: Input | None = None, *, axis: int = 1
) -> Tensor:
    return body.node("DequantizeLinear", x, x_scale, x_zero_point, axis=axis).typed_as(x_scale)


def _real(x: Input, scale: Input, zero_point: Input | None) -> Tensor:
    scale.require_count(1, "a scale for the whole tensor has")
    zero = zero_point and zero_point.reshape()
    return x.body.node("DequantizeLinear", x, scale.reshape(), zero).named(f"real_{x.name}")


def _quantised(real: Tensor, scale: Input, zero_point: Input | None, like: Input) -> Tensor:
    body = real.body
    scale.require_count(1, "a scale for the whole tensor has")
    step, zero = scale.reshape(), zero_point.reshape() if zero_point else np.zeros((), like.dtype)
    body.leeway = lambda: [_near_a_tie(real / step, _NEAR_A_TIE)]
    return body.node("QuantizeLinear", real, step, zero)


def _near_a_tie(steps: Tensor, within: float) -> Tensor:
    """1 where it is, and 0 elsewhere."""
    body = steps.body
    from_whole = body.node("Abs", steps - body.node("Round", steps))
    return body.node("Greater", from_whole, 0.5 - within).cast(body.dtype)
