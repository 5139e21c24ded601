"""Builds a model of one node, and runs it."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper

import onnxdbg

ML = "ai.onnx.ml"


@dataclass
class Case:
    """One node with its inputs. An input of None is omitted."""

    op_type: str
    opset: int
    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: int = 1
    domain: str = ""

    @property
    def feeds(self):
        return {f"x{i}": value for i, value in enumerate(self.inputs) if value is not None}

    def input(self, position):
        return self.inputs[position] if position < len(self.inputs) else None

    def model(self):
        names = ["" if value is None else f"x{i}" for i, value in enumerate(self.inputs)]
        while names and not names[-1]:
            names.pop()
        outputs = [f"y{i}" for i in range(self.outputs)]
        node = helper.make_node(self.op_type, names, outputs, domain=self.domain, **self.attributes)
        graph = helper.make_graph(
            [node],
            "one_node",
            [helper.make_value_info(name, _type(value)) for name, value in self.feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs],
        )
        opsets = {"": 21, self.domain: self.opset}
        imports = [helper.make_opsetid(*item) for item in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def record(self, corrections=True):
        runtime = onnxdbg.runtime("reference", corrections=corrections)
        return onnxdbg.record(self.model(), self.feeds, runtime=runtime)

    def run(self, corrections=True):
        trace = self.record(corrections)
        assert trace.error is None, trace.error
        return list(trace.outputs.values())

    def __str__(self):
        inputs = ", ".join(_brief(value) for value in self.inputs)
        return f"{self.op_type}-{self.opset} {self.attributes} ({inputs}) -> {self.outputs}"


def run(op_type, opset, *inputs, outputs=1, domain="", corrections=True, **attributes):
    """The node's output on the reference, or a list of them if it has several."""
    results = Case(op_type, opset, list(inputs), attributes, outputs, domain).run(corrections)
    return results[0] if outputs == 1 else results


def error_of(op_type, opset, *inputs, outputs=1, domain="", **attributes):
    """What the reference says of a node that must fail."""
    error = Case(op_type, opset, list(inputs), attributes, outputs, domain).record().error
    assert error is not None
    return str(error)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def _type(value):
    if isinstance(value, list):
        dtype = value[0].dtype if value else np.dtype(np.float32)
        element = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), None)
        return helper.make_sequence_type_proto(element)
    if isinstance(value, dict):
        key, item = next(iter(value.items()))
        key_type = onnx.TensorProto.STRING if isinstance(key, str) else onnx.TensorProto.INT64
        return helper.make_map_type_proto(key_type, _type(np.array(item, np.float32)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _brief(value):
    if not isinstance(value, np.ndarray):
        return f"sequence of {len(value)}" if isinstance(value, list) else str(value)
    content = f"={value.tolist()}" if value.size <= (1 if value.dtype.kind == "f" else 8) else ""
    return f"{value.dtype}{list(value.shape)}{content}"
