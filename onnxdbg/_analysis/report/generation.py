"""What two sides chose in each turn of a generation, and how far apart they were."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxdbg._analysis.subject import Subject


class Choice(NamedTuple):
    """One turn. Each pair has the expected side first, and `tokens` has one for each row.

    A side's margin is how far, in logits, its token leads the other side's or else its runner-up.
    It is that of `row`: the first row in which the tokens differ. NaN stands for not measured.
    """

    tokens: tuple[list[int] | None, list[int] | None]
    margins: tuple[float, float] = (math.nan, math.nan)
    kl: float = math.nan
    # The logits' relative error, and whether that is beyond the tolerance.
    error: float = math.nan
    differs: bool = False
    row: int = 0

    @property
    def departs(self) -> bool:
        return None not in self.tokens and self.tokens[0] != self.tokens[1]


@dataclass(frozen=True)
class Generation:
    """`examined` is the turn whose values the report holds. `subject` opens a finding's turn."""

    sides: tuple[str, str]
    choices: Sequence[Choice]
    subject: Subject
    examined: int = 0

    @property
    def departs_at(self) -> int | None:
        return first_departure(self.choices)

    def to_dict(self) -> dict[str, Any]:
        sides = list(enumerate(self.sides))
        return {
            "turns": len(self.choices),
            "departs_at": self.departs_at,
            "examined": self.examined,
            "tokens": {side: [_plain(c.tokens[n]) for c in self.choices] for n, side in sides},
            "margins": {side: [finite(c.margins[n]) for c in self.choices] for n, side in sides},
            "kl": [finite(choice.kl) for choice in self.choices],
        }


def first_departure(choices: Sequence[Choice]) -> int | None:
    return next((turn for turn, choice in enumerate(choices) if choice.departs), None)


def finite(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None


def _plain(rows: list[int] | None) -> int | list[int] | None:
    return rows[0] if rows and len(rows) == 1 else rows
