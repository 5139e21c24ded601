"""The same model run another way: a turn's share of one pass over the whole text."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Counterpart, Pair, Region, Reusing, Run
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._engine.execution import Leaves
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Ref, Value, frozen, identical, is_float


class Window(NamedTuple):
    """A turn reads the tokens from `start` to `end`, of the `length` that the pass reads."""

    start: int
    end: int
    length: int


def takes_one_scale(step: StepRecord) -> bool:
    """From all the tokens that it is given, so it rounds otherwise in a longer pass."""
    return "DynamicQuantize" in step.op.op_type


class InOnePass(Counterpart):
    """Only values that depend on the tokens are paired. Sizes and offsets differ by right.

    `sources` are the inputs that hold the tokens: the ids and the cache.
    """

    name = "one pass"

    def __init__(self, whole: Run, turn: Run, window: Window, sources: Collection[str]) -> None:
        self._whole, self._window = whole, window
        # A merged decoder has the same nodes in two branches.
        self._by_name = {
            (step.op.op_type, name): step
            for step in whole.steps
            if step.node.frame
            for name in step.outputs
        }
        carried = {turn.inputs[name] for name in sources}
        self._carriers: set[str] = set()
        for step in turn.steps:
            if carried.intersection(step.inputs.values()) and not step.op.is_standard(
                "Shape", "Size"
            ):
                carried.update(step.outputs.values())
                self._carriers.add(step.node.address)

    def carries_tokens(self, step: StepRecord) -> bool:
        return step.node.address in self._carriers

    def share(self, step: StepRecord, name: str) -> Array | None:
        """None for a value in which the turn has no place of its own."""
        ours, whole = step.output_values[name], self._in_pass(step, name)
        if not (isinstance(ours, np.ndarray) and isinstance(whole, np.ndarray) and ours.size):
            return None
        if (ours.ndim, ours.dtype) != (whole.ndim, whole.dtype):
            return None
        if ours.shape == whole.shape:
            ends_alike = self._window.end == self._window.length and "[" not in step.node.frame
            counts = takes_one_scale(step) or (ends_alike and is_float(ours.dtype))
            return whole if counts and self.carries_tokens(step) else None
        shares = [whole]
        for axis, sizes in enumerate(zip(ours.shape, whole.shape, strict=True)):
            if sizes[0] != sizes[1]:
                shares = [one.take(at, axis) for one in shares for at in self._places(*sizes)]
        return min(shares, key=lambda share: relative_error(share, ours), default=None)

    def _places(self, ours: int, whole: int) -> Iterator[Array]:
        """Where a turn's axis may lie in the pass's."""
        start, end, length = self._window
        new = np.arange(start, end)
        if ours * length == whole * len(new):
            # The new tokens, perhaps merged with another axis, as the inner or the outer one.
            others = np.arange(whole // length)
            yield np.add.outer(others * length, new).ravel()
            if len(others) > 1:
                yield np.add.outer(new * len(others), others).ravel()
        elif whole - ours == length - end:
            yield np.arange(ours)  # all tokens so far, as keys are

    def _in_pass(self, step: StepRecord, name: str) -> Value:
        other = self._whole.by_address.get(step.node.address)
        if other is None and step.node.frame and "[" not in step.node.frame:
            other = self._by_name.get((step.op.op_type, name))
        return other.output_values.get(name) if other else None

    def followed_on(self, run: Run) -> Leaves:
        return Reusing(run, lambda step: run.leaves)

    def paired(self, step: StepRecord) -> Collection[str]:
        if not self.carries_tokens(step):
            return ()
        shares = {name: self.share(step, name) for name in step.outputs}
        return [
            name
            for name, share in shares.items()
            if share is not None and (is_float(share.dtype) or share.dtype.name[-4:] == "int8")
        ]

    def evaluate(self, region: Region) -> Mapping[str, Pair]:
        pairs = {}
        for name, ours in region.outputs.items():
            share = self.share(region.steps[-1], name)
            same = share is None or identical(share, ours.get())
            pairs[name] = Pair(ours, ours if same else Ref(frozen(share)), region)
        return pairs

    def draws(self, run: Run, step: StepRecord) -> bool:
        return takes_one_scale(step) or super().draws(run, step)

    def end_to_end(self, node: NodeRecord, name: str) -> Ref | None:
        return None
