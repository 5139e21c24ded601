"""Says in plain words which rule of the specification a node's inputs break.

Each rule looks at the values, and never at what a runtime said about them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxdbg._analysis.explain.provenance import Index, first_index
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted, quoted
from onnxdbg._model import operators
from onnxdbg._model.values import Array, is_integer, place
from onnxdbg._runtimes import microsoft


@dataclass(frozen=True)
class Misfit:
    """A rule on sizes or indices that a node's inputs break.

    `parts` are the numbers at fault: an input's name, with an axis or an element's index. If two
    totals must be equal, `sides` holds both, and the first `split` parts make up the first total.
    """

    text: str
    parts: Sequence[tuple[str, int | Index]] = field(default_factory=list)
    sides: tuple[int, int] | None = None
    split: int = 1
    # For an index out of range: the least size that its axis would need.
    needs: int | None = None
    # For one size: the least that it may be, or what it must be a multiple of.
    least: int | None = None
    multiple: int | None = None
    # Whether the lengths contradict a KV cache, which onnxruntime may run without an error.
    contradicts_cache: bool = False


class _Operands:
    def __init__(self, step: StepRecord) -> None:
        self.op = step.op
        self.names = self.op.inputs
        self.values = step.input_values

    def __getitem__(self, position: int) -> Array:
        value = self.values[self.names[position]]
        if not isinstance(value, np.ndarray):
            raise KeyError(position)
        return value

    def has(self, position: int) -> bool:
        return position < len(self.names) and bool(self.names[position])

    def numbers(self, position: int, attribute: str) -> list[int]:
        """A list of integers that newer opsets take as an input, and older ones as an attribute."""
        given = self[position] if self.has(position) else self.op.attributes.get(attribute, [])
        return [int(item) for item in np.ravel(given)]

    def unequal(self, a: int, a_axis: int, b: int, b_axis: int, why: str) -> Iterator[Misfit]:
        a_axis, b_axis = a_axis % self[a].ndim, b_axis % self[b].ndim
        sizes = self[a].shape[a_axis], self[b].shape[b_axis]
        if sizes[0] != sizes[1]:
            yield Misfit(
                f"axis {a_axis} of {quoted(self.names[a])} is {sizes[0]} and axis {b_axis} of "
                f"{quoted(self.names[b])} is {sizes[1]}, {why}",
                [(self.names[a], a_axis), (self.names[b], b_axis)],
                sizes,
            )


def find_misfit(step: StepRecord) -> Misfit | None:
    op = step.op
    if any(name not in step.input_values for name in op.reads):
        return None
    if isinstance(reason := microsoft.objection(op, step.inputs), microsoft.DoesNotFit):
        contradicts = isinstance(reason, microsoft.Contradiction)
        return Misfit(str(reason), reason.parts, reason.sides, contradicts_cache=contradicts)
    if op.domain:
        return None
    operands = _Operands(step)
    rules = [_axis_attribute, *_RULES.get(op.op_type, ())]
    rules += [_broadcast] if op.op_type in operators.BROADCASTING else []
    for rule in rules:
        try:
            if misfit := next(rule(operands), None):
                return misfit
        except (IndexError, KeyError, ValueError, TypeError, ZeroDivisionError):
            continue  # the node is too malformed for this rule to apply
    return None


def _axis_attribute(x: _Operands) -> Iterator[Misfit]:
    axis, rank = x.op.attributes.get("axis"), x[0].ndim
    # These count positions between axes, or in their output, or may ignore the attribute.
    exempt = ("Flatten", "OneHot", "QuantizeLinear", "DequantizeLinear", "Compress")
    if axis is not None and x.op.op_type not in exempt and not -rank <= axis < rank:
        yield Misfit(f"its axis is {axis}, but {quoted(x.names[0])} has rank {rank}")


def _broadcast(x: _Operands, inner_axes: int = 0) -> Iterator[Misfit]:
    for a, b in itertools.combinations(range(len(x.names)), 2):
        for axis in range(-1 - inner_axes, -1 - min(x[a].ndim, x[b].ndim), -1):
            if 1 not in (x[a].shape[axis], x[b].shape[axis]):
                shapes = f"{list(x[a].shape)} and {list(x[b].shape)}"
                yield from x.unequal(a, axis, b, axis, f"so {shapes} do not broadcast")


def _reshape(x: _Operands) -> Iterator[Misfit]:
    data, target = x[0], x.numbers(1, "shape")
    if target.count(-1) > 1 or min(target, default=0) < -1:
        yield Misfit(f"the shape {target} may hold -1 once, and no other negative size")
    copies = not x.op.attributes.get("allowzero")
    sizes = [data.shape[axis] if size == 0 and copies else size for axis, size in enumerate(target)]
    held = math.prod(size for size in sizes if size != -1)
    parts: list[tuple[str, int | Index]] = [(x.names[0], axis) for axis in range(data.ndim)]
    parts += [(x.names[1], (position,)) for position in range(len(target)) if x.has(1)]
    head = f"{data.size:,} elements do not fit the shape {target}"
    if -1 not in sizes and held != data.size:
        yield Misfit(f"{head}, which holds {held:,}", parts, (data.size, held), data.ndim)
    if -1 in sizes and not held:
        yield Misfit(f"the -1 in the shape {target} is undetermined, as another size is 0", parts)
    if -1 in sizes and data.size % held:
        yield Misfit(f"{head}, which needs a multiple of {held:,}", parts, multiple=held)


def _expand(x: _Operands) -> Iterator[Misfit]:
    data, target = x[0], x.numbers(1, "shape")
    for axis in range(-1, -1 - min(data.ndim, len(target)), -1):
        sizes = data.shape[axis], target[axis]
        if 1 not in sizes and sizes[0] != sizes[1]:
            parts = [(x.names[0], axis % data.ndim), (x.names[1], (axis % len(target),))]
            yield Misfit(f"{list(data.shape)} does not broadcast to {target}", parts, sizes)  # type: ignore[arg-type]


def _matmul(x: _Operands) -> Iterator[Misfit]:
    yield from x.unequal(
        0, -1, 1, -2 if x[1].ndim > 1 else 0, "but these inner sizes must be equal"
    )
    yield from _broadcast(x, inner_axes=2)


def _gemm(x: _Operands) -> Iterator[Misfit]:
    for position in (0, 1):
        if x[position].ndim != 2:
            yield Misfit(
                f"{quoted(x.names[position])} has rank {x[position].ndim}, and must have 2"
            )
    a_axis, b_axis = (int(bool(x.op.attributes.get(name))) for name in ("transA", "transB"))
    yield from x.unequal(0, 1 - a_axis, 1, b_axis, "but these inner sizes must be equal")


def _conv(x: _Operands) -> Iterator[Misfit]:
    if x[0].ndim != x[1].ndim:
        yield Misfit(f"{quoted(x.names[0])} has rank {x[0].ndim} and its weights rank {x[1].ndim}")
    needed = x[1].shape[1] * x.op.attributes.get("group", 1)
    if x[0].shape[1] != needed:
        text = (
            f"{quoted(x.names[0])} has {x[0].shape[1]} channels, but the weights are for {needed}"
        )
        yield Misfit(text, [(x.names[0], 1)], (x[0].shape[1], needed))


def _window(x: _Operands) -> Iterator[Misfit]:
    attributes, rank = x.op.attributes, x[0].ndim - 2
    if attributes.get("auto_pad", "").startswith("SAME"):
        return
    kernel, pads = attributes.get("kernel_shape") or x[1].shape[2:], attributes.get("pads")
    for n, dilation in enumerate(attributes.get("dilations") or [1] * rank):
        needs = (kernel[n] - 1) * dilation + 1 - (pads[n] + pads[rank + n] if pads else 0)
        if (size := x[0].shape[2 + n]) < needs:
            text = f"axis {2 + n} of {quoted(x.names[0])} is {size}, but the kernel needs {needs}"
            yield Misfit(text, [(x.names[0], 2 + n)], least=needs)


def _blocks(x: _Operands) -> Iterator[Misfit]:
    block = x.op.attributes["blocksize"]
    for axis in (2, 3):
        if (size := x[0].shape[axis]) % block:
            text = f"axis {axis} of {quoted(x.names[0])} is {size}, not a multiple of {block}"
            yield Misfit(text, [(x.names[0], axis)], multiple=block)


def _reflection(x: _Operands) -> Iterator[Misfit]:
    pads = x.numbers(1, "pads")
    axes = x.numbers(3, "axes") or range(x[0].ndim)
    for n, axis in enumerate(axes if x.op.attributes.get("mode") == "reflect" else ()):
        if (pad := max(pads[n], pads[len(axes) + n])) >= (size := x[0].shape[axis]) and pad:
            text = f"axis {axis} of {quoted(x.names[0])} is {size}, too short to reflect {pad}"
            yield Misfit(text, [(x.names[0], axis % x[0].ndim)], least=pad + 1)


def _recurrent(x: _Operands) -> Iterator[Misfit]:
    batch = 0 if x.op.attributes.get("layout") else 1
    yield from x.unequal(0, 2, 1, 2, "but the weights must be for the input's size")
    for state in filter(x.has, (5, 6)):
        yield from x.unequal(0, batch, state, batch, "but the state must be for the same batch")
    if x.has(4):
        yield from x.unequal(0, batch, 4, 0, "but each row needs one length")
        steps = x[0].shape[1 - batch]
        if (wrong := (x[4] < 0) | (x[4] > steps)).any():
            at = first_index(wrong)
            yield Misfit(
                f"the length {x[4][at]} at {place(at)} is out of range: "
                f"{quoted(x.names[0])} has {counted(steps, 'step')}",
                [(x.names[4], at), (x.names[0], 1 - batch)],
            )


def _concat(x: _Operands) -> Iterator[Misfit]:
    rank = x[0].ndim
    joined = x.op.attributes.get("axis", 1) % rank
    for other in range(1, len(x.names)):
        if x[other].ndim != rank:
            names = f"{quoted(x.names[0])} has rank {rank} and {quoted(x.names[other])}"
            yield Misfit(f"{names} rank {x[other].ndim}, but they must have the same")
        for axis in range(rank):
            if axis != joined:
                yield from x.unequal(0, axis, other, axis, f"but only axis {joined} may differ")


def _indices_along_axis(x: _Operands) -> Iterator[Misfit]:
    axis = x.op.attributes.get("axis", 0) % x[0].ndim
    yield from _out_of_range(x, np.full(x[1].shape, axis))


def _index_tuples(x: _Operands) -> Iterator[Misfit]:
    axes = x.op.attributes.get("batch_dims", 0) + np.arange(x[1].shape[-1])
    yield from _out_of_range(x, np.broadcast_to(axes, x[1].shape))


def _out_of_range(x: _Operands, axes: Array) -> Iterator[Misfit]:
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


def _squeeze(x: _Operands) -> Iterator[Misfit]:
    for axis in x.numbers(1, "axes"):
        if not -x[0].ndim <= axis < x[0].ndim:
            yield Misfit(f"it removes axis {axis}, but {quoted(x.names[0])} has rank {x[0].ndim}")
        if (size := x[0].shape[axis]) != 1:
            text = f"it removes axis {axis} of {quoted(x.names[0])}, which is {size} and not 1"
            yield Misfit(text, [(x.names[0], axis % x[0].ndim)], (size, 1))


def _split(x: _Operands) -> Iterator[Misfit]:
    axis = x.op.attributes.get("axis", 0) % x[0].ndim
    size, lengths, count = x[0].shape[axis], x.numbers(1, "split"), len(x.op.outputs)
    subject = f"axis {axis} of {quoted(x.names[0])} is {size}"
    parts: list[tuple[str, int | Index]] = [(x.names[0], axis)]
    if lengths and sum(lengths) != size:
        parts += [(x.names[1], (position,)) for position in range(len(lengths)) if x.has(1)]
        text = f"{subject}, but the parts {lengths} add up to {sum(lengths)}"
        yield Misfit(text, parts, (size, sum(lengths)))
    if not lengths and "num_outputs" not in x.op.attributes and size % count:
        yield Misfit(
            f"{subject}, which does not divide into {count} equal parts", parts, multiple=count
        )


def _top_k(x: _Operands) -> Iterator[Misfit]:
    axis, (k,) = x.op.attributes.get("axis", -1) % x[0].ndim, x.numbers(1, "k")
    if k > (size := x[0].shape[axis]):
        parts: list[tuple[str, int | Index]] = [(x.names[0], axis)]
        parts += [(x.names[1], (0,))] if x.has(1) else []
        yield Misfit(
            f"k is {k}, but axis {axis} of {quoted(x.names[0])} is only {size}", parts, least=k
        )


def _transpose(x: _Operands) -> Iterator[Misfit]:
    order = x.op.attributes.get("perm")
    if order is not None and sorted(order) != list(range(x[0].ndim)):
        yield Misfit(f"perm is {order}, but {quoted(x.names[0])} has rank {x[0].ndim}")


def _integer_division(x: _Operands) -> Iterator[Misfit]:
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


def _boxes(x: _Operands) -> Iterator[Misfit]:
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


_RULES: dict[str, Sequence[Callable[[_Operands], Iterator[Misfit]]]] = {
    "Reshape": [_reshape],
    "Expand": [_expand],
    "MatMul": [_matmul],
    "Gemm": [_gemm],
    "Conv": [_conv, _window],
    "Pad": [_reflection],
    "SpaceToDepth": [_blocks],
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), (_window,)),
    "Concat": [_concat],
    "RoiAlign": [_boxes],
    "Squeeze": [_squeeze],
    "Split": [_split],
    "TopK": [_top_k],
    "Transpose": [_transpose],
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (_recurrent,)),
    **dict.fromkeys(("Div", "Mod"), (_integer_division,)),
    **dict.fromkeys(("GatherND", "ScatterND"), (_index_tuples,)),
    **dict.fromkeys(("Gather", "GatherElements", "ScatterElements"), (_indices_along_axis,)),
}
