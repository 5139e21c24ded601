"""Compares the weights and other constants that a region reads."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnxdbg._analysis.compare import Criterion, Region
from onnxdbg._analysis.counterparts.second_model.alignment import family
from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import (
    BothModels,
    in_one_type,
    lowest_precision,
)
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.likeness import CLOSE
from onnxdbg._analysis.counterparts.second_model.quantised import grid_of, is_quantised, real_value
from onnxdbg._analysis.numerics.distances import percent, relative_error
from onnxdbg._analysis.numerics.tolerance import Precision, Tolerance, inner
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.values import (
    Array,
    Ref,
    describe_with_content,
    dtype_name,
    float_info,
    identical,
    is_float,
)

_FEW = 6
# Rounding that changes a constant this much less than another of its region, as for a bias in
# int32, is not worth a line.
_NEGLIGIBLE = 0.02


@dataclass(frozen=True)
class Changed:
    """`reader` is in the candidate. `rounded` says that the change is that of quantisation."""

    ours: Ref
    reader: StepRecord
    text: str
    rounded: bool = False


def changed_constants(both: BothModels, region: Match) -> list[Changed]:
    """Each constant of the candidate's region is held against the most similar one of its size.

    The largest change comes first.
    """
    ours = list(_constants(both.candidate, region.steps))
    theirs = list(_constants(both.baseline, region.originals))
    # Where nodes were fused, constants were merged too, and differ with good reason.
    if len(theirs) > len(ours) and not any(map(is_quantised, region.steps)):
        return []
    kinds = [Counter(map(_kind, steps)) for steps in (region.steps, region.originals)]

    def may_be_one(value: Array, reader: StepRecord, their_reader: StepRecord) -> bool:
        """Any scalar, axis or index has the size of many others, so its reader must match too."""
        kind = _kind(reader)
        in_place = kind == _kind(their_reader) and kinds[0][kind] == kinds[1][kind]
        return in_place or (value.size > _FEW and is_float(value.dtype))

    matches = [
        (*closest, ref, reader, value, original)
        for ref, reader, value in ours
        for original, their_reader, other in theirs
        if (closest := _laid_over(value, other))
        and (closest[0] == 0 or may_be_one(value, reader, their_reader))
    ]
    changes, seen = [], set[Ref]()
    for error, was, ref, reader, value, original in sorted(matches, key=lambda match: match[0]):
        if seen.isdisjoint((ref, original)):
            seen.update((ref, original))
            precision = lowest_precision([ref, original])
            # An epsilon that is too small for its type is lost, however small the gap is.
            if error > CLOSE or (error and _is_changed(both, value, was, precision)):
                name = quoted(both.baseline.name(original))
                stored = _storage(both.candidate, ref)
                how = _how(value, was, error, stored)
                text = f"The constant {name} {how}."
                changes.append((error, Changed(ref, reader, text, bool(stored))))
    least = _NEGLIGIBLE * max((error for error, one in changes if one.rounded), default=0.0)
    return [one for error, one in reversed(changes) if not one.rounded or error >= least]


def _kind(step: StepRecord) -> str:
    return family(step.node.op_type)


def _is_changed(both: BothModels, value: Array, was: Array, precision: Precision) -> bool:
    """By more than storing it in that precision would, whatever the outputs are allowed."""
    stored = Region((), {"": Ref(was)}, both.baseline.leaves, precision)
    return bool(Criterion(Tolerance()).rough_difference(stored, "", *in_one_type(value, was)))


def _laid_over(value: Array, other: Array) -> tuple[float, Array] | None:
    """The error of `value`, and `other` in its layout. None where they cannot be one constant."""
    if is_float(value.dtype) != is_float(other.dtype):
        return None
    layouts = [
        turned.reshape(value.shape)
        for turned in ((other, other.T) if other.ndim == 2 else (other,))
        if np.squeeze(turned).shape == np.squeeze(value).shape
    ]
    found = None
    for was in layouts:
        error = 0.0 if identical(value, was) else relative_error(value, was)
        # A square matrix was turned only if it then looks the same.
        if error < CLOSE:
            return error, was
        found = found or (error, was)
    return found


def _constants(flow: Flow, steps: Sequence[StepRecord]) -> Iterator[tuple[Ref, StepRecord, Array]]:
    for step in steps:
        for ref in step.inputs.values():
            if ref in flow.varying or not isinstance(value := real_value(flow, ref), np.ndarray):
                continue
            # A quantised node's other constants are scales and zero points.
            if not is_quantised(step) or (grid_of(flow, ref) and value.size > 1):
                yield ref, step, value


def _storage(flow: Flow, ref: Ref) -> str:
    """The type in which a quantised constant is kept."""
    maker = flow.producer.get(ref)
    if maker is not None and maker.node.op_type == "DequantizeLinear":
        ref = next(iter(maker.inputs.values()))
    elif grid_of(flow, ref) is None:
        return ""
    return dtype_name(np.asarray(ref.get()).dtype)


def _how(value: Array, was: Array, error: float, stored: str) -> str:
    if is_float(value.dtype) and value.size:
        x, y = value.astype(np.float64).ravel(), was.astype(np.float64).ravel()
        with np.errstate(all="ignore"):
            worst = int(np.argmax(np.nan_to_num(np.abs(x - y), nan=np.inf)))
            narrower, tiny = value.itemsize < was.itemsize, float(float_info(value.dtype).tiny)
            if narrower and abs(x[worst]) < abs(y[worst]) / 2 and abs(x[worst]) == np.abs(x).max():
                return f"is clamped from {y[worst]:.3g} to {x[worst]:g}"
            if narrower and value.size == 1 and max(abs(x[0]), abs(y[0])) < tiny:
                return (
                    f"is too small for {dtype_name(value.dtype)}, and has changed from "
                    f"{y[0]:.3g} to {x[0]:.3g}"
                )
            factor = inner(x, y) / (inner(y, y) or math.nan)
            scaled = relative_error(x, factor * y) < error / 10
        if value.size > 1 and scaled:
            return f"is {factor:.4g} times the baseline's"
    if stored:
        return f"is stored as {stored}, which changes it by {percent(error)}"
    if value.size <= _FEW:
        ours, theirs = (describe_with_content(array.squeeze()) for array in (value, was))
        return f"is {ours}, and in the baseline {theirs}"
    count = int(np.count_nonzero(value != was))
    return f"differs in {count:,} of {value.size:,} elements"
