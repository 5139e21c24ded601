"""Dumps of healthy and of faulty runs. They are made in plain onnxruntime, without onnxdbg."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests import real_models
from tests.properties.graphs import Tensor, declared
from tests.support import names

# A change of up to this many times the measured rounding could itself be rounding.
ROUNDING = 8
# One of more than this many times is plain to see.
PLAIN = 200


class Exposed:
    """An unoptimised session of these nodes, which gives every value that they compute."""

    def __init__(self, nodes, weights, opsets, inputs):
        self.names = [name for node in nodes if node.op_type != "Constant" for name in node.output]
        graph = helper.make_graph(
            nodes,
            "exposed",
            [declared(Tensor(name, x.dtype, x.shape)) for name, x in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in self.names],
            weights,
        )
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(self, inputs):
        return dict(zip(self.names, self.session.run(None, inputs), strict=True))


class Run:
    """A `model`, its `inputs`, the computed `values`, and the names that a `sparse` dump holds."""

    def dump(self, form, folder):
        """Saves the values as "full", "sparse" or "float16", and gives the path."""
        values = self.values
        if form == "sparse":
            values = {name: values[name] for name in self.sparse}
        elif form == "float16":
            with np.errstate(over="ignore"):  # a mask becomes -inf, as it does for a user
                values = {
                    name: x.astype(np.float16) if x.dtype == np.float32 else x
                    for name, x in values.items()
                }
        np.savez(folder / f"{form}.npz", **values)
        return folder / f"{form}.npz"


class Healthy(Run):
    """A run of a model as it is. The model is a path or a `ModelProto`."""

    def __init__(self, model, inputs):
        self.model, self.inputs = model, inputs
        proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
        self.graph, self.opsets = proto.graph, proto.opset_import
        self.values = self.expose(self.graph.node, inputs).run(inputs)
        self.sparse = [*list(self.values)[11::12], *(value.name for value in self.graph.output)]

    def expose(self, nodes, inputs):
        return Exposed(nodes, self.graph.initializer, self.opsets, inputs)

    def weight(self, name):
        return next(numpy_helper.to_array(w) for w in self.graph.initializer if w.name == name)


class Faulty(Run):
    """A run in which one node gives a wrong result, and the later nodes compute on with it."""

    def __init__(self, healthy, fault, node_name):
        self.model, self.inputs, self.sparse = healthy.model, healthy.inputs, healthy.sparse
        (self.node,) = (node for node in healthy.graph.node if node.name == node_name)
        (name,) = self.node.output
        right = healthy.values[name]
        wrong = right.copy()
        fault(wrong, self.node, healthy)
        others = [node for node in healthy.graph.node if node.name != node_name]
        rest = healthy.expose(others, self.inputs | {name: right})

        def going_on_with(value):
            return rest.run(self.inputs | {name: value}) | {name: value}

        self.values = going_on_with(wrong)
        baseline = going_on_with(right)
        noisy = [going_on_with(one_ulp_off(right, seed)) for seed in range(4)]
        # How far the fault moves the sparse dump, in multiples of what one ulp at the node does.
        self.visibility = max(
            times_rounding(self.values[key], baseline[key], [values[key] for values in noisy])
            for key in self.sparse
        )

    def found_alone(self, report):
        return len(report.findings) == 1 and self.node.name in names(report.findings[0])


def unmasked(x):
    """False for masked scores, which lie at about -1e4 or at the lowest float."""
    return x > -5e3


def one_ulp_off(x, seed):
    towards = np.random.default_rng(seed).choice([-np.inf, np.inf], x.shape).astype(x.dtype)
    return np.nextafter(x, np.where(unmasked(x) & (x != 0), towards, x))


def times_rounding(faulty, healthy, noisy):
    """The largest change of an element, over the noise in its quietest channel, row or column."""
    exact = healthy.astype(np.float64)
    noise = np.max([abs(x - exact) for x in noisy], axis=0)
    axes = set(range(exact.ndim))
    bound = noise.max()
    for axis in axes:
        bound = np.minimum(bound, noise.max(tuple(axes - {axis}), keepdims=True))
    step = 1
    if healthy.dtype.kind == "f":
        kind = np.finfo(healthy.dtype)
        step = np.maximum(abs(exact) * float(kind.eps), float(kind.smallest_normal))
    return float(np.max(abs(faulty - exact) / np.maximum(bound, step)))


# Each fault changes `y`, the node's right output, in place.


def one_element(y, node, run):
    """One element is 50% off. It is the highest of eight, so that a Relu seldom drops it."""
    places = np.random.default_rng(0).choice(np.flatnonzero(unmasked(y)), 8)
    y.flat[places[y.flat[places].argmax()]] *= 1.5


def quiet_channel(y, node, run):
    """The channel of the smallest magnitude, of those that are not all zero, is 1% off."""
    channels = np.moveaxis(y, 1 if y.ndim == 4 else -1, 0)
    sizes = abs(channels).reshape(len(channels), -1).max(axis=1)
    channels[np.argmin(np.where(sizes > 0, sizes, np.inf))] *= 1.01


def epsilon(y, node, run):
    """A normalisation takes 1e-3, Keras's default. In a decomposed one, `node` is the Add."""
    x = run.values[node.input[0]].astype(np.float64)
    if node.op_type == "Add":
        y[...] = x + 1e-3
    else:
        scale, bias = map(run.weight, node.input[1:])
        deviation = np.sqrt(x.var(-1, keepdims=True) + 1e-3)
        y[...] = (x - x.mean(-1, keepdims=True)) / deviation * scale + bias


def border(y, node, run):
    """The last row of each image repeats the one above it."""
    y[..., -1, :] = y[..., -2, :]


def scores_off(y, node, run):
    """The attention scores that are not masked are 1% off."""
    assert not unmasked(y).all()
    y[unmasked(y)] *= 1.01


def scores_zeroed(y, node, run):
    """The first head's attention scores are zero where they are not masked."""
    assert not unmasked(y[:, 0]).all()
    y[:, 0][unmasked(y[:, 0])] = 0


FAULTS = {
    "minilm": [
        (one_element, "/encoder/layer.1/output/dense/MatMul"),
        (quiet_channel, "/encoder/layer.2/attention/output/dense/MatMul"),
        (epsilon, "/encoder/layer.3/attention/output/LayerNorm/Add"),
        (scores_off, "/encoder/layer.2/attention/self/Add"),
        (scores_zeroed, "/encoder/layer.4/attention/self/Add"),
        # The tests stop here, after one of each kind.
        (one_element, "/encoder/layer.1/intermediate/dense/MatMul"),
        (one_element, "/encoder/layer.5/attention/self/Softmax"),
        (quiet_channel, "/encoder/layer.0/intermediate/intermediate_act_fn/Mul_1"),
        (epsilon, "/embeddings/LayerNorm/Add"),
    ],
    "resnet50": [
        (one_element, "node_Conv_765"),
        (one_element, "node_add_9"),
        (quiet_channel, "node_Conv_753"),
        (quiet_channel, "node_Conv_801"),
        (border, "node_max_pool2d"),
        (border, "node_Conv_771"),
    ],
    "distilgpt2": [
        (one_element, "node_addmm_6"),
        (quiet_channel, "node_layer_norm_4"),
        (quiet_channel, "node_addmm_9"),
        (epsilon, "node_layer_norm"),
        (epsilon, "node_layer_norm_1"),
        (scores_off, "node_add_364"),
        (scores_zeroed, "node_add_172"),
    ],
}


def run_real_model(path, inputs):
    """A text model gets two rows of 16 tokens, one of them padded."""
    if "input_ids" in inputs:
        short = real_models.tokens(2, 16, 30000)
        inputs = {name: short.get(name, np.zeros((2, 16), np.int64)) for name in inputs}
    return Healthy(path, inputs)
