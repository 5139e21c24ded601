"""Finds the function that writes a node's body, and calls it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx

from onnxdbg._model.graph import FUNCTION, Graph, Op
from onnxdbg._model.operators import MICROSOFT
from onnxdbg._model.values import Ref, is_float
from onnxdbg._runtimes.microsoft.body import OPSET, Body, NotCovered, Results, Tensor

Writer = TypeVar("Writer", bound=Callable[..., Tensor | Results])
# For an attribute that has no effect on what is covered.
ANY = object()


@dataclass(frozen=True)
class _Operator:
    write: Callable[..., Tensor | Results]
    signature: inspect.Signature
    inputs: Sequence[str]
    fixed: Mapping[str, object]


_OPERATORS: dict[tuple[str, str], _Operator] = {}


def defines(
    op_type: str, *, domain: str = MICROSOFT, **fixed: object
) -> Callable[[Writer], Writer]:
    """`fixed` has the attributes that are covered at one value only, which is their default."""

    def register(write: Writer) -> Writer:
        signature = inspect.signature(write)
        _, *parameters = signature.parameters.values()
        inputs = [one.name for one in parameters if one.kind <= one.VAR_POSITIONAL]
        _OPERATORS[domain, op_type] = _Operator(write, signature, inputs, fixed)
        return write

    return register


def has_body(op: Op) -> bool:
    """For some inputs at least. A function of the model's, or another version, is another thing."""
    version = op.graph.opsets.get(op.domain)
    known = (op.domain, op.op_type) in _OPERATORS and op.function is None
    return known and (version == 1 or not op.domain) and op.schema is None


def input_names(op: Op) -> Sequence[str]:
    """What the documentation calls the inputs, of a standard operator too. The last may repeat."""
    if op.schema is not None:
        return [formal.name for formal in op.schema.inputs]
    if not has_body(op):
        return []
    operator = _OPERATORS[op.domain, op.op_type]
    repeats = (
        operator.signature.parameters[operator.inputs[-1]].kind is inspect.Parameter.VAR_POSITIONAL
    )
    return operator.inputs if repeats else [*operator.inputs, "input"]


def is_default(op: Op, attribute: onnx.AttributeProto) -> bool:
    """Whether the node would do the same without it."""
    operator, value = _OPERATORS[op.domain, op.op_type], onnx.helper.get_attribute_value(attribute)
    parameter = operator.signature.parameters.get(attribute.name)
    default = parameter.default if parameter else operator.fixed.get(attribute.name)
    if isinstance(default, float):
        default = float(np.float32(default))
    return default is ANY or default == (value.decode() if isinstance(value, bytes) else value)


def body_of(op: Op, values: Mapping[str, Ref]) -> Graph | None:
    """None where `objection` has one."""
    try:
        return _graph(op, *_written(op, values))
    except NotCovered:
        return None


def objection(op: Op, values: Mapping[str, Ref]) -> NotCovered | None:
    """Why an operator that has a body has none for this node."""
    try:
        if has_body(op):
            _written(op, values)
    except NotCovered as reason:
        return reason
    return None


def leeway_of(op: Op, values: Mapping[str, Ref]) -> Graph | None:
    """A body whose outputs say how far a correct kernel may depart, beyond its rounding."""
    try:
        body = _written(op, values)[0] if has_body(op) else None
    except NotCovered:
        return None
    if body is None or body.leeway is None:
        return None
    return _graph(op, body, body.leeway())


def _graph(op: Op, body: Body, outputs: Sequence[Tensor]) -> Graph:
    return Graph(op.graph.model, body.graph(op.op_type, outputs), {"": OPSET}, op, FUNCTION)


def _written(op: Op, refs: Mapping[str, Ref]) -> tuple[Body, list[Tensor]]:
    operator = _OPERATORS[op.domain, op.op_type]
    values = [refs[name].get() if name in refs else None for name in op.inputs]
    tensors = [value for value in values if isinstance(value, np.ndarray)]
    if len(tensors) != sum(map(bool, op.inputs)):
        raise NotCovered(f"{op.op_type} on other values than tensors")
    is_double = any(is_float(one.dtype) and one.itemsize == 8 for one in tensors)
    body = Body(np.dtype(np.float64 if is_double else np.float32))
    names = input_names(op)
    inputs = [
        body.input(names[min(position, len(names) - 1)], name, np.asarray(value) if name else None)
        for position, (name, value) in enumerate(zip(op.inputs, values, strict=True))
    ]
    for one in filter(None, inputs):
        one.is_computed = one.actual in op.graph.producers
    while inputs and inputs[-1] is None:
        inputs.pop()
    if len(inputs) >= len(names) and names[-1] == "input":
        raise NotCovered(f"input {len(inputs) - 1} of {op.op_type}")
    attributes = _attributes(op, operator)
    try:
        results = operator.write(body, *inputs, **attributes)
    except (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError) as error:
        # Such as a required input that is missing. onnxruntime then says what is wrong.
        raise NotCovered(f"{op.op_type} with such inputs and attributes") from error
    return body, _outputs(op, [results] if isinstance(results, Tensor) else results)


def _outputs(op: Op, results: Results) -> list[Tensor]:
    """The first result keeps the place of an output that the node omits."""
    outputs = []
    for position, name in enumerate(op.outputs):
        result = next(iter(results[position if name else 0 :]), None)
        if result is None:
            raise NotCovered(f"output {position} of {op.op_type}")
        outputs.append(result)
    return outputs


def _attributes(op: Op, operator: _Operator) -> dict[str, Any]:
    """One that is unknown here may change the result."""
    taken = {}
    for name, value in op.attributes.items():
        if name in operator.signature.parameters and name not in operator.inputs:
            taken[name] = value
        elif name not in operator.fixed or operator.fixed[name] not in (ANY, value):
            raise NotCovered(f"{op.op_type} with {name} = {value!r}")
    return taken
