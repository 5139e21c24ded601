"""Compares one row of a batch, run alone, with the same row inside the batch."""

from collections.abc import Collection, Mapping

import numpy as np

from onnxdbg._analysis.compare import Counterpart, Pair, Region, Reusing, Run
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._engine.execution import Leaves
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Ref, Value, frozen, identical, is_float


class InTheBatch(Counterpart):
    """The side on which `row` ran inside a batch of `rows` rows.

    Each node of the lone row runs on that row's slice of the batch's values.
    """

    name = "the batch"

    def __init__(self, batch: Run, rows: int, row: int) -> None:
        self._batch, self._rows, self._row = batch, rows, row

    def share(self, node: NodeRecord, name: str, alone: Value) -> Array | None:
        """The row's slice of a value of the batch. None if the value has no such slice."""
        whole = self.whole(node, name)
        if not (isinstance(whole, np.ndarray) and isinstance(alone, np.ndarray) and alone.size):
            return None
        if whole.ndim != alone.ndim:
            return None
        axes = [axis for axis, size in enumerate(alone.shape) if whole.shape[axis] != size]
        if len(axes) != 1 or whole.shape[axes[0]] != self._rows * (each := alone.shape[axes[0]]):
            return None
        block = whole.take(np.arange(each) + self._row * each, axes[0])
        if each == 1 or not is_float(alone.dtype):
            return block if each == 1 else None
        # The batch was merged with another axis, as the outer or the inner one.
        strided = whole.take(np.arange(each) * self._rows + self._row, axes[0])
        return min(block, strided, key=lambda share: relative_error(share, alone))

    def whole(self, node: NodeRecord, name: str) -> Value:
        step = self._batch.by_address.get(node.address)
        return step.output_values.get(name) if step else None

    def followed_on(self, run: Run) -> Leaves:
        return Reusing(run, lambda step: run.leaves)

    def paired(self, step: StepRecord) -> Collection[str]:
        """The outputs to compare.

        Indices are left out, as they may count from the batch's start.
        """
        values, outputs = step.output_values, self._batch.graph.outputs
        return [
            name
            for name, value in values.items()
            if self.share(step.node, name, value) is not None
            if name in outputs or not _may_be_an_index(np.asarray(value))
        ]

    def evaluate(self, region: Region) -> Mapping[str, Pair]:
        node, pairs = region.steps[-1].node, {}
        for name, ours in region.outputs.items():
            share = self.share(node, name, ours.get())
            same = share is None or identical(share, ours.get())
            pairs[name] = Pair(ours, ours if same else Ref(frozen(share)), region)
        return pairs

    def end_to_end(self, node: NodeRecord, name: str) -> Ref | None:
        return None


def _may_be_an_index(value: Array) -> bool:
    return value.dtype.kind == "i" and value.itemsize >= 4
