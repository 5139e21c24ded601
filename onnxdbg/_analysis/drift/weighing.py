"""How far the outputs are apart, without what one norm hides or exaggerates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.numerics.channels import Hidden, hidden_channels
from onnxdbg._analysis.numerics.distances import percent, relative_error, shapes_differ
from onnxdbg._analysis.numerics.rows import with_rows_matched
from onnxdbg._analysis.samples.metrics import RELATIVE_ERROR, Metric, Outputs
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.values import Ref, Value

# Scores that differ by more than this change a selection for a better reason than a near tie.
NEAR_TIE = 0.15
_LOST = 0.5


class Weighed(NamedTuple):
    """`error` is the worst output's. If channels of it are `hidden`, its one norm is `plain`."""

    error: float
    output: str = ""
    plain: float = 0.0
    hidden: Hidden | None = None
    is_reshaped: bool | None = None

    @property
    def loses_channels(self) -> bool:
        return self.hidden is not None and self.hidden.error > _LOST

    def told(self) -> list[str]:
        if (hidden := self.hidden) is None:
            return []
        what = (
            "everything becomes 0" if hidden.all_zero else f"the error is {percent(hidden.error)}"
        )
        return [
            f"In {hidden.place} of the output {quoted(self.output)}, {what}. Larger channels hide "
            f"that in the norm of the whole, which changes by {percent(self.plain)}."
        ]


def weigh(expected: Outputs, found: Outputs, padding: Padding, rows: Mapping[str, int]) -> Weighed:
    """Each output and each channel by its own scale. `rows` are matched first."""
    ours, theirs = ({n: padding.zeroed(side[n]) for n in found} for side in (found, expected))
    matched = with_rows_matched(ours, theirs, rows)
    each = [Weighed(0.0)]
    for name in found:
        a, b = (side[name] for side in matched)
        plain = relative_error(a, b)
        hidden = hidden_channels(a, b, plain)
        error = hidden.weighed if hidden else plain
        each.append(Weighed(error, name, plain, hidden, shapes_differ(a, b)))
    return max(each, key=lambda one: one.error)


def weigh_pairs(
    pairs: Mapping[str, tuple[Value, Value]], padding: Padding, rows: Mapping[str, int]
) -> Weighed:
    found, expected = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
    return weigh(expected, found, padding, rows)


def weighing(rows: Mapping[str, int]) -> Metric:
    def loss(expected: Outputs, found: Outputs, padding: Padding) -> float:
        return weigh(expected, found, padding, rows).error

    return Metric(RELATIVE_ERROR.name, loss, is_share=True)


def selectors(flow: Flow) -> list[StepRecord]:
    return [step for step in flow.steps if step.op.is_standard("TopK", "NonMaxSuppression")]


def indices_of(selector: StepRecord) -> Ref:
    return list(selector.outputs.values())[-1]


class Selected:
    """The `values` that follow from a selection, and the axis of the rows in each such output."""

    def __init__(self, flow: Flow) -> None:
        self.values: set[Ref] = set()
        steps, counts = selectors(flow), set()
        for step in flow.steps if steps else ():
            if step in steps:
                axis = step.node.attributes.get("axis", -1) if step.op.op_type == "TopK" else 0
                counts.add(np.asarray(indices_of(step).get()).shape[axis])
            if step in steps or not self.values.isdisjoint(step.inputs.values()):
                self.values.update(step.outputs.values())
        self.rows: dict[str, int] = {}
        for name, ref in flow.outputs.items():
            shape = getattr(ref.get(), "shape", ()) if ref in self.values else ()
            if axes := [axis for axis, size in enumerate(shape) if size > 1]:
                self.rows[name] = next((axis for axis in axes if shape[axis] in counts), axes[0])

    def rows_after(self, value: Ref, error: float) -> Mapping[str, int]:
        """A small error ahead of a selection is not to blame for the order that follows."""
        return self.rows if error < NEAR_TIE and value not in self.values else {}
