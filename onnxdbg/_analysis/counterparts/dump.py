"""Values that were computed elsewhere: a dump, a trace, or the values that the user expects."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from onnxdbg._analysis.compare import Counterpart, Pair, Region, Reusing, Run, Verdict
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.numerics.tolerance import MASK_BELOW, Precision, coarsest
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Leaves
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Ref, Value, frozen, holds, identical, is_float

# No activation is this low. A mask often is, and float16 cannot hold it.
_SURELY_A_MASK = -1e9


class DumpedValues(Counterpart):
    """A dump as the other side.

    Each node runs on the dump's inputs, so only the culprit differs.
    """

    may_lower_precision = may_fuse = True

    def __init__(self, subject: Subject) -> None:
        dump, store = subject.dump, subject.resources.store
        assert dump is not None
        self.name = dump.name
        self.unpaired = Verdict("unchecked", f"nothing in {dump.name} depends on it")
        self._dump, self._store = dump, store
        self._fitted: dict[tuple[str, str], Ref] = {}
        # The values that the dump holds in a coarser type than the model's.
        self._coarse: dict[Ref, Precision] = {}
        self._turned = 0

    def followed_on(self, run: Run) -> Leaves:
        return Reusing(run, lambda step: run.leaves)

    def paired(self, step: StepRecord) -> Collection[str]:
        return [name for name in step.outputs if self._dump.value(step.node, name)]

    def evaluate(self, region: Region) -> Mapping[str, Pair]:
        last, pairs = region.steps[-1], {}
        read = (ref for step in region.steps for ref in step.inputs.values())
        of_inputs = coarsest(*map(self._coarse.get, read)) if self._coarse else None
        for name, ours in region.outputs.items():
            dumped = self._dump.value(last.node, name) or ours
            turned = self._channels_first(region, dumped.get(), ours.get())
            value, stored_in = in_the_models_form(turned, ours.get())
            # A coarse value gets its own `Ref` even if it is equal, to mark the regions that read
            # it.
            same = identical(value, ours.get()) and not stored_in
            theirs = ours if same else self._store.keep(value, ours.constant)
            self._fitted[last.node.address, name] = theirs
            if stored_in:
                self._coarse[theirs] = stored_in
            precision = coarsest(stored_in, of_inputs)
            pairs[name] = Pair(ours, theirs, replace(region, precision=precision))
        return pairs

    def _channels_first(self, region: Region, dumped: Value, ours: Value) -> Value:
        """Transposes a value that was dumped channels-last, as many accelerators keep them."""
        if not (isinstance(dumped, np.ndarray) and isinstance(ours, np.ndarray) and ours.ndim > 2):
            return dumped
        # After a Transpose, another order of the axes may be the very fault.
        transposes = any(step.op.is_standard("Transpose") for step in region.steps)
        if transposes or dumped.shape != np.moveaxis(ours, 1, -1).shape:
            return dumped
        turned = np.moveaxis(dumped, -1, 1)
        # If the shape does not tell, earlier values must have shown that this is such a dump.
        if dumped.shape == ours.shape and not (
            self._turned and relative_error(turned, ours) < relative_error(dumped, ours)
        ):
            return dumped
        self._turned += 1
        return np.ascontiguousarray(turned)

    def cut_off_by(self, node: NodeRecord) -> Verdict:
        return Verdict("unchecked", f"{node} cannot run on the dumped values")

    def notes(self) -> list[str]:
        count = counted(self._turned, "dumped value")
        return [f"Transposed from channels-last: {count}."] if self._turned else []

    def hands_on(self, step: StepRecord, verdict: Verdict) -> bool:
        """False for a wrong value that overflowed when saved, since its true content is unknown."""
        wrong = (verdict.theirs[name] for name in verdict.differences)
        return not holds(np.isinf, [ref for ref in wrong if ref in self._coarse])

    def end_to_end(self, node: NodeRecord, name: str) -> Ref | None:
        return self._fitted.get((node.address, name))


def in_the_models_form(dumped: Value, ours: Value) -> tuple[Value, Precision]:
    """Converts a dumped value to the type and shape of ours.

    Dumps often hold int32 for int64, a flat buffer, or a coarser float. That coarser type is
    returned too.
    """
    if isinstance(ours, list) and isinstance(dumped, list) and len(dumped) == len(ours):
        elements = [in_the_models_form(*pair) for pair in zip(dumped, ours, strict=True)]
        return [value for value, _ in elements] or ours, coarsest(*(one for _, one in elements))
    if isinstance(ours, np.ndarray) and isinstance(dumped, list):
        with suppress(ValueError):  # a ragged list stays one, and so differs
            dumped = np.array(dumped)
    if not (isinstance(dumped, np.ndarray) and isinstance(ours, np.ndarray)):
        return dumped, None
    fits = dumped.ndim == 1 or dumped.squeeze().shape == ours.squeeze().shape
    dumped = dumped.reshape(ours.shape) if fits and dumped.size == ours.size else dumped
    if dumped.dtype == ours.dtype or ours.dtype.kind == "O":
        return frozen(_with_our_masks(dumped, ours)), None
    try:
        with np.errstate(all="ignore"):
            converted: Array = dumped.astype(ours.dtype)
            if not is_float(ours.dtype):
                return frozen(converted if np.all(converted == dumped) else dumped), None
            if not (is_float(dumped.dtype) and dumped.itemsize < ours.itemsize):
                return frozen(converted), None
            if dumped.shape == ours.shape:
                # Where saving has only rounded an element, or overflowed, ours is the better copy.
                converted = np.where(ours.astype(dumped.dtype) == dumped, ours, converted)
    except (TypeError, ValueError):
        return frozen(dumped), None
    return frozen(_with_our_masks(converted, ours)), dumped.dtype


def _with_our_masks(dumped: Array, ours: Array) -> Array:
    """A converter to float16 clamps a mask to a number that fits, which masks just as well."""
    if ours.dtype != np.float32 or dumped.shape != ours.shape:
        return dumped
    if not ours.min(initial=0) <= _SURELY_A_MASK:
        return dumped
    fits = (float(np.finfo(np.float16).min) <= dumped) & (dumped <= MASK_BELOW)
    return np.where(fits & (ours <= _SURELY_A_MASK), ours, dumped)
