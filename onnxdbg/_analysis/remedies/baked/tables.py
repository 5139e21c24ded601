"""Rebuilds constants that were folded for one size: positions, a grid, a mask or a zero state.

Other tables, such as a slice of learned positions, lack the data that a larger size needs.
"""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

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
        return self._repeats(axis) or self._rises(axis) or axis in self._mask_axes

    def follow(self, axis: int, size: SizeOf) -> None:
        self.sizes |= dict.fromkeys(self._mask_axes if axis in self._mask_axes else [axis], size)

    def __call__(self, editor: Editor) -> None:
        builder, old = Builder(editor, self.op), self.old
        sizes = {axis: size.build(builder) for axis, size in self.sizes.items()}
        varying = [axis for axis in sizes if not self._repeats(axis)]
        if varying and (mask := self._mask) is not None:
            core = self._masked(builder, sizes, mask)
        else:
            core = self._ramps(builder, {axis: sizes[axis] for axis in varying})
        shape = [sizes.get(axis) or builder.constant([size]) for axis, size in enumerate(old.shape)]
        table = builder.node("Expand", core, builder.joined(shape))
        editor.node(self.op).input[self.position] = table

    def _repeats(self, axis: int) -> bool:
        return bool((self.old == self.old.take([0], axis)).all())

    def _rises(self, axis: int) -> bool:
        """Whether the values along an axis are positions, each line with a step of its own.

        A line that starts anywhere else than at 0 or half a step may be counted from the end.
        Integers may start higher, as positions do after a padding id.
        """
        old = np.moveaxis(self.old, axis, -1).astype(np.float64)
        length = old.shape[-1]
        if length < _TELLING or not np.isfinite(old).all():
            return False
        start, step = old[..., :1], old[..., 1:2] - old[..., :1]
        counts = is_integer(self.old.dtype) & (step == 1) & (start == start.flat[0])
        anchored = (step == 0) | (start == 0) | (2 * abs(start) == abs(step)) | counts
        even = np.allclose(old, start + step * np.arange(length), rtol=1e-6, atol=0)
        # A ramp that ends at 1 may have been divided by the length.
        ends_at_one = np.isclose(abs(step).max() * np.array([length - 1, length]), 1).any()
        return bool(even and anchored.all() and not ends_at_one)

    def _ramps(self, builder: Builder, sizes: dict[int, str]) -> str:
        """The table's first elements, plus a step times the position along each of these axes."""
        old = self.old
        cut = tuple(slice(1 if axis in self.sizes else None) for axis in range(old.ndim))
        terms = [builder.constant(old[cut], old.dtype)] if old[cut].any() or not sizes else []
        for axis, size in sizes.items():
            ramp = builder.cast(builder.positions(size, axis, old.ndim), old.dtype)
            if ((step := np.diff(old, axis=axis)[cut]) != 1).any():
                ramp = builder.node("Mul", ramp, builder.constant(step, old.dtype))
            terms.append(ramp)
        return reduce(lambda a, b: builder.node("Add", a, b), terms)

    @property
    def _mask_axes(self) -> tuple[int, ...]:
        return () if self._mask is None else (self.old.ndim - 2, self.old.ndim - 1)

    @property
    def _mask(self) -> Array | None:
        """The values below, on and above the diagonal of the last two axes, if there are no more.

        That describes a causal mask, and an identity matrix.
        """
        old = self.old
        if old.ndim < 2 or not old.shape[-1] == old.shape[-2] >= _TELLING:
            return None
        values, positions = (
            old[..., [-1, 0, 0], [0, 0, -1]].reshape(-1, 3)[0],
            np.arange(len(old.T)),
        )
        is_mask = (old == values[np.sign(positions - positions[:, None]) + 1]).all()
        return values if is_mask and (values != values[0]).any() else None

    def _masked(self, builder: Builder, sizes: dict[int, str], values: Array) -> str:
        rows, columns = (builder.positions(sizes[n], n, self.old.ndim) for n in self._mask_axes)
        side = builder.node("Sign", builder.node("Sub", columns, rows))
        # Gather, since onnxruntime's Where lacks some types. Below the diagonal the index is -1.
        return builder.node("Gather", builder.constant(np.roll(values, -1), values.dtype), side)
