"""The callback that a reference operator logs to."""

from time import perf_counter
from typing import Any

import numpy as np

from onnxdbg._model.values import describe_with_content, frozen
from onnxdbg._runtimes.failures import LogMessage


class LogHook:
    """One operator's `run_params["log"]`. `begin_step` binds it to the step being recorded.

    Upstream logs "-- begin" and "-- done" around a kernel, with no node and no tensors. Some
    operators log neither, and no "done" follows an exception, so the hook keeps its own clock too.
    """

    def __init__(self) -> None:
        self.begin_step()

    def begin_step(self) -> None:
        self.messages: list[LogMessage] = []
        self._started = perf_counter()
        self._begun = False
        self._done: float | None = None

    @property
    def seconds(self) -> float:
        return (self._done or perf_counter()) - self._started

    def __call__(self, pattern: object, *args: Any) -> None:
        text = pattern if isinstance(pattern, str) else None
        if text is None:
            self.messages.append(_message("%s" + " %s" * len(args), (pattern, *args)))
        elif text.startswith("-- begin %s.run("):
            if not self._begun:
                self._started, self._begun = perf_counter(), True
        elif text.startswith("-- done %s.run"):
            self._done = perf_counter()
        else:
            self.messages.append(_message(text, args))


def _message(pattern: str, args: tuple[Any, ...]) -> LogMessage:
    shown = tuple(
        describe_with_content(arg) if isinstance(arg, np.ndarray) and arg.ndim else arg
        for arg in args
    )
    try:
        message = LogMessage(pattern % shown)
    except (TypeError, ValueError):
        # Upstream formats only when verbose, so a pattern that does not fit must not fail the node.
        message = LogMessage(" ".join([pattern, *map(str, shown)]))
    # Copied, since the operator may go on to change its scratch arrays.
    copies = (frozen(arg.copy()) for arg in args if isinstance(arg, np.ndarray))
    message.tensors = tuple(copy for copy in copies if isinstance(copy, np.ndarray))
    return message
