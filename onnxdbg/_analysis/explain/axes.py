"""Finds the input that gives an output axis its size, for operators that change sizes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import Array

_CONVOLUTIONS = ("Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv")
# Each axis of the output is made from the same axis of the first input, whatever its size.
KEEP_AXES = (
    *_CONVOLUTIONS,
    *("AveragePool", "LpPool", "MaxPool", "MaxUnpool", "DepthToSpace", "SpaceToDepth"),
    *("Pad", "Resize", "Slice", "Split", "Tile", "Upsample"),
)
# The size of one axis of their result depends on the data.
SELECTIONS = ("Compress", "NonMaxSuppression", "NonZero", "Unique")


class Hop(NamedTuple):
    """One step of tracing a size backwards, from a node's output to the input `name`."""

    name: str
    target: int | tuple[int, ...]
    changed: bool = False
    in_proportion: bool = False


def is_selected(step: StepRecord, axis: int) -> bool:
    op = step.op
    if op.op_type in ("Compress", "Unique") and (along := op.attributes.get("axis")) is not None:
        return bool(axis == along % np.ndim(np.asarray(step.input_values[op.inputs[0]])))
    return True


def kept_axis(step: StepRecord, tensors: Mapping[str, Array], axis: int, size: int) -> Hop:
    """Traces an axis by the operator's rules, since sizes here are often equal by chance."""
    op = step.op
    rest = [tensors.get(name) for name in (*op.inputs[1:], "", "", "")]
    before, rank = tensors[op.inputs[0]].shape[axis], tensors[op.inputs[0]].ndim
    if op.op_type in _CONVOLUTIONS and axis == 1:
        weights, along = op.inputs[3 if op.op_type == "QLinearConv" else 1], "Transp" in op.op_type
        return Hop(weights, int(along), changed=tensors[weights].shape[along] != size)
    if op.op_type == "Resize" and rest[2] is not None and rest[2].size:
        axes = [one % rank for one in op.attributes.get("axes", range(rank))]
        if axis in axes:
            return Hop(op.inputs[3], (axes.index(axis),), rest[2][axes.index(axis)] != size)
    if op.op_type == "Tile" and before == 1:
        return Hop(op.inputs[1], (axis,))
    if op.op_type == "Slice" and size != before and rest[1] is not None:
        axes = [one % rank for one in (range(len(rest[1])) if rest[2] is None else rest[2])]
        # Any other `end` is relative to the end of the data, or lies beyond it.
        if 0 <= (end := rest[1][axes.index(axis)]) < before:
            return Hop(op.inputs[2], (axes.index(axis),), changed=end != size)
    exact = bool(size and before) and not (size % before and before % size)
    scales = op.op_type not in ("Pad", "Slice", "Split")
    return Hop(op.inputs[0], axis, changed=size != before, in_proportion=exact and scales)
