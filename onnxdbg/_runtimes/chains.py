"""Has a worker run recorded steps again on changed values, and send back only the ends.

This only saves time. Whoever gets no answer runs the steps one by one, which also tells why.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onnxdbg._model.values import Ref, frozen, tensors_in
from onnxdbg._runtimes.base import Link
from onnxdbg._runtimes.one_node import OneNodeModel
from onnxdbg._runtimes.packing import packed, unpacked

if TYPE_CHECKING:
    from onnxdbg._runtimes.native import NativeRunner

_BATCH_BYTES = 4 << 20


def run_chains(
    runner: NativeRunner,
    links: Sequence[Link],
    trials: Sequence[Mapping[Ref, Ref]],
    wanted: Collection[Ref],
) -> list[dict[Ref, Ref]] | None:
    """All trials pass a node together, so that its weights are prepared only once."""
    worker, numbers = runner.idle_worker(), itertools.count(1)
    # A session has its constants built in.
    if any(ref.constant for trial in trials for ref in trial):
        return None
    last_reader = {ref: link for link in links for ref in link.inputs.values()}
    # For each trial, the slots of the values that it has changed so far.
    changed: list[dict[Ref, int]] = [{} for _ in trials]
    given: dict[int, Any] = {}

    def send(ref: Ref) -> int:
        given[slot := next(numbers)] = packed(ref.get(), runner.name)
        return slot

    jobs, size = list[dict[str, Any]](), 0
    for link in links:
        wrapped, recorded = None, dict[Ref, int]()
        for trial, slots in zip(trials, changed, strict=True):
            slots |= {
                r: send(trial[r]) for r in link.inputs.values() if r in trial and r not in slots
            }
            if slots.keys().isdisjoint(link.inputs.values()):
                continue
            wrapped = wrapped or OneNodeModel(link.op, link.inputs)
            for ref in wrapped.feeds.values():
                if ref not in slots and ref not in recorded:
                    recorded[ref] = send(ref)
                    size += sum(tensor.nbytes for tensor in tensors_in(ref.get()))
            feeds = {name: slots.get(ref) or recorded[ref] for name, ref in wrapped.feeds.items()}
            spent = [r for r in link.inputs.values() if last_reader[r] is link and r not in wanted]
            drop = [slots.pop(ref) for ref in dict.fromkeys(spent) if ref in slots]
            made = {ref: next(numbers) for ref in link.outputs.values()}
            slots |= {ref: slot for ref, slot in made.items() if ref not in trial}
            job = {"feeds": feeds, "keep": list(made.values()), "drop": drop}
            jobs.append(job | runner.session_for(wrapped))
        if wrapped is not None:
            jobs[-1]["drop"] += recorded.values()
            size += wrapped.weight_bytes
        if size > _BATCH_BYTES:
            worker.submit({"chain": jobs, "given": given})
            jobs, given, size = [], {}, 0
    ends = [{ref: slot for ref, slot in slots.items() if ref in wanted} for slots in changed]
    fetch = [slot for slots in ends for slot in slots.values()]
    values = worker.request({"chain": jobs, "given": given, "fetch": fetch})["values"]
    if values is None:
        return None
    return [
        {ref: new for ref, new in trial.items() if ref in wanted}
        | {ref: Ref(frozen(unpacked(values[slot]))) for ref, slot in slots.items()}
        for trial, slots in zip(trials, ends, strict=True)
    ]
