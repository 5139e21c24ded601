"""The ways to look at one value: on identical inputs, end to end, or as a finding measured it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxdbg._analysis.numerics.distances import Distance
from onnxdbg._analysis.report import Row
from onnxdbg._model.values import Ref, Value, describe
from onnxdbg._ui.workbench.protocol import Choice, View
from onnxdbg._ui.workbench.tensors import Side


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
        return [Side(label, value) for label, value in values if isinstance(value, np.ndarray)]

    def remark(self, path: Sequence[int]) -> str | None:
        """A sentence that describes the sides' types and shapes, if they differ."""
        types = {label: describe(value) for label, value in self.values(path).items()}
        told = " and ".join(f"{kind} in {label}" for label, kind in types.items())
        return f"It is {told}." if len(set(types.values())) > 1 else None


def views_of(
    ref: Ref | None, sides: Sequence[str], row: Row | None, of_finding: Row | None
) -> dict[View, Versions]:
    """The views of a value. `ref` is the value in the run shown, and `row` is its comparison."""
    views: dict[View, Versions] = {}

    def add(view: View, row: Row, pair: tuple[Ref, Ref | None], gap: Distance) -> None:
        first, second = row.sides or sides
        if pair[1] is not None:
            label, meaning = _WORDING[view]
            error = f"{gap.error:.2g}" if math.isfinite(gap.error) else ""
            choice = Choice(view=view, label=label.format(second), help=meaning, error=error)
            refs = {first: pair[0], f"{second} (second)" if second == first else second: pair[1]}
            views[view] = Versions(refs, choice, row.counted)

    if of_finding is not None:
        add("finding", of_finding, (of_finding.ours, of_finding.theirs), of_finding.own)
    if row is not None:
        add("identical", row, (row.ours, row.theirs), row.own)
        add("end to end", row, (row.our_end_to_end, row.their_end_to_end()), row.accumulated)
    if ref is not None and "identical" not in views:
        views["identical"] = Versions({sides[0]: ref})
    return views


_WORDING: Mapping[View, tuple[str, str]] = {
    "identical": (
        "On identical inputs",
        "Both sides are given the same inputs, so the difference is this node's own.",
    ),
    "end to end": (
        "End to end",
        "Each side has run on its own results, so the difference includes all earlier ones.",
    ),
    "finding": ("Finding: {}", "The two results that the finding is about."),
}


def _element(value: Value, path: Sequence[int]) -> Value:
    for position in path:
        value = value[position] if isinstance(value, list) and position < len(value) else None
    return value
