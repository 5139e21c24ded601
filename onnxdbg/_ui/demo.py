"""The tour's model: a small image classifier on which onnxruntime is silently wrong."""

import numpy as np
import onnx

from onnxdbg._model.values import Array

# With ceil_mode and no padding, onnxruntime pools one row and one column more than the
# specification says. The global average hides the extra size, so only the scores change.
_MODEL = """
<ir_version: 10, opset_import: ["" : 18]>
classifier (float[batch, 3, 33, 33] image) => (float[batch, 10] scores)
{
  ["/stem/Conv"] edges = Conv<pads = [1, 1, 1, 1]>(image, stem_weight, stem_bias)
  ["/stem/Relu"] active = Relu(edges)
  ["/stem/MaxPool"] pooled = MaxPool<
    auto_pad = "VALID", ceil_mode = 1, kernel_shape = [2, 2], strides = [2, 2]
  >(active)
  ["/block/Conv"] inner = Conv<pads = [1, 1, 1, 1]>(pooled, inner_weight, inner_bias)
  ["/block/Relu"] gated = Relu(inner)
  ["/block/Conv_1"] change = Conv<pads = [1, 1, 1, 1]>(gated, outer_weight, outer_bias)
  ["/block/Add"] features = Add(pooled, change)
  ["/head/GlobalAveragePool"] average = GlobalAveragePool(features)
  ["/head/Flatten"] flat = Flatten(average)
  ["/head/Gemm"] logits = Gemm<transB = 1>(flat, head_weight, head_bias)
  ["/head/Softmax"] scores = Softmax(logits)
}
"""
_LAYERS = {"stem": (8, 3, 3, 3), "inner": (8, 8, 3, 3), "outer": (8, 8, 3, 3), "head": (10, 8)}


def demo() -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model, with random weights, and a picture of rings for it."""
    model = onnx.parser.parse_model(_MODEL)
    random = np.random.default_rng(0)
    for layer, shape in _LAYERS.items():
        weight = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        for part, values in (("weight", weight), ("bias", random.normal(0, 0.1, shape[0]))):
            tensor = onnx.numpy_helper.from_array(values.astype(np.float32), f"{layer}_{part}")
            model.graph.initializer.append(tensor)
    y, x = np.mgrid[-1:1:33j, -1:1:33j]
    rings = [np.cos(9 * np.hypot(x - shift, y + shift)) for shift in (-0.3, 0, 0.3)]
    return model, {"image": np.array([rings], np.float32)}
