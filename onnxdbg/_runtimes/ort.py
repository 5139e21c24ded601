"""onnxruntime, with the session options that its user runs it with."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any

from onnxdbg._errors import OnnxDbgError, as_path, listed
from onnxdbg._model.graph import Model
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.ort_options import (
    checked_config,
    checked_names,
    checked_plugins,
    checked_providers,
    checked_threads,
)
from onnxdbg._runtimes.ort_providers import ProviderRunner
from onnxdbg._runtimes.ort_runner import LEVELS, NO_FALLBACK, OrtRunner
from onnxdbg._runtimes.resources import Resources
from onnxdbg._runtimes.worker.ort_session import CPU

Provider = str | tuple[str, Mapping[str, Any]]


class OnnxRuntime(RuntimeRecord):
    name = "onnxruntime"
    runs_models = fills_gaps = True

    def __init__(
        self,
        *,
        providers: Sequence[Provider] | None = None,
        optimization: str = "all",
        disabled_optimizers: Iterable[str] = (),
        config: Mapping[str, str | int] = MappingProxyType({}),
        threads: int | None = None,
        plugins: Iterable[str | os.PathLike[str] | ModuleType] = (),
        python: str | os.PathLike[str] | None = None,
        custom_op_libraries: Sequence[str | os.PathLike[str]] = (),
        timeout: float = 300,
    ) -> None:
        if optimization not in LEVELS:
            raise OnnxDbgError(f"optimization is one of {listed(LEVELS)}, not {optimization!r}.")
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise OnnxDbgError(f"timeout is a positive number of seconds, not {timeout!r}.")
        if isinstance(providers, str) or isinstance(custom_op_libraries, str | os.PathLike):
            raise OnnxDbgError("providers and custom_op_libraries each take a list.")
        self.plugins = checked_plugins(plugins)
        # Empty where the plugins bring them.
        self.providers = checked_providers(providers) or ([] if self.plugins else [CPU])
        self.optimization = optimization
        self.disabled_optimizers = checked_names(disabled_optimizers)
        self.config = checked_config(config)
        self.threads = checked_threads(threads)
        self.python = os.fspath(as_path(python)) if python else sys.executable
        self.libraries = [str(as_path(path).absolute()) for path in custom_op_libraries]
        self.timeout = timeout
        for library in self.libraries:
            if not Path(library).is_file():
                raise OnnxDbgError(f"The custom operator library {library} does not exist.")

    def __repr__(self) -> str:
        shown = {"providers": self.providers, "optimization": self.optimization} | self.options
        return f"runtime('onnxruntime', {', '.join(f'{k}={v!r}' for k, v in shown.items())})"

    @property
    def options(self) -> dict[str, Any]:
        given, defaults = self.arguments, OnnxRuntime().arguments
        return {name: value for name, value in given.items() if value != defaults[name]}

    def with_options(self, **changes: Any) -> "OnnxRuntime":
        return OnnxRuntime(**self.arguments | changes)

    def open(self, model: Model, resources: Resources) -> OrtRunner:
        return (OrtRunner if self.is_on_cpu else ProviderRunner)(self, model, resources)

    @property
    def provider_names(self) -> list[str]:
        return [entry if isinstance(entry, str) else entry[0] for entry in self.providers]

    @property
    def is_on_cpu(self) -> bool:
        return self.provider_names == [CPU] and not self.plugins

    def on_cpu(self) -> "OnnxRuntime | None":
        config = {key: text for key, text in self.config.items() if key != NO_FALLBACK}
        return (
            None if self.is_on_cpu else self.with_options(providers=None, plugins=(), config=config)
        )

    def standalone_settings(self) -> dict[str, Any]:
        return {
            "providers": self.providers,
            "disabled_optimizers": self.disabled_optimizers,
            "config": self.config,
            "threads": self.threads,
            "plugins": self.plugins,
            "custom_op_libraries": self.libraries,
        }

    @property
    def arguments(self) -> dict[str, Any]:
        rest = {"optimization": self.optimization, "python": self.python, "timeout": self.timeout}
        return self.standalone_settings() | rest
