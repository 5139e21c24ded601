"""Prints the kernel's outlines of a small model, so that the tests lay out real DOT."""

import json

import onnx

from onnxdbg._model.loading import load_model
from onnxdbg._ui.workbench.outline import find_graph, outline

# Nested groups, skip connections, a mask that every layer reads, a weight, and a loop.
MODEL = """
<ir_version: 10, opset_import: ["" : 18]>
encoder (float[batch, 12] x, float[batch, 12] mask, int64 trips) => (float[batch, 12] y)
<float[batch, 12] a0, float[batch, sequence_length] a1, float[3, 1, 12] bias = {ZEROS}>
{
  ["/layer.0/attention/Add"] a0 = Add(x, mask)
  ["/layer.0/attention/Softmax"] s0 = Softmax(a0)
  ["/layer.0/attention/Mul"] m0 = Mul(s0, x)
  ["/layer.0/mlp/Relu"] r0 = Relu(m0)
  ["/layer.0/mlp/Tanh"] t0 = Tanh(r0)
  ["/layer.0/mlp/Sub"] u0 = Sub(t0, bias)
  ["/layer.0/Add"] h0 = Add(u0, x)
  ["/layer.1/attention/Add"] a1 = Add(h0, mask)
  ["/layer.1/attention/Softmax"] s1 = Softmax(a1)
  ["/layer.1/attention/Mul"] m1 = Mul(s1, h0)
  ["/layer.1/mlp/Relu"] r1 = Relu(m1)
  ["/layer.1/mlp/Tanh"] t1 = Tanh(r1)
  ["/layer.1/mlp/Sub"] u1 = Sub(t1, m0)
  ["/layer.1/Add"] h1 = Add(u1, h0)
  [repeat] y = Loop(trips, "", h1) <body = body (int64 i, bool go, float[batch, 12] state)
      => (bool again, float[batch, 12] halved) {
    [keep] again = Identity(go)
    [squash] halved = Sigmoid(state)
  }>
}
""".replace("ZEROS", ", ".join(["0"] * 36))

model = load_model(onnx.parser.parse_model(MODEL))
print(json.dumps([outline(find_graph(model, key)) for key in ("", "#14/body")]))
