"""Finds the tensor of a recording that has the numbers of a value of the graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from onnxdbg._analysis.compare import Criterion, Region, Run
from onnxdbg._analysis.counterparts.dump import in_the_models_form
from onnxdbg._analysis.counterparts.eager.recording import Recording, Tensor
from onnxdbg._analysis.numerics.tolerance import Precision, Tolerance, bounds, coarsest
from onnxdbg._model import operators
from onnxdbg._model.values import Array, Ref, Value, element_dtype, frozen, is_float

# So many elements are enough to rule out nearly every tensor.
_GLANCE = 256
# Tensors are compared in full if their glances are within this many times the rounding allowed.
_NEAR = 10
_MOST_COMPARED = 8
_HUGE = 1e30
_ROUGHLY = Criterion(Tolerance(), roughly=True)


@dataclass(frozen=True)
class _Shelf:
    """The tensors of one size, with a glance at each."""

    tensors: list[Tensor]
    glances: Array


class Matcher:
    """Shapes may differ, as long as the elements have the same order."""

    def __init__(self, recording: Recording, run: Run) -> None:
        self._leaves = run.leaves
        made = (t for op in recording.operations if "empty" not in op.name for t in op.outputs)
        self._by_size: dict[int, list[Tensor]] = {}
        for tensor in (*recording.inputs.values(), *made):
            if not tensor.is_weight:
                self._by_size.setdefault(tensor.size, []).append(tensor)
        self._shelves: dict[int, _Shelf] = {}
        ours = (s for s in run.steps if s.op.op_type not in operators.EXACT)
        theirs = (op.outputs[0] for op in recording.operations if op.outputs and not op.moves)
        types = {element_dtype(ref.get()) for step in ours for ref in step.outputs.values()}
        types |= {tensor.array.dtype for tensor in theirs if tensor.varies}
        types |= {tensor.array.dtype for tensor in recording.outputs.values()}
        # The coarsest type in which either side computes.
        self.precision = coarsest(*types)

    def lowered_for(self, ours: Value) -> Precision:
        """The precision, if it is lower than the value's own."""
        own = coarsest(element_dtype(ours))
        return self.precision if coarsest(own, self.precision) != own else None

    def agree(self, ours: Value, theirs: Value) -> bool:
        """A rough verdict, which only guides the pairing."""
        region = Region((), {"": Ref(ours)}, self._leaves, self.lowered_for(ours))
        return not _ROUGHLY.judge(region, "", ours, theirs)

    def find(
        self, ours: Value, unless: Callable[[Tensor], bool] = lambda tensor: False
    ) -> tuple[Tensor, Value] | None:
        """With its elements in our shape and type. One number repeated tells nothing."""
        if not isinstance(ours, np.ndarray) or ours.size not in self._by_size or not ours.size:
            return None
        if ours.dtype.kind == "O" or is_uniform(ours):
            return None
        shelf, gaps = self._gaps(ours)
        dtype = coarsest(ours.dtype, self.precision) if is_float(ours.dtype) else None
        limit = _NEAR * bounds(dtype, Tolerance())[0] if dtype else 0
        near = [n for n in np.flatnonzero(gaps <= limit) if not unless(shelf.tensors[n])]
        ranked = sorted(near, key=lambda n: (gaps[n], shelf.tensors[n].shape != ours.shape))
        for tensor in (shelf.tensors[n] for n in ranked[:_MOST_COMPARED]):
            if self.agree(ours, theirs := in_form_of(ours, tensor, reshaped=True)):
                return tensor, theirs
        return None

    def unlikeness(self, ours: Array) -> dict[Tensor, float]:
        """Of each tensor of its size: 0 for equal ones, and about 1.4 for unrelated ones."""
        if ours.size not in self._by_size or not ours.size:
            return {}
        shelf, gaps = self._gaps(ours)
        return dict(zip(shelf.tensors, gaps.tolist(), strict=True))

    def _gaps(self, ours: Array) -> tuple[_Shelf, Array]:
        if ours.size not in self._shelves:
            tensors = self._by_size[ours.size]
            glances = np.array([_glance(tensor.array) for tensor in tensors])
            self._shelves[ours.size] = _Shelf(tensors, glances)
        shelf, seen = self._shelves[ours.size], _glance(ours)
        size = max(np.square(seen).mean(), np.finfo(float).tiny)
        with np.errstate(over="ignore"):
            return shelf, np.sqrt(np.square(shelf.glances - seen).mean(1) / size)


def _glance(array: Array) -> Array:
    """Some elements, on a scale on which a mask's huge numbers do not drown the others."""
    picked = array.flat[_places(array.size)]
    numbers = np.abs(picked) if picked.dtype.kind == "c" else picked
    return np.arcsinh(np.clip(np.nan_to_num(numbers.astype(np.float64)), -_HUGE, _HUGE))


@lru_cache(256)
def _places(size: int) -> Array:
    return np.arange(size) if size <= _GLANCE else np.random.default_rng(0).choice(size, _GLANCE)


def is_uniform(array: Array) -> bool:
    if array.size <= 1:
        return False
    first = array.flat[0]
    return bool((array.flat[:_GLANCE] == first).all() and (array == first).all())


def in_form_of(ours: Value, tensor: Tensor, *, reshaped: bool = False) -> Value:
    """In our type, and in our shape if only axes of length 1 differ or `reshaped` is set."""
    theirs = tensor.array
    if not isinstance(ours, np.ndarray):
        return theirs
    if theirs.size == ours.size:
        if reshaped or theirs.squeeze().shape == ours.squeeze().shape:
            theirs = theirs.reshape(ours.shape)
        elif theirs.ndim == 1:
            return frozen(theirs)
    if is_float(theirs.dtype) and is_float(ours.dtype):
        with np.errstate(over="ignore"):
            return frozen(np.asarray(theirs, ours.dtype, order="C"))
    return in_the_models_form(theirs, ours)[0]
