"""Checks onnxruntime's session options, since it ignores most mistakes in them without a word."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from types import ModuleType

from onnxdbg._errors import OnnxDbgError, as_path, quoted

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


def checked_providers(providers: object) -> list[str | tuple[str, dict[str, str]]]:
    """Options become text, as onnxruntime makes them."""
    checked: list[str | tuple[str, dict[str, str]]] = []
    entries = providers if isinstance(providers, list | tuple) else [providers]
    for entry in entries if providers is not None else ():
        match entry:
            case str():
                checked.append(entry)
            case (str(name), Mapping() as options):
                checked.append((name, {str(key): str(value) for key, value in options.items()}))
            case _:
                raise OnnxDbgError(
                    "providers takes a list, in which a provider with options is a pair, as in "
                    f'[("CUDAExecutionProvider", {{"use_tf32": 0}})]. It was given {providers!r}.'
                )
    return checked


def checked_plugins(plugins: object) -> list[str]:
    """Each is the name of a module, or the absolute path of a library."""
    if isinstance(plugins, str | Mapping) or not isinstance(plugins, Iterable):
        raise OnnxDbgError(
            f'plugins takes a list, such as ["onnxruntime_ep_webgpu"], not {plugins!r}.'
        )
    return list(dict.fromkeys(map(_checked_plugin, plugins)))


def _checked_plugin(plugin: object) -> str:
    if isinstance(plugin, ModuleType):
        return plugin.__name__
    path = as_path(plugin)
    if path.is_file():
        return os.fspath(path.absolute())
    is_library = path.suffix in (".so", ".dll", ".dylib")
    if is_library or not (isinstance(plugin, str) and plugin.replace(".", "").isidentifier()):
        raise OnnxDbgError(
            f"The plugin {quoted(str(plugin))} is neither a file nor the name of a module, such "
            'as "onnxruntime_ep_webgpu".'
        )
    return plugin
