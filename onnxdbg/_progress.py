"""Tells the user how far long work has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any, TypeAlias

# Called with the stage's name, the work done and the total work.
Progress: TypeAlias = Callable[[str, int, int], object]
ProgressOption: TypeAlias = Progress | bool | None

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_UPDATES = 0.2


def silent(stage: str, done: int, total: int) -> None:
    pass


@contextmanager
def reporting(option: ProgressOption) -> Iterator[Progress]:
    """Yields the progress callback for a `progress=` argument.

    None shows a bar in a terminal or a notebook, once the work has taken a second.
    """
    if callable(option):
        yield option
    elif option or (option is None and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        kind = _NotebookBar if _in_a_cell() else _Bar
        bar = kind(delay=0 if option else _QUIET_SECONDS)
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
            from tqdm import tqdm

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


def _in_a_cell() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class _NotebookBar:
    """Plain HTML that is emptied at the end. tqdm's widget would stay in the saved notebook.

    A kernel cannot remove one output of a cell, so the JupyterLab extension removes the empty one.
    """

    def __init__(self, delay: float) -> None:
        self._due = time.monotonic() + delay
        self._output: Any = None

    def update(self, stage: str, done: int, total: int) -> None:
        if (now := time.monotonic()) < self._due:
            return
        from IPython.display import display

        self._due = now + _SECONDS_BETWEEN_UPDATES
        bar = f'<progress value="{done}" max="{total}"></progress>'
        data = {"text/html": f"{bar} {escape(stage)}: {done:,} of {total:,}"}
        if self._output is None:
            self._output = display(data, raw=True, display_id=True)
        else:
            self._output.update(data, raw=True)

    def close(self) -> None:
        if self._output is not None:
            self._output.update({"text/plain": ""}, raw=True, metadata={"onnxdbg_remove": True})
