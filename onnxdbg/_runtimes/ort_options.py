"""Checks onnxruntime's session options, since it ignores most mistakes in them without a word."""

from collections.abc import Iterable, Mapping
from numbers import Integral

from onnxdbg._errors import OnnxDbgError

_LONGEST_KEY, _LONGEST_VALUE = 1024, 4096
_MOST_THREADS = 1024


def checked_names(disabled_optimizers: object) -> list[str]:
    given = disabled_optimizers
    if isinstance(given, str):
        raise OnnxDbgError(f"disabled_optimizers takes a list of names, such as [{given!r}].")
    if isinstance(given, Iterable) and not isinstance(given, Mapping):
        names = list(given)
        if all(isinstance(name, str) and name for name in names):
            return list(dict.fromkeys(names))
    raise OnnxDbgError(f"disabled_optimizers takes a list of the names of passes, not {given!r}.")


def checked_config(config: object) -> dict[str, str]:
    """Entries for `add_session_config_entry`, which takes only text. True becomes "1"."""
    if not isinstance(config, Mapping):
        raise OnnxDbgError(
            'config takes a mapping of session config entries, such as {"session.disable_'
            f'prepacking": "1"}}, not {config!r}.'
        )
    entries = {}
    for key, value in config.items():
        if not (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY):
            raise OnnxDbgError(f"A key of config is the name of an entry, not {key!r}.")
        text = str(int(value)) if isinstance(value, Integral) else value
        if not (isinstance(text, str) and len(text) <= _LONGEST_VALUE):
            raise OnnxDbgError(
                f"config[{key!r}] is a whole number, or text of at most {_LONGEST_VALUE} "
                f"characters, not {repr(value)[:80]}."
            )
        entries[key] = text
    return entries


def checked_threads(threads: object) -> int | None:
    if threads is None:
        return None
    whole = isinstance(threads, Integral) and not isinstance(threads, bool)
    if not (whole and 1 <= (count := int(str(threads))) <= _MOST_THREADS):
        raise OnnxDbgError(
            f"threads is a whole number from 1 to {_MOST_THREADS}, or None to let onnxruntime "
            f"choose, not {threads!r}."
        )
    return count
