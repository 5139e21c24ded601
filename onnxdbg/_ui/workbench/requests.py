"""Marks the methods that the browser may call, and says how each is to be run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])
Result = TypeVar("Result")


class Binary(NamedTuple, Generic[Result]):
    """A reply that has buffers beside its JSON."""

    result: Result
    buffers: list[bytes]


@dataclass(frozen=True)
class Handling:
    """How a request is run. `label` is what the status line says while a command runs."""

    kind: Literal["question", "immediate", "command"]
    label: str = ""

    def __call__(self, method: Method) -> Method:
        method.handling = self  # type: ignore[attr-defined]
        return method


# A question changes nothing, and is answered even during a run.
question = Handling("question")
# An immediate request takes effect at once, even during a run.
immediate = Handling("immediate")


def command(label: str) -> Handling:
    """Marks a request that may take long. Commands run one at a time, in order."""
    return Handling("command", label)


def handling_of(owner: type, name: str) -> Handling | None:
    return getattr(getattr(owner, name, None), "handling", None)
