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
    """A rule that a node breaks. In a branch not taken, `step` has empty tensors as inputs."""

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
    """An invalid attribute. The valid form is the value `meant`, or else an input at `position`."""

    name: str
    meant: Any = None
    position: int | None = None
    # Set if the attribute only states the default of another opset.
    is_needless: bool = False


@dataclass(frozen=True)
class ExtraInput(Breach):
    """The input at `position` must be the attribute `name` at the model's opset."""

    position: int
    name: str


@dataclass(frozen=True)
class WrongResult(Breach):
    """A body's output at `position` has the wrong type. It must have one of `wanted`.

    `bodies` pairs each body with the type that it gives.
    """

    position: int
    bodies: Sequence[tuple[Graph, DType]]
    wanted: Sequence[DType]
