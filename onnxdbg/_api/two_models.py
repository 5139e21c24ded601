"""Opens two models and pairs their inputs, for `compare_models`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator

from onnxdbg._analysis.comparing_models import compare_subjects, paired_names
from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.numerics.tolerance import Tolerance
from onnxdbg._api.arguments import without_inputs
from onnxdbg._api.report import Report
from onnxdbg._api.runtime import Runtime
from onnxdbg._engine.collector import fewer_collections
from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._model.inputs import Inputs, prepare_inputs
from onnxdbg._model.limits import LimitsOption
from onnxdbg._model.loading import ModelSource
from onnxdbg._model.value_files import read_values
from onnxdbg._model.values import Array, Ref, describe
from onnxdbg._progress import ProgressOption, reporting


@fewer_collections()
def compare_models(
    baseline: ModelSource | ReferenceEvaluator,
    candidate: ModelSource | ReferenceEvaluator,
    inputs: Any = None,
    *,
    runtime: str | Runtime = "onnxruntime",
    tolerance: Tolerance | None = None,
    mask: Any = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    limits: LimitsOption = None,
    progress: ProgressOption = None,
) -> Report:
    """Finds where a converted model departs from its original, worst for the outputs first.

    baseline, candidate: the original, and its quantised, float16, optimised or re-exported form.
    inputs: the baseline's, as a mapping or a path. None generates them from `dims` and `seed`.
    runtime: the one that runs both models.
    tolerance: how far the outputs may differ. By default, what the lower precision explains.
    mask: an array, or the name of an input, that is 0 at the padding to keep out of the figures.

    The findings' nodes are the candidate's. The nodes to keep in float are the baseline's.
    """
    notes: list[str] = []
    first, second = (
        without_inputs(model, runtime, "onnxruntime", tolerance, limits, memory_limit)
        for model in (baseline, candidate)
    )
    # Float16 converters append their casts at the end of the graph, which onnxruntime accepts.
    first, second = (replace(s, model=s.model.in_dependency_order()) for s in (first, second))
    second = replace(second, resources=first.resources)
    within = first.resources.limits
    theirs, ours = first.model.graph, second.model.graph
    if isinstance(inputs, str | os.PathLike):
        inputs = read_values(inputs, notes, theirs)
    extra: dict[str, Any] = {}
    if isinstance(inputs, Mapping):
        extra = {n: v for n, v in inputs.items() if n in ours.inputs and n not in theirs.inputs}
        inputs = {name: value for name, value in inputs.items() if name not in extra}
    prepared = prepare_inputs(theirs, inputs, within, dims, seed)
    values = prepared.values
    first = replace(first, inputs=Inputs(values, (*notes, *prepared.notes)))
    wanted = [
        name
        for name in ours.inputs
        if name in values or (name not in ours.initializers and name not in extra)
    ]
    input_names = paired_names(wanted, list(values))
    given = {name: values[original].get() for name, original in input_names.items()}
    try:
        second = replace(second, inputs=prepare_inputs(ours, given | extra, within))
    except OnnxDbgError as error:
        raise OnnxDbgError(f"The candidate cannot take the baseline's inputs. {error}") from error
    padding = Padding(_read_mask(mask, first.inputs.values))
    with reporting(progress) as report:
        return Report(compare_subjects(first, second, input_names, padding, report))


def _read_mask(mask: Any, inputs: Mapping[str, Ref]) -> Array | None:
    """True where there is data."""
    if mask is None:
        return None
    if isinstance(mask, str):
        if mask not in inputs:
            hint = suggestion(mask, inputs)
            raise OnnxDbgError(f"The mask {quoted(mask)} is not an input of the baseline.{hint}")
        mask = inputs[mask].get()
    try:
        array = np.asarray(mask)
    except (TypeError, ValueError) as error:
        raise OnnxDbgError(f"The mask cannot be made an array: {error}") from error
    if array.dtype.kind in "OUS" or not array.ndim or not np.isin(array, (0, 1)).all():
        raise OnnxDbgError(
            "The mask is an array, or the name of an input, with 1 for data and 0 for padding. "
            f"This one is {describe(array)}, and is not that."
        )
    if not array.any():
        raise OnnxDbgError("The mask is 0 everywhere, which leaves nothing to compare.")
    return array.astype(bool)
