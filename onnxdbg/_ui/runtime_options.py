"""Reads `--option NAME=VALUE` into the arguments of `onnxdbg.runtime`."""

import argparse
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from onnxdbg._api.runtime import Runtime, runtime
from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._runtimes.registry import RUNTIMES, option_names

_NAMES = ("disabled_optimizers", "providers")
_NUMBERS = {"threads": int, "timeout": float}
_SWITCH = {"true": True, "1": True, "false": False, "0": False}


def name_and_value(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a value, such as threads=1")
    return name, value


def runtimes_with_options(
    sides: Mapping[str, str], given: Iterable[tuple[str, str]]
) -> dict[str, Runtime]:
    """Builds the runtimes for `sides`, which maps "against" and "runtime" to runtime names.

    Each option goes to the first side whose runtime accepts it. A side that gets no option is left
    out of the result.
    """
    known = {side: option_names(name) for side, name in sides.items() if name in RUNTIMES}
    chosen: dict[str, dict[str, Any]] = {}
    for path, text in given:
        name, _, key = path.partition(".")
        side = next((side for side, names in known.items() if name in names), None)
        if side is None:
            every = [one for names in known.values() for one in names]
            used = " or ".join(dict.fromkeys(sides[side] for side in known)) or "a runtime's name"
            raise OnnxDbgError(
                f"{quoted(name)} is not an option of {used}.{suggestion(name, every)}"
            )
        options = chosen.setdefault(side, {})
        options[name] = _value(name, key, text, options.get(name))
    return {side: runtime(sides[side], **options) for side, options in chosen.items()}


def _value(name: str, key: str, text: str, earlier: Any) -> Any:
    """Parses one option's value. A repeated list or mapping option adds to its `earlier` value."""
    if name == "new_ops":
        raise OnnxDbgError("new_ops takes Python classes, so it can be given only from Python.")
    if name == "providers" and key:
        return _with_provider_option(earlier or [], key, text)
    if bool(key) != (name == "config"):
        form = "config.KEY" if name == "config" else name
        raise OnnxDbgError(f"Write this option as {form}=VALUE.")
    if key:
        return (earlier or {}) | {key: text}
    if name in _NAMES:
        return [*(earlier or ()), *(part.strip() for part in text.split(","))]
    if name in ("custom_op_libraries", "plugins"):
        return [*(earlier or ()), text]
    if name == "corrections":
        if text.lower() not in _SWITCH:
            raise OnnxDbgError(f"corrections is true or false, not {quoted(text)}.")
        return _SWITCH[text.lower()]
    # Text that is not a number is passed on, and the runtime reports the error.
    with suppress(KeyError, ValueError):
        return _NUMBERS[name](text)
    return text


def _with_provider_option(providers: list[Any], key: str, text: str) -> list[Any]:
    provider, _, option = key.partition(".")
    if not option:
        raise OnnxDbgError("Write a provider's option as providers.PROVIDER.KEY=VALUE.")
    pairs = dict((entry, {}) if isinstance(entry, str) else entry for entry in providers)
    pairs[provider] = pairs.get(provider, {}) | {option: text}
    return list(pairs.items())
