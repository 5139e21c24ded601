"""Nodes that compute element by element, and reductions."""

import numpy as np
from onnx import TensorProto, helper

from tests.corrections.sweep.draw import generates


def _with_extremes(d, x):
    if x.dtype.kind == "f" and x.size and d.chance(0.3):
        x.flat[d.int(0, x.size - 1)] = d.pick(np.inf, -np.inf, np.nan, 0, 50, -50, 0.5, 2.5)
    return x


@generates(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu "
    "HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round "
    "Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
def unary(d):
    return d.case(
        _with_extremes(d, d.data()),
        alpha=d.pick(None, 0.5, 2.0),
        beta=d.pick(None, 0.0, 0.3),
        gamma=d.maybe(1.5),
        bias=d.maybe(1.0),
        lambd=d.maybe(2.0),
        approximate=d.pick(None, "tanh"),
        detect_negative=d.flag(),
        detect_positive=d.flag(),
    )


@generates(
    "Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or "
    "PRelu Sub Xor"
)
def binary(d):
    x = _with_extremes(d, d.data())
    return d.case(x, d.tensor(d.broadcastable(x.shape), x.dtype))


@generates("Div Mod")
def division(d):
    x = d.data()
    divisor = d.tensor(d.broadcastable(x.shape), x.dtype)
    if x.dtype.kind != "f":
        divisor[divisor == 0] = 3
    return d.case(x, divisor, fmod=1 if x.dtype.kind == "f" and d.opset < 28 else d.flag())


@generates("BitShift")
def bit_shift(d):
    x = d.data()
    return d.case(x, d.integers(0, 7, x.shape, x.dtype), direction=d.pick("LEFT", "RIGHT"))


@generates("Pow")
def power(d):
    x = d.data()
    dtype = x.dtype if d.opset < 12 else d.dtype(1)
    if x.dtype.kind != "f":
        x[x == 0] = 2
    lowest = 0 if np.dtype(dtype).kind == "u" else -2
    return d.case(x, d.integers(lowest, 3, d.broadcastable(x.shape), dtype))


@generates("Max Mean Min Sum")
def variadic(d):
    x = _with_extremes(d, d.data())
    shapes = [d.broadcastable(x.shape) if d.opset > 7 else x.shape for _ in range(d.int(0, 3))]
    return d.case(x, *(d.tensor(shape, x.dtype) for shape in shapes))


@generates("Where")
def where(d):
    shape, dtype = d.shape(), d.dtype(1)
    return d.case(*(d.tensor(d.broadcastable(shape), each) for each in (np.bool_, dtype, dtype)))


@generates("Clip")
def clip(d):
    x = _with_extremes(d, d.data())
    bounds = d.tensor([2], x.dtype)
    low, high = map(np.array, bounds if d.opset >= 13 else np.sort(bounds))
    return d.case(x, min=d.maybe(low), max=d.maybe(high))


@generates("Cast CastLike")
def cast(d):
    x = d.data()
    targets = [np.float32, np.float64, np.float16, np.int8, np.int32, np.int64, np.bool_]
    if x.dtype == object:
        x = d.integers(-9, 9, x.shape).astype(str).astype(object)
    elif d.opset >= 9:
        targets.append(object)
    target = np.dtype(d.pick(*targets))
    like = np.zeros(1, target) if target != np.dtype(object) else np.array([""], object)
    return d.case(x, to=helper.np_dtype_to_tensor_dtype(target), target_type=like)


@generates("Dropout")
def dropout(d):
    return d.case(
        d.data(),
        outputs=d.int(1, 2),
        ratio=d.maybe(np.array(0.25, np.float32)),
        training_mode=d.maybe(np.array(False)),
    )


@generates(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def reduction(d):
    # The mean of nothing is undefined.
    x = d.data(empty=0 if d.op_type == "ReduceMean" else 0.08)
    if d.op_type == "ReduceLogSum":
        x = np.asarray(np.abs(x) + 1)
    if d.op_type == "ReduceProd" and x.dtype.kind != "f":
        x = np.asarray(np.sign(x))
    axes = d.maybe(d.axes(x.ndim), 0.7) if x.ndim else None
    if axes is None and d.has("noop_with_empty_axes"):
        axes = d.maybe([])
    return d.case(x, axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@generates("ArgMax ArgMin")
def arg_reduction(d):
    x = np.round(d.data(1, empty=0))
    return d.case(x, axis=d.maybe(d.axis(x.ndim)), keepdims=d.flag(), select_last_index=d.flag())


@generates("CumSum CumProd")
def cumulative(d):
    x = d.data(1)
    axis = np.array(d.axis(x.ndim), d.dtype(1)).reshape(d.pick((), (), (1,)))
    return d.case(x, axis, exclusive=d.flag(), reverse=d.flag())


@generates("Range")
def range_(d):
    dtype = d.dtype()
    step = d.pick(1, 2, -1, -3, *([0.1, 0.3, -0.25] if np.dtype(dtype).kind == "f" else []))
    return d.case(*(np.array(value, dtype) for value in (*d.ints(-5, 5, 2), step)))


@generates("BlackmanWindow HammingWindow HannWindow")
def window(d):
    datatype = d.maybe(TensorProto.DOUBLE)
    return d.case(np.array(d.int(2, 20)), periodic=d.flag(), output_datatype=datatype)


@generates("Bernoulli Multinomial RandomNormalLike RandomUniformLike")
def certain_outcome(d):
    """Random operators, with parameters that leave nothing to chance."""
    x = np.eye(4, dtype=d.pick(np.float32, np.float64))[d.integers(0, 3, 3)]
    if d.op_type == "Multinomial":
        dtype = d.maybe(TensorProto.INT64)
        return d.case(x * 200, sample_size=d.maybe(3), dtype=dtype, seed=d.maybe(0.5))
    dtype = d.pick(None, TensorProto.FLOAT, TensorProto.DOUBLE)
    return d.case(
        x, dtype=dtype, seed=d.pick(None, 3.0, -1.0), mean=2.0, scale=1e-20, low=2.0, high=2.0
    )


@generates("RandomNormal RandomUniform")
def certain_outcome_of_shape(d):
    dtype, seed = d.maybe(TensorProto.DOUBLE), d.pick(None, 3.0, -1.0)
    return d.case(
        shape=d.shape(1), dtype=dtype, seed=seed, mean=2.0, scale=1e-20, low=2.0, high=2.0
    )


@generates("StringConcat StringSplit StringNormalizer RegexFullMatch")
def strings(d):
    x = np.array(d.rng.choice(["a b", "The", "the", " x  y ", "a,b,,c", ""], d.int(1, 4)), object)
    return d.case(
        x,
        Y=x[::-1].copy(),
        outputs=2,
        delimiter=d.maybe(","),
        maxsplit=d.maybe(1),
        pattern="[a-z ]+",
        case_change_action=d.pick(None, "LOWER", "UPPER"),
        is_case_sensitive=d.flag(),
        stopwords=d.maybe(["the", "a"]),
        locale="C",
    )
