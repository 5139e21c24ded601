"""A part of the graph that differs, with the operations that PyTorch ran in its place."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from onnxdbg._analysis.counterparts.eager.following import Following, Partner, with_originals
from onnxdbg._analysis.counterparts.eager.recording import Operation, Place, Tensor, made_from
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import one_line
from onnxdbg._model import operators
from onnxdbg._model.source import Source
from onnxdbg._model.values import Array, Ref, identical, is_small

_LISTED = 4


@dataclass(frozen=True)
class Cause:
    """What happened. Pieces whose causes have the same `key` make one finding."""

    headline: str
    source: Source | None
    key: Hashable
    details: Sequence[str] = ()
    advice: str = ""
    # The layers whose weights differ, each with a sentence on how.
    stale: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Piece:
    """`last` makes the value `name`. Without a `partner` it fails instead.

    `suspects` are the steps that no piece which agrees has cleared. `cleared` are such operations.
    """

    following: Following
    last: StepRecord
    name: str
    partner: Partner | None
    suspects: Sequence[StepRecord]
    # The tensors that were paired before it.
    known: set[Tensor]
    cleared: set[Operation]

    @cached_property
    def steps(self) -> list[StepRecord]:
        run = self.following.run
        return self.following.unpaired_behind(run.by_address.get(self.last.node.address, self.last))

    @cached_property
    def given(self) -> list[Tensor]:
        """The paired tensors that the graph's side reads."""
        tensor_of = self.following.tensor_of
        return [tensor_of[r] for step in self.steps for r in step.inputs.values() if r in tensor_of]

    @cached_property
    def gap(self) -> tuple[Tensor, Tensor] | None:
        """The graph has the first tensor where it needs the second, which is made from it."""
        if self.partner is None:
            return None
        ends = self.partner.reads_instead
        if ends is None and (found := self.following.result_of(self.last, self.ours.get())):
            ends = found[0], self.partner.tensor
        if ends is None or ends[0].time >= ends[1].time:
            return None
        start = with_originals(ends[0])
        between = made_from([ends[1]], lambda tensor: tensor.time <= start[-1].time)
        return ends if any(one in op.inputs for op in between for one in start) else None

    @property
    def ours(self) -> Ref:
        return self.last.outputs[self.name]

    @cached_property
    def target(self) -> Tensor | None:
        """The tensor that the graph does not get right."""
        if self.partner is None:
            return None
        return self.partner.reads_instead[1] if self.partner.reads_instead else self.partner.tensor

    @cached_property
    def every_operation(self) -> list[Operation]:
        """Those that lead from paired tensors to the target."""
        if self.target is None:
            return self._after_the_given()
        if not self.known.isdisjoint(with_originals(self.target)) and not self.gap:
            reshapes = self.has_other_shape and self.target not in self.known
            return made_from([self.target], self.known.__contains__) if reshapes else []
        start = with_originals(self.gap[0]) if self.gap else ()
        return made_from([self.target], lambda tensor: tensor in self.known or tensor in start)

    @cached_property
    def operations(self) -> list[Operation]:
        """Those that may be at fault: first the ones that compute on the data, each in order."""
        open_ = [op for op in self.every_operation if op not in self.cleared]
        open_ = [op for op in open_ if not all(one.is_weight for one in op.outputs)]
        effective = [op for op in open_ if _has_effect(op)] or open_

        def is_side_issue(op: Operation) -> tuple[bool, bool]:
            of_data = any(one.varies or one in self.known for one in op.inputs)
            return op.moves, not of_data

        return sorted(effective, key=is_side_issue)

    @cached_property
    def next_operation(self) -> Operation | None:
        """The first that reads the target."""
        readers = self.following.recording.readers
        after = (op for op in readers.get(self.target, ())) if self.target else ()
        return next((op for op in after if op in self._leading_to_outputs), None)

    @cached_property
    def span(self) -> tuple[int, float]:
        """The time from the last tensor that both sides share until the target is used."""
        shared = [self.gap[0]] if self.gap else self.given
        start = max((with_originals(tensor)[-1].time for tensor in shared), default=-1)
        if self.operations:
            first = min(op.time for op in self.operations if op.time >= self.operations[0].time)
            return min(start, first), max(op.time for op in self.operations)
        return start, self.next_operation.time if self.next_operation else np.inf

    @cached_property
    def place(self) -> Place:
        """Where to point if no cause says better."""
        if self.operations:
            recorded = {(s.file, s.line) for step in self.suspects if (s := step.node.source)}
            same = (op for op in self.operations if op.place.source.line is not None)
            told = (op for op in same if (op.place.source.file, op.place.source.line) in recorded)
            return next(told, self.operations[0]).place
        # The graph does something more: in the function that has what comes before and after.
        before, after = self.target.maker if self.target else None, self.next_operation
        near = after or before
        if near is None:
            return Place()
        stack = near.place.stack
        if before and after:
            stack = [line for line in stack if before.place.line_in(line.call)] or stack
        elif before and len(stack) > 1:  # after the module's last operation
            stack = stack[-1:]
        is_inside = not stack or stack[0].module == near.place.module
        return replace(near.place, stack=stack) if is_inside else Place(stack, stack[0].module)

    @property
    def has_other_shape(self) -> bool:
        if self.partner is None:
            return True
        return np.shape(self.ours.get()) != np.shape(self.partner.ref.get())  # type: ignore[arg-type]

    def arrays_read(self, *, constant: bool) -> Iterator[Array]:
        """By the graph's side: only its constants, or else every value."""
        refs = dict.fromkeys(ref for step in self.steps for ref in step.inputs.values())
        for ref in refs:
            if (ref.constant or not constant) and isinstance(value := ref.get(), np.ndarray):
                yield value

    @property
    def computing(self) -> list[StepRecord]:
        """The suspects, without those that only move elements, if there are others."""
        steps = [s for s in self.suspects if s.op.op_type not in operators.DATA_MOVEMENT]
        # The older exporter casts a Pad's widths, which is no computation on the data.
        steps = [step for step in steps if step is self.suspects[-1] or not _casts_sizes(step)]
        return steps or list(self.suspects[-1:])

    @cached_property
    def _leading_to_outputs(self) -> set[Operation]:
        return set(made_from(self.following.ends.values(), lambda tensor: False))

    def _after_the_given(self) -> list[Operation]:
        """What the module does next with the latest tensor that the failing node reads."""
        readers, known = self.following.recording.readers, self.known
        for tensor in sorted(self.given, key=lambda tensor: -tensor.time):
            after = [op for one in with_originals(tensor) for op in readers.get(one, ())]
            after = [op for op in after if op in self._leading_to_outputs]
            if unpaired := [op for op in after if known.isdisjoint(op.outputs)] or after:
                return unpaired[:1]
        return []


def _casts_sizes(step: StepRecord) -> bool:
    given = (ref.get() for ref in step.inputs.values())
    return step.op.is_standard("Cast") and all(is_small(v) and v.dtype == np.int64 for v in given)


def _has_effect(operation: Operation) -> bool:
    """Not if it gives its input back, as a clamp does that has nothing to clamp."""
    if not (operation.inputs and operation.outputs):
        return True
    before, after = operation.inputs[0], operation.outputs[0]
    return before.shape != after.shape or not identical(before.array, after.array)


def where(place: Place) -> str:
    """Reads as the subject of a sentence, in lower case."""
    return f'{place.kind} "{one_line(place.module)}"'.lstrip() if place.module else "the module"


def functions(operations: Sequence[Operation]) -> str:
    ordered = sorted(operations, key=lambda op: op.time)
    return few([op.function for op in [op for op in ordered if not op.moves] or ordered])


def op_types(steps: Sequence[StepRecord]) -> str:
    return few([step.op.op_type for step in steps])


def few(words: Sequence[str]) -> str:
    *first, last = distinct = list(dict.fromkeys(words)) or ["nothing"]
    if len(distinct) > _LISTED:
        return f"{', '.join(distinct[:_LISTED])} and {len(distinct) - _LISTED} more"
    return f"{', '.join(first)} and {last}" if first else last
