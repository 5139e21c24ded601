"""Finds a cheap set of pieces whose restoring meets a target, in few trials.

Independent errors add up in their squares. That predicts where to look, and trials decide.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

# Aiming this far above the best that can be had spares the pieces that do next to nothing.
_NEAR_BEST = 1.05
# A piece is tried without unless the figure is then predicted this far beyond the goal.
_HOPELESS = 1.1


@dataclass(frozen=True)
class Move(Generic[T]):
    """Pieces that only help together. `gain` is their share of the squared error, as predicted."""

    pieces: frozenset[T]
    gain: float


class Search(Generic[T]):
    """`tried` has the figure of each set that was measured.

    The figure grows as the error to the `power`. `spare_trials` may go into making the set smaller.
    """

    def __init__(
        self,
        moves: Sequence[Move[T]],
        costs: Mapping[T, float],
        measure: Callable[[frozenset[T]], float],
        before: float,
        power: float,
        spare_trials: int,
    ) -> None:
        self.tried = {frozenset[T](): before}
        self._moves, self._costs, self._measure = moves, costs, measure
        self._power, self._spare = power, spare_trials

    def run(self, goal: float, target: float) -> frozenset[T]:
        """`goal` is a little below the target. If neither can be met, this gets near the best."""
        prefixes = list(accumulate(self._by_worth(), frozenset.union, initial=frozenset[T]()))
        if (found := self._shortest(prefixes, goal)) is None:
            if (best := min(self.tried.values())) == math.inf:
                return frozenset()
            goal = target if best <= target else best * _NEAR_BEST
            found = self._cheapest(goal)
            if found in prefixes:
                found = self._shortest(prefixes[: prefixes.index(found) + 1], goal) or found
        self._shrink(found, goal)
        return self._cheapest(goal)

    def cost(self, pieces: Iterable[T]) -> float:
        return math.fsum(self._costs[piece] for piece in pieces)

    def _figure(self, pieces: frozenset[T]) -> float:
        if pieces not in self.tried:
            self.tried[pieces] = self._measure(pieces)
        return self.tried[pieces]

    def _cheapest(self, goal: float) -> frozenset[T]:
        return min((pieces for pieces in self.tried if self.tried[pieces] <= goal), key=self.cost)

    def _by_worth(self) -> list[frozenset[T]]:
        moves = sorted(self._moves, key=lambda move: -move.gain / self.cost(move.pieces))
        return [move.pieces for move in moves]

    def _left(self, restored: frozenset[T]) -> float:
        """The figure that is predicted, but for a factor."""
        gains = (move.gain for move in self._moves if not move.pieces <= restored)
        return float(math.fsum(gains) ** (self._power / 2))

    def _shortest(self, prefixes: Sequence[frozenset[T]], goal: float) -> frozenset[T] | None:
        """Interpolates between a prefix that fails and one that passes, or else halves."""
        left = [self._left(prefix) for prefix in prefixes]
        low, high, slow = 0, len(prefixes), 0
        while high - low > 1:
            above, below = self._figure(prefixes[low]), 0.0
            least = 0.0
            if high < len(prefixes):
                below, least = self._figure(prefixes[high]), left[high]
            if above == math.inf:
                guess = min(2 * low + 1, (low + high) // 2)
            elif slow > 2 or left[low] <= least:
                guess = (low + high) // 2
            else:
                allowed = least + (left[low] - least) * (goal - below) / (above - below)
                guess = next((n for n in range(low + 1, high) if left[n] <= allowed), high - 1)
            width = high - low
            low, high = (low, guess) if self._figure(prefixes[guess]) <= goal else (guess, high)
            slow = slow + 1 if 2 * (high - low) > width else 0
        return prefixes[high] if high < len(prefixes) else None

    def _shrink(self, found: frozenset[T], goal: float) -> None:
        """Takes out what is not needed: the likeliest in bulk, and halves of it if that fails."""
        limit = len(self.tried) + self._spare

        def loss(piece: T) -> float:
            return self._left(found - {piece}) - self._left(found)

        def is_hopeless(smaller: frozenset[T]) -> bool:
            now, then = self._left(found), self._left(smaller)
            return now > 0 and self.tried[found] * then / now > _HOPELESS * goal

        order = [piece for piece in self._costs if piece in found]
        groups = [sorted(order, key=lambda piece: loss(piece) / self._costs[piece])]
        doubtful: list[T] = []
        while groups and len(self.tried) < limit:
            group = groups.pop()
            smaller = found.difference(group)
            skipped = is_hopeless(smaller)
            if not skipped and self._figure(smaller) <= goal:
                found = smaller
            elif group[1:]:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
            elif skipped:
                doubtful += group
        # A prediction may be wrong, so trials that are left over test it.
        for piece in doubtful:
            if len(self.tried) < limit and self._figure(found - {piece}) <= goal:
                found -= {piece}
        self._replace_by_one(found, goal, limit)

    def _replace_by_one(self, found: frozenset[T], goal: float, limit: int) -> None:
        """One large gain may cost less than the many small ones that were worth more each."""
        for move in sorted(self._moves, key=lambda move: -move.gain)[:2]:
            if len(self.tried) < limit and self.cost(move.pieces) < self.cost(found):
                self._figure(move.pieces)
