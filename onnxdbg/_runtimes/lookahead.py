"""Has a worker run the other runtime's steps in batches, while that runtime goes on.

A value crosses once and stays in a slot, and a result that equals the given one does not come back.
This only saves time: whoever gets no answer runs the node by itself, which also tells why it fails.
"""

from __future__ import annotations

import itertools
from collections import OrderedDict, deque
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from onnxdbg._model.graph import Op
from onnxdbg._model.values import Ref, Value, tensors_in
from onnxdbg._runtimes.base import settle_outputs
from onnxdbg._runtimes.failures import Died, RunFailure
from onnxdbg._runtimes.one_node import OneNodeModel
from onnxdbg._runtimes.packing import packed, unpacked
from onnxdbg._runtimes.worker.process import Ticket
from onnxdbg._runtimes.worker.wire import LANES

if TYPE_CHECKING:
    from onnxdbg._runtimes.native import NativeRunner

_BATCH_BYTES = 4 << 20
# What a value counts for at least, so that a batch of tiny ones ends too.
_LEAST_BYTES = 16 << 10
# Beyond this, no further batch is sent, and slots that no batch needs are given up.
_HELD_BYTES = 32 << 20
# Several lookaheads may follow one another in one worker.
_slot_numbers = itertools.count()


@dataclass(slots=True, eq=False)
class _Job:
    wrapped: OneNodeModel
    inputs: Mapping[str, Ref]
    outputs: Mapping[str, Ref]
    size: int
    done: bool = False
    answer: Mapping[str, Ref] | None = None


@dataclass(eq=False)
class _Batch:
    jobs: list[_Job] = field(default_factory=list)
    given: dict[int, Any] = field(default_factory=dict)
    size: int = 0


@dataclass(slots=True)
class _Slot:
    number: int
    size: int
    last_job: _Job


class Lookahead:
    def __init__(self, runner: NativeRunner) -> None:
        self._runner = runner
        self._worker = runner.idle_worker()
        # Each with its outputs' names, since the nodes that ask the same share one job.
        self._jobs: dict[Hashable, tuple[_Job, Collection[str]]] = {}
        self._waiting: deque[_Job] = deque()
        self._waiting_bytes = 0
        self._sent: deque[tuple[_Batch, Ticket]] = deque()
        self._asked: dict[Hashable, _Job] = {}
        # By the given value: the worker's slot, the one used longest ago first.
        self._slots: OrderedDict[Ref, _Slot] = OrderedDict()
        self._slot_bytes = 0
        self._broken = False

    def add(
        self, key: Hashable, op: Op, inputs: Mapping[str, Ref], outputs: Mapping[str, Ref]
    ) -> None:
        wrapped = OneNodeModel(op, inputs)
        # Constants and shape arithmetic repeat.
        question = wrapped.small_question
        if (job := self._asked.get(question)) is None:
            job = _Job(wrapped, inputs, outputs, sum(_size(r.get()) for r in outputs.values()))
            if question:
                self._asked[question] = job
            self._waiting.append(job)
            self._waiting_bytes += job.size
            self._advance(None)
        self._jobs[key] = job, outputs

    def answer(self, key: Hashable) -> Mapping[str, Ref] | None:
        if key not in self._jobs:
            return None
        job, names = self._jobs.pop(key)
        self._advance(job)
        return job.answer and dict(zip(names, job.answer.values(), strict=True))

    def _advance(self, needed: _Job | None) -> None:
        """Keeps the worker supplied, and waits only for what is needed."""
        try:
            while not self._broken:
                if self._waiting_bytes >= (1 if needed else _BATCH_BYTES) and self._has_room():
                    self._send()
                elif self._sent and ((needed and not needed.done) or self._sent[0][1].has_arrived):
                    self._collect(*self._sent.popleft())
                else:
                    return
        except RunFailure:
            self._broken = True
            self._worker.close()  # it may not know of sessions that are counted as open

    def _has_room(self) -> bool:
        return len(self._sent) < LANES and sum(sent.size for sent, _ in self._sent) < _HELD_BYTES

    def _send(self) -> None:
        if not self._worker.alive:
            raise Died(self._runner.name, "")
        batch, requests = _Batch(), []
        while self._waiting and batch.size < _BATCH_BYTES:
            job = self._waiting.popleft()
            self._waiting_bytes -= job.size
            batch.jobs.append(job)
            batch.size += job.wrapped.weight_bytes + _LEAST_BYTES
            feeds = {name: self._slot(ref, job, batch) for name, ref in job.wrapped.feeds.items()}
            outputs = [self._slot(ref, job, batch) for ref in job.outputs.values()]
            session = self._runner.session_for(job.wrapped)
            requests.append({"feeds": feeds, "outputs": outputs} | session)
        message = {"jobs": requests, "given": batch.given, "drop": self._evict()}
        self._sent.append((batch, self._worker.submit(message)))
        batch.given = {}

    def _slot(self, ref: Ref, job: _Job, batch: _Batch) -> int:
        slot = self._slots.get(ref)
        if slot is None:
            value = ref.get()
            slot = self._slots[ref] = _Slot(next(_slot_numbers), _size(value), job)
            self._slot_bytes += slot.size
            batch.size += slot.size
            batch.given[slot.number] = packed(value, self._runner.name)
        slot.last_job = job
        self._slots.move_to_end(ref)
        return slot.number

    def _evict(self) -> list[int]:
        dropped = []
        while self._slot_bytes > _HELD_BYTES and next(iter(self._slots.values())).last_job.done:
            _, slot = self._slots.popitem(last=False)
            self._slot_bytes -= slot.size
            dropped.append(slot.number)
        return dropped

    def _collect(self, batch: _Batch, ticket: Ticket) -> None:
        replies = self._worker.reply(ticket)["answers"]
        for job, departures in zip(batch.jobs, replies, strict=True):
            job.done = True
            if departures is not None:
                job.answer = self._outputs(job, departures)

    def _outputs(self, job: _Job, departures: dict[int, Any]) -> Mapping[str, Ref]:
        if not departures:
            return job.outputs
        outputs = dict(job.outputs)
        keep = self._runner.resources.store.keep
        for name, ref in job.outputs.items():
            if (number := self._slots[ref].number) in departures:
                result = unpacked(departures[number])
                (value,) = settle_outputs(job.wrapped.op, job.inputs, [result])
                outputs[name] = keep(value, ref.constant)
        return outputs


def _size(value: Value) -> int:
    return max(sum(tensor.nbytes for tensor in tensors_in(value)), _LEAST_BYTES)
