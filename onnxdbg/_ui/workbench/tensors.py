"""Says in a few figures what a value holds, and where its worst element is."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxdbg._model.values import Array, Value, as_native, describe, describe_with_content
from onnxdbg._ui.workbench import protocol

_BINS = 48
_PAGE = 50
# Beyond this a value's line leaves out its range, which would take a noticeable time to find.
_QUICK_SIZE = 4_000_000
_UNREMARKABLE = "The largest magnitude"
DIFFERENCE = "difference"


@dataclass(frozen=True)
class Side:
    """A tensor as one runtime or model has it. `masked` marks the padding, if there is any."""

    label: str
    array: Array
    masked: Array | None = None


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


def collection_summary(value: Value, start: int) -> protocol.CollectionSummary:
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


def tensor_summary(sides: Sequence[Side]) -> protocol.TensorSummary:
    """Summarises a tensor's sides. The difference and the worst element leave out the padding."""
    first = sides[0].array
    numbers = [real(side.array) for side in sides if is_numeric(side.array)]
    finite = [_finite(array)[0] for array in numbers]
    low = min((float(array.min()) for array in finite if array.size), default=0.0)
    high = max((float(array.max()) for array in finite if array.size), default=0.0)
    described = [
        protocol.Side(
            label=side.label,
            type=describe(side.array),
            statistics=_statistics(side.array),
            histogram=_histogram(side.array, low, high),
        )
        for side in sides
    ]
    if comparable(sides):
        gaps, masked = difference(*numbers), sides[0].masked
        statistics = _statistics(gaps if masked is None else gaps[~masked])
        described.append(
            {"label": DIFFERENCE, "type": "", "statistics": statistics, "histogram": []}
        )
    worst, shape = _worst(sides), joint_shape(sides)
    return {
        "kind": "tensor",
        "shape": shape,
        "brief": one_line(first),
        "numeric": is_numeric(first),
        "axes": _first_axes(shape, is_numeric(first)),
        "start": worst["index"] if worst and worst["why"] != _UNREMARKABLE else [0] * first.ndim,
        "sides": described,
        "range": (low, high),
        "worst": worst,
    }


def alike(sides: Sequence[Side]) -> list[Side]:
    """The sides that can be shown with the first: of the same rank, and all numeric or all not."""
    first = sides[0].array
    return [
        side
        for side in sides
        if side.array.ndim == first.ndim and is_numeric(side.array) == is_numeric(first)
    ]


def joint_shape(sides: Sequence[Side]) -> list[int]:
    """The smallest shape that has every element of each side that is alike."""
    return [max(sizes) for sizes in zip(*(side.array.shape for side in alike(sides)), strict=True)]


def comparable(sides: Sequence[Side]) -> bool:
    shapes = [side.array.shape for side in sides if is_numeric(side.array)]
    return len(shapes) == 2 and shapes[0] == shapes[1]


def difference(a: Array, b: Array) -> Array:
    """The absolute difference, which is zero where both sides have the same NaN or Inf."""
    if a.dtype.kind in "iu" and b.dtype == a.dtype:
        # float64 would lose a small difference between two large integers.
        low, high = (np.asarray(f(a, b)).astype(np.uint64) for f in (np.minimum, np.maximum))
        return np.asarray(np.subtract(high, low), np.float64)
    with np.errstate(all="ignore"):
        gap = np.abs(np.subtract(a, b, dtype=np.float64))
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, gap)


def zeroed(array: Array, masked: Array | None) -> Array:
    return array if masked is None else np.where(masked, np.zeros((), array.dtype), array)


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


def _worst(sides: Sequence[Side]) -> protocol.Worst | None:
    """The element most worth looking at. None if there is none, as when the ranks differ."""
    if len(alike(sides)) < len(sides) or not is_numeric(sides[0].array):
        return None
    if len({side.array.shape for side in sides}) > 1:
        return _only_in_one(*sides) or _only_in_one(*reversed(sides))
    if not sides[0].array.size:
        return None
    array, *other = (zeroed(real(side.array), side.masked) for side in sides)
    gap, finite = difference(array, *other) if other else None, np.isfinite(array)
    if gap is not None and not np.isfinite(gap).all():
        why, scores = "Only one side is finite", ~np.isfinite(gap)
    elif np.isnan(array).any():
        why, scores = "The first NaN", np.isnan(array)
    elif gap is not None and gap.any():
        why, scores = "The largest difference", gap
    elif not finite.all():
        why, scores = "The first Inf", ~finite
    else:
        # In an integer's own type, the magnitude of its lowest value overflows.
        why, scores = _UNREMARKABLE, np.abs(array, dtype=np.float64)
    return {"why": why, "index": [int(i) for i in np.unravel_index(np.argmax(scores), array.shape)]}


def _only_in_one(larger: Side, other: Side) -> protocol.Worst | None:
    sizes = list(zip(larger.array.shape, other.array.shape, strict=True))
    longer = [axis for axis, (size, others) in enumerate(sizes) if size > others]
    if not (longer and larger.array.size):
        return None
    index = [others if axis == longer[-1] else 0 for axis, (_, others) in enumerate(sizes)]
    return {"why": f"Only {larger.label} has this element", "index": index}


def _first_axes(shape: Sequence[int], numeric: bool) -> protocol.Axes:
    """The last two axes that have more than one element."""
    if len(shape) < 2:
        only = 0 if shape else None
        return (None, only) if numeric else (only, None)
    rows, columns = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, axis))[-2:]
    return (rows, columns) if shape[rows] == 1 else (min(rows, columns), max(rows, columns))
