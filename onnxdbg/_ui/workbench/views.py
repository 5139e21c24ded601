"""The ways to look at one value: on identical inputs, accumulated, end to end, or as a finding."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxdbg._analysis.numerics.distances import Distance, percent
from onnxdbg._analysis.report import Row
from onnxdbg._model.values import Array, Ref, Value, describe
from onnxdbg._ui.workbench.protocol import Choice, View
from onnxdbg._ui.workbench.tensors import Side, comparable

# A smaller error is easier to read with an exponent than as a percentage.
_LEAST_PERCENTAGE = 1e-5


@dataclass(frozen=True)
class Versions:
    """One value as each side has it, by the side's label."""

    refs: Mapping[str, Ref]
    choice: Choice | None = None
    counted: Callable[[Value], Value] | None = None

    def values(self, path: Sequence[int]) -> dict[str, Value]:
        return {label: _element(ref.get(), path) for label, ref in self.refs.items()}

    def tensors(self, path: Sequence[int]) -> list[Side]:
        values = self.values(path).items()
        return [
            Side(label, value, self._masked(value))
            for label, value in values
            if isinstance(value, np.ndarray)
        ]

    def notes(self, path: Sequence[int]) -> list[str]:
        """Sentences on what the view compares, and on what the mask leaves out."""
        notes = [self.choice["help"]] if self.choice else []
        sides = self.tensors(path)
        if comparable(sides) and (masked := sides[0].masked) is not None:
            count = f"{np.count_nonzero(masked):,} of {masked.size:,} elements"
            notes.append(f"The mask leaves {count} out of the difference.")
        return notes

    def remark(self, path: Sequence[int]) -> str | None:
        """A sentence that describes the sides' types and shapes, if they differ."""
        types = {label: describe(value) for label, value in self.values(path).items()}
        told = " and ".join(f"{kind} in {label}" for label, kind in types.items())
        return f"It is {told}." if len(set(types.values())) > 1 else None

    def _masked(self, array: Array) -> Array | None:
        if self.counted is None:
            return None
        masked = ~np.asarray(self.counted(np.broadcast_to(True, array.shape)))
        return masked if masked.any() else None


def error_text(error: float) -> str:
    """A relative error, as a finding's card writes it. Empty if it is not finite."""
    if not math.isfinite(error):
        return ""
    return percent(error) if error >= _LEAST_PERCENTAGE else f"{error:.2g}"


def views_of(
    ref: Ref | None, sides: Sequence[str], row: Row | None, of_finding: Row | None
) -> dict[View, Versions]:
    """The views of a value. `ref` is the value in the run shown, and `row` is its comparison."""
    views: dict[View, Versions] = {}

    def add(view: View, row: Row, pair: tuple[Ref, Ref | None], gap: Distance) -> None:
        first, second = row.sides or sides
        if pair[1] is not None:
            label, meaning = _WORDING[view]
            choice = Choice(
                view=view,
                label=label.format(second),
                help=meaning,
                error=error_text(gap.relative),
                relative_to=second if row.against_baseline else first,
            )
            refs = {first: pair[0], f"{second} (second)" if second == first else second: pair[1]}
            views[view] = Versions(refs, choice, row.counted)

    if of_finding is not None:
        add("finding", of_finding, (of_finding.ours, of_finding.theirs), of_finding.own)
    if row is not None:
        add("identical", row, (row.ours, row.theirs), row.own)
        add("accumulated", row, (row.our_end_to_end, row.their_end_to_end()), row.accumulated)
        if shipped := row.as_shipped():
            add("end to end", row, shipped, row.shipped)
    if ref is not None and "identical" not in views:
        views["identical"] = Versions({sides[0]: ref})
    return views


_WORDING: Mapping[View, tuple[str, str]] = {
    "identical": (
        "On identical inputs",
        "Both sides are given the same inputs, so the difference is this node's own.",
    ),
    "accumulated": (
        "Accumulated",
        "Each side has run on its own results. A runtime did so node by node, without optimising.",
    ),
    "end to end": ("End to end", "The output of the whole model, run as you would run it."),
    "finding": ("Finding: {}", "The two results that the finding is about."),
}


def _element(value: Value, path: Sequence[int]) -> Value:
    for position in path:
        value = value[position] if isinstance(value, list) and position < len(value) else None
    return value
