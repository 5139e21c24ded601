"""Applies an edit typed in the Tensor panel, and decides where the resulting fork starts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._model.inputs import conform_to
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Value, dtype_name
from onnxdbg._session.driver import Snapshot
from onnxdbg._ui.workbench.tensors import is_numeric, real


class Start(NamedTuple):
    """Where a fork starts in the run, with a remark for the user about that choice."""

    moment: int
    remark: str | None


def start_of_fork(now: Snapshot, name: str) -> Start:
    """Chooses where a fork that edits `name` starts.

    That is the current stop, unless all of the value's readers have run. The fork then goes back to
    before the first reader, so that the edit has an effect.
    """
    home, cursor = now.position.home_of(name), now.viewpoint.cursor
    graph, frame = home.frame.graph, home.frame.address
    begun = home.index + (home.frame is not now.position.frame)
    read = [NodeRecord(op, frame) for op in graph.consumers.get(name, ()) if op.index < begun]
    if now.position.will_read(name):
        readers = listed([node.name or node.address for node in read])
        return Start(cursor, f"The old value was already read by {readers}." if read else None)
    if not read:
        return Start(cursor, f"No node reads {quoted(name)}, so the edit changes nothing else.")
    first = now.viewpoint.moment_at(graph, frame, read[0].op.index)
    return Start(
        first, f"Every reader of {quoted(name)} had run, so the fork went back to {read[0]}."
    )


def edited(value: Value, path: Sequence[int], point: Sequence[int], scope: str, text: str) -> Any:
    if isinstance(value, list):
        inner = edited(value[path[0]], path[1:], point, scope, text)
        return [inner if at == path[0] else item for at, item in enumerate(value)]
    array = np.array(value)
    if scope == "nonfinite":
        array[~np.isfinite(real(array)) if is_numeric(array) else False] = _parsed(text, array)
    elif scope == "all":
        array[...] = _parsed(text, array)
    elif any(at >= size for at, size in zip(point, array.shape, strict=True)):
        raise OnnxDbgError(f"Only the other side has the element {list(point)}.")
    else:
        array[tuple(point)] = _parsed(text, array)
    return array


def _parsed(text: str, array: Array) -> Any:
    if not is_numeric(array):
        return text
    word = text.strip().lower()
    for parse in ({"true": True, "false": False}.__getitem__, int, float, complex):
        try:
            element = parse(word)
        except (KeyError, ValueError):
            continue
        return conform_to("The new value", np.array(element), np.zeros((), array.dtype))
    raise OnnxDbgError(f"{quoted(text)} is not a number of the type {dtype_name(array.dtype)}.")
