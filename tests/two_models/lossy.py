"""Public models that lose accuracy when converted, with real data. The benchmarks use them too."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantType

from tests import real_models
from tests.two_models import converting as convert

_TEXT = """The train left the station ten minutes late. She planted tomatoes along the south wall.
Interest rates rose for the third time this year. A cold wind blew in from the harbour.
The committee will publish its report on Friday. He forgot his keys at the office again.
Bees find their way home by the angle of the sun. The recipe calls for two eggs and some flour.
Our flight was cancelled because of the storm. The museum has a new room for modern sculpture.
Please restart the server after the update. The children built a dam across the stream.
Most volcanoes lie where two plates meet. The striker scored twice in the second half.
I would like to return these shoes. The novel follows three sisters through the war.
Vaccines teach the body to recognise a virus. The bridge was closed for repairs all summer.
Nobody expected the bill to pass so quickly. Her violin is more than two centuries old.
The cat slept on the warm bonnet of the car. Prices at the market fall towards the evening.
A good map shows the height of every hill. The judge asked the witness to speak louder.
Snow covered the fields before dawn. The company opened a factory near the border.
Whales sing to each other over great distances. My password expires at the end of the month.
The teacher drew a triangle on the board. They walked home along the river in silence.
Coffee was first grown in the highlands of Ethiopia. The battery lasts about nine hours."""


class Lossy(NamedTuple):
    """`convert` makes the candidate again, with the named nodes kept in float."""

    baseline: onnx.ModelProto
    candidate: onnx.ModelProto
    seen: list
    unseen: list
    convert: Callable[[list[str]], onnx.ModelProto]


def _lossy(model, convert, seen, unseen):
    return Lossy(model, convert([]), seen, unseen, convert)


def products(model):
    """The names of the MatMul, Gemm and Conv nodes with float32 weights, and their sizes."""
    tensors = (tensor for tensor in model.graph.initializer if tensor.data_type == tensor.FLOAT)
    sizes = {tensor.name: int(np.prod(tensor.dims)) for tensor in tensors}
    nodes = (node for node in model.graph.node if node.op_type in ("MatMul", "Gemm", "Conv"))
    return {node.name: sizes[node.input[1]] for node in nodes if node.input[1] in sizes}


def share_converted(case, model):
    """How much of the products' weights `model` holds in a narrower type than float32."""
    return 1 - sum(products(model).values()) / sum(products(case.baseline).values())


def float_convs(model):
    """Those whose data, weights or result is not quantised, as with `nodes_to_exclude`."""
    nodes = model.graph.node
    dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    read_in_float = {name for n in nodes if n.op_type != "QuantizeLinear" for name in n.input}
    return sum(
        not dequantised.issuperset(node.input[:2]) or node.output[0] in read_in_float
        for node in nodes
        if node.op_type == "Conv"
    )


def error_node_by_node(case, model, samples):
    """In onnx.reference, which rounds each result to its type, as a CPU's onnxruntime does not."""
    ours = ReferenceEvaluator(model)
    theirs = onnxruntime.InferenceSession(case.baseline.SerializeToString())
    with np.errstate(all="ignore"):
        pairs = ([side.run(None, sample)[0] for side in (theirs, ours)] for sample in samples)
        return float(np.mean([np.linalg.norm(b - a) / np.linalg.norm(a) for a, b in pairs]))


def sentences():
    """Each word is in MiniLM's vocabulary, or is split into the longest pieces that are."""
    words = real_models.download("Xenova/all-MiniLM-L6-v2", "vocab.txt").read_text("utf-8")
    vocabulary = {word: number for number, word in enumerate(words.split("\n"))}

    def pieces(word, prefix=""):
        end = next(n for n in range(len(word), 0, -1) if prefix + word[:n] in vocabulary)
        return [prefix + word[:end], *(pieces(word[end:], "##") if word[end:] else ())]

    for sentence in re.findall(r"[^.]+\.", _TEXT.lower()):
        split = [piece for word in re.findall(r"\w+|\.", sentence) for piece in pieces(word)]
        ids = np.array([[vocabulary[piece] for piece in ("[CLS]", *split, "[SEP]")]])
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def minilm_dynamic():
    model, samples = onnx.load(real_models.minilm()[0]), list(sentences())
    options = {"op_types_to_quantize": ["MatMul"], "weight_type": QuantType.QUInt8}
    return _lossy(
        model,
        lambda keep: convert.dynamic(model, nodes_to_exclude=keep, **options),
        samples[::2],
        samples[1::2],
    )


def minilm_overflowing():
    """One product and its bias are scaled up, and the sum is scaled down again."""
    model, samples = onnx.load(real_models.minilm()[0]), list(sentences())
    product, add = (
        convert.node_named(model, f"/encoder/layer.3/intermediate/dense/{kind}")
        for kind in ("MatMul", "Add")
    )
    bias = next(name for name in add.input if name != product.output[0])
    place, result, add.output[0] = list(model.graph.node).index(add), add.output[0], "large"
    model.graph.node.insert(place + 1, helper.make_node("Div", ["large", "k"], [result], "shrink"))
    model.graph.initializer.append(numpy_helper.from_array(np.float32(16384), "k"))
    model = convert.scaled(convert.scaled(model, product.input[1], 16384), bias, 16384)
    options = {"keep_io_types": True, "max_finite_val": 65504}
    return _lossy(
        model,
        lambda keep: convert.half(model, node_block_list=keep, **options),
        samples[::2],
        samples[1::2],
    )


def resnet18_qdq(count=32):
    model, samples = resnet18(), list(crops(2 * count))
    seen, unseen = samples[:count], samples[count:]
    return _lossy(
        model, lambda keep: convert.static(model, seen, nodes_to_exclude=keep), seen, unseen
    )


def crops(count):
    """Of the two photographs that come with scikit-learn."""
    from sklearn.datasets import load_sample_images

    photographs, random = load_sample_images().images, np.random.default_rng(0)
    for number in range(count):
        photograph = photographs[number % 2]
        top, left = (random.integers(size - 224) for size in photograph.shape[:2])
        crop = photograph[top : top + 224, left : left + 224] / 255
        crop = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        yield {"image": crop.transpose(2, 0, 1)[None].astype(np.float32)}


def resnet18():
    """From timm's weights, with each BatchNorm folded in as an exporter would."""
    from safetensors.numpy import load_file

    weights = load_file(real_models.download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes, tensors = [], []

    def node(op_type, name, *inputs, **attributes):
        names = [one if isinstance(one, str) else f"{name}.{n}" for n, one in enumerate(inputs)]
        constants = (pair for pair in zip(inputs, names, strict=True) if pair[0] is not pair[1])
        tensors.extend(numpy_helper.from_array(*pair) for pair in constants)
        nodes.append(helper.make_node(op_type, names, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv(x, name, norm, stride):
        factor = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{name}.weight"] * factor[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * factor
        pads = [kernel.shape[-1] // 2] * 4
        return node("Conv", name, x, kernel, bias, pads=pads, strides=[stride] * 2)

    x = node("Relu", "relu", conv("image", "conv1", "bn1", 2))
    x = node("MaxPool", "pool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for block in (f"layer{layer}.{number}" for layer in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = node("Relu", f"{block}.relu1", conv(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks))
        y = conv(y, f"{block}.conv2", f"{block}.bn2", 1)
        x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = node("Relu", f"{block}.relu2", node("Add", f"{block}.add", y, x))
    x = node("Flatten", "flatten", node("GlobalAveragePool", "mean", x))
    x = node("Gemm", "fc", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    ends = (("image", [1, 3, 224, 224]), (x, [1, 1000]))
    image, logits = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in ends)
    graph = helper.make_graph(nodes, "resnet18", [image], [logits], tensors)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
