"""What a run may use."""

from dataclasses import dataclass, field
from threading import Event

from onnxdbg._model.graph import Model
from onnxdbg._model.limits import Limits, parse_memory_limit
from onnxdbg._model.store import Store
from onnxdbg._runtimes.worker.pool import SHARED_WORKERS, WorkerPool


@dataclass(frozen=True)
class Resources:
    """Setting `interrupt` stops the run at the next node, or ends the worker that it waits for."""

    limits: Limits = field(default_factory=Limits)
    store: Store = field(default_factory=lambda: Store(parse_memory_limit(None)))
    workers: WorkerPool = SHARED_WORKERS
    interrupt: Event = field(default_factory=Event)

    def keeps_mapped(self, model: Model) -> bool:
        """Whether a runtime's own copy of external weights would take over half of the memory."""
        weights = model.proto.graph.initializer
        return 2 * model.weight_bytes > self.store.limit and any(t.external_data for t in weights)
