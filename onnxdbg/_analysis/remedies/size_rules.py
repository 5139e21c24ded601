"""Finds the rule that one dimension must follow, by trying sizes."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from onnxdbg._analysis.remedies.size_trials import GaveUp

Works = Callable[[int], bool]

# Products of strides, and the usual sizes of a patch or a window.
STEPS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 32, 64, 128)
# Some sizes between two multiples of the stride may work too. Trying this many multiples gets past
# them.
_MULTIPLES_TRIED = 6
_NEIGHBOURS_TRIED = 3


class Rule(NamedTuple):
    """The sizes that a dimension may have.

    `text` follows the dimension's name in a sentence. `choice` is the size to use, which loses the
    least data.
    """

    text: str
    choice: int
    # Whether no other size is known to work.
    is_exact: bool = False


def find_rule(works: Works, given: int, working: int, steps: Iterable[int] = ()) -> Rule:
    """Finds the rule, from a size `given` that fails and a size `working` that works.

    `steps` are further numbers that the size may have to be a multiple of.
    """
    with suppress(GaveUp):
        every = [*STEPS, *(step for step in steps if step > 1 and step not in STEPS)]
        bound = _at_most if working < given else _at_least
        rule = (
            _periodic(works, given, [(step, 0) for step in every])
            or bound(works, given, working)
            or _periodic(works, given, [(step, working % step) for step in every])
        )
        if rule is not None:
            return rule
        # A size of 1 broadcasts, and so shows nothing.
        near = (working + sign * step for step in (1, *STEPS) for sign in (1, -1))
        if others := [size for size in near if 1 < size < 2 * working + 2 and works(size)]:
            return Rule(f"can be {_sizes([working, *others][:6], 'or')} (tried)", working)
        return Rule(f"must be {working}: no other size that was tried works", working, True)
    return Rule(f"can be {working} (tried)", working, True)


def _periodic(works: Works, given: int, series: Sequence[tuple[int, int]]) -> Rule | None:
    def above(step: int, rest: int) -> range:
        first = given + (rest - given) % step
        return range(first, first + _MULTIPLES_TRIED * step, step)

    def holds(step: int, rest: int) -> bool:
        # A size that fails above those that work tells this rule from a minimum.
        with suppress(GaveUp):
            return all(map(works, above(step, rest))) and not works(given + 4 * step)
        return False

    step, rest = next((one for one in series if holds(*one)), (0, 0))
    if not step:
        return None
    step = next(one for one in range(2, step + 1) if not step % one and holds(one, rest % one))
    sizes = above(step, rest := rest % step)
    below = [size for size in [sizes[0] - step] if works(size)]
    rule = f"a multiple of {step}" + (f" plus {rest}" if rest else "")
    return Rule(f"should be {rule}: {_sizes([*below, *sizes])} work (tried)", sizes[0])


def _at_most(works: Works, given: int, working: int) -> Rule | None:
    limit = working + bisect_left(range(working + 1, given), True, key=lambda n: not works(n))
    below = range(max(limit - _NEIGHBOURS_TRIED, 1), limit)
    if not (limit > 2 and all(map(works, below))) or works(limit + 1) or works(2 * limit):
        return None
    # A stride lets a few neighbours of one exact size work too.
    if limit >= 16 and not works(limit * 3 // 4):
        return None
    tried = f"{below[0]} to {limit} work, {limit + 1} and {2 * limit} fail (tried)"
    return Rule(f"can be at most {limit}: {tried}", limit)


def _at_least(works: Works, given: int, working: int) -> Rule | None:
    limit = given + 1 + bisect_left(range(given + 1, working), True, key=works)
    above = [*range(limit, limit + _NEIGHBOURS_TRIED + 1), 2 * limit + 1, 3 * limit + 2]
    if not all(map(works, above)):
        return None
    text = f"must be at least {limit}: {_sizes(above)} work, {limit - 1} fails (tried)"
    return Rule(text, limit)


def _sizes(sizes: Iterable[int], joint: str = "and") -> str:
    *first, last = sorted(set(sizes))
    return f"{', '.join(map(str, first))} {joint} {last}" if first else str(last)
