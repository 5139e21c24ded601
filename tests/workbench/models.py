"""Models that several of the workbench's tests use."""

import numpy as np
import onnx

from tests.support import parse

DEMO = """import onnxdbg
from onnxdbg._ui.demo import demo
session = onnxdbg.debug(*demo())
session"""
HOSTILE = [
    "<script>window.hacked = 1</script>",
    '"quoted" \\ back\\slash\\N',
    "<img src=x onerror='window.hacked = 1'>",
    "层/归一化 ✓ слой",
    "} -> { [label=<b>]",
]


def chain():
    return parse("""
        chain (float[2, 3] x) => (float[2, 3] y) <float two = {2}> {
            [double] doubled = Mul(x, two)
            [negate] negated = Neg(doubled)
            [soften] softened = Softmax(negated)
            [add] y = Add(softened, x)
        }
    """)


CHAIN_INPUTS = {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}


def endless_loop():
    return parse("""
        endless (float[2] x) => (float[2] y) <bool go = {1}> {
            [forever] y = Loop("", go, x) <
                body = again (int64 i, bool on, float[2] a) => (bool still, float[2] b) {
                    [keep] still = Identity(on)
                    [turn] b = Neg(a)
                }
            >
        }
    """)


def hostile():
    """Markup in every kind of name, and a last node that onnxruntime gets wrong."""
    helper = onnx.helper
    values = ["x", *(f"value {name}" for name in HOSTILE)]
    nodes = [
        helper.make_node("Neg", [read], [made], f"/{HOSTILE[2]}/{name}", doc_string=HOSTILE[2])
        for name, read, made in zip(HOSTILE, values, values[1:], strict=False)
    ]
    pooling = {"auto_pad": "VALID", "ceil_mode": 1, "kernel_shape": [2, 2], "strides": [2, 2]}
    nodes.append(helper.make_node("MaxPool", values[-1:], [HOSTILE[2]], HOSTILE[0], **pooling))
    graph = helper.make_graph(
        nodes,
        f"</title>{HOSTILE[0]}",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 1, 5, 5])],
        [helper.make_tensor_value_info(HOSTILE[2], onnx.TensorProto.FLOAT, [None] * 4)],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
