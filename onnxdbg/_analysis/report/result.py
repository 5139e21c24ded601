"""How far two models are apart, and what putting parts of the baseline back wins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

# What a repair aims at where the figure is not finite, and so has no half.
_SOUND = 0.01


def half_of(figure: float) -> float:
    return figure / 2 if figure < math.inf else _SOUND


class Layer(NamedTuple):
    """`own` and `accumulated` are relative errors of its result. `rank` counts findings from 1."""

    label: str
    own: float
    accumulated: float
    rank: int | None = None


class Point(NamedTuple):
    """A model that was built and measured. `restored` counts the places put back in it."""

    restored: int
    size: int
    figure: float
    shown: str

    @property
    def size_shown(self) -> str:
        units = (1e9, "GB"), (1e6, "MB"), (1e3, "kB")
        factor, unit = next((pair for pair in units if self.size >= pair[0]), (1, "bytes"))
        return f"{float(f'{self.size / factor:.3g}'):g} {unit}"


@dataclass(frozen=True)
class Curve:
    """The points are in the order of how much they restore. One is the repair's."""

    metric: str
    points: Sequence[Point]
    chosen: Point
    target: float
    target_shown: str


@dataclass(frozen=True)
class Result:
    """The report begins with `lines`. `figure` is the mean of the `metric` over the samples."""

    lines: Sequence[str]
    metric: str
    figure: float
    samples: int = 1
    worst_sample: int = 0
    layers: Sequence[Layer] = ()
    # Of the repair that made the candidate.
    curve: Curve | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "figure": self.figure if math.isfinite(self.figure) else None,
            "samples": self.samples,
            "worst_sample": self.worst_sample,
        }
