"""Facts about the standard operators that their schemas do not give."""

from collections.abc import Mapping

import numpy as np

from onnxdbg._model.graph import Op
from onnxdbg._model.values import Ref

MICROSOFT = "com.microsoft"
# These operators have weights for a fixed number of features.
WEIGHTED = (
    *("BatchNormalization", "Conv", "ConvInteger", "ConvTranspose", "Einsum", "GRU", "Gemm"),
    *("GroupNormalization", "InstanceNormalization", "LSTM", "LayerNormalization", "MatMul"),
    *("MatMulInteger", "PRelu", "QLinearConv", "QLinearMatMul", "RMSNormalization", "RNN"),
)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each output element is a copy of an input element or of a constant.
DATA_MOVEMENT = _names("""
    CenterCropPad Compress Concat ConcatFromSequence Constant ConstantOfShape DepthToSpace Expand
    Flatten Gather GatherElements GatherND Identity OneHot Optional OptionalGetElement
    OptionalHasElement Pad Reshape ReverseSequence SequenceAt SequenceConstruct SequenceEmpty
    SequenceErase SequenceInsert SequenceLength Shape Size Slice SpaceToDepth Split SplitToSequence
    Squeeze TensorScatter Tile Transpose Trilu Unsqueeze Where
""")

# They choose, compare or round exactly, so two correct kernels give the same bits.
EXACT = DATA_MOVEMENT | _names("""
    Abs And ArgMax ArgMin BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike
    Ceil Clip Equal Floor GlobalMaxPool Greater GreaterOrEqual Hardmax IsInf IsNaN Less LessOrEqual
    Max MaxPool MaxUnpool Min Neg NonZero Not Or ReduceMax ReduceMin Relu Round Sign ThresholdedRelu
    TopK Unique Xor
""")

# One correctly rounded operation, or nearly, for each element.
POINTWISE_ARITHMETIC = _names("""
    Add DequantizeLinear Div Exp LeakyRelu Mod Mul PRelu Pow Reciprocal Sqrt Sub
""")

BROADCASTING = _names("""
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or PRelu Pow Sub Sum Where Xor
""")

# Each output element depends on the input elements at the same, broadcast, place.
ELEMENTWISE = BROADCASTING | _names("""
    Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Expm1 Floor Gelu
    HardSigmoid HardSwish Identity LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
""")

# The numbers in an input or an attribute set the result's size, however small the inputs are.
SIZED_BY_NUMBERS = _names("""
    AffineGrid AveragePool BlackmanWindow CenterCropPad Col2Im ConstantOfShape Conv ConvInteger
    ConvTranspose DFT DeformConv Expand HammingWindow HannWindow LpPool MaxPool MaxRoiPool MaxUnpool
    MelWeightMatrix Multinomial OneHot Pad QLinearConv RandomNormal RandomUniform Range Resize
    RoiAlign STFT Tile Upsample
""")

RANDOM_OPS = _names("""
    Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike
""")


# Each element of their input reaches the result.
_REARRANGE = _names("""
    Cast Concat DepthToSpace Expand Flatten Identity Neg Pad Reshape SpaceToDepth Squeeze Tile
    Transpose Unsqueeze
""")
_DROPPING = (EXACT - _REARRANGE) | _names("Erf HardSigmoid QuantizeLinear Sigmoid Softmax Tanh")


def is_onnxruntimes(op: Op) -> bool:
    """One of its own operators stands in the standard domain."""
    return op.domain == MICROSOFT or op.is_standard("SimplifiedLayerNormalization")


def drops_elements(op: Op) -> bool:
    """Whether some elements of its inputs may have no effect on its result."""
    strided = op.op_type == "Conv" and max(op.attributes.get("strides") or [1]) > 1
    return strided or op.op_type in _DROPPING


def is_random(op: Op, values: Mapping[str, Ref]) -> bool:
    if op.domain:
        return False
    if op.op_type == "Dropout" and len(op.inputs) > 2 and op.inputs[2]:
        ratio = values[op.inputs[1]].get() if op.inputs[1] else 0.5
        return bool(np.any(np.asarray(values[op.inputs[2]].get())) and np.any(np.asarray(ratio)))
    return op.op_type in RANDOM_OPS
