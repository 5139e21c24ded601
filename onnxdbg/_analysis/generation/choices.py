"""Holds two sides' logits for one turn against each other."""

from typing import cast

import numpy as np

from onnxdbg._analysis.compare import Criterion, Region
from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.numerics.gaps import Difference
from onnxdbg._analysis.numerics.tolerance import coarsest
from onnxdbg._analysis.report import Choice
from onnxdbg._analysis.samples.metrics import as_metric
from onnxdbg._engine.execution import Leaves
from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.values import Array, Ref, Value


def gap(criterion: Criterion, found: Value, expected: Value) -> Difference | None:
    """It measures no rounding, so it says only where to look closely."""
    nothing = Region((), {"": Ref(found)}, cast(Leaves, None))
    return criterion.rough_difference(nothing, "", found, expected)


def choice_between(criterion: Criterion, expected: Array, found: Array) -> Choice:
    """Both are [batch, vocabulary]."""
    if expected.shape != found.shape:
        raise OnnxDbgError(
            f"The two sides have vocabularies of {expected.shape[-1]:,} and {found.shape[-1]:,} "
            "tokens, so their choices cannot be compared."
        )
    coarser = coarsest(expected.dtype, found.dtype)
    differs = gap(criterion, found.astype(coarser), expected.astype(coarser)) is not None
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    theirs, ours = expected.argmax(-1), found.argmax(-1)
    row = int(np.argmax(theirs != ours))
    return Choice(
        (theirs.tolist(), ours.tolist()),
        (_margin(expected[row], ours[row]), _margin(found[row], theirs[row])),
        as_metric("kl").loss({"": expected}, {"": found}, Padding(None)),
        relative_error(found, expected),
        differs,
        row,
    )


def _margin(logits: Array, rival: int) -> float:
    best = int(logits.argmax())
    second = logits[rival] if rival != best else np.delete(logits, best).max(initial=-np.inf)
    return float(logits[best] - second)


def told(choice: Choice, expected: str, found: str) -> str:
    """Of a turn in which the tokens differ. The names read as subjects."""
    theirs, ours = ((tokens or [])[choice.row] for tokens in choice.tokens)
    row = f" in row {choice.row}" if len(choice.tokens[0] or ()) > 1 else ""
    return (
        f"{expected} chooses token {theirs}{row}, {choice.margins[0]:.3g} logits ahead of {ours}, "
        f"and {found} chooses {ours}, {choice.margins[1]:.3g} ahead of {theirs}"
    )
