"""Rules on the shapes of a node's inputs."""

import itertools
import math
from collections.abc import Iterator

from onnxdbg._analysis.explain.misfits.misfit import Misfit, Operands, Rules
from onnxdbg._analysis.explain.provenance import Index, first_index
from onnxdbg._errors import counted, quoted
from onnxdbg._model.values import place


def axis_attribute(x: Operands) -> Iterator[Misfit]:
    axis, rank = x.op.attributes.get("axis"), x[0].ndim
    # These count positions between axes, or in their output, or may ignore the attribute.
    exempt = ("Flatten", "OneHot", "QuantizeLinear", "DequantizeLinear", "Compress")
    if axis is not None and x.op.op_type not in exempt and not -rank <= axis < rank:
        yield Misfit(f"its axis is {axis}, but {quoted(x.names[0])} has rank {rank}")


def broadcast(x: Operands, inner_axes: int = 0) -> Iterator[Misfit]:
    for a, b in itertools.combinations(range(len(x.names)), 2):
        for axis in range(-1 - inner_axes, -1 - min(x[a].ndim, x[b].ndim), -1):
            if 1 not in (x[a].shape[axis], x[b].shape[axis]):
                shapes = f"{list(x[a].shape)} and {list(x[b].shape)}"
                yield from x.unequal(a, axis, b, axis, f"so {shapes} do not broadcast")


def _reshape(x: Operands) -> Iterator[Misfit]:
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


def _expand(x: Operands) -> Iterator[Misfit]:
    data, target = x[0], x.numbers(1, "shape")
    for axis in range(-1, -1 - min(data.ndim, len(target)), -1):
        sizes = data.shape[axis], target[axis]
        if 1 not in sizes and sizes[0] != sizes[1]:
            parts = [(x.names[0], axis % data.ndim), (x.names[1], (axis % len(target),))]
            yield Misfit(f"{list(data.shape)} does not broadcast to {target}", parts, sizes)  # type: ignore[arg-type]


def _matmul(x: Operands) -> Iterator[Misfit]:
    yield from x.unequal(
        0, -1, 1, -2 if x[1].ndim > 1 else 0, "but these inner sizes must be equal"
    )
    yield from broadcast(x, inner_axes=2)


def _gemm(x: Operands) -> Iterator[Misfit]:
    for position in (0, 1):
        if x[position].ndim != 2:
            yield Misfit(
                f"{quoted(x.names[position])} has rank {x[position].ndim}, and must have 2"
            )
    a_axis, b_axis = (int(bool(x.op.attributes.get(name))) for name in ("transA", "transB"))
    yield from x.unequal(0, 1 - a_axis, 1, b_axis, "but these inner sizes must be equal")


def _conv(x: Operands) -> Iterator[Misfit]:
    if x[0].ndim != x[1].ndim:
        yield Misfit(f"{quoted(x.names[0])} has rank {x[0].ndim} and its weights rank {x[1].ndim}")
    needed = x[1].shape[1] * x.op.attributes.get("group", 1)
    if x[0].shape[1] != needed:
        has = counted(x[0].shape[1], "channel")
        text = f"{quoted(x.names[0])} has {has}, but the weights are for {needed}"
        yield Misfit(text, [(x.names[0], 1)], (x[0].shape[1], needed))


def _window(x: Operands) -> Iterator[Misfit]:
    attributes, rank = x.op.attributes, x[0].ndim - 2
    if attributes.get("auto_pad", "").startswith("SAME"):
        return
    kernel, pads = attributes.get("kernel_shape") or x[1].shape[2:], attributes.get("pads")
    for n, dilation in enumerate(attributes.get("dilations") or [1] * rank):
        needs = (kernel[n] - 1) * dilation + 1 - (pads[n] + pads[rank + n] if pads else 0)
        if (size := x[0].shape[2 + n]) < needs:
            text = f"axis {2 + n} of {quoted(x.names[0])} is {size}, but the kernel needs {needs}"
            yield Misfit(text, [(x.names[0], 2 + n)], least=needs)


def _blocks(x: Operands) -> Iterator[Misfit]:
    block = x.op.attributes["blocksize"]
    for axis in (2, 3):
        if (size := x[0].shape[axis]) % block:
            text = f"axis {axis} of {quoted(x.names[0])} is {size}, not a multiple of {block}"
            yield Misfit(text, [(x.names[0], axis)], multiple=block)


def _reflection(x: Operands) -> Iterator[Misfit]:
    pads = x.numbers(1, "pads")
    axes = x.numbers(3, "axes") or range(x[0].ndim)
    for n, axis in enumerate(axes if x.op.attributes.get("mode") == "reflect" else ()):
        if (pad := max(pads[n], pads[len(axes) + n])) >= (size := x[0].shape[axis]) and pad:
            text = f"axis {axis} of {quoted(x.names[0])} is {size}, too short to reflect {pad}"
            yield Misfit(text, [(x.names[0], axis % x[0].ndim)], least=pad + 1)


def _recurrent(x: Operands) -> Iterator[Misfit]:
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


def _concat(x: Operands) -> Iterator[Misfit]:
    rank = x[0].ndim
    joined = x.op.attributes.get("axis", 1) % rank
    for other in range(1, len(x.names)):
        if x[other].ndim != rank:
            names = f"{quoted(x.names[0])} has rank {rank} and {quoted(x.names[other])}"
            yield Misfit(f"{names} rank {x[other].ndim}, but they must have the same")
        for axis in range(rank):
            if axis != joined:
                yield from x.unequal(0, axis, other, axis, f"but only axis {joined} may differ")


def _squeeze(x: Operands) -> Iterator[Misfit]:
    for axis in x.numbers(1, "axes"):
        if not -x[0].ndim <= axis < x[0].ndim:
            yield Misfit(f"it removes axis {axis}, but {quoted(x.names[0])} has rank {x[0].ndim}")
        if (size := x[0].shape[axis]) != 1:
            text = f"it removes axis {axis} of {quoted(x.names[0])}, which is {size} and not 1"
            yield Misfit(text, [(x.names[0], axis % x[0].ndim)], (size, 1))


def _split(x: Operands) -> Iterator[Misfit]:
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


def _top_k(x: Operands) -> Iterator[Misfit]:
    axis, (k,) = x.op.attributes.get("axis", -1) % x[0].ndim, x.numbers(1, "k")
    if k > (size := x[0].shape[axis]):
        parts: list[tuple[str, int | Index]] = [(x.names[0], axis)]
        parts += [(x.names[1], (0,))] if x.has(1) else []
        yield Misfit(
            f"k is {k}, but axis {axis} of {quoted(x.names[0])} is only {size}", parts, least=k
        )


def _transpose(x: Operands) -> Iterator[Misfit]:
    order = x.op.attributes.get("perm")
    if order is not None and sorted(order) != list(range(x[0].ndim)):
        yield Misfit(f"perm is {order}, but {quoted(x.names[0])} has rank {x[0].ndim}")


def _scan(x: Operands) -> Iterator[Misfit]:
    count = x.op.attributes["num_scan_inputs"]
    axes = x.op.attributes.get("scan_input_axes") or [0] * count
    first, *others = zip(range(len(x.names))[-count:], axes, strict=True)
    for other in others if x.op.graph.opsets[""] >= 9 else ():
        yield from x.unequal(*first, *other, "but what is scanned must have one length")


SHAPE_RULES: Rules = {
    "Reshape": [_reshape],
    "Expand": [_expand],
    "MatMul": [_matmul],
    "MatMulInteger": [_matmul],
    "Gemm": [_gemm],
    "Conv": [_conv, _window],
    "Pad": [_reflection],
    "SpaceToDepth": [_blocks],
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), (_window,)),
    "Concat": [_concat],
    "Squeeze": [_squeeze],
    "Split": [_split],
    "TopK": [_top_k],
    "Transpose": [_transpose],
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (_recurrent,)),
    "Scan": [_scan],
}
