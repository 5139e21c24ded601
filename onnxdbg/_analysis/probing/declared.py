"""Checks the outputs' real shapes against those that the model declares."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._errors import one_line, quoted
from onnxdbg._model.values import declared_shape, describe, describe_type


class Misdeclared(NamedTuple):
    """An output with the wrong shape. If `axis` is None, its rank is wrong.

    `declared` is the size or symbol that the model declares for the axis.
    """

    output: str
    text: str
    axis: int | None = None
    declared: int | str | None = None


def misdeclared_output(run: Run, symbols: Mapping[str, int]) -> Misdeclared | None:
    """The first misdeclared output. Only the inputs' symbols count, as others are used loosely."""
    for info in run.graph.proto.output:
        shape, value = declared_shape(info.type), run.outputs[info.name].get()
        if shape is None or not isinstance(value, np.ndarray):
            continue
        # A branch that has nothing to give often gives an empty tensor as a placeholder.
        if not value.size and (maker := run.graph.producers.get(info.name)) and maker.roles:
            continue
        head = f"{quoted(info.name)} is declared {describe_type(info.type)}"
        if len(shape) != value.ndim:
            return Misdeclared(info.name, f"{head}, but is {describe(value)}")
        for axis, (size, real) in enumerate(zip(shape, value.shape, strict=True)):
            if (wanted := symbols.get(size) if isinstance(size, str) else size) not in (None, real):
                given = f" with {one_line(size)} = {wanted}" if isinstance(size, str) else ""
                return Misdeclared(
                    info.name, f"{head}{given}, but is {describe(value)}", axis, size
                )
    return None
