"""Draws nodes of onnxruntime's own operators, each with its result computed apart in float64."""

import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

GENERATORS = {}
erf = np.vectorize(math.erf)


class Case(NamedTuple):
    """An expected output is None if it is omitted, and NaN where it is unspecified."""

    inputs: list
    attributes: dict
    expected: list


class Draw:
    def __init__(self, seed, dtype=np.float32):
        self.random, self.dtype = np.random.default_rng(seed), dtype

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype(self.dtype)

    def maybe(self, *shape):
        return self.pick(None, self.floats(*shape))

    def codes(self, *shape, dtype=np.uint8):
        """Signed ones keep to 7 bits, since products of 8 saturate on some processors."""
        low, high = (0, 256) if dtype == np.uint8 else (-64, 64)
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def scale(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.05, shape), self.dtype)


def draws(*op_types):
    def register(generator):
        for op_type in op_types:
            GENERATORS[op_type] = lambda draw, op_type=op_type: generator(draw, op_type)
        return generator

    return register


def wide(value, absent=0.0):
    return absent if value is None else np.asarray(value, np.float64)


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def as_model(op_type, case):
    """A model of that one node, and its one input. The node's other inputs are weights."""
    names = ["" if value is None else f"in{n}" for n, value in enumerate(case.inputs)]
    outputs = ["" if value is None else f"out{n}" for n, value in enumerate(case.expected)]
    domain = "" if op_type == "SimplifiedLayerNormalization" else "com.microsoft"
    node = helper.make_node(op_type, names, outputs, "node", domain=domain, **case.attributes)
    given = {name: value for name, value in zip(names, case.inputs, strict=True) if name}
    name = "in1" if op_type == "GatherBlockQuantized" else "in0"
    fed = given.pop(name)
    kind = helper.np_dtype_to_tensor_dtype(fed.dtype)
    graph = helper.make_graph(
        [node],
        op_type,
        [helper.make_tensor_value_info(name, kind, fed.shape)],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [numpy_helper.from_array(value, name) for name, value in given.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), {name: fed}
