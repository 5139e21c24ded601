"""Losses that say how far one sample's outputs are from the baseline's. Each is 0 at best."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.numerics.distances import percent, relative_error
from onnxdbg._analysis.samples.class_axes import class_axis
from onnxdbg._errors import OnnxDbgError, one_line, quoted, suggestion
from onnxdbg._model.graph import Graph
from onnxdbg._model.values import Array, Value, describe, is_float

Outputs: TypeAlias = Mapping[str, Value]
# For each output, the axis of its classes. For one that is not listed, it is the last.
Axes: TypeAlias = Mapping[str, int]
MetricOption: TypeAlias = str | Callable[[Any, Any], Any] | None

_SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Metric:
    """`loss` takes the baseline's outputs and then the candidate's, under the baseline's names."""

    name: str
    loss: Callable[[Outputs, Outputs, Padding], float]
    is_share: bool = False
    # The loss grows about as the outputs' error to this power.
    power: int = 1
    # None unless the metric reads scores of classes.
    axes: Axes | None = None

    def for_outputs_of(self, graph: Graph) -> "Metric":
        if self.axes is None:
            return self
        named = _named({name: class_axis(graph, name) for name in graph.outputs})
        return next(metric for metric in named.values() if metric.name == self.name)

    def classes_told(self, expected: Outputs, found: Outputs) -> str:
        """Which scores it reads. Empty where there is no choice."""
        if self.axes is None or (scored := _scored(self.axes, expected, found)) is None:
            return ""
        name, scores, axis = scored
        if scores.ndim <= 2 and axis == scores.ndim - 1 and len(found) == 1:
            return ""
        return f"The classes are taken from axis {axis} of {quoted(name)}, {describe(scores)}."

    def shown(self, figure: float) -> str:
        if not math.isfinite(figure):
            return "not finite"
        return percent(figure) if self.is_share else f"{figure:.3g}"


def output_errors(expected: Outputs, found: Outputs, padding: Padding) -> dict[str, float]:
    return {n: relative_error(*map(padding.zeroed, (found[n], expected[n]))) for n in found}


def _worst_relative_error(expected: Outputs, found: Outputs, padding: Padding) -> float:
    return max(output_errors(expected, found, padding).values(), default=0.0)


def _top1(axes: Axes, expected: Outputs, found: Outputs, padding: Padding) -> float:
    theirs, ours = _scores("top1", axes, expected, found, padding)
    if ours is None:
        return 1.0
    changed = (ours.argmax(-1) != theirs.argmax(-1)) | np.isnan(ours).any(-1)
    return float(changed.mean()) if changed.size else 0.0


def _kl(axes: Axes, expected: Outputs, found: Outputs, padding: Padding) -> float:
    theirs, ours = _scores("kl", axes, expected, found, padding)
    if ours is None:
        return math.inf
    with np.errstate(all="ignore"):
        if (theirs >= 0).all() and np.allclose(theirs.sum(-1), 1, atol=1e-2):
            theirs, ours = (np.log(np.maximum(p, _SMALLEST_PROBABILITY)) for p in (theirs, ours))
        p, q = _log_softmax(theirs), _log_softmax(ours)
        each = np.where(np.isneginf(p), 0, np.exp(p) * (p - q)).sum(-1)
    return float(np.maximum(each.mean(), 0)) if each.size else 0.0


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _scored(axes: Axes, expected: Outputs, found: Outputs) -> tuple[str, Array, int] | None:
    """The first output that has scores: its name, the baseline's value, and the classes' axis."""
    for name in found:
        theirs = expected[name]
        if isinstance(theirs, np.ndarray) and is_float(theirs.dtype) and theirs.ndim:
            axis = axes.get(name, -1) % theirs.ndim
            if theirs.shape[axis] > 1:
                return name, theirs, axis
    return None


def _scores(
    metric: str, axes: Axes, expected: Outputs, found: Outputs, padding: Padding
) -> tuple[Array, Array | None]:
    """Both sides' rows of scores, but for padding. None for another shape."""
    if (scored := _scored(axes, expected, found)) is None:
        raise OnnxDbgError(
            f'The metric "{metric}" needs a float output with a score for each class, and there is '
            "none. The classes are on the axis of a final Softmax, the channels of a final Conv, "
            "or else the last axis. Give a function of both models' outputs as the metric."
        )
    name, theirs, axis = scored
    ours = found[name]
    if not isinstance(ours, np.ndarray) or ours.shape != theirs.shape:
        return theirs, None
    theirs, ours = np.moveaxis(theirs, axis, -1), np.moveaxis(ours, axis, -1)
    mask = padding.spread_mask(theirs.shape[:-1])
    keep = np.broadcast_to(True if mask is None else mask, theirs.shape[:-1])
    return theirs[keep].astype(np.float64), ours[keep].astype(np.float64)


def _named(axes: Axes) -> dict[str, Metric]:
    top1, kl = partial(_top1, axes), partial(_kl, axes)
    return {
        "top1": Metric("the share of top-1 classes that change", top1, is_share=True, axes=axes),
        "kl": Metric("the KL divergence", kl, power=2, axes=axes),
    }


RELATIVE_ERROR = Metric("the outputs' relative error", _worst_relative_error, is_share=True)
_NAMED = _named({})
METRIC_NAMES = tuple(_NAMED)


class _ByNameOrPosition(dict[Any, Value]):
    def __missing__(self, key: object) -> Value:
        if isinstance(key, int):
            return list(self.values())[key]
        raise KeyError(key)


def as_metric(option: MetricOption) -> Metric:
    if option is None:
        return RELATIVE_ERROR
    if isinstance(option, str) and option in _NAMED:
        return _NAMED[option]
    if not callable(option):
        hint = suggestion(option, _NAMED) if isinstance(option, str) else ""
        raise OnnxDbgError(
            f'metric is "top1", "kl" or a function of both models\' outputs, not {option!r}.{hint}'
        )

    def loss(expected: Outputs, found: Outputs, padding: Padding) -> float:
        try:
            result = option(_ByNameOrPosition(expected), _ByNameOrPosition(found))
        except Exception as error:
            raise OnnxDbgError(
                f"The metric raised {type(error).__name__}: {error}. It is given the baseline's "
                "outputs and then the candidate's, each as a dict by name."
            ) from error
        number = np.asarray(result)
        if number.size != 1 or not (number.dtype.kind in "biu" or is_float(number.dtype)):
            raise OnnxDbgError(f"The metric must give one number, and gave {result!r:.80}.")
        # One minus a cosine may be a little below 0, by rounding.
        if (figure := float(number.item())) < -1e-3:
            raise OnnxDbgError(f"The metric must give a loss, 0 at best, and gave {figure:.3g}.")
        return max(figure, 0.0) if figure == figure else math.inf

    name = getattr(option, "__name__", "")
    return Metric(f"the metric {one_line(name)}" if name.isidentifier() else "the metric", loss)
