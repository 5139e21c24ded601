"""Makes up inputs that a model can run on: ids within their tables, masks that mask nothing."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import psutil

from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model.decoder import Decoder, cached_decoder
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.limits import Limits
from onnxdbg._model.sizes import choose_shapes, constant_shape
from onnxdbg._model.values import (
    Array,
    Value,
    declared_shape,
    is_float,
    numpy_dtype,
    tensor_type_in,
)

# An id is still an id after these.
_KEEPS_IDS = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
# onnxruntime's own operators that look ids up: the places of the ids, and of the table.
_TABLES = {"GatherBlockQuantized": (1, 0), "EmbedLayerNormalization": (0, 2)}


def generate_inputs(
    graph: Graph, names: Sequence[str], dims: Mapping[str, int], seed: int, limits: Limits
) -> dict[str, Value]:
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise OnnxDbgError(f"seed is a whole number from 0, not {seed!r}.")
    types = {name: graph.annotations.get(name, onnx.TypeProto()) for name in names}
    shapes = {name: declared_shape(tensor_type_in(declared)) for name, declared in types.items()}
    resolved = choose_shapes(graph, shapes, dims)
    decoder = cached_decoder(graph)
    if decoder is not None and not all(one.past in types for one in decoder.caches):
        decoder = None  # only a prompt is wanted
    if decoder is not None:
        resolved |= _empty_caches(decoder, resolved, dims)
    maker = _Maker(graph, np.random.default_rng(seed), resolved, limits)
    values = {name: maker.value(name, declared) for name, declared in types.items()}
    return values if decoder is None else values | _derived_inputs(decoder, values, dims)


def _empty_caches(
    decoder: Decoder, shapes: Mapping[str, tuple[int, ...]], dims: Mapping[str, int]
) -> dict[str, tuple[int, ...]]:
    """The shapes of a decoder's caches, which hold no token unless `dims` gives their length."""
    return {
        one.past: tuple(0 if n == one.axis else size for n, size in enumerate(shapes[one.past]))
        for one in decoder.caches
        if one.grows and decoder.shape(one.past)[one.axis or 0] not in dims
    }


def _derived_inputs(
    decoder: Decoder, values: Mapping[str, Value], dims: Mapping[str, int]
) -> dict[str, Array]:
    """A decoder's mask, positions and lengths, which must fit its ids and its cache."""
    if len(shape := np.shape(np.asarray(values[decoder.ids]))) != 2:
        return {}
    mask = np.ones((shape[0], decoder.cached_tokens(values) + shape[1]), int)
    # A length that the user set for the mask alone is kept.
    own = dims.keys() - set(decoder.shape(decoder.ids))
    return {
        name: decoder.derived_input(name, mask, shape[1])
        for name in decoder.roles
        if own.isdisjoint(decoder.shape(name))
    }


class _Maker:
    def __init__(
        self,
        graph: Graph,
        random: np.random.Generator,
        shapes: Mapping[str, tuple[int, ...]],
        limits: Limits,
    ) -> None:
        self._limits = limits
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
        shape = self._shapes[name]
        # Numbers are drawn in 8 bytes each, and then converted.
        if math.prod(max(int(size), 1) for size in shape) * 8 > psutil.virtual_memory().total:
            raise OnnxDbgError(
                f"Cannot generate the input {quoted(name)}: the shape {list(shape)} does not fit "
                "in memory."
            )
        limits = self._limits
        if (size := math.prod(shape) * dtype.itemsize) > limits.value_size:
            raise OnnxDbgError(
                f"Cannot generate the input {quoted(name)}: it {limits.too_large(size)}."
            )
        return np.asarray(self._elements(name, dtype, shape)).astype(dtype)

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
            data = next((other for other in self._shapes.values() if len(other) > 1), (1, 1))
            time_first = shape == data[1:2] != data[:1]
            return np.full(shape, data[0 if time_first else 1])
        if dtype == np.uint8:
            return self._random.integers(0, 256, shape)
        # What else an integer counts or divides is unknown, and 1 suits nearly every use.
        return np.ones(shape)

    def _table_rows(self, name: str) -> int | None:
        """The size of the smallest constant table that the value indexes."""
        sizes = []
        for op, current in self._readers(name):
            if op.is_standard("Gather") and op.inputs[1:] == (current,):
                shape = constant_shape(self._graph, op.inputs[0])
                axis = op.attributes.get("axis", 0)
                if -len(shape) <= axis < len(shape) and shape[axis]:
                    sizes.append(shape[axis])
            elif (
                (table := _TABLES.get(op.op_type))
                and op.inputs[2:]
                and op.inputs[table[0]] == current
            ):
                sizes += constant_shape(self._graph, op.inputs[table[1]])[:1]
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
