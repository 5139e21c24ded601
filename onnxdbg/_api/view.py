"""A view shows the public part of a record. The layers below work on records alone."""

from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

Record = TypeVar("Record")
Shown = TypeVar("Shown", bound="View[Any]")

# By the id of the record, which the view keeps alive.
_views: WeakValueDictionary[int, Any] = WeakValueDictionary()


class View(Generic[Record]):
    """Two views of one record are equal."""

    def __init__(self, record: Record) -> None:
        self._record = record

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._record == unwrap(other)

    def __hash__(self) -> int:
        return hash(self._record)


def view_of(kind: type[Shown], record: Any, *context: Any) -> Shown:
    """The view that the caller already holds, if any, so that `is` works too."""
    view: Shown = _views.setdefault(id(record), kind(record, *context))
    return view


def unwrap(view: View[Record]) -> Record:
    return view._record  # noqa: SLF001 (the one way back from a view)
