"""What is being debugged: a model, its inputs, two runtimes and a tolerance."""

from collections.abc import Mapping
from dataclasses import dataclass
from threading import Event
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

from onnxdbg._analysis.tolerance import Tolerance
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.kernels import Kernels
from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.graph import Model
from onnxdbg._model.inputs import Inputs, prepare_inputs
from onnxdbg._model.loading import ModelSource, load_model
from onnxdbg._runtimes.base import Runtime
from onnxdbg._runtimes.reference import Reference
from onnxdbg._runtimes.registry import as_runtime


@dataclass(frozen=True)
class Subject:
    model: Model
    inputs: Inputs
    runtime: Runtime
    against: Runtime
    tolerance: Tolerance

    def kernels(self, interrupt: Event) -> Kernels:
        return Kernels.open(self.model, self.runtime, self.against, interrupt)

    def execution(self, kernels: Kernels) -> Execution:
        return Execution(self.model.graph, self.inputs.values, kernels)


def prepare(
    model: ModelSource | ReferenceEvaluator,
    inputs: Any,
    runtime: str | Runtime,
    against: str | Runtime,
    tolerance: Tolerance | None,
    dims: Mapping[str, int] | None,
    seed: int,
) -> Subject:
    sides = [as_runtime(runtime), as_runtime(against)]
    if not isinstance(tolerance, Tolerance | None):
        raise OnnxDbgError(f"tolerance takes Tolerance(rtol=..., atol=...), not {tolerance!r}.")
    if isinstance(model, ReferenceEvaluator):
        if not isinstance(model.proto_, onnx.ModelProto):
            raise OnnxDbgError("The ReferenceEvaluator must have been made from a whole model.")
        custom = model.new_ops_.values()
        sides = [s._with_operators(custom) if isinstance(s, Reference) else s for s in sides]
        model = model.proto_
    loaded = load_model(model)
    prepared = prepare_inputs(loaded.graph, inputs, dims, seed)
    return Subject(loaded, prepared, sides[0], sides[1], tolerance or Tolerance())
