"""Where WebGPU disagrees with the reference and the CPU does not. docs/gpu.md explains each."""

import numpy as np

from tests.corrections.sweep.known import Known

REUSED_SHADER = "Another node's shader"


def _has_nan_or_inf(case):
    return not (np.isfinite(case.inputs[0]).all() and np.isfinite(case.run()[0]).all())


def _is_empty(case):
    return not case.inputs[0].size


def _sums_channels_into_one(case):
    channels, per_group = case.inputs[1].shape[:2]
    return per_group == 1 and 1 < case.attributes.get("group", 1) < channels


def _steps_back_from_before_the_start(case):
    data, starts, _, axes, steps = map(case.input, range(5))
    if steps is None:
        return False
    sizes = np.take(data.shape, np.arange(len(starts)) if axes is None else axes)
    return ((starts < -sizes) & (steps < 0)).any()


KNOWN_ON_WEBGPU = [
    # The shading language allows it.
    Known("NaN and Inf", "Acosh Asinh Atanh Elu Log Relu Sigmoid", "differ", _has_nan_or_inf),
    Known("Approximate sine", "Cos DFT Sin", "values differ"),
    # The result is wrong.
    Known("One output channel in a group", "ConvTranspose", "differ", _sums_channels_into_one),
    Known(
        "Clip with peepholes",
        "LSTM",
        "values differ",
        lambda c: "clip" in c.attributes and c.input(7) is not None,
    ),
    Known("Backwards from before the start", "Slice", "differ", _steps_back_from_before_the_start),
    # It takes a valid node, and then fails.
    Known("Empty tensors", "DequantizeLinear ReduceMin Softmax", "raises", _is_empty),
    Known("Empty tensors", "MatMul Softmax", "the process dies", _is_empty),
    Known("Three dimensions", "Conv", "does not support grouped convolution"),
    Known("Three dimensions", "ConvTranspose", "raises", lambda c: c.inputs[0].ndim == 5),
    Known("Activations", "GRU LSTM", "activation for WebGPU"),
    Known("A scale that broadcasts", "LayerNormalization RMSNormalization", "must match this"),
    Known("Column-major indices", "MaxPool", "column major"),
    Known("Training outputs", "BatchNormalization", "raises", lambda c: c.outputs == 5),
    Known(
        "Some integer types", "Expand Resize", "hash_map", lambda c: c.inputs[0].dtype.kind in "iu"
    ),
    Known("A scalar", "Tile", "raises", lambda c: not c.inputs[0].ndim),
    Known("Several axes before opset 13", "Softmax", "GetReducedShape", lambda c: c.opset < 13),
]
