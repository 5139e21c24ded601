"""Tells the user how far long work has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

# Called with the stage's name, the work done and the work in all.
Progress: TypeAlias = Callable[[str, int, int], object]
ProgressOption: TypeAlias = Progress | bool | None

_QUIET_SECONDS = 1.0


def silent(stage: str, done: int, total: int) -> None:
    pass


@contextmanager
def reporting(option: ProgressOption) -> Iterator[Progress]:
    """None shows a bar to a person, at a terminal or in a notebook, once the work proves long."""
    if callable(option):
        yield option
    elif option or (option is None and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        bar = _Bar(delay=0 if option else _QUIET_SECONDS)
        try:
            yield bar.update
        finally:
            bar.close()
    else:
        yield silent


class _Bar:
    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._stage = ""
        self._bar: Any = None

    def update(self, stage: str, done: int, total: int) -> None:
        if self._bar is None:
            from tqdm.auto import tqdm

            layout = "{desc} {bar} {n_fmt}/{total_fmt} [{elapsed}]"
            self._bar = tqdm(
                desc=stage,
                total=total,
                delay=self._delay,
                leave=False,
                miniters=0,
                bar_format=layout,
            )
        if stage != self._stage:
            self._stage, self._bar.total = stage, total
            self._bar.set_description_str(stage, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
