"""Shows a 2-D slice of a tensor of any size: as a downsampled tile, or as a few exact cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxdbg._model.values import Array, number
from onnxdbg._ui.workbench.protocol import Cells, CellSide, Plane, Region, Tile, TileSide
from onnxdbg._ui.workbench.requests import Binary
from onnxdbg._ui.workbench.tensors import (
    DIFFERENCE,
    Side,
    alike,
    comparable,
    difference,
    is_numeric,
    joint_shape,
    real,
    zeroed,
)

# The blocks along each side of a square tile, and of one that is saved in a page.
_TILE_SIDE, _SAVED_SIDE = 192, 64
_SAVED_BITS = 12
_CELL_ROWS, _CELL_COLUMNS, _TEXT_ROWS = 5, 4, 12
_LONGEST_TEXT = 500


def tile(
    sides: Sequence[Side], plane: Plane, region: Region, *, saved: bool = False
) -> Binary[Tile]:
    """Downsamples a region.

    Each block keeps its largest magnitude, so no outlier or NaN is lost.
    """
    crops = {label: real(crop) for label, crop in _crops(sides, plane, region).items()}
    if comparable(sides):
        crops[DIFFERENCE] = zeroed(difference(*crops.values()), _masked(sides, plane, region))
    described: list[TileSide] = []
    buffers = []
    for label, crop in crops.items():
        blocks = _reduced(crop, _SAVED_SIDE if saved else _TILE_SIDE)
        if saved and blocks.size < crop.size:
            blocks = _shortened(blocks)
        (rows, columns), (height, width) = crop.shape, blocks.shape
        described.append(
            TileSide(label=label, rows=rows, columns=columns, height=height, width=width)
        )
        buffers.append(blocks.astype("<f8").tobytes())
    return Binary({"region": region, "sides": described}, buffers)


def cells(sides: Sequence[Side], plane: Plane) -> Cells:
    """The elements around the plane's point, with every digit that their type holds."""
    extent = extent_of(joint_shape(sides), plane)
    spans = (_CELL_ROWS if is_numeric(sides[0].array) else _TEXT_ROWS, _CELL_COLUMNS)
    rows, columns = map(min, spans, extent)
    top, left = (
        max(0, min((0 if axis is None else plane["point"][axis]) - span // 2, size - span))
        for axis, span, size in zip(plane["axes"], spans, extent, strict=True)
    )
    region = top, top + rows, left, left + columns
    crops = _crops(sides, plane, region)
    shown: list[CellSide] = []
    for label, crop in crops.items():
        texts = np.full((rows, columns), None)
        for at in np.ndindex(crop.shape):
            texts[at] = _exact(crop[at])
        shown.append({"label": label, "rows": texts.tolist()})
    if comparable(sides):
        gaps = difference(*map(real, crops.values()))
        texts = np.array([[f"{x:.3g}" for x in row] for row in gaps], object)
        if (masked := _masked(sides, plane, region)) is not None:
            texts[masked] = "masked"
        shown.append({"label": DIFFERENCE, "rows": texts.tolist()})
    return {"top": top, "left": left, "partial": (rows, columns) != extent, "sides": shown}


def extent_of(shape: Sequence[int], plane: Plane) -> tuple[int, int]:
    rows, columns = (1 if axis is None else shape[axis] for axis in plane["axes"])
    return rows, columns


def _crops(sides: Sequence[Side], plane: Plane, region: Region) -> dict[str, Array]:
    top, bottom, left, right = region
    return {side.label: _grid(side.array, plane)[top:bottom, left:right] for side in alike(sides)}


def _masked(sides: Sequence[Side], plane: Plane, region: Region) -> Array | None:
    (top, bottom, left, right), masked = region, sides[0].masked
    return None if masked is None else _grid(masked, plane)[top:bottom, left:right]


def _grid(array: Array, plane: Plane) -> Array:
    """The slice as a matrix, without a copy. Empty if the slice lies outside this side's shape."""
    axes = [axis for axis in plane["axes"] if axis is not None]
    cuts: Any = [
        slice(None) if a in axes else slice(i, i + 1) for a, i in enumerate(plane["point"])
    ]
    cut = array[(*cuts, ...)]
    shape = extent_of(array.shape, plane) if cut.size else (0, 0)
    grid: Array = np.moveaxis(cut, axes, range(len(axes))).reshape(shape)
    return grid


def _reduced(grid: Array, side: int) -> Array:
    if not grid.size:
        return grid
    low = high = grid
    for axis, size in enumerate(grid.shape):
        most = min(1024, max(side, side * side // grid.shape[1 - axis]))
        if size > most:
            starts = np.arange(most) * size // most
            low = np.minimum.reduceat(low, starts, axis=axis)
            high = np.maximum.reduceat(high, starts, axis=axis)
    low, high = low.astype(np.float64), high.astype(np.float64)
    return np.where(-low > high, low, high)


def _shortened(blocks: Array) -> Array:
    """Drops the digits that a heatmap does not show, so that the saved page compresses well."""
    fraction, exponent = np.frexp(blocks)
    return np.asarray(np.ldexp(np.trunc(np.ldexp(fraction, _SAVED_BITS)), exponent - _SAVED_BITS))


def _exact(element: Any) -> str:
    return element[:_LONGEST_TEXT] if isinstance(element, str) else number(element)
