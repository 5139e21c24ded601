"""The converters that people use, and faults to plant in what they make."""

import copy
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.transformers import float16
from onnxruntime.transformers.onnx_model import OnnxModel


class Samples(quantization.CalibrationDataReader):
    def __init__(self, *samples):
        self._samples = iter(samples)

    def get_next(self):
        return next(self._samples, None)


def _converted(convert, model):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source.onnx"), Path(folder, "target.onnx")
        onnx.save(model, source)
        convert(str(source), str(target))
        return onnx.load(target)


def static(model, inputs, form="QDQ", **options):
    options["quant_format"] = quantization.QuantFormat[form]
    if form == "QOperator":
        options["activation_type"] = quantization.QuantType.QUInt8
    samples = Samples(*inputs) if isinstance(inputs, list) else Samples(inputs)
    return _converted(
        lambda *paths: quantization.quantize_static(*paths, samples, **options), model
    )


def dynamic(model, **options):
    return _converted(lambda *paths: quantization.quantize_dynamic(*paths, **options), model)


def four_bits(model, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(copy.deepcopy(model), block_size=16, **options)
    quantiser.process()
    return quantiser.model.model


def half(model, **options):
    return float16.convert_float_to_float16(copy.deepcopy(model), **options)


def mixed(model, keep):
    """In float16 but for the nodes to `keep`, with no casts between those."""
    wrapper = OnnxModel(copy.deepcopy(model))
    wrapper.convert_float_to_float16(use_symbolic_shape_infer=False, node_block_list=keep)
    return wrapper.model


def optimised(model, level="ORT_ENABLE_EXTENDED"):
    def convert(source, target):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.optimized_model_filepath = target
        options.log_severity_level = 3
        onnxruntime.InferenceSession(source, options)

    return _converted(convert, model)


def scaled(model, name, factor):
    """A copy with one initializer multiplied."""
    model = copy.deepcopy(model)
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    array = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(array * factor, array.dtype), name))
    return model


def renamed(model):
    """A copy whose nodes keep their names, and whose values all have new ones."""
    model = copy.deepcopy(model)
    graph, names = model.graph, {"": ""}
    for value in (*graph.input, *graph.initializer, *graph.output, *graph.value_info):
        value.name = names.setdefault(value.name, f"v{len(names)}")
    for node in graph.node:
        node.input[:] = [names.setdefault(name, f"v{len(names)}") for name in node.input]
        node.output[:] = [names.setdefault(name, f"v{len(names)}") for name in node.output]
    return model


def node_named(model, name):
    return next(node for node in model.graph.node if node.name == name)
