"""The one exception that callers see, and the wording that its messages share."""

import difflib
import os
from collections.abc import Iterable
from numbers import Real
from pathlib import Path


class OnnxDbgError(Exception):
    """Raised for an invalid argument, or for a file that cannot be read or written.

    A faulty model does not raise it. That is reported as a finding, or as the error of a run.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


def as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise OnnxDbgError(f"A path is needed here, not {type(given).__name__}.")
    # Path.expanduser raises for a file that is merely named like "~old.onnx".
    path = Path(os.path.expanduser(given))  # noqa: PTH111
    try:
        path.stat()
    except FileNotFoundError:
        pass  # it may be about to be written
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise OnnxDbgError(f"Cannot use the path {quoted(str(given))}: {reason}.") from error
    return path


def as_switch(name: str, given: object) -> bool:
    if given not in (True, False):
        raise OnnxDbgError(f"{name} must be True or False, not {given!r}.")
    return bool(given)


def as_share(name: str, given: object) -> float:
    if isinstance(given, bool) or not (isinstance(given, Real) and 0 <= float(given) <= 1):
        raise OnnxDbgError(f"{name} must be a share from 0 to 1, such as 0.95, not {given!r}.")
    return float(given)


def printable(text: str) -> str:
    """Escapes control characters, so that text from a model cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def quoted(name: str) -> str:
    return f'"{one_line(name)}"'


def listed(names: Iterable[str], limit: int = 8) -> str:
    every = list(names)
    shown = ", ".join(quoted(name) for name in every[:limit])
    return shown if len(every) <= limit else f"{shown} and {len(every) - limit} more"


def joined(words: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(wanted: str, known: Iterable[str], *, or_all: bool = True) -> str:
    """A sentence that offers the nearest known names, or else all, to append to an error."""
    names = [name for name in dict.fromkeys(known) if name]
    near = [name for name in names if wanted and wanted.lower() in name.lower()][:3]
    near += difflib.get_close_matches(wanted, names, n=3, cutoff=0.5)
    if near:
        return f" Did you mean {listed(list(dict.fromkeys(near))[:4])}?"
    return f" There are {listed(names)}." if names and or_all else ""
