"""Breakpoints, which stop before a node, and watches, which stop after one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from onnxdbg._engine.execution import Moment, coming_step
from onnxdbg._engine.selection import Selector
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import OnnxDbgError, printable
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._runtimes.failures import Interrupted

Predicate: TypeAlias = Callable[[StepRecord], object]


class BreakpointRecord:
    def __init__(
        self,
        text: str,
        selector: Selector,
        predicate: Predicate | None = None,
        *,
        is_watch: bool = False,
        iteration: int | None = None,
        hit: int | None = None,
    ) -> None:
        self._text = text
        self._selector = selector
        # The nodes that the breakpoint skips, keyed by their address without iterations.
        self._excepted: Mapping[str, str] = {}
        self.predicate = predicate
        self.is_watch = is_watch
        self.enabled = True
        self._iteration = iteration
        self._hit = hit
        self.forget_hits()

    def __repr__(self) -> str:
        kind = "Watch" if self.is_watch else "Breakpoint"
        return f"<{kind} {self.text}{'' if self.enabled else ', disabled'}>"

    @property
    def text(self) -> str:
        return ", but not ".join([self._text, *self._excepted.values()])

    def selects(self, node: NodeRecord) -> bool:
        return self._selector(node) and node.op.address not in self._excepted

    def excepts(self, op: Op) -> bool:
        return op.address in self._excepted

    def toggle_exception(self, op: Op) -> None:
        # A new mapping, since a fork's copy shares the old one.
        others = {key: name for key, name in self._excepted.items() if key != op.address}
        added = {} if self.excepts(op) else {op.address: printable(op.name or op.address)}
        self._excepted = others | added
        self.forget_hits()

    def forget_hits(self) -> None:
        self._hits: dict[int, None] = {}
        self._counted_up_to = 0

    def stops_at(self, moments: list[Moment], index: int) -> bool:
        if self._hit is None:
            return self._matches(moments[index])
        # Hits are counted from the start of the run, so going back and forth changes nothing.
        while self._counted_up_to <= index and len(self._hits) < self._hit:
            if self._matches(moments[self._counted_up_to]):
                self._hits[self._counted_up_to] = None
            self._counted_up_to += 1
        return len(self._hits) == self._hit and next(reversed(self._hits)) == index

    def _matches(self, moment: Moment) -> bool:
        position = moment.position
        node = position.node
        if self.is_watch:
            node = moment.step.node if moment.step else None
        if node is None or not self.selects(node):
            return False
        if self._iteration is not None:
            loops = [p.frame.iteration for p in position.stack() if p.frame.iteration is not None]
            if loops[-1:] != [self._iteration]:
                return False
        step = moment.step if self.is_watch else coming_step(position)
        if self.predicate is None or step is None:
            return True
        try:
            return bool(self.predicate(step))
        except (OnnxDbgError, Interrupted):
            raise
        except Exception as error:
            raise OnnxDbgError(
                f"The condition of {self!r} raised {type(error).__name__} at {node}: {error}"
            ) from error
