"""Types in the bodies of If and Loop. A runtime checks them all when it loads the model."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from onnxdbg._analysis.explain.invalid.breach import Breach, DType, WrongResult
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.graph import Graph
from onnxdbg._model.inference import element_types_in
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, dtype_name

Types = Mapping[str, DType]


def wrong_in_body(step: StepRecord, check: Callable[[StepRecord], Breach | None]) -> Breach | None:
    """Checks the types in a node's bodies. `check` gets each inner node, with empty inputs."""
    if not step.op.is_standard("If", "Loop", "Scan"):
        return None
    bodies = [(body := step.op.body(role), _types_in(step, body)) for role in step.op.roles]
    for body, types in bodies:
        for op in body.ops:
            if all(name in types for name in op.reads):
                inputs = {name: Ref(np.empty(0, types[name])) for name in op.reads}
                node = NodeRecord(op, f"{step.node.address}/{body.role}/")
                if breach := check(StepRecord(node, inputs)):
                    return breach
    rule = _branches if step.op.op_type == "If" else _carried
    return next(rule(step, bodies), None)


def _types_in(step: StepRecord, body: Graph) -> Types:
    known = {n: v.dtype for n, v in step.input_values.items() if isinstance(v, np.ndarray)}
    given = {name: known[name] for name in step.op.captures if name in known}
    if step.op.op_type == "Loop":
        given |= dict(zip(body.inputs, map(np.dtype, ("int64", "bool")), strict=False))
    passed = list(zip(body.inputs, step.op.inputs, strict=False))
    given |= {inner: known[outer] for inner, outer in passed if outer in known}
    return element_types_in(body, given)


def _branches(step: StepRecord, bodies: list[tuple[Graph, Types]]) -> Iterator[Breach]:
    for position, name in enumerate(step.op.outputs):
        results = [
            (body, types[body.outputs[position]])
            for body, types in bodies
            if position < len(body.outputs) and body.outputs[position] in types
        ]
        if len({dtype for _, dtype in results}) > 1:
            each = " and ".join(_told(body, position, dtype) for body, dtype in results)
            text = f"both branches must give {quoted(name)} one type, but {each}"
            wanted = [dtype for _, dtype in results]
            yield WrongResult(step, f"it is not a valid node: {text}", position, results, wanted)


def _carried(step: StepRecord, bodies: list[tuple[Graph, Types]]) -> Iterator[Breach]:
    op = step.op
    for body, types in bodies:
        # A Loop's body takes the counter first, and gives nothing for it.
        scanned = op.attributes.get("num_scan_inputs", 0)
        inputs = body.inputs[1:] if op.op_type == "Loop" else body.inputs[: -scanned or None]
        for position, (before, after) in enumerate(zip(inputs, body.outputs, strict=False)):
            if before in types and types.get(after, types[before]) != types[before]:
                text = (
                    f"it is not a valid node: {quoted(before)} is {dtype_name(types[before])} in "
                    f"the first iteration, but {_told(body, position, types[after])} for the next"
                )
                yield WrongResult(step, text, position, [(body, types[after])], [types[before]])


def _told(body: Graph, position: int, dtype: DType) -> str:
    name = body.outputs[position]
    maker = body.producers.get(name)
    by = f" from {maker.op_type} {quoted(maker.name or name)}" if maker else ""
    return f"its {body.role} gives {dtype_name(dtype)}{by}"
