"""The base of the public classes.

Internal layers work on records. A view wraps one record and exposes only its public part.
"""

from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

Record = TypeVar("Record")
Shown = TypeVar("Shown", bound="View[Any]")

# By the id of the record, which the view keeps alive.
_views: WeakValueDictionary[int, Any] = WeakValueDictionary()


class View(Generic[Record]):
    """A public wrapper around an internal record. Two views of the same record are equal."""

    def __init__(self, record: Record) -> None:
        self._record = record

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._record == unwrap(other)

    def __hash__(self) -> int:
        return hash(self._record)


def view_of(kind: type[Shown], record: Any, *context: Any) -> Shown:
    """Returns the record's existing view if there is one, so that `is` works as well as `==`."""
    view: Shown = _views.setdefault(id(record), kind(record, *context))
    return view


def unwrap(view: View[Record]) -> Record:
    return view._record  # noqa: SLF001 (the one way back from a view)
