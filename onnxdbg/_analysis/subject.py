"""What is being debugged: a model, its inputs, two runtimes and a tolerance."""

from dataclasses import dataclass
from threading import Event

from onnxdbg._analysis.tolerance import Tolerance
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.kernels import Kernels
from onnxdbg._model.graph import Model
from onnxdbg._model.inputs import Inputs
from onnxdbg._runtimes.base import RuntimeRecord


@dataclass(frozen=True)
class Subject:
    model: Model
    inputs: Inputs
    runtime: RuntimeRecord
    against: RuntimeRecord
    tolerance: Tolerance

    def kernels(self, interrupt: Event) -> Kernels:
        return Kernels.open(self.model, self.runtime, self.against, interrupt)

    def execution(self, kernels: Kernels) -> Execution:
        return Execution(self.model.graph, self.inputs.values, kernels)
