"""The sentences with which a report on two models begins."""

import math
from collections.abc import Sequence

from onnxdbg._analysis.numerics.distances import percent
from onnxdbg._analysis.report import Result
from onnxdbg._analysis.samples.metrics import RELATIVE_ERROR
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._errors import counted, quoted

_LISTED = 3


def by(error: float) -> str:
    return f"by {percent(error)}" if math.isfinite(error) else "in shape or by NaN or Inf"


def averaged(scores: Scores) -> str:
    count = len(scores.losses)
    return f", averaged over {count:,} samples" if count > 1 and scores.figure < math.inf else ""


def result_of(scores: Scores, shown: int = 0, remarks: Sequence[str] = ()) -> Result:
    """`shown` is the sample whose values the report holds."""
    metric, count, lines = scores.metric, len(scores.losses), []
    if metric is not RELATIVE_ERROR:
        name = metric.name[0].upper() + metric.name[1:]
        lines.append(f"{name} is {metric.shown(scores.figure)}{averaged(scores)}.")
    sums = {} if scores.failure else scores.sums
    for name, total in sorted(sums.items(), key=lambda item: -item[1])[:_LISTED]:
        told = f"differs {by(total / count)}" if total else "is the same"
        lines.append(f"The output {quoted(name)} {told}{'' if lines else averaged(scores)}.")
    if count > 1 and any(scores.errors + scores.losses):
        if lost := sum(error == math.inf for error in scores.errors):
            what = "fails, or gives" if scores.failure else "gives"
            lines.append(
                f"The candidate {what} NaN, Inf or another shape on {lost:,} of "
                f"{counted(count, 'sample')}."
            )
        loss = scores.losses[shown]
        which = "The worst is" if shown == scores.worst else "The largest relative error is on"
        at = f", at {metric.shown(loss)}" if loss < math.inf and shown == scores.worst else ""
        lines.append(f"{which} sample {shown} (counted from 0){at}. The report holds its values.")
    return Result([*lines, *remarks], metric.name, scores.figure, count, shown)
