"""Random healthy graphs, built from the patterns that onnxruntime's optimiser rewrites.

A finding on one is a false alarm, or a new fault of onnxruntime. Its known faults are left out:

- an integer Div and Mul, and two QDQ pairs in a row, whose rewrites change the result;
- a Cast straight into a decomposed LayerNorm, whose fusion does not load;
- a quantised Softmax with a scale other than 1/256, which QLinearSoftmax gets wrong.
"""

import math

import numpy as np
from onnx import helper, numpy_helper

from tests.faults import planted
from tests.properties.graphs import Graph, Tensor, declared


class Builder:
    """A growing graph, which is run as it grows so that shapes and ranges are known."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = np.dtype(self.pick("float32", "float32", "float16"))
        self.half = self.dtype == np.float16
        self.opset = self.pick(12, 14, 18, 21)
        self.opsets = [helper.make_opsetid("", self.opset)]
        self.nodes, self.weights, self.inputs, self.values = [], [], {}, {}

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def coin(self):
        return self.pick(False, True)

    def maybe(self, pattern, x):
        return pattern(self, x) if self.coin() else x

    def normal(self, *shape):
        return self.random.standard_normal(shape)

    def gains(self, channels):
        """A factor for each channel. One channel may be an outlier, and one quiet."""
        gains = self.random.uniform(0.5, 1.5, channels)
        loud, quiet = self.random.integers(channels, size=2)
        gains[loud] *= self.pick(1, 1, 8 if self.half else 100)
        gains[quiet] *= self.pick(1, 1, 1e-2 if self.half else 1e-4)
        return gains

    def matrix(self, rows, columns):
        return self.normal(rows, columns) * self.gains(columns) / math.sqrt(rows)

    def input(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def weight(self, value):
        """Python's floats and float64 arrays take the graph's type."""
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, op_type, *inputs, **attributes):
        """Adds a node. Each input is the name of a value, or numbers for a new weight."""
        name = f"{op_type.lower()}{len(self.nodes)}"
        reads = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, reads, [name], name, **attributes))
        return name

    def cast(self, x, dtype):
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def along(self, op_type, x, axis):
        """An Unsqueeze or a ReduceMean, whose axes are an attribute in the older opsets."""
        if self.opset < {"Unsqueeze": 13, "ReduceMean": 18}[op_type]:
            return self.op(op_type, x, axes=[axis])
        return self.op(op_type, x, [axis])

    def value(self, x):
        if x not in self.inputs and x not in self.values:
            session = planted.Exposed(self.nodes, self.weights, self.opsets, self.inputs)
            self.values = session.run(self.inputs)
        return (self.values | self.inputs)[x]

    def shape(self, x):
        return self.value(x).shape

    def grow(self, pattern, x):
        """Adds the pattern, or takes it back if it overflows or leaves next to nothing of `x`."""
        before = list(self.nodes), list(self.weights), dict(self.inputs), self.values
        y = pattern(self, x)
        if self.shape(y) == self.shape(x) and self.pick(True, False, False):
            y = self.op("Add", y, x)
        result = self.value(y).astype(np.float64)
        finite = all(np.isfinite(value).all() for value in self.values.values())
        if finite and result.std() > 1e-2 and abs(result).max() < (200 if self.half else 1e5):
            return y
        self.nodes, self.weights, self.inputs, self.values = before
        return x


# A pattern takes the builder and a value's name, adds nodes, and gives the name of their result.


def activation(b, x):
    op_type = b.pick("Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip")
    return b.op("Clip", x, 0.0, 6.0) if op_type == "Clip" else b.op(op_type, x)


def relu_clip(b, x):
    return b.op("Clip", b.op("Relu", x), b.pick(-1.0, 0.0, 0.1), b.pick(1.0, 6.0))


def gelu(b, x):
    if b.pick("erf", "tanh") == "erf":
        curve = b.op("Erf", b.op("Div", x, math.sqrt(2)))
    else:
        cubic = b.op("Add", x, b.op("Mul", b.op("Pow", x, 3.0), 0.044715))
        curve = b.op("Tanh", b.op("Mul", cubic, math.sqrt(2 / math.pi)))
    gate = b.op("Add", curve, 1.0)
    if b.coin():
        return b.op("Mul", b.op("Mul", x, 0.5), gate)
    return b.op("Mul", b.op("Mul", x, gate), 0.5)


def quick_gelu(b, x):
    return b.op("Mul", x, b.op("Sigmoid", b.op("Mul", x, 1.702) if b.coin() else x))


def not_where(b, x):
    hidden = b.input(b.random.random(b.shape(x)) < 0.3)
    return b.op("Where", b.op("Not", hidden), x, b.normal(b.shape(x)[-1]))


def div_mul(b, x):
    divisor = b.op("Add", b.op("Abs", x), 0.5)
    return b.op("Mul", b.op("Div", 1.0, divisor), x)


def casts(b, x):
    for _ in range(b.pick(1, 2)):
        x = b.cast(x, b.pick("float64", "float32", "float16"))
    return b.op("Mul", b.cast(x, b.dtype), 0.5)  # keeps the Cast away from a LayerNorm


def no_op(b, x):
    x = b.op(b.pick("Dropout", "Identity"), x)
    return b.op(*b.pick(("Identity", x), ("Add", x, 0.0), ("Mul", x, 1.0)))


def folding(b, x):
    width = b.shape(x)[-1]
    scale = b.op("Sqrt", b.op("Add", b.op("Abs", b.normal(width)), 0.1))
    shift = b.op("MatMul", b.normal(16), b.matrix(16, width))
    return b.op("Add", b.op("Mul", x, scale), shift)


def transposes(b, x):
    order = b.random.permutation(len(b.shape(x)))
    turned = b.maybe(activation, b.op("Transpose", x, perm=order.tolist()))
    return b.op("Transpose", turned, perm=np.argsort(order).tolist())


def shape_arithmetic(b, x):
    shape = b.op("Shape", x)
    batch = b.along("Unsqueeze", b.op("Gather", shape, 0), 0)
    flat = b.op("Reshape", x, b.op("Concat", batch, [-1], axis=0))
    return b.op("Reshape", b.maybe(activation, flat), shape)


def large_mean(b, x):
    return b.op("Add", x, b.pick(3.0, 10.0) if b.half else b.pick(30.0, 1000.0))


def linear(b, x, width=None):
    width = width or b.pick(b.shape(x)[-1], 8, 32, 96)
    return b.op("Add", b.op("MatMul", x, b.matrix(b.shape(x)[-1], width)), b.normal(width))


def dense(b, x):
    return b.maybe(b.pick(activation, gelu, quick_gelu), linear(b, x))


def scaled_matmul(b, x):
    width = b.shape(x)[-1]
    x = b.op("Mul", x, 0.3) if b.coin() else x
    return b.op(b.pick("Mul", "Div"), b.op("MatMul", x, b.matrix(width, width)), b.pick(0.7, 3.0))


def transposed_matmul(b, x):
    """The products of each row with each, then used to mix the rows."""
    *batch, _, width = b.shape(x)
    turned = b.op("Transpose", x, perm=[0, 2, 1] if batch else [1, 0])
    products = b.op("Div", b.op("MatMul", x, turned), float(width))
    return b.op("MatMul", b.op("Tanh", products), x)


def rms_norm(b, x):
    width = b.shape(x)[-1]
    epsilon = 1e-5 if b.half else b.pick(1e-5, 1e-6, 1e-12)
    variance = b.along("ReduceMean", b.op("Pow", x, 2.0), -1)
    deviation = b.op("Sqrt", b.op("Add", variance, epsilon))
    return b.op("Mul", b.op("Div", x, deviation), b.gains(width))


def layer_norm(b, x):
    centred = b.op("Sub", x, b.along("ReduceMean", x, -1))
    return b.op("Add", rms_norm(b, centred), b.normal(b.shape(x)[-1]))


def skip_layer_norm(b, x):
    return layer_norm(b, b.op("Add", linear(b, x, b.shape(x)[-1]), x))


def attention(b, x):
    """BERT's layer with a padding mask, or the same with a causal mask."""
    batch, length, width = b.shape(x)
    heads, lowest = b.pick(1, 2, 4), b.pick(-1e4, float(np.finfo(b.dtype).min))
    x = layer_norm(b, x)
    split = [0, 0, heads, width // heads]
    query, key, value = (
        b.op("Transpose", b.op("Reshape", linear(b, x, width), split), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = b.op("Div", b.op("MatMul", query, key), math.sqrt(width // heads))
    if b.pick("padding", "padding", "causal") == "causal":
        scores = b.op("Where", np.tri(length, dtype=bool), scores, lowest)
    else:
        kept = np.arange(length) < b.random.integers(1, length, (batch, 1))
        mask = b.along("Unsqueeze", b.along("Unsqueeze", b.input(kept.astype(np.int64)), 1), 2)
        scores = b.op("Add", scores, b.op("Mul", b.op("Sub", 1.0, b.cast(mask, b.dtype)), lowest))
    mixed = b.op("MatMul", b.op("Softmax", scores, axis=3), value)
    merged = b.op("Reshape", b.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, width])
    return b.op("Add", linear(b, merged, width), x)


def kernels(b, channels, outputs, size):
    return b.matrix(channels * size * size, outputs).T.reshape(outputs, channels, size, size)


def conv(b, x):
    channels, size = b.shape(x)[1], b.pick(1, 3)
    outputs, group = b.pick((channels, 1), (8, 1), (16, 1), (channels, channels))
    weights = [kernels(b, channels // group, outputs, size), b.normal(outputs)][: b.pick(1, 2)]
    y = b.op("Conv", x, *weights, group=group, pads=[size // 2] * 4)
    for op_type in b.random.permutation(["BatchNormalization", "Add", "Mul"])[: b.pick(0, 1, 2)]:
        if op_type == "BatchNormalization":
            seen = b.value(y).astype(np.float64)
            statistics = seen.mean((0, 2, 3)), seen.var((0, 2, 3))
            y = b.op(op_type, y, b.gains(outputs), b.normal(outputs), *statistics)
        else:
            y = b.op(op_type, y, b.normal(outputs, 1, 1))
    return b.maybe(activation, y)


def padded(b, x):
    channels = b.shape(x)[1]
    x = b.op("Pad", x, [0, 0, 1, 1, 0, 0, b.pick(1, 2), 1])
    op_type = b.pick("Conv", "AveragePool", "MaxPool")
    if op_type == "Conv":
        return b.op("Conv", x, kernels(b, channels, channels, 3))
    return b.op(op_type, x, kernel_shape=[3, 3])


def qdq(b, x, scale=None):
    """A QDQ pair, calibrated on the value. Three digits keep the scale the same on every CPU."""
    low, high = min(float(b.value(x).min()), 0), max(float(b.value(x).max()), 1e-3)
    scale = scale or float(f"{(high - low) / 255:.3g}")
    grid = b.weight(scale), b.weight(np.uint8(min(round(-low / scale), 255)))
    return b.op("DequantizeLinear", b.op("QuantizeLinear", x, *grid), *grid)


def quantised_weight(b, weight):
    """In uint8, because the u8s8 kernels saturate on CPUs without VNNI."""
    scale = abs(weight).max() / 127
    codes = (np.round(weight / scale) + 128).astype(np.uint8)
    return b.op("DequantizeLinear", codes, scale, np.uint8(128))


def quantised(b, x):
    shape = b.shape(x)
    kinds = ["Conv", "Conv", "MaxPool", "AveragePool"] if len(shape) == 4 else ["MatMul"] * 2
    first = x = qdq(b, x)
    for _ in range(b.pick(1, 2, 3)):
        op_type = b.pick(*kinds, "Add", "Sigmoid", "Softmax")
        if op_type == "Conv":
            weight = quantised_weight(b, kernels(b, shape[1], shape[1], 3))
            x = b.op("Conv", x, weight, pads=[1] * 4)
        elif op_type == "MatMul":
            x = b.op("MatMul", x, quantised_weight(b, b.matrix(shape[-1], shape[-1])))
        elif op_type == "Add":
            x = b.op("Add", x, first)
        elif op_type.endswith("Pool"):
            x = b.op(op_type, x, kernel_shape=[3, 3], pads=[1] * 4)
        else:
            x = b.op("Softmax", x, axis=-1) if op_type == "Softmax" else b.op(op_type, x)
        x = qdq(b, x, 1 / 256 if op_type == "Softmax" else None)
    return x


def image_to_tokens(b, x):
    x = b.op("Conv", x, kernels(b, b.shape(x)[1], 16, 3), strides=[2, 2])
    return b.op("Transpose", b.op("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])


ANY_RANK = [relu_clip, gelu, quick_gelu, not_where, div_mul, casts, no_op, folding, transposes]
ANY_RANK += [shape_arithmetic, large_mean]
ROWS = [dense, dense, scaled_matmul, transposed_matmul, rms_norm, layer_norm, skip_layer_norm]
BY_RANK = {2: ROWS, 3: [*ROWS, *[attention] * 3], 4: [*[conv] * 5, padded, padded, image_to_tokens]}


def graph(seed, rank=None):
    """The seed's model and inputs. The first input is rows, tokens or images, by its `rank`."""
    b = Builder(seed)
    batch, width, side = b.pick(1, 2, 3), b.pick(8, 32, 96), b.pick(5, 8, 14)
    shapes = {2: (batch, width), 3: (batch, side, width), 4: (batch, b.pick(3, 8, 16), side, side)}
    shape = shapes[rank or b.pick(2, 3, 3, 4, 4)]
    gains = b.gains(shape[1])[:, None, None] if len(shape) == 4 else b.gains(width)
    x = b.input((b.normal(*shape) * gains + b.pick(0, 0, 5)).astype(b.dtype))
    # One quantised block at most, since a rewrite can bring the pairs of two blocks together.
    last_block = [] if b.half else [quantised]
    size = b.pick(15, 30, 50)
    while len(b.nodes) < size:
        pattern = b.pick(*b.pick(ANY_RANK, BY_RANK[len(b.shape(x))] + last_block * 2))
        last_block = [] if pattern is quantised else last_block
        x = b.grow(pattern, x)
    first = b.pick(batch, "batch")  # some rewrites need fixed shapes, and those prevent others
    *inputs, output = (
        declared(Tensor(name, b.value(name).dtype, (first, *b.shape(name)[1:])))
        for name in [*b.inputs, x]
    )
    body = helper.make_graph(b.nodes, f"seed{seed}", inputs, [output], b.weights)
    return Graph(helper.make_model(body, opset_imports=b.opsets, ir_version=10), b.inputs)


def plant(healthy, fault=planted.one_element, op_type=None, seed=0):
    """A `Faulty` run, at a random node whose fault is plain to see even in the sparse dump."""
    nodes = [node for node in healthy.graph.node if op_type in (None, node.op_type)]
    for index in np.random.default_rng(seed).permutation(len(nodes)):
        node = nodes[index]
        if healthy.values[node.name].dtype.kind == "f":
            faulty = planted.Faulty(healthy, fault, node.name)
            finite = all(np.isfinite(value).all() for value in faulty.values.values())
            if finite and faulty.visibility > planted.PLAIN:
                return faulty
    raise ValueError(f"no node of {healthy.graph.name} shows this fault")
