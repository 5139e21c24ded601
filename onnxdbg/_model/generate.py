"""Makes up inputs that a model can run on: ids within their tables, masks that mask nothing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.values import (
    Array,
    Value,
    declared_shape,
    is_float,
    numpy_dtype,
    tensor_type_in,
)

_DEFAULT_LENGTH = 8
_DEFAULT_IMAGE_SIDE = 224
# An id is still an id after these.
_KEEPS_IDS = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")


def generate_inputs(
    graph: Graph, names: Sequence[str], dims: Mapping[str, int], seed: int
) -> dict[str, Value]:
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise OnnxDbgError(f"seed is a whole number from 0, not {seed!r}.")
    types = {name: graph.annotations.get(name, onnx.TypeProto()) for name in names}
    shapes = {name: declared_shape(tensor_type_in(declared)) for name, declared in types.items()}
    _check_dims(dims, [size for shape in shapes.values() for size in shape or ()])
    sizes = dict(dims)
    resolved = {name: _resolve(shape, sizes) for name, shape in shapes.items()}
    maker = _Maker(graph, np.random.default_rng(seed), resolved)
    return {name: maker.value(name, declared) for name, declared in types.items()}


def _check_dims(dims: Mapping[str, int], declared: Sequence[int | str | None]) -> None:
    if not isinstance(dims, Mapping):
        raise OnnxDbgError(f'dims takes a mapping, such as {{"batch": 2}}, not {dims!r}.')
    symbols = [size for size in declared if isinstance(size, str)]
    for name, size in dims.items():
        if name not in symbols:
            hint = suggestion(name, symbols) or " It has no named dimension."
            raise OnnxDbgError(f"No input has the dimension {quoted(name)}.{hint}")
        if not (isinstance(size, int | np.integer) and size >= 0):
            raise OnnxDbgError(f"The dimension {quoted(name)} needs a whole number, not {size!r}.")


def _resolve(shape: Sequence[int | str | None] | None, sizes: dict[str, int]) -> tuple[int, ...]:
    if shape is None:
        return (_DEFAULT_LENGTH,)
    resolved = []
    for axis, size in enumerate(shape):
        if not isinstance(size, int):
            default = _default_size((size or "").lower(), axis, len(shape))
            size = sizes.setdefault(size, default) if size else default
        resolved.append(size)
    return tuple(resolved)


def _default_size(symbol: str, axis: int, rank: int) -> int:
    if symbol.startswith("past") and "+" not in symbol:
        return 0  # with an empty cache, a decoder's mask is as long as its ids
    if "batch" in symbol or (axis == 0 and rank > 1 and "seq" not in symbol):
        return 1
    if rank == 4 and not re.search("seq|len|head", symbol):
        return 3 if axis == 1 else _DEFAULT_IMAGE_SIDE
    return _DEFAULT_LENGTH


class _Maker:
    def __init__(
        self, graph: Graph, random: np.random.Generator, shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self._graph = graph
        self._random = random
        self._shapes = shapes

    def value(self, name: str, declared: onnx.TypeProto) -> Value:
        if declared.HasField("optional_type"):
            return self.value(name, declared.optional_type.elem_type)
        if declared.HasField("sequence_type"):
            return [self.value(name, declared.sequence_type.elem_type) for _ in range(2)]
        if not declared.tensor_type.elem_type:
            raise OnnxDbgError(
                f"Cannot generate the input {quoted(name)}, which is not declared as a tensor. "
                "Give the inputs."
            )
        dtype = numpy_dtype(declared.tensor_type.elem_type)
        return np.asarray(self._elements(name, dtype, self._shapes[name])).astype(dtype)

    def _elements(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        hint = name.lower()
        if dtype.kind == "O":
            return self._random.choice(["red", "green", "blue"], shape)
        if self._hides_where_true(name):
            return np.zeros(shape)
        if "mask" in hint:
            return np.ones(shape)
        if dtype.kind == "b":
            return np.full(shape, "cache" not in hint)
        if is_float(dtype) or dtype.kind == "c":
            # Positive, so that scales, logarithms and roots are valid.
            return self._random.uniform(0.1, 1, shape)
        if re.search("token_type|segment", hint):
            return np.zeros(shape)
        if "position" in hint and shape:
            return np.broadcast_to(np.arange(shape[-1]), shape)
        if (rows := self._table_rows(name)) is not None:
            return self._random.integers(0, rows, shape)
        if re.search("length|lens?$", hint) and len(shape) <= 1:
            lengths = [other[1] for other in self._shapes.values() if len(other) > 1]
            return np.full(shape, lengths[0] if lengths else 1)
        if dtype == np.uint8:
            return self._random.integers(0, 256, shape)
        # What else an integer counts or divides is unknown, and 1 suits nearly every use.
        return np.ones(shape)

    def _table_rows(self, name: str) -> int | None:
        """The size of the smallest constant table that the value indexes."""
        sizes = []
        for op, current in self._readers(name):
            if op.is_standard("Gather") and op.inputs[1:] == (current,):
                shape, axis = self._constant_shape(op.inputs[0]), op.attributes.get("axis", 0)
                if -len(shape) <= axis < len(shape) and shape[axis]:
                    sizes.append(shape[axis])
        return min(sizes, default=None)

    def _hides_where_true(self, name: str) -> bool:
        """As PyTorch's padding masks do: where it is set, a huge negative number is filled in."""
        for op, current in self._readers(name):
            if op.is_standard("Where") and op.inputs[0] == current and len(op.inputs) == 3:
                ref = self._graph.initializers.get(op.inputs[1])
                producer = self._graph.producers.get(op.inputs[1])
                fill = ref.get() if ref else producer.attributes.get("value") if producer else None
                if isinstance(fill, np.ndarray) and is_float(fill.dtype) and np.all(fill <= -1e4):
                    return True
        return False

    def _readers(self, name: str) -> Iterator[tuple[Op, str]]:
        """The nodes that use the value, also after it is reshaped, with its name there."""
        pending, seen = [name], {name}
        while pending:
            current = pending.pop()
            for op in self._graph.consumers.get(current, ()):
                yield op, current
                if op.is_standard(*_KEEPS_IDS) and op.inputs[0] == current:
                    pending += set(op.outputs) - seen
                    seen.update(op.outputs)

    def _constant_shape(self, name: str) -> Sequence[int]:
        producer = self._graph.producers.get(name)
        if producer is None:
            return next((t.dims for t in self._graph.proto.initializer if t.name == name), ())
        if producer.is_standard("Constant"):
            return np.asarray(producer.attributes.get("value", 0)).shape
        if producer.is_standard("Cast", "DequantizeLinear"):
            source = self._graph.producers.get(producer.inputs[0])
            if source is None or source.index < producer.index:
                return self._constant_shape(producer.inputs[0])
        return ()
