"""Loads a baseline that the command line gives as Python code, such as `net.py:build()`."""

import importlib
import importlib.util
import re
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxdbg._errors import OnnxDbgError, as_path, quoted, suggestion

HELP = "the original: a path, or a PyTorch module or function as FILE.py:NAME or FILE.py:NAME()"
_FORM = re.compile(r"(?P<code>.+\.py|[\w.]{2,}):(?P<name>[\w.]+)(?P<call>\(\))?")


def read_baseline(text: str) -> Any:
    """Returns a model's path unchanged, or the Python object that `FILE.py:NAME` refers to.

    With `NAME()`, the object is called and its result is the baseline.
    """
    found = _FORM.fullmatch(text)
    if as_path(text).exists() and not text.endswith(".py"):
        return text
    if found is None:
        if text.endswith((".py", ")")):
            raise OnnxDbgError(f"{quoted(text)} is not {HELP.partition(': a path, or ')[2]}.")
        return text
    code, (first, *rest) = found["code"], found["name"].split(".")
    if code.endswith(".py") and not as_path(code).is_file():
        raise OnnxDbgError(f"There is no file {quoted(code)}.")
    try:
        module = _imported(code)
        if not hasattr(module, first):
            hint = suggestion(first, (name for name in vars(module) if not name.startswith("_")))
            raise OnnxDbgError(f"{code} has no {quoted(first)}.{hint}")
        named = reduce(getattr, rest, getattr(module, first))
        baseline = named() if found["call"] else named
    except OnnxDbgError:
        raise
    except Exception as error:
        raise OnnxDbgError(f"{text} raised {type(error).__name__}: {error}") from error
    if not callable(baseline):
        raise OnnxDbgError(
            f"{text} is of the type {type(baseline).__name__}, not a module or function. For an "
            f"estimator, name its method, as in {code}:model.predict."
        )
    return baseline


def _imported(code: str) -> ModuleType:
    """Imports a module or a .py file. As in a script, the files beside it can be imported too."""
    if not code.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(code)
    path = as_path(code).resolve()
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"baseline_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
