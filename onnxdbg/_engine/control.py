"""If, Loop, Scan, SequenceMap and function calls, as the specification defines them.

Nothing here runs a body or keeps state. Each construct says which body comes next, so the engine
can stop inside one, go back, and go on from any iteration more than once.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnxdbg._engine.frames import Entry
from onnxdbg._errors import counted, quoted
from onnxdbg._model.graph import FUNCTION, Graph, Op
from onnxdbg._model.inference import body_output_type
from onnxdbg._model.values import (
    Array,
    EmptySequence,
    Ref,
    declared_shape,
    describe,
    frozen,
    numpy_dtype,
)
from onnxdbg._runtimes.failures import OverLimit
from onnxdbg._runtimes.resources import Resources

Next: TypeAlias = Entry | list[Ref]
Values: TypeAlias = Mapping[str, Ref]
# Earlier iterations' results, newest first. A chain, so that iterations share what came before.
Chain: TypeAlias = "tuple[list[Ref], Chain] | None"


class ControlError(Exception):
    """A control-flow node that cannot run on these values."""


def has_control(op: Op) -> bool:
    return op.function is not None or (not op.domain and op.op_type in _CONSTRUCTS)


def begin(op: Op, values: Values, resources: Resources) -> Next:
    if op.function is not None:
        return call(op, op.body(FUNCTION), values)
    return _CONSTRUCTS[op.op_type](op, values, resources)


def call(op: Op, function: Graph, values: Values) -> Entry:
    if len(op.inputs) > len(function.inputs):
        raise ControlError(
            f"it passes {len(op.inputs)} inputs to a function that takes {len(function.inputs)}"
        )
    return Entry(function, [values.get(name) for name in op.inputs], list)


def _if(op: Op, values: Values, resources: Resources) -> Next:
    taken = _scalar(_input(op, values, 0), "the condition")
    return Entry(_body(op, "then_branch" if taken else "else_branch", 0), [], list)


def _loop(op: Op, values: Values, resources: Resources) -> Next:
    limit, condition, *_ = (*(values.get(name) for name in op.inputs), None, None)
    initial = [_input(op, values, position) for position in range(2, len(op.inputs))]
    body = _body(op, "body", len(initial) + 2, outputs=len(initial) + 1)
    trips = None if limit is None else _scalar(limit, "the trip count")
    # With only a trip count the body's condition is ignored. With neither, nothing else ends it.
    obeys_condition = condition is not None or trips is None
    counter_shape, condition_shape = (_scalar_shape(value) for value in body.proto.input[:2])

    def iterate(number: int, go: Ref, carried: list[Ref], scanned: Chain) -> Next:
        if (trips is None or number < trips) and (
            not obeys_condition or _scalar(go, "the condition")
        ):
            counter = Ref(frozen(np.full(counter_shape, number, np.int64)))
            return Entry(body, [counter, go, *carried], partial(after, number, scanned), number)
        rows, first = _unchain(scanned), len(initial) + 1
        sample = [Ref(np.zeros(counter_shape, np.int64)), go, *carried]
        stacked = [
            _stack(
                body, position, [row[position - first] for row in rows], sample, values, resources
            )
            for position in range(first, len(body.outputs))
        ]
        return carried + [_kept(resources, array) for array in stacked]

    def after(number: int, scanned: Chain, results: list[Ref]) -> Next:
        go, carried, rest = results[0], results[1 : len(initial) + 1], results[len(initial) + 1 :]
        return iterate(number + 1, go, carried, (rest, scanned) if rest else None)

    return iterate(0, condition or Ref(frozen(np.full(condition_shape, True))), initial, None)


def _scan(op: Op, values: Values, resources: Resources) -> Next:
    if op.graph.opsets[""] < 9:
        return _batched_scan(op, values, resources)
    body, states, sequences = _scan_parts(op, values, first=0)
    axes = _per_item(op, "scan_input_axes", len(sequences))
    backward = _per_item(op, "scan_input_directions", len(sequences))
    output_axes = _per_item(op, "scan_output_axes", len(body.outputs) - len(states))
    prepend = _per_item(op, "scan_output_directions", len(output_axes))
    sequences = [
        np.moveaxis(sequence, axis, 0)[:: -1 if reverse else 1]
        for sequence, axis, reverse in zip(sequences, axes, backward, strict=True)
    ]

    def finish(final: list[Ref], stacked: list[Array]) -> Next:
        return final + [
            _kept(resources, np.moveaxis(array[:: -1 if reverse else 1], 0, axis))
            for array, axis, reverse in zip(stacked, output_axes, prepend, strict=True)
        ]

    return _scan_through(body, states, sequences, values, resources, 0, finish)


def _batched_scan(op: Op, values: Values, resources: Resources) -> Next:
    """At opset 8, axis 0 is a batch of sequences with their own lengths, and axis 1 is scanned."""
    body, states, sequences = _scan_parts(op, values, first=1)
    backward = _per_item(op, "directions", len(sequences))
    batch, longest = sequences[0].shape[:2]
    lengths = _tensor(values[op.inputs[0]]).tolist() if op.inputs[0] else [longest] * batch
    if len(lengths) != batch or not all(0 <= length <= longest for length in lengths):
        raise ControlError(f"the lengths {lengths} do not fit {batch} sequences of {longest}")

    def scan_row(done: list[list[Array]]) -> Next:
        row = len(done)
        if row == batch:
            return [_kept(resources, np.stack(parts)) for parts in zip(*done, strict=True)]

        def finish(final: list[Ref], stacked: list[Array]) -> Next:
            padded = [
                np.concatenate([part, np.zeros((longest - len(part), *part.shape[1:]), part.dtype)])
                for part in stacked
            ]
            return scan_row([*done, [*map(_tensor, final), *padded]])

        initial = [Ref(frozen(_tensor(state)[row])) for state in states]
        parts = [
            sequence[row, : lengths[row]][:: -1 if reverse else 1]
            for sequence, reverse in zip(sequences, backward, strict=True)
        ]
        return _scan_through(body, initial, parts, values, resources, sum(lengths[:row]), finish)

    return scan_row([])


def _scan_parts(op: Op, values: Values, first: int) -> tuple[Graph, list[Ref], list[Array]]:
    given = [_input(op, values, position) for position in range(first, len(op.inputs))]
    scanned = op.attributes.get("num_scan_inputs", 0)
    if not 0 < scanned <= len(given):
        raise ControlError(f"num_scan_inputs is {scanned}, with {counted(len(given), 'input')}")
    body = _body(op, "body", len(given), outputs=len(given) - scanned)
    return body, given[:-scanned], [_tensor(ref) for ref in given[-scanned:]]


def _scan_through(
    body: Graph,
    initial: list[Ref],
    sequences: list[Array],
    values: Values,
    resources: Resources,
    first_iteration: int,
    finish: Callable[[list[Ref], list[Array]], Next],
) -> Next:
    length = _common_length(sequences)

    def iterate(number: int, states: list[Ref], scanned: Chain) -> Next:
        if number < length:
            elements = [_kept(resources, sequence[number, ...]) for sequence in sequences]
            then = partial(after, number, scanned)
            return Entry(body, states + elements, then, first_iteration + number)
        rows = _unchain(scanned)
        sample = states + [Ref(np.empty(s.shape[1:], s.dtype)) for s in sequences]
        stacked = [
            _stack(
                body,
                position,
                [row[position - len(states)] for row in rows],
                sample,
                values,
                resources,
            )
            for position in range(len(states), len(body.outputs))
        ]
        return finish(states, stacked)

    def after(number: int, scanned: Chain, results: list[Ref]) -> Next:
        return iterate(number + 1, results[: len(initial)], (results[len(initial) :], scanned))

    return iterate(0, initial, None)


def _sequence_map(op: Op, values: Values, resources: Resources) -> Next:
    given = [_input(op, values, position) for position in range(len(op.inputs))]
    body = _body(op, "body", len(given))
    lists = {ref: value for ref in given if isinstance(value := ref.get(), list)}
    if not given or given[0] not in lists:
        raise ControlError("its first input is not a sequence")
    length = _common_length(list(lists.values()))

    def iterate(number: int, mapped: Chain) -> Next:
        if number < length:
            arguments = [Ref(lists[ref][number]) if ref in lists else ref for ref in given]
            return Entry(body, arguments, lambda row: iterate(number + 1, (row, mapped)), number)
        if length:
            columns = zip(*_unchain(mapped), strict=True)
            return [_kept(resources, [ref.get() for ref in column]) for column in columns]
        types = [value.type.tensor_type.elem_type or 1 for value in body.proto.output]
        return [Ref(EmptySequence(numpy_dtype(elem_type))) for elem_type in types]

    return iterate(0, None)


_CONSTRUCTS = {"If": _if, "Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}


def _body(op: Op, role: str, inputs: int, outputs: int = 0) -> Graph:
    if role not in op.roles:
        raise ControlError(f"it has no {role}")
    body = op.body(role)
    required = sum(name not in body.initializers for name in body.inputs)
    if not required <= inputs <= len(body.inputs):
        raise ControlError(f"its {role} takes {counted(required, 'input')} and is given {inputs}")
    if len(body.outputs) < outputs:
        raise ControlError(f"its {role} gives {len(body.outputs)} of {outputs} outputs")
    return body


def _input(op: Op, values: Values, position: int) -> Ref:
    if position >= len(op.inputs) or not op.inputs[position]:
        raise ControlError(f"its input {position} is missing")
    return values[op.inputs[position]]


def _tensor(ref: Ref) -> Array:
    value = ref.get()
    if not isinstance(value, np.ndarray):
        raise ControlError(f"it needs a tensor and has a {describe(value)}")
    return value


def _scalar(ref: Ref, role: str) -> Any:
    tensor = _tensor(ref)
    if tensor.size != 1:
        raise ControlError(f"{role} must have one element, but it is {describe(tensor)}")
    return tensor.item()


def _scalar_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Some exporters declare a loop's counter and condition with the shape [1]."""
    return (1,) if declared_shape(value.type) == (1,) else ()


def _kept(resources: Resources, value: Any) -> Ref:
    return resources.store.keep(frozen(value))


def _per_item(op: Op, attribute: str, count: int) -> Sequence[int]:
    given: Sequence[int] = op.attributes.get(attribute) or [0] * count
    if len(given) != count:
        raise ControlError(f"{attribute} has {len(given)} entries where {count} are needed")
    return given


def _common_length(sequences: Sequence[Array | list[Any]]) -> int:
    lengths = [len(sequence) for sequence in sequences]
    if len(set(lengths)) != 1:
        raise ControlError(f"its inputs have the lengths {lengths}, which must be equal")
    return lengths[0]


def _unchain(chain: Chain) -> list[list[Ref]]:
    rows = []
    while chain is not None:
        row, chain = chain
        rows.append(row)
    return rows[::-1]


def _stack(
    body: Graph,
    position: int,
    column: list[Ref],
    sample: list[Ref],
    outer: Values,
    resources: Resources,
) -> Array:
    """One scan output. After no iteration, only the body's types tell what it looks like."""
    if not column:
        declared = body_output_type(body, position, sample, outer)
        shape = [size if isinstance(size, int) else 0 for size in declared_shape(declared) or ()]
        return np.empty((0, *shape), numpy_dtype(declared.tensor_type.elem_type or 1))
    limits = resources.limits
    if (size := len(column) * _tensor(column[0]).nbytes) > limits.value_size:
        raise OverLimit("", f"its output {quoted(body.outputs[position])} {limits.too_large(size)}")
    tensors = [_tensor(ref) for ref in column]
    for number, tensor in enumerate(tensors):
        if tensor.shape != tensors[0].shape:
            raise ControlError(
                f"the scan output {quoted(body.outputs[position])} is {describe(tensors[0])} in "
                f"iteration 0 and {describe(tensor)} in iteration {number}, but must keep its shape"
            )
    return np.stack(tensors)
