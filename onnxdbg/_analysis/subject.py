"""What is being debugged."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from onnxdbg._analysis.numerics.tolerance import Tolerance
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.kernels import Kernels
from onnxdbg._model.dump_file import Dump
from onnxdbg._model.graph import Model
from onnxdbg._model.inputs import Inputs
from onnxdbg._model.weights import require_small_when_dense
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.ort import OnnxRuntime
from onnxdbg._runtimes.resources import Resources


@dataclass(frozen=True)
class Subject:
    """A model, its inputs and the settings of a comparison.

    `runtime` is stepped, and is compared with the runtime `against` or else with `dump`.
    """

    model: Model
    inputs: Inputs
    runtime: RuntimeRecord
    against: RuntimeRecord | None
    tolerance: Tolerance
    resources: Resources
    dump: Dump | None = None
    # Whether a diagnosis also tries other sizes, and each row of a batch alone.
    probes: bool = False
    # How many turns of greedy decoding a diagnosis runs. The inputs are then those of turn 0.
    turns: int = 0
    # Whether earlier turns have made the inputs, so that other inputs are no remedy.
    is_fed: bool = False

    def using(self, **resources: Any) -> Subject:
        return replace(self, resources=replace(self.resources, **resources))

    def kernels(self) -> Kernels:
        """Opens the stepped runtime. The reference falls back to onnxruntime for what it lacks."""
        for sparse in self.model.sparse:
            require_small_when_dense(sparse, self.resources.limits)
        runner = self.runtime.open(self.model, self.resources)
        if self.runtime.runs_models:
            return Kernels(runner)
        filler = self.against if self.against and self.against.fills_gaps else OnnxRuntime()
        return Kernels(runner, filler.open(self.model, self.resources))

    def execution(self, kernels: Kernels) -> Execution:
        return Execution(self.model.graph, self.inputs.values, kernels)
