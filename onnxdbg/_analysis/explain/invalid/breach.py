"""The ways in which a node can be invalid. Each `text` reads after "fails:"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onnxdbg._engine.step import StepRecord
from onnxdbg._model.graph import Graph

DType: TypeAlias = np.dtype[Any]


@dataclass(frozen=True)
class Breach:
    """For a node in a branch that was not taken, `step` has empty tensors of the right types."""

    step: StepRecord
    text: str


@dataclass(frozen=True)
class WrongType(Breach):
    """The inputs at `positions` must have one type, which is one of `allowed`."""

    positions: Sequence[int]
    allowed: Sequence[DType]


@dataclass(frozen=True)
class WrongRank(Breach):
    """The rank that the input at each position must have."""

    ranks: Mapping[int, int]


@dataclass(frozen=True)
class WrongAttribute(Breach):
    """`meant` is the valid way to say the same: a value, or else an input at `position`."""

    name: str
    meant: Any = None
    position: int | None = None
    # Set for one that only states the default of another opset.
    is_needless: bool = False


@dataclass(frozen=True)
class ExtraInput(Breach):
    """At the model's opset, the constant at `position` is given as the attribute `name`."""

    position: int
    name: str


@dataclass(frozen=True)
class WrongResult(Breach):
    """Each body's output at `position` has the type beside it. One of `wanted` is right."""

    position: int
    bodies: Sequence[tuple[Graph, DType]]
    wanted: Sequence[DType]
