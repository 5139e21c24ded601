"""Edits that put a computed size in place of a constant one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from onnxdbg._model.editing import Editor
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, onnx_dtype


class Builder:
    """Adds nodes before `op`. Each size is an int64 tensor of one element."""

    def __init__(self, editor: Editor, op: Op) -> None:
        self._editor, self.op = editor, op
        self._stem = next(filter(None, op.outputs), op.op_type)
        self._shapes: dict[str, str] = {}

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._stem}_{op_type.lower()}"
        return self._editor.before(self.op, op_type, inputs, name, **attributes)

    def constant(self, value: ArrayLike, dtype: Any = np.int64) -> str:
        return self._editor.constant(self.op, np.asarray(value, dtype), f"{self._stem}_constant")

    def pick(self, vector: str, positions: int | Sequence[int]) -> str:
        return self.node("Gather", vector, self.constant(positions))

    def size(self, value: str, axis: int) -> str:
        if value not in self._shapes:
            self._shapes[value] = self.node("Shape", value)
        return self.pick(self._shapes[value], [axis])

    def positions(self, size: str, axis: int, rank: int) -> str:
        """0, 1, 2 and so on along `axis`. The other axes have a size of 1."""
        counted = self.node("Range", self.constant(0), self.pick(size, 0), self.constant(1))
        shape = [-1 if other == axis else 1 for other in range(rank)]
        return self.node("Reshape", counted, self.constant(shape))

    def product(self, sizes: Sequence[str]) -> str:
        return reduce(lambda a, b: self.node("Mul", a, b), sizes) if sizes else self.constant([1])

    def joined(self, pieces: Sequence[str]) -> str:
        return self.node("Concat", *pieces, axis=0) if pieces[1:] else pieces[0]

    def cast(self, value: str, dtype: np.dtype[Any]) -> str:
        return value if dtype == np.int64 else self.node("Cast", value, to=onnx_dtype(dtype))


class SizeOf(NamedTuple):
    """An axis of a value that the node can see, times a factor, plus an offset."""

    value: str
    axis: int
    factor: int = 1
    offset: int = 0

    def build(self, builder: Builder) -> str:
        size = builder.size(self.value, self.axis)
        if self.factor != 1:
            size = builder.node("Mul", size, builder.constant([self.factor]))
        return builder.node("Add", size, builder.constant([self.offset])) if self.offset else size


class Quotient(NamedTuple):
    """A Reshape entry: the product of some `axes` of the data, divided by the `others` entries."""

    axes: tuple[int, ...]
    others: tuple[int, ...] = ()


@dataclass
class Entries:
    """A patch that replaces some entries of the shape input at `position`, which was `old`."""

    op: Op
    position: int
    old: Array
    is_constant: bool
    sizes: dict[int, SizeOf | Quotient | int] = field(default_factory=dict)

    def __call__(self, editor: Editor) -> None:
        builder, name = Builder(editor, self.op), self.op.inputs[self.position]
        # To a Reshape, 0 means the size of the same axis of its data. That takes no node.
        copies = self.op.is_standard("Reshape") and not self.op.attributes.get("allowzero")
        written = {n: 0 for n, size in self.sizes.items() if copies and size == Quotient((n,))}
        written |= {n: size for n, size in self.sizes.items() if isinstance(size, int)}
        known = np.array([written.get(n, size) for n, size in enumerate(self.old.flat)])
        pieces = []

        def kind(entry: int) -> str:
            if entry in self.sizes and entry not in written:
                return f"computed {entry}"
            return "known" if self.is_constant or entry in written else "kept"

        for how, run in groupby(range(self.old.size), kind):
            entries = list(run)
            if how == "known":
                pieces.append(builder.constant(known[entries], self.old.dtype))
            elif how == "kept":
                pieces.append(builder.pick(name, entries))
            else:
                pieces.append(builder.cast(self._size(builder, entries[0]), self.old.dtype))
        whole = builder.joined(pieces)
        editor.node(self.op).input[self.position] = (
            whole if self.old.ndim else builder.pick(whole, 0)
        )

    def _size(self, builder: Builder, entry: int) -> str:
        size, (data, *_) = self.sizes[entry], self.op.inputs
        if isinstance(size, SizeOf):
            return size.build(builder)
        assert isinstance(size, Quotient)
        total = builder.product([builder.size(data, axis) for axis in size.axes])
        if not size.others:
            return total
        if self.is_constant:
            divisor = builder.constant([self.old[list(size.others)].prod()])
        else:
            target = self.op.inputs[self.position]
            divisor = builder.product([builder.pick(target, [other]) for other in size.others])
        return builder.node("Div", total, divisor)


@dataclass
class Parts:
    """A patch that lets a Split follow its data. `sizes` names the parts that were fixed.

    If those are all parts, they are equal. Otherwise one part takes what the others leave.
    """

    op: Op
    old: Sequence[int]
    sizes: dict[int, SizeOf] = field(default_factory=dict)

    def __call__(self, editor: Editor) -> None:
        op, node = self.op, editor.node(self.op)
        del node.input[1:]
        editor.set_attribute(op, "split", None)
        if len(self.sizes) == len(self.old):
            editor.set_attribute(
                op, "num_outputs", len(self.old) if op.graph.opsets[""] >= 18 else None
            )
            return
        # An attribute cannot be computed, so Slices count from the start and from the end.
        (free,), builder = self.sizes, Builder(editor, op)
        bounds = [
            sum(self.old[:n]) if n <= free else -sum(self.old[n:]) for n in range(len(self.old))
        ]
        ranges = pairwise([*bounds, np.iinfo(np.int64).max])
        axes = builder.constant([op.attributes.get("axis", 0)])
        first, *rest = ([builder.constant([a]), builder.constant([b]), axes] for a, b in ranges)
        for output, limits in zip(op.outputs[1:], rest, strict=True):
            editor.after(op, "Slice", [op.inputs[0], *limits], output)
        node.op_type = "Slice"
        node.input.extend(first)
        del node.output[1:], node.attribute[:]
