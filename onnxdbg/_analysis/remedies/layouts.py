"""An input with its axes in another order than the model takes, such as channels last."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.remedies.size_trials import SizeFault
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._errors import quoted
from onnxdbg._model.values import Array, Ref, declared_shape, describe, frozen

_Order = tuple[int, ...]
# Their weights say how many channels or features an axis must have.
_LAYERS = (
    *("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "MatMul", "Gemm"),
    *("GRU", "LSTM", "RNN"),
)


def transpose(fault: Fault) -> FindingRecord | None:
    finding = fault.finding
    if finding.kind != "error" or not (fault.misfit or finding.value in fault.nodes.run.inputs):
        return None
    for orders in _candidates(fault):
        given = {name: _input(fault, name) for name in orders}
        moved = {name: np.ascontiguousarray(given[name].transpose(o)) for name, o in orders.items()}
        steps = " and ".join(f"{quoted(name)} with {order}" for name, order in orders.items())
        inputs = {name: Ref(frozen(value)) for name, value in moved.items()}
        experiment = fault.experiment(Remedy(f"Transpose the input {steps}.", inputs=inputs))
        if not fault.runs_in(experiment):
            continue
        lines = [
            f"The input {quoted(name)} is {_layout(order)}: it is {describe(given[name])}, "
            f"and the model runs on {describe(moved[name])}."
            for name, order in orders.items()
        ]
        finding = fault.finding.without_advice()
        if fault.misfit is None:  # it was put down to the input's annotation, which is right
            finding = replace(finding, lines=[*lines, *finding.lines[1:][-1:]])
            lines = []
        return replace(fault, finding=replace(finding, suspect=None)).cured_by(experiment, *lines)
    return None


def _candidates(fault: Fault) -> Iterator[Mapping[str, _Order]]:
    if names := dict.fromkeys(name for one in fault.inputs.undeclared for name, _ in one.places):
        orders = {name: next(_fitting(fault, name), ()) for name in names}
        yield from [orders] if all(orders.values()) else []
    elif fault.misfit and fault.step and _has_weights(fault):
        axes = [origin.axis for origin in SizeFault(fault).origins if origin and origin.dimension]
        for name, axis in filter(None, axes[:1]):
            needed, shape = (fault.misfit.sides or ())[1:], _input(fault, name).shape
            yield from ({name: o} for o in _fitting(fault, name) if (shape[o[axis]],) == needed)


def _has_weights(fault: Fault) -> bool:
    step = fault.step
    assert step is not None
    if step.op.is_standard(*_LAYERS):
        return "Conv" in step.op.op_type or any(ref.constant for ref in step.inputs.values())
    # An image's mean is often subtracted first, for each channel.
    ranks = [np.ndim(one) for one in step.input_values.values() if isinstance(one, np.ndarray)]
    by_constant = any(ref.constant for ref in step.inputs.values()) and max(ranks, default=0) >= 4
    return by_constant and step.op.is_standard("Add", "Div", "Mul", "Sub")


def _fitting(fault: Fault, name: str) -> Iterator[_Order]:
    """The usual orders that give the declared shape."""
    shape, declared = _input(fault, name).shape, fault.nodes.run.graph.annotations.get(name)
    wanted = (declared and declared_shape(declared)) or (None,) * len(shape)
    for order in _usual_orders(len(shape)):
        pairs = zip(wanted, (shape[axis] for axis in order), strict=True)
        if all(size == stated for stated, size in pairs if isinstance(stated, int)):
            yield order


def _usual_orders(rank: int) -> list[_Order]:
    if rank < 3:
        return [(1, 0)] if rank == 2 else []
    axes = tuple(range(rank))
    orders = [(0, rank - 1, *axes[1:-1]), (0, *axes[2:], 1), (1, 0, *axes[2:])]
    # An image without a batch, channels before frames, and a width before a height.
    orders += [(2, 0, 1), (1, 2, 0)] if rank == 3 else [(0, 2, 1, *axes[3:])]
    return list(dict.fromkeys([*orders, (*axes[:-2], rank - 1, rank - 2)]))


def _layout(order: _Order) -> str:
    if len(order) >= 4 and order in _usual_orders(len(order))[:2]:
        return "channels-first" if order[-1] == 1 else "channels-last"
    return "in another layout"


def _input(fault: Fault, name: str) -> Array:
    return np.asarray(fault.nodes.run.inputs[name].get())
