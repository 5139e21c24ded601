"""Random valid graphs of common operators, with broadcasting and several element types."""

import math
from typing import NamedTuple

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import helper, numpy_helper

DTYPES = [np.dtype(name) for name in ("float32", "float64", "float16", "int64", "int32")]
SHAPES = st.lists(st.integers(1, 4), max_size=3).map(tuple)


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]


class Graph(NamedTuple):
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]

    def __repr__(self):
        return f"{onnx.printer.to_text(self.model)}\n{self.inputs}"


class Builder:
    """Each method in `LAYERS` adds a few nodes that read `x`, and keeps their numbers finite."""

    def __init__(self, draw):
        self.draw = draw
        self.random = np.random.default_rng(draw(st.integers(0, 999)))
        self.nodes, self.weights, self.inputs, self.tensors = [], [], {}, []

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def constant(self, value, dtype=np.int64):
        array = np.asarray(value, dtype)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return Tensor(self.weights[-1].name, array.dtype, array.shape)

    def numbers(self, dtype, shape):
        # Eighths add and multiply exactly, so rounding seldom decides a comparison.
        whole = self.random.integers(-12, 13, shape)
        return np.asarray(whole / 8 if dtype.kind == "f" else whole // 3, dtype)

    def input(self, dtype, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.numbers(dtype, shape)
        return Tensor(name, dtype, shape)

    def operand(self, dtype, shape):
        earlier = [t for t in self.tensors if (t.dtype, t.shape) == (dtype, shape)]
        choice = self.pick(*earlier, "weight", "input")
        if choice == "weight":
            return self.constant(self.numbers(dtype, shape), dtype)
        return self.input(dtype, shape) if choice == "input" else choice

    def partner(self, x):
        """An operand that broadcasts with `x`, and the shape of the two together."""
        shape = [self.pick(size, 1 if size > 1 else 2) for size in x.shape]
        other = self.operand(x.dtype, tuple(shape[self.pick(*range(len(shape) + 1)) :]))
        return other, np.broadcast_shapes(x.shape, other.shape)

    def node(self, op_type, *inputs, shape=None, dtype=None, **attributes):
        name = f"n{len(self.nodes)}"
        reads = [tensor.name for tensor in inputs]
        self.nodes.append(helper.make_node(op_type, reads, [name], name, **attributes))
        shape = inputs[0].shape if shape is None else tuple(shape)
        return Tensor(name, inputs[0].dtype if dtype is None else dtype, shape)

    def axis(self, x):
        return self.pick(*range(-len(x.shape), len(x.shape)))

    def sign(self, x):
        return self.node(self.pick("Neg", "Abs", "Identity", "Sign"), x)

    def arithmetic(self, x):
        other, shape = self.partner(x)
        operands = self.pick((x, other), (other, x))
        return self.node(self.pick("Add", "Sub", "Mul", "Max", "Min"), *operands, shape=shape)

    def divide(self, x):
        other, shape = self.partner(x)
        divisor = self.node("Add", self.node("Abs", other), self.constant(1, x.dtype))
        return self.node("Div", x, divisor, shape=shape)

    def where(self, x):
        other, shape = self.partner(x)
        test = self.node(self.pick("Less", "GreaterOrEqual"), x, other)
        return self.node("Where", test, x, other, shape=shape, dtype=x.dtype)

    def clip(self, x):
        return self.node(
            "Clip", x, self.constant(self.pick(-1, 0), x.dtype), self.constant(1, x.dtype)
        )

    def cast(self, x):
        dtype = self.pick(*DTYPES)
        return self.node("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def reshape(self, x):
        size = math.prod(x.shape)
        rows = self.pick(*(n for n in range(1, size + 1) if size % n == 0))
        return self.node("Reshape", x, self.constant([rows, -1]), shape=(rows, size // rows))

    def expand(self, x):
        shape = (2, *x.shape[-2:])
        both = (*x.shape[:-2], *shape[1:]) if len(x.shape) > 2 else shape
        return self.node("Expand", x, self.constant(both), shape=both)

    def transpose(self, x):
        order = self.draw(st.permutations(range(len(x.shape))))
        return self.node("Transpose", x, shape=[x.shape[axis] for axis in order], perm=order)

    def concat(self, x):
        axis, other = self.axis(x), self.operand(x.dtype, x.shape)
        return self.node("Concat", x, other, shape=resized(x, axis, 2 * x.shape[axis]), axis=axis)

    def slice(self, x):
        axis, step = self.axis(x), self.pick(1, 2, -1)
        start, end = self.pick(0, -1), 99 if step > 0 else -99
        size = len(range(x.shape[axis])[start:end:step])
        bounds = [self.constant([number]) for number in (start, end, axis, step)]
        return self.node("Slice", x, *bounds, shape=resized(x, axis, size))

    def gather(self, x):
        axis = self.axis(x)
        indices = self.constant(self.random.integers(-x.shape[axis], x.shape[axis], 2))
        return self.node("Gather", x, indices, shape=resized(x, axis, 2), axis=axis)

    def reduce(self, x):
        axis, keep = self.axis(x), self.pick(0, 1)
        op_type = self.pick("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean")
        shape = resized(x, axis, 1) if keep else np.delete(x.shape, axis).tolist()
        return self.node(op_type, x, self.constant([axis]), shape=shape, keepdims=keep)

    def matmul(self, x):
        columns = self.pick(1, 3)
        other = self.operand(x.dtype, (x.shape[-1], columns))
        return self.node("MatMul", x, other, shape=resized(x, -1, columns))

    def activation(self, x):
        return self.node(self.pick("Relu", "Tanh", "Sigmoid", "Sin", "Floor"), x)

    def softmax(self, x):
        return self.node(self.pick("Softmax", "LogSoftmax"), x, axis=self.axis(x))

    def normalise(self, x):
        scale, bias = (self.operand(x.dtype, x.shape[-1:]) for _ in range(2))
        return self.node("LayerNormalization", x, scale, bias)


def resized(x, axis, size):
    shape = list(x.shape)
    shape[axis] = size
    return shape


# By whether they need an axis, and whether they need floats.
LAYERS = {
    (False, False): ["arithmetic", "sign", "divide", "where", "clip", "cast", "reshape", "expand"],
    (True, False): ["matmul", "transpose", "concat", "slice", "gather", "reduce"],
    (False, True): ["activation"],
    (True, True): ["softmax", "normalise"],
}


@st.composite
def graphs(draw):
    builder = Builder(draw)
    tensors = builder.tensors
    tensors.append(builder.input(draw(st.sampled_from(DTYPES)), draw(SHAPES)))
    for _ in range(draw(st.integers(2, 8))):
        x = builder.pick(*tensors[:-4:-1])
        fitting = [
            layer
            for (axis, floats), layers in LAYERS.items()
            if (x.shape or not axis) and (x.dtype.kind == "f" or not floats)
            for layer in layers
        ]
        tensors.append(getattr(builder, builder.pick(*fitting))(x))
    read = {name for node in builder.nodes for name in node.input}
    inputs = [declared(Tensor(name, x.dtype, x.shape)) for name, x in builder.inputs.items()]
    outputs = [declared(tensor) for tensor in tensors if tensor.name not in read]
    graph = helper.make_graph(builder.nodes, "random", inputs, outputs, builder.weights)
    opsets = [helper.make_opsetid("", builder.pick(18, 21))]
    return Graph(helper.make_model(graph, opset_imports=opsets, ir_version=10), builder.inputs)


def declared(tensor):
    elem_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(tensor.name, elem_type, tensor.shape)
