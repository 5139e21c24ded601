"""Rules on the elements of a node's inputs: indices, divisors and boxes."""

from collections.abc import Iterator

import numpy as np

from onnxdbg._analysis.explain.misfits.misfit import Misfit, Operands, Rules
from onnxdbg._analysis.explain.provenance import first_index
from onnxdbg._errors import quoted
from onnxdbg._model.values import Array, is_integer, place


def _indices_along_axis(x: Operands) -> Iterator[Misfit]:
    axis = x.op.attributes.get("axis", 0) % x[0].ndim
    yield from _out_of_range(x, np.full(x[1].shape, axis))


def _index_tuples(x: Operands) -> Iterator[Misfit]:
    axes = x.op.attributes.get("batch_dims", 0) + np.arange(x[1].shape[-1])
    yield from _out_of_range(x, np.broadcast_to(axes, x[1].shape))


def _out_of_range(x: Operands, axes: Array) -> Iterator[Misfit]:
    """`axes` says which axis of the data each index is for."""
    indices, sizes = x[1], np.array(x[0].shape)[axes]
    wrong = (indices < -sizes) | (indices >= sizes)
    if wrong.any():
        at = first_index(wrong)
        size, axis, more = int(sizes[at]), int(axes[at]), int(wrong.sum()) - 1
        valid = f"the valid range is {-size} to {size - 1}" if size else "no index is valid"
        yield Misfit(
            f"the index {indices[at]}{f' at {place(at)}' if at else ''} is out of range"
            f"{f', like {more:,} more' if more else ''}: axis {axis} of {quoted(x.names[0])} "
            f"has {size} entries, so {valid}",
            [(x.names[1], at), (x.names[0], axis)],
            needs=max(int(indices[at]) + 1, -int(indices[at])),
        )


def _integer_division(x: Operands) -> Iterator[Misfit]:
    if not is_integer(x[1].dtype):
        return
    if (x[1] == 0).any():
        at = first_index(x[1] == 0)
        text = f"it divides integers by zero: {quoted(x.names[1])} is 0"
        yield Misfit(text + (f" at {place(at)}" if at else ""), [(x.names[1], at)])
    if x[0].dtype.kind == "i" and ((x[0] == np.iinfo(x[0].dtype).min) & (x[1] == -1)).any():
        smallest = np.iinfo(x[0].dtype).min
        parts = [(x.names[0], first_index(x[0] == smallest)), (x.names[1], first_index(x[1] == -1))]
        yield Misfit(f"it divides {smallest} by -1, and {x[0].dtype} cannot hold the result", parts)


def _boxes(x: Operands) -> Iterator[Misfit]:
    if (inverted := x[1][:, 2:] < x[1][:, :2]).any():
        box, axis = first_index(inverted)
        text = f"box {box} of {quoted(x.names[1])} is {x[1][box].tolist()}"
        side = "xy"[axis]
        parts = [(x.names[1], (box, axis + 2)), (x.names[1], (box, axis))]
        yield Misfit(f"{text}, so {side}2 < {side}1. A box is [x1, y1, x2, y2]", parts)
    if (wrong := (x[2] < 0) | (x[2] >= len(x[0]))).any():
        at = first_index(wrong)
        text = f"box {at[0]} is for image {x[2][at]}, but there are only {len(x[0])}"
        yield Misfit(text, [(x.names[2], at), (x.names[0], 0)])


ELEMENT_RULES: Rules = {
    "RoiAlign": [_boxes],
    **dict.fromkeys(("Div", "Mod"), (_integer_division,)),
    **dict.fromkeys(("GatherND", "ScatterND"), (_index_tuples,)),
    **dict.fromkeys(("Gather", "GatherElements", "ScatterElements"), (_indices_along_axis,)),
}
