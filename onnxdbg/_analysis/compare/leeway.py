"""What an operator's own definition allows a kernel, such as int8 under `accuracy_level`."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from onnxdbg._engine.kernels import Kernels, run_function
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Ref
from onnxdbg._runtimes import microsoft
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.reference import Reference
from onnxdbg._runtimes.resources import Resources


def leeway(op: Op, values: Mapping[str, Ref], resources: Resources) -> dict[str, Array]:
    """The error that the operator allows in each element of each output. Inf if unspecified."""
    if (function := microsoft.leeway_of(op, values)) is not None:
        kernels = Kernels(Reference().open(op.graph.model, resources))
        with suppress(RunFailure):
            sizes = run_function(op, function, values, kernels).outputs
            return dict(zip(op.outputs, map(np.asarray, sizes), strict=False))
    return {}
