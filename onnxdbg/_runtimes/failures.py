"""The ways in which running a node or a model can end without a result."""

from collections.abc import Sequence

from onnxdbg._model.values import Array


class LogMessage(str):
    """A line that an operator logged. `tensors` holds the arrays that it passed along."""

    tensors: tuple[Array, ...] = ()


class RunFailure(Exception):
    """A runtime raised or died while it ran a node or a model."""

    # What each of two runtimes raised, where both failed at one node.
    of_both: tuple["RunFailure", ...] = ()

    def __init__(self, runtime: str, reason: str, log: Sequence[LogMessage] = ()) -> None:
        super().__init__(reason)
        self.runtime = runtime
        self.reason = reason
        self.log = tuple(log)


class Unsupported(RunFailure):
    """The runtime has no kernel for a node, which says nothing against the model."""


class TooNew(Unsupported):
    """`newest` is the last opset of `domain` that it loads. Without a domain, the IR version."""

    domain: str | None = None
    newest = 0


class Died(RunFailure):
    """The runtime's process crashed, or hung and was ended. `printed` is all that it had logged."""

    printed = ""


class TimedOut(Died):
    """It hung, which takes too long to try a second time."""


class OverLimit(RunFailure):
    """The run would pass one of its `Limits`, on any runtime."""


class Interrupted(Exception):
    """The user paused while a runtime was at work. Nothing was recorded."""
