"""Traces a size or an index back to the input or the constant that it came from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.explain.axes import KEEP_AXES, SELECTIONS, Hop, is_selected, kept_axis
from onnxdbg._analysis.explain.movement import move, moved_inputs
from onnxdbg._engine.execution import coming_step
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model import operators
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Ref, declared_shape, number, place
from onnxdbg._runtimes.failures import RunFailure

Index = tuple[int, ...]
# The input that gives the output's shape.
_SHAPE_INPUT = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0}


class Use(NamedTuple):
    """An input of a node, with an axis or an element of it."""

    step: StepRecord
    name: str
    target: int | Index


@dataclass(frozen=True)
class Origin:
    """Where a number came from. It is `derived` if arithmetic changed it on the way."""

    text: str
    # For an input's dynamic axis: how to refer to it, and its size in this run.
    dimension: str | None = None
    size: int | None = None
    constant: bool = False
    node: NodeRecord | None = None
    derived: bool = False
    in_proportion: bool = True
    # For a Loop's counter: its trip count, where that is a constant.
    trips: int | None = None
    # `axis` is the model input and axis that the number is the size of, dynamic or not. `is_data`
    # is set if it is an element of an input instead.
    axis: tuple[str, int] | None = None
    is_data: bool = False
    # For a constant: the node that reads it, or that turns its number into a size.
    use: Use | None = None

    @property
    def is_fixed(self) -> bool:
        return self.constant or self.trips is not None

    def __str__(self) -> str:
        return f"{'is computed' if self.derived else 'comes'} from {self.text}"


class Provenance:
    def __init__(self, run: Run) -> None:
        self._producers = run.producers
        self._graph = run.graph
        self._inputs = {ref: name for name, ref in run.inputs.items()}
        self._last = run.execution.moments[-1].position

    def follow(
        self, name: str, ref: Ref, target: int | Index, reader: StepRecord | None = None
    ) -> Origin | None:
        """Traces a size or an element back to its origin.

        `target` is an axis or an element's index. Shape and Reshape turn one into the other.
        """
        derived, in_proportion = False, True
        use = Use(reader, name, target) if reader else None
        while isinstance(value := ref.get(), np.ndarray):
            step = self._producers.get(ref)
            if isinstance(target, int) and (outer := self._handed_in(name, ref, target)):
                (_, name, target), use = outer, outer
                ref = outer.step.inputs[name]
                continue
            if step is None or ref.constant:
                origin = self._source(name, ref, value, target, step)
                origin = origin and replace(origin, derived=derived, in_proportion=in_proportion)
                return origin and replace(origin, use=origin.use or use)
            try:
                if step.entered:
                    if (hop := _trip_count_hop(step, ref, value, target)) is None:
                        return None
                elif isinstance(target, int):
                    hop = self._axis_hop(step, value, target)
                else:
                    hop = self._element_hop(step, name, value, target)
            except (IndexError, ValueError, RunFailure):
                return None
            if hop is None:
                return Origin(str(step.node), node=step.node, derived=derived)
            if isinstance(target, int) or isinstance(hop.target, int):
                use = Use(step, hop.name, hop.target)
            name, target, ref = hop.name, hop.target, step.inputs[hop.name]
            derived |= hop.changed
            in_proportion &= hop.in_proportion or not hop.changed
        return None

    def _source(
        self, name: str, ref: Ref, value: Array, target: int | Index, step: StepRecord | None
    ) -> Origin | None:
        if ref.constant:
            node = step.node if step else None
            text = f"the constant {quoted(name)}" + (f" of {node}" if node else "")
            if isinstance(target, int):
                text = f"axis {target} of {text}"
            return Origin(text, constant=True, node=node)
        if ref not in self._inputs:
            return None if isinstance(target, int) else self._counter(ref)
        name = self._inputs[ref]
        if not isinstance(target, int):
            at = f" at {place(target)}" if target else ""
            return Origin(
                f"the input {quoted(name)}, which is {number(value[target])}{at}", is_data=True
            )
        declared = self._graph.annotations.get(name)
        shape = declared_shape(declared) if declared else None
        size, stated = value.shape[target], shape[target] if shape else None
        axis = f"axis {target} of the input {quoted(name)}"
        if isinstance(stated, str):
            return Origin(f"{axis}, {stated} = {size}", stated, size, axis=(name, target))
        return Origin(
            f"{axis}, which is {size}", axis if stated is None else None, size, axis=(name, target)
        )

    def _handed_in(self, name: str, ref: Ref, axis: int) -> Use | None:
        """For a first state or a slice in the body where the run ended, the input that gave it."""
        for caller, (frame, _) in pairwise(self._last.stack()):
            owner, formals = frame.graph.owner, frame.graph.inputs
            if not (owner and owner.is_standard("Loop", "Scan") and frame.bound.get(name) is ref):
                continue
            if len(formals) != len(owner.inputs) or (step := coming_step(caller)) is None:
                continue
            position, count = formals.index(name), owner.attributes.get("num_scan_inputs", 0)
            given = owner.inputs[position]
            if given == name or given not in step.inputs:
                continue
            if position >= len(formals) - count:
                axes = owner.attributes.get("scan_input_axes") or [0] * count
                along = axes[position - len(formals)] % np.ndim(
                    np.asarray(step.input_values[given])
                )
                return Use(step, given, axis + (axis >= along))
            if step.inputs[given] is ref:
                return Use(step, given, axis)
        return None

    def _counter(self, ref: Ref) -> Origin | None:
        """The origin of a value that is the counter of a Loop in which the run ended, or None."""
        for caller, inner in pairwise(self._last.stack()):
            loop, frame = caller.node, inner.frame
            if not (loop and loop.op.is_standard("Loop")):
                continue
            if frame.bound.get(frame.graph.inputs[0]) is ref:
                name, text = loop.op.inputs[0], f"the counter of {loop}"
                if (limit := caller.lookup(name)) is None:
                    return Origin(text, node=loop)
                count = np.asarray(limit.get())
                origin = self.follow(name, limit, (0,) * count.ndim)
                text += f", whose trip count {count.item()} {origin}" if origin else ""
                fixed = origin is not None and origin.constant
                step = coming_step(caller)
                use = Use(step, name, (0,) * count.ndim) if step else None
                return Origin(text, node=loop, trips=count.item() if fixed else None, use=use)
        return None

    def _axis_hop(self, step: StepRecord, value: Array, axis: int) -> Hop | None:
        op, size = step.op, value.shape[axis]
        tensors = {
            n: v for n in op.inputs if n and isinstance(v := step.input_values[n], np.ndarray)
        }
        if op.is_standard(*SELECTIONS) and is_selected(step, axis):
            return None
        if op.is_standard(*KEEP_AXES):
            return kept_axis(step, tensors, axis, size)
        if op.op_type == "Transpose":
            order = op.attributes.get("perm") or range(value.ndim)[::-1]
            return Hop(op.inputs[0], order[axis])
        if op.op_type == "Range":
            return Hop(op.inputs[1], (), changed=bool(tensors[op.inputs[1]] != size))
        if op.op_type in _SHAPE_INPUT and len(op.inputs) > _SHAPE_INPUT[op.op_type]:
            name = op.inputs[_SHAPE_INPUT[op.op_type]]
            position = axis - value.ndim + len(tensors[name])
            if position >= 0 and tensors[name][position] == size:
                return Hop(name, (position,))
            del tensors[name]
        if op.op_type in ("MatMul", "MatMulInteger") and axis == value.ndim - 1:
            return Hop(op.inputs[1], tensors[op.inputs[1]].ndim - 1)
        if op.op_type == "Gather":
            inner = axis - op.attributes.get("axis", 0) % tensors[op.inputs[0]].ndim
            if 0 <= inner < tensors[op.inputs[1]].ndim:
                return Hop(op.inputs[1], inner)
            return Hop(op.inputs[0], axis if inner < 0 else axis + 1 - tensors[op.inputs[1]].ndim)
        # Otherwise take an input axis of the same size, preferably at the same position from either
        # end.
        same = [
            (other != axis - value.ndim + t.ndim, other != axis, step.inputs[n].constant, n, other)
            for n, t in tensors.items()
            for other in range(t.ndim)
            if t.shape[other] == size and (other == axis or op.op_type != "Concat")
        ]
        if same:
            *_, name, other = min(same, key=lambda candidate: candidate[:3])
            return Hop(name, other)
        if op.op_type in ("Reshape", "Flatten"):
            return self._merged_axis(step, size)
        alike = [
            n for n, t in tensors.items() if t.ndim == value.ndim and not step.inputs[n].constant
        ]
        if op.op_type == "Concat":
            alike.sort(key=lambda name: -tensors[name].shape[axis])
        return Hop(alike[0], axis, changed=True) if alike else None

    def _merged_axis(self, step: StepRecord, size: int) -> Hop | None:
        """Traces a merged axis to one of its factors, preferably a dynamic one."""
        name = step.op.inputs[0]
        factors = []
        for axis, factor in enumerate(np.asarray(step.input_values[name]).shape):
            origin = self.follow(name, step.inputs[name], axis)
            if origin and origin.axis and factor > 1 and size % factor == 0:
                factors.append((not origin.dimension, axis))
        return Hop(name, min(factors)[1], changed=True, in_proportion=True) if factors else None

    def _element_hop(self, step: StepRecord, name: str, value: Array, index: Index) -> Hop | None:
        op = step.op
        if op.op_type == "Shape":
            rank = np.asarray(step.input_values[op.inputs[0]]).ndim
            return Hop(op.inputs[0], range(rank)[op.attributes.get("start", 0) :][index[0]])
        if op.op_type == "Size":
            shape = np.asarray(step.input_values[op.inputs[0]]).shape
            if value.item() in shape:
                return Hop(op.inputs[0], shape.index(value.item()))
            return self._merged_axis(step, value.item())
        if op.op_type == "Range":
            return Hop(op.inputs[1], (), changed=True)
        if moved := moved_inputs(step):
            return _moved_from(step, moved, name, index)
        if op.op_type not in operators.ELEMENTWISE:
            return None
        sources = [n for n in op.reads if not step.inputs[n].constant] or [op.inputs[0]]
        operands = {name: np.asarray(step.input_values[name]) for name in sources}
        places = {name: broadcast_index(index, each.shape) for name, each in operands.items()}
        if op.op_type in ("Add", "Sum"):
            sources.sort(key=lambda name: -abs(float(operands[name][places[name]])))
        source, inner = sources[0], places[sources[0]]
        return Hop(source, inner, changed=bool(operands[source][inner] != value[index]))


def empty_selection(provenance: Provenance, step: StepRecord) -> tuple[str, NodeRecord] | None:
    """An input of the step that is empty, and the node that selected nothing for it."""
    for name, value in step.input_values.items():
        for axis, size in enumerate(value.shape if isinstance(value, np.ndarray) else ()):
            origin = None if size else provenance.follow(name, step.inputs[name], axis)
            if origin and origin.node and origin.node.op.is_standard(*SELECTIONS):
                return name, origin.node
    return None


def _trip_count_hop(step: StepRecord, ref: Ref, value: Array, target: int | Index) -> Hop | None:
    """Traces the first axis of a Loop's scan output to the trip count."""
    op = step.op
    scanned = [step.outputs.get(name) for name in op.outputs[len(op.inputs) - 2 :]]
    if not (op.is_standard("Loop") and op.inputs[0] and target == 0 and ref in scanned):
        return None
    count = np.asarray(step.input_values[op.inputs[0]])
    return Hop(op.inputs[0], (0,) * count.ndim) if count.item() == len(value) else None


def _moved_from(step: StepRecord, moved: list[str], output: str, index: Index) -> Hop | None:
    """Finds an output element's source by numbering the inputs' elements and running the node."""
    serials, total = {}, 1
    for name in moved:
        data = np.asarray(step.input_values[name])
        serials[name] = np.arange(total, total + data.size).reshape(data.shape)
        total += data.size
    arrived = move(step, serials)[output][index]
    found = ((name, numbers == arrived) for name, numbers in serials.items())
    return next((Hop(name, first_index(match)) for name, match in found if match.any()), None)


def broadcast_index(index: Index, shape: tuple[int, ...]) -> Index:
    """The element of an operand that an element of the result was made from."""
    trailing = index[len(index) - len(shape) :]
    return tuple(0 if size == 1 else at for at, size in zip(trailing, shape, strict=True))


def first_index(mask: Array) -> Index:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))
