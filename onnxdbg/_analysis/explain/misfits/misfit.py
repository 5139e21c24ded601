"""What a broken rule is made of, and the view of a node that the rules share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxdbg._analysis.explain.provenance import Index
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.values import Array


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


class Operands:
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


# The rules of each operator, in the order in which they are checked.
Rules = Mapping[str, Sequence[Callable[[Operands], Iterator[Misfit]]]]
