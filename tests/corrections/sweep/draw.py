"""Random choices for the generators of nodes."""

import functools
import zlib

import numpy as np
import onnx

from tests.corrections.nodes import Case

OLDEST_OPSET = 7
NEWEST_OPSET = onnx.defs.onnx_opset_version()
GENERATORS = {}

_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(int8)": np.int8,
    "tensor(uint8)": np.uint8,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
    "tensor(bool)": np.bool_,
    "tensor(string)": object,
}


def generates(op_types, domain=""):
    """Registers a function from a `Draw` to a `Case`, for each of these operators."""

    def register(generator):
        for op_type in op_types.split():
            GENERATORS[op_type] = (generator, domain)
        return generator

    return register


def draw_case(op_type, seed):
    generator, domain = GENERATORS[op_type]
    return generator(Draw(op_type, domain, seed))


@functools.cache
def _opsets(op_type, domain):
    """One opset for each version of the operator that is not deprecated."""
    first, last = (1, 4) if domain else (OLDEST_OPSET, NEWEST_OPSET)
    versions = {}
    for opset in range(first, last + 1):
        if onnx.defs.has(op_type, opset, domain):
            schema = onnx.defs.get_schema(op_type, opset, domain)
            if not schema.deprecated:
                versions.setdefault(schema.since_version, opset)
    return list(versions.values())


class Draw:
    def __init__(self, op_type, domain, seed):
        self.rng = np.random.default_rng([zlib.crc32(op_type.encode()), seed])
        self.op_type, self.domain = op_type, domain
        self.opset = self.pick(*_opsets(op_type, domain))
        self.schema = onnx.defs.get_schema(op_type, self.opset, domain)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def maybe(self, value, probability=0.5):
        return value if self.chance(probability) else None

    def flag(self):
        return self.pick(None, 0, 1)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def has(self, name):
        """Whether the operator has this attribute or input at this opset."""
        return name in self.schema.attributes or any(i.name == name for i in self.schema.inputs)

    def dtype(self, position=0):
        """A type that this input may have; more often than not float32."""
        allowed = [_DTYPES[name] for name in _DTYPES if name in self.schema.inputs[position].types]
        return np.float32 if np.float32 in allowed and self.chance() else self.pick(*allowed)

    def shape(self, least_rank=0, most_rank=4, empty=0.08):
        shape = self.ints(1, 5, self.int(least_rank, most_rank))
        if shape and self.chance(empty):
            shape[self.int(0, len(shape) - 1)] = 0
        return shape

    def broadcastable(self, shape):
        return [size if self.chance(0.7) else 1 for size in shape[self.int(0, len(shape)) :]]

    def axis(self, rank):
        """Axes count from the back since opset 11."""
        return self.int(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.rng.permutation(rank)[: self.int(least, rank)].tolist()
        return [axis - rank if self.opset >= 11 and self.chance() else axis for axis in chosen]

    def tensor(self, shape, dtype=np.float32, scale=1):
        if np.dtype(dtype).kind == "O":
            return np.array(self.rng.choice(["a", "b", "", "Cd", "é"], shape), dtype=object)
        kind = np.dtype(dtype).kind
        if kind == "f":
            return np.array(self.rng.standard_normal(shape) * scale, dtype)
        low, high = {"b": (0, 1), "u": (0, 9), "i": (-9, 9)}[kind]
        return self.integers(low, high, shape, dtype)

    def integers(self, low, high, shape, dtype=np.int64):
        return np.array(self.rng.integers(low, high + 1, shape)).astype(dtype)

    def uniform(self, low, high, shape, dtype=np.float32):
        return np.array(self.rng.uniform(low, high, shape), dtype)

    def data(self, least_rank=0, most_rank=4, empty=0.08):
        return self.tensor(self.shape(least_rank, most_rank, empty), self.dtype())

    def case(self, *inputs, outputs=1, **named):
        """Each named value becomes an attribute, an input or nothing, as the opset has it."""
        formals = [formal.name for formal in self.schema.inputs]
        inputs, attributes = list(inputs), {}
        for name, value in named.items():
            if value is None:
                continue
            if name in self.schema.attributes:
                attributes[name] = value.tolist() if isinstance(value, np.ndarray) else value
            elif name in formals:
                inputs += [None] * (formals.index(name) + 1 - len(inputs))
                as_array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
                inputs[formals.index(name)] = as_array
        outputs = min(outputs, self.schema.max_output)
        return Case(self.op_type, self.opset, inputs, attributes, outputs, self.domain)
