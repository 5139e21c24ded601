"""Rebuilds constants that were folded for one size: positions, a causal mask or a zero state.

Other tables, such as a slice of learned positions, lack the data that a larger size needs.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx

from onnxdbg._analysis.remedies.baked.patches import Builder, SizeOf
from onnxdbg._model.editing import Editor
from onnxdbg._model.graph import Op
from onnxdbg._model.values import Array, is_integer

# With fewer elements, a weight may look like one of these by chance.
_TELLING = 3


@dataclass
class Table:
    """A patch that rebuilds the constant `old`, the input at `position`, with new axis `sizes`."""

    op: Op
    position: int
    old: Array
    sizes: dict[int, SizeOf] = field(default_factory=dict)

    def can_follow(self, axis: int) -> bool:
        if self.old.dtype.kind not in "biuf" or not self.old.size:
            return False
        return self._repeats(axis) or bool(self._step(axis)) or axis in self._triangle_axes

    def follow(self, axis: int, size: SizeOf) -> None:
        self.sizes |= dict.fromkeys(
            self._triangle_axes if axis in self._triangle_axes else [axis], size
        )

    def __call__(self, editor: Editor) -> None:
        builder, old = Builder(editor, self.op), self.old
        sizes = {axis: size.build(builder) for axis, size in self.sizes.items()}
        varying = [axis for axis in sizes if not self._repeats(axis)]
        if not varying:
            cut = tuple(slice(1 if axis in sizes else None) for axis in range(old.ndim))
            core = builder.constant(old[cut], old.dtype)
        elif step := self._step(varying[0]):
            core = self._positions(builder, varying[0], sizes[varying[0]], int(old.flat[0]))
            core = builder.cast(core, old.dtype)
            core = (
                core if step == 1 else builder.node("Mul", core, builder.constant(step, old.dtype))
            )
        else:
            core = self._triangle(builder, sizes)
        shape = [sizes.get(axis) or builder.constant([size]) for axis, size in enumerate(old.shape)]
        table = builder.node("Expand", core, builder.joined(shape))
        editor.node(self.op).input[self.position] = table

    def _repeats(self, axis: int) -> bool:
        return bool((self.old == self.old.take([0], axis)).all())

    def _step(self, axis: int) -> float:
        """The step between the values along an axis, if they rise evenly from 0. Otherwise 0.

        Integers may start elsewhere, as positions do after a padding id.
        """
        old = np.moveaxis(self.old, axis, -1).astype(np.float64)
        if old.shape[-1] < _TELLING:
            return 0
        step = float(old.flat[1] - old.flat[0])
        start = old.flat[0] if is_integer(self.old.dtype) and step == 1 else 0
        even = np.allclose(old, start + step * np.arange(old.shape[-1]), rtol=1e-6, atol=0)
        # A ramp that ends at 1 may have been divided by the length.
        ends_at_one = np.isclose(abs(step) * np.array([old.shape[-1] - 1, old.shape[-1]]), 1).any()
        return step if even and not ends_at_one else 0

    @property
    def _triangle_axes(self) -> tuple[int, ...]:
        return () if self._diagonal is None else (self.old.ndim - 2, self.old.ndim - 1)

    @property
    def _diagonal(self) -> int | None:
        """The diagonal of a triangular mask in the last two axes, or None if it is no such mask."""
        old = self.old
        if old.ndim < 2 or not old.shape[-1] == old.shape[-2] >= _TELLING:
            return None
        below, above = old[..., -1, 0].flat[0], old[..., 0, -1].flat[0]
        triangles = (
            (k, np.where(np.tri(len(old.T), k=k, dtype=bool), below, above)) for k in (0, -1)
        )
        return next((k for k, one in triangles if below != above and (old == one).all()), None)

    def _positions(self, builder: Builder, axis: int, size: str, start: int = 0) -> str:
        first, end = builder.constant(start), builder.pick(size, 0)
        end = builder.node("Add", end, first) if start else end
        shape = [-1 if other == axis else 1 for other in range(self.old.ndim)]
        counted = builder.node("Range", first, end, builder.constant(1))
        return builder.node("Reshape", counted, builder.constant(shape))

    def _triangle(self, builder: Builder, sizes: dict[int, str]) -> str:
        old, (row, column) = self.old, self._triangle_axes
        rows = self._positions(builder, row, sizes[row], self._diagonal or 0)
        is_above = builder.node("Greater", self._positions(builder, column, sizes[column]), rows)
        # Gather, since onnxruntime's Where lacks some types.
        values = builder.constant([old[..., -1, 0].flat[0], old[..., 0, -1].flat[0]], old.dtype)
        return builder.node(
            "Gather", values, builder.node("Cast", is_above, to=onnx.TensorProto.INT64)
        )
