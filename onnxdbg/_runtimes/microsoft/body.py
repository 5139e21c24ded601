"""Writes the function body of one node, for the inputs that it has now.

An operator is a Python function that takes a `Body`, then the inputs by position and the attributes
by keyword, under the names in onnxruntime's documentation. It adds standard nodes, and computes
nothing but sizes, positions and masks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnxdbg._errors import quoted
from onnxdbg._model.values import Array, is_float, onnx_dtype

OPSET = 21

# An input's name, with an axis or an element's index.
Part: TypeAlias = tuple[str, int | tuple[int, ...]]


class NotCovered(Exception):
    """There is no body for such a node. The text reads after "lacks"."""


class DoesNotFit(NotCovered):
    """The inputs break a documented rule. That explains a failure, but onnxruntime may be laxer."""

    def __init__(
        self, text: str, parts: Sequence[Part] = (), sides: tuple[int, int] | None = None
    ) -> None:
        super().__init__(text)
        self.parts, self.sides = parts, sides


class Contradiction(DoesNotFit):
    """No result can be right, even where onnxruntime gives one."""


class Tensor:
    """A value in a body. Its operators add nodes."""

    def __init__(self, body: Body, name: str) -> None:
        self.body, self.name = body, name

    def __add__(self, other: Operand | None) -> Tensor:
        """An omitted bias adds nothing."""
        return self if other is None else self.body.node("Add", self, other)

    def __sub__(self, other: Operand | None) -> Tensor:
        return self if other is None else self.body.node("Sub", self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.body.node("Mul", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.body.node("Div", self, other)

    def __matmul__(self, other: Operand) -> Tensor:
        return self.body.node("MatMul", self, other)

    def reshape(self, *shape: int) -> Tensor:
        return self.body.node("Reshape", self, list(shape), allowzero=1)

    def transpose(self, *order: int) -> Tensor:
        return self.body.node("Transpose", self, perm=order)

    def slice(self, axis: int, start: int, end: int, step: int = 1) -> Tensor:
        return self.body.node("Slice", self, [start], [end], [axis], [step])

    def cast(self, dtype: Any) -> Tensor:
        return self.body.node("Cast", self, to=onnx_dtype(np.dtype(dtype)))

    def typed_as(self, given: Input) -> Tensor:
        """A result in the type of an input, which the body may have widened."""
        return self if given.dtype == self.body.dtype else self.cast(given.dtype)

    def named(self, name: str) -> Tensor:
        """What a person who steps through the body sees."""
        self.name = self.body.unique(name)
        return self


class Input(Tensor):
    """`actual` is its name outside the body."""

    def __init__(self, body: Body, name: str, actual: str, value: Array) -> None:
        super().__init__(body, name)
        self.actual, self.value = actual, value
        # By a node, where it might have been an input or a weight of the graph.
        self.is_computed = False
        self.shape, self.rank, self.dtype = value.shape, value.ndim, value.dtype

    def require_rank(self, *ranks: int) -> None:
        if self.rank not in ranks:
            allowed = " or ".join(map(str, ranks))
            raise DoesNotFit(f"{quoted(self.actual)} has rank {self.rank}, and must have {allowed}")

    def require_axis(self, axis: int, size: int, why: str) -> None:
        """`why` reads after "but"."""
        axis %= max(self.rank, 1)
        if self.shape[axis] != size:
            text = f"axis {axis} of {quoted(self.actual)} is {self.shape[axis]}, but {why}"
            raise DoesNotFit(text, [(self.actual, axis)], (self.shape[axis], size))

    def require_same(self, axis: int, other: Input, other_axis: int, what: str) -> None:
        axis, other_axis = axis % max(self.rank, 1), other_axis % max(other.rank, 1)
        sizes = self.shape[axis], other.shape[other_axis]
        if sizes[0] != sizes[1]:
            raise DoesNotFit(
                f"axis {axis} of {quoted(self.actual)} is {sizes[0]} and axis {other_axis} of "
                f"{quoted(other.actual)} is {sizes[1]}, but both are {what}",
                [(self.actual, axis), (other.actual, other_axis)],
                sizes,
            )

    def require_count(self, count: int, why: str) -> None:
        if self.value.size != count:
            has = f"{quoted(self.actual)} has {self.value.size:,} elements"
            raise DoesNotFit(f"{has}, but {why} {count:,}")

    def require_below(self, end: int, what: str, start: int = 0) -> None:
        """For indices. `what` names the things of which there are `end`."""
        outside = np.argwhere(np.atleast_1d((self.value < start) | (self.value >= end)))
        if len(outside):
            index = tuple(map(int, outside[0][: self.rank]))
            text = f"{quoted(self.actual)} holds {self.value[index]}, but there are {end:,} {what}"
            raise DoesNotFit(text, [(self.actual, index)])

    def head_size(self, heads: int, attribute: str = "num_heads") -> int:
        if heads < 1 or self.shape[-1] % heads:
            raise DoesNotFit(
                f"the last axis of {quoted(self.actual)} is {self.shape[-1]}, which "
                f"{attribute} = {heads} does not divide",
                [(self.actual, self.rank - 1)],
            )
        return int(self.shape[-1] // heads)


# A float becomes a constant of the body's type, and integers become int64.
Operand: TypeAlias = Tensor | Array | float | list[int]
Results: TypeAlias = Sequence[Tensor | None]


class Body:
    """It computes in `dtype`: float16 and bfloat16 are widened, and a result is rounded once."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        # Set where a correct kernel may depart from the body by more than rounding. It adds the
        # nodes that say how far, for each element of each output.
        self.leeway: Callable[[], Sequence[Tensor]] | None = None
        self._nodes: list[tuple[str, list[Tensor | None], list[Tensor], dict[str, Any]]] = []
        self._constants: dict[Tensor, Array] = {}
        self._formals: list[str] = []
        self._taken: dict[str, int] = {}

    def input(self, formal: str, actual: str, value: Array | None) -> Input | None:
        self._formals.append(formal := self.unique(formal))
        if value is None:
            return None
        given = Input(self, formal, actual, value)
        if is_float(value.dtype) and 1 < value.itemsize < self.dtype.itemsize:
            given.name = self.unique(f"{formal}_{self.dtype}")
            self._nodes.append(
                ("Cast", [Tensor(self, formal)], [given], {"to": onnx_dtype(self.dtype)})
            )
        return given

    def constant(self, value: Operand, name: str = "constant") -> Tensor:
        if isinstance(value, Tensor):
            return value
        dtype = self.dtype if isinstance(value, float) else getattr(value, "dtype", np.int64)
        tensor = Tensor(self, self.unique(name))
        self._constants[tensor] = np.asarray(value, dtype)
        return tensor

    def node(self, op_type: str, *inputs: Operand | None, **attributes: Any) -> Tensor:
        return self.node_of(1, op_type, *inputs, **attributes)[0]

    def node_of(
        self, count: int, op_type: str, *inputs: Operand | None, **attributes: Any
    ) -> list[Tensor]:
        """A node with so many outputs."""
        read = [None if one is None else self.constant(one) for one in inputs]
        while read and read[-1] is None:
            read.pop()
        made = [Tensor(self, self.unique(op_type.lower())) for _ in range(count)]
        self._nodes.append((op_type, read, made, attributes))
        return made

    def unique(self, name: str) -> str:
        count = self._taken[name] = self._taken.get(name, 0) + 1
        return name if count == 1 else f"{name}.{count}"

    def graph(self, name: str, outputs: Sequence[Tensor]) -> onnx.GraphProto:
        """Only what the outputs need."""
        needed, nodes = set(outputs), []
        for op_type, read, made, attributes in reversed(self._nodes):
            if not needed.isdisjoint(made):
                needed.update(filter(None, read))
                names = [one.name if one else "" for one in read], [one.name for one in made]
                nodes.append(onnx.helper.make_node(op_type, *names, **attributes))
        return onnx.GraphProto(
            name=name,
            node=reversed(nodes),
            input=[onnx.ValueInfoProto(name=formal) for formal in self._formals],
            output=[onnx.ValueInfoProto(name=one.name) for one in outputs],
            initializer=[
                onnx.numpy_helper.from_array(value, tensor.name)
                for tensor, value in self._constants.items()
                if tensor in needed
            ],
        )
