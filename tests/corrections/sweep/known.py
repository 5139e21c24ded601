"""The disagreements that are not the reference's fault. docs/operators.md explains each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.corrections.nodes import Case

POOLS = "AveragePool LpPool MaxPool"
TREES = "TreeEnsembleClassifier TreeEnsembleRegressor"


@dataclass(frozen=True)
class Known:
    title: str  # As in the docs.
    op_types: str
    symptom: str  # A part of what the sweep reports.
    applies: Callable[[Case], object] = lambda case: True


def explanation(case, problem, also=()):
    if problem.startswith("the reference raises"):
        return None
    for known in (*also, *KNOWN):
        fits = case.op_type in known.op_types.split() and known.symptom in problem
        if fits and known.applies(case):
            return known.title
    return None


def _is_same(case):
    return case.attributes.get("auto_pad", "").startswith("SAME")


def _is_dilated(case):
    return max(case.attributes.get("dilations", [1])) > 1


def _stride_exceeds_kernel(case):
    strides = case.attributes.get("strides", [1])
    return np.greater(
        strides, case.attributes.get("kernel_shape") or case.inputs[1].shape[2:]
    ).any()


def _crops_without_resizing(case):
    if not _has(coordinate_transformation_mode="tf_crop_and_resize")(case):
        return False
    axes = case.attributes.get("axes", range(case.inputs[0].ndim))
    old, new = case.inputs[0].shape, case.run()[0].shape
    return any(start and old[i] == new[i] for i, start in zip(axes, case.inputs[1], strict=False))


def _has_one_score(case):
    """In a way that no converter writes, which leaves the other class's score open."""
    attributes = case.attributes
    transform = attributes.get("post_transform", "NONE")
    if case.op_type == "LinearClassifier":
        return len(attributes["intercepts"]) == 1
    if set(attributes["class_ids"]) != {0}:
        return False
    is_margin = min(attributes["class_weights"]) < 0
    return transform.startswith("SOFTMAX") or (transform == "LOGISTIC" and not is_margin)


def _has(**attributes):
    return lambda case: attributes.items() <= case.attributes.items()


KNOWN = [
    # onnxruntime is wrong.
    Known("VALID with ceil_mode", POOLS, "shapes differ", _has(auto_pad="VALID", ceil_mode=1)),
    Known("SAME with dilations", POOLS, "", lambda c: _is_same(c) and _is_dilated(c)),
    Known("Inverted probability", "Bernoulli", "values differ"),
    Known("Rows of strings", "Gather", "values differ", lambda c: c.inputs[0].dtype == object),
    Known("NaN in float16", "Sign", "[nan] and [0.]", lambda c: c.inputs[0].dtype == np.float16),
    Known("Scalar input", "NonZero", "shapes differ", lambda c: not c.inputs[0].ndim),
    Known(
        "Backwards to INT64_MAX",
        "Slice",
        "shapes differ",
        lambda c: (
            c.input(4) is not None
            and ((c.inputs[2] == np.iinfo(np.int64).max) & (c.inputs[4] < 0)).any()
        ),
    ),
    Known(
        "keepdims with a scalar split",
        "SplitToSequence",
        "",
        lambda c: _has(keepdims=0)(c) and c.input(1) is not None and not c.inputs[1].ndim,
    ),
    Known(
        "Truncated inverse real transform",
        "DFT",
        "values differ",
        lambda c: _has(inverse=1, onesided=1)(c) and c.input(1) is not None,
    ),
    Known(
        "Default alpha and beta",
        "GRU LSTM RNN",
        "values differ",
        lambda c: (
            "activation_alpha" not in c.attributes
            and {"Affine", "ScaledTanh", "ThresholdedRelu"}
            & set(c.attributes.get("activations", ()))
        ),
    ),
    Known(
        "SAME with a stride above the kernel",
        "ConvTranspose",
        "shapes differ",
        lambda c: _is_same(c) and _stride_exceeds_kernel(c),
    ),
    Known(
        "One causal query after a cache",
        "Attention",
        "values differ",
        lambda c: _has(is_causal=1)(c) and c.input(4) is not None and c.inputs[0].shape[-2] == 1,
    ),
    Known(
        "Dilations outside two dimensions",
        "Col2Im",
        "values differ",
        lambda c: _is_dilated(c) and len(c.inputs[1]) != 2,
    ),
    Known(
        "NaN as a key at version 2",
        "LabelEncoder",
        "values differ",
        lambda c: c.opset < 4 and "keys_floats" in c.attributes,
    ),
    Known(
        "NaN at BRANCH_NEQ",
        TREES,
        "values differ",
        lambda c: "BRANCH_NEQ" in c.attributes["nodes_modes"] and np.isnan(c.inputs[0]).any(),
    ),
    Known(
        "Transform of a single target",
        "LinearRegressor TreeEnsembleRegressor",
        "values differ",
        lambda c: "post_transform" in c.attributes and (_has(targets=1)(c) or _has(n_targets=1)(c)),
    ),
    Known(
        "Two classes with two scores",
        "TreeEnsembleClassifier",
        "values differ",
        lambda c: set(c.attributes["class_ids"]) == {0, 1},
    ),
    Known(
        "Crop of an axis that keeps its size", "Resize", "values differ", _crops_without_resizing
    ),
    Known(
        "Division in float16",
        "QuantizeLinear",
        "values differ",
        lambda c: c.opset >= 23 and c.inputs[1].dtype == np.float16,
    ),
    # onnxruntime refuses a valid node.
    Known("SAME with dilations", "Conv ConvInteger QLinearConv", "Dilation not supported"),
    Known("Zero points by channel", "ConvInteger", "Non per-tensor quantization"),
    Known("Batch first", "GRU LSTM RNN", "layout == 1"),
    Known("Even size", "LRN", "size_ % 2 == 1"),
    Known("Capital letters without an arrow", "Einsum", "only subscript labels allowed"),
    Known(
        "Reduction in float16", "ScatterElements ScatterND", "MLFloat16 data type is not supported"
    ),
    Known(
        "Cubic on integers",
        "Resize",
        "Tensor type mismatch",
        lambda c: _has(mode="cubic")(c) and c.inputs[0].dtype.kind in "iu",
    ),
    Known("A single block", "DequantizeLinear QuantizeLinear", "block_size must be 0"),
    Known("Empty normalised axes", "LayerNormalization RMSNormalization", "must be at least 1"),
    Known("No booleans", "ReduceMax ReduceMin", "empty set with bool type"),
    # The specification leaves it open.
    Known(
        "Dilated average with ceil_mode",
        "AveragePool",
        "values differ",
        lambda c: _is_dilated(c) and _has(ceil_mode=1, count_include_pad=1)(c),
    ),
    Known(
        "Negative SAME padding",
        POOLS,
        "",
        lambda c: _is_same(c) and _stride_exceeds_kernel(c),
    ),
    Known("NaN in a maximum", "MaxPool", "differ", lambda c: np.isnan(c.inputs[0]).any()),
    Known("Saved variance", "BatchNormalization", "values differ", lambda c: c.outputs == 5),
    Known(
        "Two classes with one score",
        "LinearClassifier TreeEnsembleClassifier",
        "values differ",
        _has_one_score,
    ),
    Known("Masked scores", "Attention", "and [-3.4028235e+38", _has(qk_matmul_output_mode=2)),
    Known(
        "Rounding of integers",
        "ReduceLogSumExp",
        "values differ",
        lambda c: c.inputs[0].dtype.kind == "i",
    ),
    Known(
        "Empty string with a delimiter",
        "StringSplit",
        "differ",
        lambda c: "delimiter" in c.attributes and "" in c.inputs[0],
    ),
    Known(
        "Digits of a float",
        "Cast CastLike",
        "values differ: ['",
        lambda c: c.inputs[0].dtype.kind == "f",
    ),
    Known(
        "Interpolated integers",
        "Resize Upsample",
        "values differ",
        lambda c: c.inputs[0].dtype.kind in "iu" and c.attributes["mode"] != "nearest",
    ),
    Known(
        "Aligned corners of one pixel",
        "AffineGrid",
        "values differ",
        lambda c: _has(align_corners=1)(c) and 1 in c.inputs[1][2:],
    ),
    Known(
        "Mask before opset 12",
        "Dropout",
        "values differ",
        lambda c: c.opset < 12 and c.outputs == 2,
    ),
]
