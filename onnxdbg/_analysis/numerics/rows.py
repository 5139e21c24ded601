"""Pairs the rows of two lists, such as detections, that may be in different orders."""

from collections.abc import Mapping

import numpy as np

from onnxdbg._model.values import Array, Value

_MOST_ROWS = 4096
# With fewer partners than this share, the lists are not the same but for their order.
_MATCHED = 0.75
# A row is another's partner unless it is this much further off than most are, and far off too.
_TIMES_TYPICAL, _FAR = 6, 0.1


def with_rows_matched(
    ours: Mapping[str, Value], theirs: Mapping[str, Value], axes: Mapping[str, int]
) -> tuple[Mapping[str, Value], Mapping[str, Value]]:
    """Both sides with only the rows that they share, in one order. `axes` says where rows lie."""
    tables: dict[str, tuple[Array, Array]] = {}
    for name, axis in axes.items():
        a, b = _table(ours.get(name), axis), _table(theirs.get(name), axis)
        if a is not None and b is not None and a.shape[1] == b.shape[1]:
            first = next(iter(tables.values()), (a, b))
            if (len(a), len(b)) == tuple(map(len, first)):
                tables[name] = a, b
    if not tables or (places := _partners(list(tables.values()))) is None:
        return ours, theirs
    return (
        {**ours, **{name: a[places[0]] for name, (a, _) in tables.items()}},
        {**theirs, **{name: b[places[1]] for name, (_, b) in tables.items()}},
    )


def _table(value: Value, axis: int) -> Array | None:
    """The rows of all items of a batch, one after another."""
    if not isinstance(value, np.ndarray) or value.dtype.kind in "Oc" or not value.size:
        return None
    if axis >= value.ndim:
        return None
    count = value.shape[axis] * (len(value) if axis else 1)
    return np.moveaxis(value, axis, min(axis, 1)).reshape(count, -1)


def _partners(tables: list[tuple[Array, Array]]) -> tuple[Array, Array] | None:
    with np.errstate(all="ignore"):
        sizes = [np.linalg.norm(b.astype(np.float64)) or 1.0 for _, b in tables]
        x, y = (
            np.hstack(
                [pair[n].astype(np.float64) / s for pair, s in zip(tables, sizes, strict=True)]
            )
            for n in (0, 1)
        )
    most = max(len(x), len(y))
    if most > _MOST_ROWS or not (np.isfinite(x).all() and np.isfinite(y).all()):
        return None
    apart = np.square(x).sum(1)[:, None] + np.square(y).sum(1) - 2 * np.einsum("ik,jk", x, y)
    # Equal rows, such as padding, stay in their places.
    apart[np.diag_indices(min(apart.shape))] -= 1e-12
    nearest = apart.argmin(1)
    rows = np.flatnonzero(apart.argmin(0)[nearest] == np.arange(len(x)))
    gaps = np.linalg.norm(x[rows] - y[nearest[rows]], axis=1)
    far = _FAR * np.linalg.norm(y[nearest[rows]], axis=1)
    rows = rows[gaps <= np.maximum(_TIMES_TYPICAL * np.median(gaps), far)]
    if len(rows) < _MATCHED * most or np.array_equal(nearest[rows], np.arange(most)):
        return None
    return rows, nearest[rows]
