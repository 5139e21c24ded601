"""Tells the workbench when its notebook is interrupted, and when a cell ends."""

import sys
from typing import Any, Protocol
from weakref import WeakSet

from IPython.core.getipython import get_ipython


class Guest(Protocol):
    def interrupted(self) -> None: ...

    def cell_ended(self) -> None: ...


_guests: WeakSet[Guest] = WeakSet()


def drops_messages_of_threads() -> bool:
    """Colab delivers only what the kernel sends while it handles a message of the browser's."""
    return "google.colab" in sys.modules


def join(guest: Guest) -> None:
    """Registers a workbench for these events, by weak reference. Call it while a cell runs."""
    _guests.add(guest)
    shell: Any = get_ipython()
    if not hasattr(shell, "kernel"):
        return
    # ipykernel installs this handler when the cell ends. Its default one would ignore interrupts
    # between cells.
    shell.kernel.saved_sigint_handler = _on_interrupt
    if _after_cell not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _after_cell)


def _on_interrupt(*signal: object) -> None:
    for guest in list(_guests):
        guest.interrupted()


def _after_cell(result: Any) -> None:
    if isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt):
        _on_interrupt()
    for guest in list(_guests):
        guest.cell_ended()
