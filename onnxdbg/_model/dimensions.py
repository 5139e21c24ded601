"""The open dimensions of a model's inputs, and the same inputs at other sizes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxdbg._errors import one_line, quoted
from onnxdbg._model.graph import Graph
from onnxdbg._model.sizes import LENGTH, evaluate_formula
from onnxdbg._model.values import Array, Ref, declared_shape, frozen, is_float

_BATCH = re.compile(r"batch|^(b|bs|bsz)$")
_NO_BATCH = re.compile(r"^[stlmhw]$|node|point|box|edge|vert|atom|roi|anchor|det|height|width")
_FEATURES = re.compile(r"chan|feat|hidden|embed|head|^[cdfk]$|[a-z]_dim$")
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class Dimension:
    """`places` are the inputs and axes that have it. One without a `symbol` is unnamed."""

    symbol: str | None
    size: int
    places: tuple[tuple[str, int], ...]
    # For an axis that is not open: the size that it is declared with, and does not have.
    declared: int | None = None

    def __str__(self) -> str:
        name, axis = self.places[0]
        return one_line(self.symbol) if self.symbol else f"axis {axis} of {quoted(name)}"

    @property
    def is_named_as_batch(self) -> bool:
        return bool(_BATCH.search((self.symbol or "").lower()))


Sizes = Mapping[Dimension, int]


class OpenInputs:
    """`dimensions` can be chosen freely. One that is named by a formula follows the others.

    `undeclared` are the axes of a fixed size that were given another.
    """

    def __init__(self, graph: Graph, inputs: Mapping[str, Ref]) -> None:
        self._inputs = inputs
        self._arrays = {n: v for n, ref in inputs.items() if isinstance(v := ref.get(), np.ndarray)}
        places: dict[tuple[str | None, int, int | None], list[tuple[str, int]]] = {}
        fixed: dict[tuple[int, int, int], list[tuple[str, int]]] = {}
        for name, value in self._arrays.items():
            declared = graph.annotations.get(name)
            for axis, size in enumerate((declared and declared_shape(declared)) or ()):
                if not isinstance(size, int):
                    symbol = None if size == "?" else size
                    # Unnamed axes of one size and in one place are taken to belong together.
                    key = symbol, value.shape[axis], None if symbol else axis
                    places.setdefault(key, []).append((name, axis))
                elif size != value.shape[axis]:
                    fixed.setdefault((value.shape[axis], size, axis), []).append((name, axis))
        self.undeclared = [Dimension(None, k[0], tuple(found), k[1]) for k, found in fixed.items()]
        self._every = [Dimension(key[0], key[1], tuple(found)) for key, found in places.items()]
        sizes = self.symbols({})
        self._formulas = [
            one
            for one in self._every
            if one.symbol and not one.symbol.isidentifier()
            if evaluate_formula(one.symbol, sizes) == one.size
        ]
        self.dimensions = [one for one in self._every if one not in self._formulas]

    def symbols(self, sizes: Sizes) -> dict[str, int]:
        """The size of each symbol, but for one that the inputs themselves give two sizes."""
        names = [one.symbol for one in self._every]
        named = (one for one in self._every if names.count(one.symbol) == 1)
        return {one.symbol: sizes.get(one, one.size) for one in named if one.symbol}

    @property
    def batch(self) -> Dimension | None:
        """One that is named so, or else the first axis of every input that has an open one."""
        if named := [one for one in self.dimensions if one.is_named_as_batch]:
            return named[0] if len(named) == 1 else None
        names = {name for one in self._every for name, _ in one.places}
        for one in self.dimensions:
            symbol = (one.symbol or "").lower()
            leads = set(one.places) == {(name, 0) for name in names}
            has_rows = any(self._arrays[name].ndim > 1 for name in names)
            if leads and has_rows and not (LENGTH.search(symbol) or _NO_BATCH.search(symbol)):
                return one
        return None

    def counts_features(self, dimension: Dimension) -> bool:
        """Exporters leave channels and the like open, and nobody expects another size to work."""
        name, axis = dimension.places[0]
        of_image = self._arrays[name].ndim == 4 and axis in (1, 3)
        named = _FEATURES.search((dimension.symbol or "").lower())
        return bool(named) or (of_image and dimension.size <= _MOST_CHANNELS)

    def resized(self, sizes: Sizes) -> dict[str, Ref]:
        """The given elements are cut off or repeated, so that ids and masks stay valid."""
        arrays = dict(self._arrays)
        for dimension, size in self._changes(sizes).items():
            for name, axis in dimension.places:
                arrays[name] = _repeated(arrays[name], axis, size)
                if dimension == self.batch:
                    arrays[name] = _with_other_rows(name, arrays[name], axis, dimension.size)
            if dimension != self.batch:
                arrays |= _with_lengths(arrays, dimension, size)
        return self._as_inputs(arrays)

    def fitted(self, sizes: Sizes) -> dict[str, Ref]:
        """As a user would fit real inputs: truncated, or padded with zeros at the end."""
        arrays = dict(self._arrays)
        for dimension, size in self._changes(sizes).items():
            for name, axis in dimension.places:
                arrays[name] = _padded(arrays[name], axis, size)
            if size < dimension.size and dimension != self.batch:
                arrays |= _with_lengths(arrays, dimension, size)
        return self._as_inputs(arrays)

    def row(self, batch: Dimension, row: int) -> dict[str, Ref]:
        rows = {name: self._arrays[name].take([row], axis) for name, axis in batch.places}
        return self._as_inputs(rows)

    def _changes(self, sizes: Sizes) -> dict[Dimension, int]:
        symbols = self.symbols(sizes)
        following = {one: evaluate_formula(one.symbol or "", symbols) for one in self._formulas}
        every = {**following, **sizes}.items()
        return {one: size for one, size in every if size is not None and size != one.size}

    def _as_inputs(self, arrays: Mapping[str, Array]) -> dict[str, Ref]:
        changed = {n: Ref(frozen(v)) for n, v in arrays.items() if v is not self._arrays[n]}
        return {**self._inputs, **changed}


def told(sizes: Sizes) -> str:
    return " and ".join(f"{dimension} = {size}" for dimension, size in sizes.items())


def _repeated(value: Array, axis: int, size: int) -> Array:
    if value.shape[axis]:
        return value.take(np.arange(size), axis, mode="wrap")
    return _padded(value, axis, size)


def _padded(value: Array, axis: int, size: int) -> Array:
    shape = (*value.shape[:axis], size, *value.shape[axis + 1 :])
    result = np.full(shape, "" if value.dtype.hasobject else 0, value.dtype)
    kept = (slice(None),) * axis + (slice(min(size, value.shape[axis])),)
    result[kept] = value[kept]
    return result


def _with_other_rows(name: str, value: Array, axis: int, given: int) -> Array:
    """Copies of one row could not show that rows are mixed."""
    if not given or "mask" in name.lower() or value.ndim < 2:
        return value
    rows = np.moveaxis(value.copy(), axis, 0)
    for row in range(given, len(rows)):
        turn = row // given
        if is_float(value.dtype):
            rows[row] = rows[row] * value.dtype.type(0.75**turn)
        else:
            rows[row] = np.roll(rows[row], turn, -1)
    return np.moveaxis(rows, 0, axis)


def _with_lengths(arrays: Mapping[str, Array], dimension: Dimension, size: int) -> dict[str, Array]:
    """An input that holds the lengths of the rows follows the axis that it measures."""
    own: Sequence[str] = [name for name, _ in dimension.places]
    return {
        name: np.where(value == dimension.size, size, np.minimum(value, size)).astype(value.dtype)
        for name, value in arrays.items()
        if name not in own and value.dtype.kind == "i" and value.itemsize >= 4
        if value.ndim <= 1 and value.size and value.max() == dimension.size
    }


def total_strides(graph: Graph) -> set[int]:
    """For each value, the product of the strides on the way to it."""
    products: dict[str, int] = {}
    for op in graph.ops:
        before = max((products.get(name, 1) for name in op.inputs), default=1)
        strides = [] if op.op_type == "ConvTranspose" else op.attributes.get("strides", [])
        products |= dict.fromkeys(op.outputs, before * max(strides, default=1))
    return {1, *products.values()}
