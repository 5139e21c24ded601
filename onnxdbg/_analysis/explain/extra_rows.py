"""Notices that a longer input only passes as more rows, through a Reshape to [-1, length, ...]."""

from collections.abc import Collection

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._errors import counted, quoted
from onnxdbg._model.dimensions import Dimension


def extra_rows(shorter: Run, longer: Run, changed: Collection[Dimension]) -> str | None:
    """A phrase on an output that has the batch's rows in one run, and more in the other."""
    places = [place for dimension in changed for place in dimension.places]
    if not (places and all(axis for _, axis in places)):
        return None
    batch = len(np.asarray(shorter.inputs[places[0][0]].get()))
    for name, ref in longer.outputs.items():
        before, after = shorter.outputs[name].get(), ref.get()
        if isinstance(before, np.ndarray) and isinstance(after, np.ndarray) and before.ndim:
            rows = after.shape[0] if after.shape[1:] == before.shape[1:] and after.ndim else 0
            if len(before) == batch < rows:
                return f"gives {quoted(name)} {rows} rows for {counted(batch, 'row')} of input"
    return None
