"""Views of a value that are small whatever its size: statistics, a reduced plane, a few cells."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from onnxdbg._model.values import Array, Value, as_native, describe, describe_with_content, number

_BINS = 48
_TILE_SIDE, _TILE_BLOCKS = 192, 192 * 192
_CELL_ROWS, _CELL_COLUMNS, _TEXT_ROWS = 5, 4, 12
_PAGE = 50
_LONGEST_TEXT = 500
# Beyond this a value's line leaves out its range, which would take a noticeable time to find.
_QUICK_SIZE = 4_000_000


class Plane(TypedDict):
    """The axes of the rows and the columns, and a point that lies in the plane."""

    axes: Sequence[int | None]
    point: Sequence[int]


@dataclass(frozen=True)
class Side:
    """A tensor as one runtime has it."""

    label: str
    array: Array


def is_numeric(array: Array) -> bool:
    return array.dtype.kind not in "OUS"


def real(array: Array) -> Array:
    """Numbers that can be ordered and coloured: of complex ones, their magnitudes."""
    if array.dtype.kind == "c":
        return np.asarray(np.abs(array))
    return array.view(np.uint8) if array.dtype == bool else as_native(array)


def one_line(value: Value) -> str:
    """What goes beside a value's type: its elements if they are few, else their range."""
    _, _, content = describe_with_content(value).partition(" = ")
    if content or not isinstance(value, np.ndarray):
        return content and f"= {content}"
    if not (is_numeric(value) and 0 < value.size <= _QUICK_SIZE):
        return ""
    finite, trouble = _finite(real(value))
    parts = []
    if finite.size:
        low, high = finite.min(), finite.max()
        parts.append(
            f"all {low:.4g}" if low == high and not trouble else f"{low:.4g} to {high:.4g}"
        )
    return ", ".join(parts + [f"{count:,} {kind}" for kind, count in trouble.items()])


def collection_summary(value: Value, start: int) -> dict[str, Any]:
    entries = (
        value.items() if isinstance(value, dict) else enumerate(() if value is None else value)
    )
    rows = [
        (str(key), str(item) if isinstance(value, dict) else f"{describe(item)} {one_line(item)}")
        for key, item in itertools.islice(entries, start, start + _PAGE)
    ]
    return {
        "kind": "collection",
        "type": describe(value),
        "length": 0 if value is None else len(value),
        "page": _PAGE,
        "enterable": isinstance(value, list),
        "rows": rows,
    }


def tensor_summary(sides: Sequence[Side]) -> dict[str, Any]:
    first = sides[0].array
    numbers = [real(side.array) for side in sides if is_numeric(side.array)]
    finite = [_finite(array)[0] for array in numbers]
    low = min((float(array.min()) for array in finite if array.size), default=0.0)
    high = max((float(array.max()) for array in finite if array.size), default=0.0)
    described = [
        {
            "label": side.label,
            "type": describe(side.array),
            "statistics": _statistics(side.array),
            "histogram": _histogram(side.array, low, high),
        }
        for side in sides
    ]
    gap = _difference(*numbers) if _comparable(sides) else None
    if gap is not None:
        statistics = _statistics(gap)
        described.append({"label": "difference", "statistics": statistics, "histogram": []})
    worst = _worst(numbers[0], gap) if is_numeric(first) and first.size else None
    troubled = worst is not None and worst["why"] != "The largest magnitude"
    types = [f"{describe(side.array)} in {side.label}" for side in sides]
    differ = len({describe(side.array) for side in sides}) > 1
    return {
        "kind": "tensor",
        "shape": first.shape,
        "brief": one_line(first),
        "numeric": is_numeric(first),
        "axes": _first_axes(first),
        "start": worst["index"] if worst and troubled else [0] * first.ndim,
        "sides": described,
        "range": (low, high),
        "worst": worst,
        "remark": f"It is {' and '.join(types)}." if differ else None,
    }


def tile(
    sides: Sequence[Side], plane: Plane, region: Sequence[int]
) -> tuple[dict[str, Any], list[bytes]]:
    """Each block shows its element of the largest magnitude, so no outlier or NaN is lost."""
    grids = [_grid(side.array, plane) for side in _alike(sides)]
    top, bottom, left, right = region
    # What reaches the first side's edge reaches the second's too, which may be larger.
    rows = slice(top, None if bottom >= grids[0].shape[0] else bottom)
    columns = slice(left, None if right >= grids[0].shape[1] else right)
    crops = [real(grid[rows, columns]) for grid in grids]
    if _comparable(sides):
        crops.append(_difference(*crops))
    blocks = [_reduced(crop) for crop in crops]
    described = [
        {
            "label": label,
            "region": (top, top + crop.shape[0], left, left + crop.shape[1]),
            "height": block.shape[0],
            "width": block.shape[1],
        }
        for label, crop, block in zip(_labels(sides), crops, blocks, strict=False)
    ]
    return {"sides": described}, [block.astype("<f8").tobytes() for block in blocks]


def cells(sides: Sequence[Side], plane: Plane) -> dict[str, Any]:
    """The elements around the plane's point, with every digit that their type holds."""
    grids = [_grid(side.array, plane) for side in _alike(sides)]
    spans = (_CELL_ROWS if is_numeric(sides[0].array) else _TEXT_ROWS, _CELL_COLUMNS)
    top, left = (
        max(0, min((0 if axis is None else plane["point"][axis]) - span // 2, size - span))
        for axis, span, size in zip(plane["axes"], spans, grids[0].shape, strict=True)
    )
    crops = [grid[top : top + spans[0], left : left + spans[1]] for grid in grids]
    texts = [[[_exact(element) for element in row] for row in crop] for crop in crops]
    if _comparable(sides):
        texts.append([[f"{x:.3g}" for x in row] for row in _difference(*map(real, crops))])
    return {
        "top": top,
        "left": left,
        "partial": crops[0].size < grids[0].size,
        "sides": [
            {"label": label, "rows": rows}
            for label, rows in zip(_labels(sides), texts, strict=False)
        ],
    }


def _labels(sides: Sequence[Side]) -> list[str]:
    return [*(side.label for side in sides), "difference"]


def _alike(sides: Sequence[Side]) -> list[Side]:
    """The sides that the first one's plane also cuts."""
    first = sides[0].array
    return [
        side
        for side in sides
        if side.array.ndim == first.ndim
        and side.array.size
        and is_numeric(side.array) == is_numeric(first)
    ]


def _comparable(sides: Sequence[Side]) -> bool:
    shapes = [side.array.shape for side in sides if is_numeric(side.array)]
    return len(shapes) == 2 and shapes[0] == shapes[1]


def _difference(a: Array, b: Array) -> Array:
    """Absolute, and zero where both have the same NaN or Inf."""
    if a.dtype.kind in "iu" and b.dtype == a.dtype:
        # float64 would lose a small difference between two large integers.
        low, high = (np.asarray(f(a, b)).astype(np.uint64) for f in (np.minimum, np.maximum))
        return np.asarray(np.subtract(high, low), np.float64)
    with np.errstate(all="ignore"):
        gap = np.abs(np.subtract(a, b, dtype=np.float64))
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, gap)


def _finite(array: Array) -> tuple[Array, dict[str, int]]:
    """The finite elements, and how many of the others there are."""
    usable = np.isfinite(array)
    if usable.all():
        return array, {}
    nan = int(np.count_nonzero(np.isnan(array)))
    counts = {"NaN": nan, "Inf": array.size - int(np.count_nonzero(usable)) - nan}
    return array[usable], {kind: count for kind, count in counts.items() if count}


def _statistics(array: Array) -> dict[str, str]:
    if not is_numeric(array):
        return {"elements": f"{array.size:,}", "distinct": f"{len(set(array.flat)):,}"}
    finite, trouble = _finite(real(array))
    figures = dict.fromkeys(("min", "max", "mean", "std"), "none")
    if finite.size:
        style = ".6g" if finite.dtype.kind == "f" else "d"
        with np.errstate(all="ignore"):
            figures = {
                "min": format(finite.min(), style),
                "max": format(finite.max(), style),
                "mean": f"{finite.mean(dtype=np.float64):.6g}",
                "std": f"{finite.std(dtype=np.float64):.6g}",
            }
    counts = {"zeros": finite.size - int(np.count_nonzero(finite))} | trouble
    return figures | {kind: f"{count:,}" for kind, count in counts.items()}


def _histogram(array: Array, low: float, high: float) -> list[int]:
    if not is_numeric(array) or low == high:
        return []
    # Halved, since the distance between the ends may be more than a float holds.
    halves = np.divide(_finite(real(array))[0], 2, dtype=np.float64).ravel()
    fractions = (halves - low / 2) / (high / 2 - low / 2 or 1)
    bins = np.minimum((fractions * _BINS).astype(np.intp), _BINS - 1)
    return [int(count) for count in np.bincount(bins, minlength=_BINS)]


def _worst(array: Array, gap: Array | None) -> dict[str, Any]:
    finite = np.isfinite(array)
    if gap is not None and not np.isfinite(gap).all():
        why, scores = "Only one runtime is finite", ~np.isfinite(gap)
    elif np.isnan(array).any():
        why, scores = "The first NaN", np.isnan(array)
    elif gap is not None and gap.any():
        why, scores = "The largest difference", gap
    elif not finite.all():
        why, scores = "The first Inf", ~finite
    else:
        why, scores = "The largest magnitude", np.abs(array)
    return {"why": why, "index": [int(i) for i in np.unravel_index(np.argmax(scores), array.shape)]}


def _first_axes(array: Array) -> tuple[int | None, int | None]:
    """The last two axes that have more than one element."""
    if array.ndim < 2:
        only = 0 if array.ndim else None
        return (None, only) if is_numeric(array) else (only, None)
    preferred = sorted(range(array.ndim), key=lambda axis: (array.shape[axis] > 1, axis))
    rows, columns = preferred[-2:]
    return (rows, columns) if array.shape[rows] == 1 else (min(rows, columns), max(rows, columns))


def _grid(array: Array, plane: Plane) -> Array:
    """The plane as a matrix, without a copy."""
    axes = [axis for axis in plane["axes"] if axis is not None]
    at = [min(index, size - 1) for index, size in zip(plane["point"], array.shape, strict=True)]
    cuts: Any = (*(slice(None) if a in axes else slice(i, i + 1) for a, i in enumerate(at)), ...)
    shape = [1 if axis is None else array.shape[axis] for axis in plane["axes"]]
    grid: Array = np.moveaxis(array[cuts], axes, range(len(axes))).reshape(shape)
    return grid


def _reduced(grid: Array) -> Array:
    if not grid.size:
        return grid
    low = high = grid
    for axis, size in enumerate(grid.shape):
        most = min(1024, max(_TILE_SIDE, _TILE_BLOCKS // grid.shape[1 - axis]))
        if size > most:
            starts = np.arange(most) * size // most
            low = np.minimum.reduceat(low, starts, axis=axis)
            high = np.maximum.reduceat(high, starts, axis=axis)
    low, high = low.astype(np.float64), high.astype(np.float64)
    return np.where(-low > high, low, high)


def _exact(element: Any) -> str:
    return element[:_LONGEST_TEXT] if isinstance(element, str) else number(element)
