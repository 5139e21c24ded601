"""What an operator's own definition allows a kernel, such as int8 under `accuracy_level`."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from onnxdbg._engine.kernels import Kernels, run_function
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, Ref, Value
from onnxdbg._runtimes import microsoft
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.reference import Reference
from onnxdbg._runtimes.resources import Resources

# These never write the unused part of a cache, which then holds whatever the memory held.
_LEAVE_GAPS = ("GroupQueryAttention",)


def leeway(op: Op, values: Mapping[str, Ref], resources: Resources) -> dict[str, Array]:
    """The error that the operator allows in each element of each output. Inf if unspecified."""
    if (function := microsoft.leeway_of(op, values)) is not None:
        kernels = Kernels(Reference().open(op.graph.model, resources))
        with suppress(RunFailure):
            sizes = run_function(op, function, values, kernels).outputs
            return dict(zip(op.outputs, map(np.asarray, sizes), strict=False))
    return {}


def without_unspecified(
    maker: StepRecord, name: str, ours: Value, theirs: Value, resources: Resources
) -> tuple[Value, Value]:
    """Two results for the step's output `name`, with 0 wherever the operator specifies nothing."""
    if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
        return ours, theirs
    if maker.op.op_type not in _LEAVE_GAPS or ours.shape != theirs.shape:
        return ours, theirs
    allowed = leeway(maker.op, maker.inputs, resources).get(name)
    if allowed is None or allowed.ndim != ours.ndim:
        return ours, theirs
    ours, theirs = (np.where(np.isinf(allowed), np.zeros_like(one), one) for one in (ours, theirs))
    return ours, theirs
