"""Mends indices into a batch that was 1 at export.

`mask[torch.arange(batch)[:, None], positions]` is then folded into indices of the first row. They
broadcast, so nothing fails: every row silently gets the first row's mask.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.remedies.baked.earlier_shapes import shape_of
from onnxdbg._analysis.remedies.baked.patches import Builder, SizeOf
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.dimensions import Dimension, Sizes
from onnxdbg._model.editing import Editor
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array


@dataclass
class RowIndex:
    """A patch that gives the indices `old` one row for each of the batch, `sizes[0]`."""

    op: Op
    position: int
    old: Array
    sizes: dict[int, SizeOf] = field(default_factory=dict)

    def __call__(self, editor: Editor) -> None:
        builder, node, old = Builder(editor, self.op), editor.node(self.op), self.old
        batch = self.sizes[0].build(builder)
        rows = builder.positions(batch, 0, old.ndim)
        if self.op.op_type != "Mul":  # the data may be flattened
            each = builder.node("Div", builder.size(self.op.inputs[0], 0), batch)
            rows = builder.node("Mul", rows, each)
        if self.op.op_type == "GatherND":
            rows = builder.node("Mul", rows, builder.constant(np.arange(old.shape[-1]) == 0))
        # Another patch may have rebuilt the indices for other lengths.
        indices = node.input[self.position]
        node.input[self.position] = builder.node("Add", indices, builder.cast(rows, old.dtype))


def batch_of_one(exported: Sizes) -> Dimension | None:
    """Of the dimensions that were 1 at export, the one that is likeliest to be a batch."""
    ones = (one for one, size in exported.items() if size == 1 < one.size)
    return min(ones, key=lambda one: one.places[0][1], default=None)


def row_index(export: Run, then: StepRecord, now: StepRecord, batch: SizeOf) -> RowIndex | None:
    """The patch for a node whose data has more rows now, while its indices still have one."""
    op = then.op
    along_rows = not (op.attributes.get("axis") or op.attributes.get("batch_dims"))
    if not (op.is_standard("Gather", "GatherND") and along_rows):
        return None
    before, after = (shape_of(step.inputs[step.op.inputs[0]]) for step in (then, now))
    indices = np.asarray(now.input_values[now.op.inputs[1]])
    least = 3 if op.op_type == "GatherND" else 2
    if before[:1] == after[:1] or indices.ndim < least or len(indices) != 1:
        return None
    if then.inputs[op.inputs[1]].constant:
        return RowIndex(op, 1, indices, {0: batch})
    for product, position, old in _zero_factors(export, then):
        return RowIndex(product, position, old, {0: batch})
    return None


def _zero_factors(export: Run, gather: StepRecord) -> Iterator[tuple[Op, int, Array]]:
    """The folded row numbers in indices that are computed as `rows * length + positions`."""
    total = export.producers.get(gather.inputs[gather.op.inputs[1]])
    terms = total.inputs.values() if total and total.op.is_standard("Add") else ()
    for product in filter(None, map(export.producers.get, terms)):
        for position, name in enumerate(product.op.inputs if product.op.is_standard("Mul") else ()):
            value = np.asarray(product.input_values[name])
            if product.inputs[name].constant and value.ndim > 1 and not value.any():
                yield product.op, position, value
