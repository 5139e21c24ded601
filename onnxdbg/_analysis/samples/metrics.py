"""Losses that say how far one sample's outputs are from the baseline's. Each is 0 at best."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.numerics.distances import percent, relative_error
from onnxdbg._errors import OnnxDbgError, one_line, suggestion
from onnxdbg._model.values import Array, Value, is_float

Outputs: TypeAlias = Mapping[str, Value]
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

    def shown(self, figure: float) -> str:
        if not math.isfinite(figure):
            return "not finite"
        return percent(figure) if self.is_share else f"{figure:.3g}"


def output_errors(expected: Outputs, found: Outputs, padding: Padding) -> dict[str, float]:
    return {n: relative_error(*map(padding.zeroed, (found[n], expected[n]))) for n in found}


def _worst_relative_error(expected: Outputs, found: Outputs, padding: Padding) -> float:
    return max(output_errors(expected, found, padding).values(), default=0.0)


def _top1(expected: Outputs, found: Outputs, padding: Padding) -> float:
    theirs, ours = _scores("top1", expected, found, padding)
    if ours is None:
        return 1.0
    changed = (ours.argmax(-1) != theirs.argmax(-1)) | np.isnan(ours).any(-1)
    return float(changed.mean()) if changed.size else 0.0


def _kl(expected: Outputs, found: Outputs, padding: Padding) -> float:
    theirs, ours = _scores("kl", expected, found, padding)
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


def _scores(
    metric: str, expected: Outputs, found: Outputs, padding: Padding
) -> tuple[Array, Array | None]:
    """The rows of the first output that has scores, but for padding. None for another shape."""
    for name, ours in found.items():
        theirs = expected[name]
        if isinstance(theirs, np.ndarray) and is_float(theirs.dtype) and theirs.shape[-1:] > (1,):
            if not isinstance(ours, np.ndarray) or ours.shape != theirs.shape:
                return theirs, None
            mask = padding.spread_mask(theirs.shape[:-1])
            keep = np.broadcast_to(True if mask is None else mask, theirs.shape[:-1])
            return theirs[keep].astype(np.float64), ours[keep].astype(np.float64)
    raise OnnxDbgError(
        f'The metric "{metric}" needs a float output with a score for each class on its last '
        "axis, and there is none. Give a function of both models' outputs as the metric."
    )


RELATIVE_ERROR = Metric("the outputs' relative error", _worst_relative_error, is_share=True)
_NAMED = {
    "top1": Metric("the share of top-1 classes that change", _top1, is_share=True),
    "kl": Metric("the KL divergence", _kl, power=2),
}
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
