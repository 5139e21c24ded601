"""The sentences with which a report on two models begins."""

import math
from collections.abc import Sequence

from onnxdbg._analysis.numerics.distances import percent
from onnxdbg._analysis.report import Result
from onnxdbg._analysis.samples.metrics import RELATIVE_ERROR
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._errors import counted, quoted

_LISTED = 3


def by(error: float, is_reshaped: bool | None = None) -> str:
    """Ends "it differs ...". An error is infinite for another shape, or else for a NaN or Inf."""
    if math.isfinite(error):
        return f"by {percent(error)}"
    return {True: "in shape", False: "by NaN or Inf", None: "in shape or by NaN or Inf"}[
        is_reshaped
    ]


def changes_outputs(error: float, is_reshaped: bool | None = None) -> str:
    verb = "changes the outputs" if math.isfinite(error) else "makes the outputs differ"
    return f"{verb} {by(error, is_reshaped)}"


def averaged(scores: Scores) -> str:
    count = len(scores.losses)
    return f", averaged over {count:,} samples" if count > 1 and scores.figure < math.inf else ""


def result_of(scores: Scores, shown: int = 0, remarks: Sequence[str] = ()) -> Result:
    """`shown` is the sample whose values the report holds."""
    metric, count, lines = scores.metric, len(scores.losses), []
    if metric is not RELATIVE_ERROR:
        name = metric.name[0].upper() + metric.name[1:]
        lines.append(f"{name} is {metric.shown(scores.figure)}{averaged(scores)}.")
    if scores.classes_told:
        lines.append(scores.classes_told)
    sums = {} if scores.failure else scores.sums
    for name, total in sorted(sums.items(), key=lambda item: -item[1])[:_LISTED]:
        told = f"differs {by(total / count, name in scores.reshaped)}" if total else "is the same"
        lines.append(f"The output {quoted(name)} {told}{'' if lines else averaged(scores)}.")
    if count > 1 and any(scores.errors + scores.losses):
        if lost := sum(error == math.inf for error in scores.errors):
            if scores.failure or scores.reshaped:
                what = f"{'fails, or ' if scores.failure else ''}gives NaN, Inf or another shape"
            else:
                what = "differs by NaN or Inf"
            lines.append(f"The candidate {what} on {lost:,} of {counted(count, 'sample')}.")
        loss = scores.losses[shown]
        which = "The worst is" if shown == scores.worst else "The largest relative error is on"
        at = f", at {metric.shown(loss)}" if loss < math.inf and shown == scores.worst else ""
        lines.append(f"{which} sample {shown} (counted from 0){at}. The report holds its values.")
    if scores.with_nan:
        where = f" on {len(scores.with_nan):,} of the samples, first on sample {scores.with_nan[0]}"
        lines.append(
            f"The baseline itself gives NaN{where if count > 1 else ''}. A NaN that both sides "
            "give adds nothing to the relative error."
        )
    return Result([*lines, *remarks], metric.name, scores.figure, count, shown)
