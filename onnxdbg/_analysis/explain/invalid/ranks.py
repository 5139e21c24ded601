"""Inputs for which the specification fixes a rank."""

import numpy as np

from onnxdbg._analysis.explain.invalid.breach import WrongRank
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.values import describe

# By the names that the schemas give the inputs.
_RANKS: dict[str, dict[str, int]] = {
    "BatchNormalization": dict.fromkeys(("scale", "B", "input_mean", "input_var"), 1),
    "Clip": {"min": 0, "max": 0},
    "Compress": {"condition": 1},
    "ConstantOfShape": {"input": 1},
    "CumSum": {"axis": 0},
    "Dropout": {"ratio": 0, "training_mode": 0},
    "InstanceNormalization": {"scale": 1, "B": 1},
    "NonMaxSuppression": {"boxes": 3, "scores": 3},
    "OneHot": {"values": 1},
    "Pad": {"pads": 1},
    "Range": {"start": 0, "limit": 0, "delta": 0},
    "Resize": {"scales": 1, "sizes": 1},
    "RoiAlign": {"X": 4, "rois": 2, "batch_indices": 1},
    "Slice": {"starts": 1, "ends": 1, "steps": 1},
    "Split": {"split": 1},
    "Tile": {"repeats": 1},
    "TopK": {"K": 1},
    "Trilu": {"k": 0},
    **{name: {"B": 1} for name in ("Conv", "ConvTranspose")},
    **{name: {"input": 4} for name in ("DepthToSpace", "SpaceToDepth")},
    **{name: {"shape": 1} for name in ("Expand", "Reshape")},
    **{name: {"X": 3, "W": 3, "R": 3, "sequence_lens": 1} for name in ("GRU", "LSTM", "RNN")},
}


def wrong_rank(step: StepRecord) -> WrongRank | None:
    op, ranks, texts = step.op, {}, []
    wanted = {"axes": 1} | _RANKS.get(op.op_type, {})
    formals = op.schema.inputs if op.schema else []
    for position, (formal, name) in enumerate(zip(formals, op.inputs, strict=False)):
        value = step.input_values.get(name)
        if isinstance(value, np.ndarray) and wanted.get(formal.name, value.ndim) != value.ndim:
            rank = ranks[position] = wanted[formal.name]
            must = f"have rank {rank}" if rank else "be a scalar"
            texts.append(f"{formal.name} must {must}, but {quoted(name)} is {describe(value)}")
    if not ranks:
        return None
    return WrongRank(step, f"it is not a valid node: {', and '.join(texts[:2])}", ranks)
