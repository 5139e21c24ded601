"""Opens two models and pairs their inputs, for `compare_models`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator

from onnxdbg._analysis.comparing_exports import compare_export
from onnxdbg._analysis.comparing_models import compare_subjects, paired_names
from onnxdbg._analysis.counterparts.eager.baseline import PythonBaseline
from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.generation.prompt import as_turns
from onnxdbg._analysis.numerics.tolerance import Tolerance
from onnxdbg._analysis.samples.metrics import MetricOption, as_metric
from onnxdbg._analysis.samples.reading import each_sample
from onnxdbg._analysis.samples.spool import Spool
from onnxdbg._analysis.samples.yardstick import Sample
from onnxdbg._analysis.subject import Subject
from onnxdbg._api.arguments import without_inputs
from onnxdbg._api.generation import compare_prompted
from onnxdbg._api.python_baseline import python_sample
from onnxdbg._api.report import Report
from onnxdbg._api.runtime import Runtime
from onnxdbg._engine.collector import fewer_collections
from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._model.inputs import prepare_inputs
from onnxdbg._model.limits import LimitsOption
from onnxdbg._model.loading import ModelSource
from onnxdbg._model.value_files import read_values
from onnxdbg._model.values import Array, Value, describe, identical
from onnxdbg._progress import Progress, ProgressOption, reporting


@fewer_collections()
def compare_models(
    baseline: ModelSource | ReferenceEvaluator | Callable[..., Any],
    candidate: ModelSource | ReferenceEvaluator,
    inputs: Any = None,
    *,
    samples: Any = None,
    metric: MetricOption = None,
    generate: int = 0,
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

    The findings' nodes are the candidate's. The nodes to keep in float are those of the model that
    the converter was given.

    Args:
        baseline: The original model. It may also be the `torch.nn.Module`, or any function, that
            was exported.
        candidate: Its quantised, float16, optimised or exported form.
        inputs: The baseline's inputs, as a mapping or a path. By default they are generated.
        samples: Several inputs in place of one: a list, a generator, or a folder of files.
        metric: `"top1"`, `"kl"`, or a function of the baseline's and the candidate's outputs that
            gives a loss. The default is the outputs' relative error.
        generate: The number of turns of greedy decoding. Both models read the baseline's tokens,
            each with its own KV cache. Of the inputs, only the token ids are needed.
        runtime: The runtime that runs both models.
        tolerance: How far the outputs may differ. The default is what the lower precision explains.
        mask: An array, or the name of an input, that is 0 at padding. Padding is not measured.

    The other arguments are as for `debug`.

    Example:
        ```python
        report = onnxdbg.compare_models("float.onnx", "int8.onnx", samples=batches, metric="top1")
        report.repair(target=0.01).save("mixed.onnx")
        ```

        With a PyTorch module as the baseline:

        ```python
        onnxdbg.compare_models(module, "model.onnx", {"x": x}).findings[0].source
        ```
    """
    measure = as_metric(metric)
    if samples is not None and inputs is not None:
        raise OnnxDbgError("Give inputs, which is one sample, or samples, but not both.")
    if hasattr(baseline, "predict") and not callable(baseline):
        raise OnnxDbgError("For an estimator, give the method to compare, such as model.predict.")
    if callable(candidate):
        raise OnnxDbgError("The module or function goes first, and the ONNX model second.")
    if (turns := as_turns(generate)) and not (samples is None and mask is None):
        raise OnnxDbgError("generate takes one prompt as inputs, and neither samples nor mask.")
    prompted = partial(compare_prompted, inputs=inputs, dims=dims, seed=seed, turns=turns)
    if callable(baseline):
        export = without_inputs(candidate, runtime, "onnxruntime", tolerance, limits, memory_limit)
        export = replace(export, model=export.model.in_dependency_order())
        code, spooled = PythonBaseline(baseline), Spool[Sample]()
        read = partial(python_sample, code, export, partial(_read_mask, mask), dims, seed)
        with reporting(progress) as report:
            if turns:
                return Report(prompted(code, export, metric=measure, progress=report))
            if samples is not None:
                _read_samples(samples, export, read, spooled, report)
            each = spooled if samples is not None else [read(inputs)]
            return Report(compare_export(code, export, each, measure, report))
    first, second = (
        without_inputs(model, runtime, "onnxruntime", tolerance, limits, memory_limit)
        for model in (baseline, candidate)
    )
    # Float16 converters append their casts at the end of the graph, which onnxruntime accepts.
    first, second = (replace(s, model=s.model.in_dependency_order()) for s in (first, second))
    second = replace(second, resources=first.resources)
    names: dict[str, str] = {}
    prepare = partial(_sample, first, second, names, mask, dims, seed)
    spool = Spool[Sample]()
    with reporting(progress) as report:
        if turns:
            return Report(prompted(first, second, metric=measure, progress=report))
        if samples is None:
            spool.append(prepare(inputs))
        else:
            _read_samples(samples, first, prepare, spool, report)
        return Report(compare_subjects(first, second, names, spool, measure, report))


def _read_samples(
    samples: Any,
    baseline: Subject,
    prepare: Callable[[Any], Sample],
    spool: Spool[Sample],
    progress: Progress,
) -> None:
    for number, given in enumerate(each_sample(samples, baseline.model.graph)):
        progress("Reading the samples", number, len(samples) if isinstance(samples, list) else 0)
        if given is None:
            raise OnnxDbgError(f"Sample {number} is None. Each sample holds the model's inputs.")
        try:
            spool.append(prepare(given))
        except OnnxDbgError as error:
            raise OnnxDbgError(f"Sample {number}: {error}") from error
    if not len(spool):
        raise OnnxDbgError("There are no samples. A generator or a reader can be read only once.")


def _sample(
    first: Subject,
    second: Subject,
    names: dict[str, str],
    mask: Any,
    dims: Mapping[str, int] | None,
    seed: int,
    inputs: Any,
) -> Sample:
    """The first sample fills `names` with the baseline's input for each of the candidate's."""
    notes: list[str] = []
    within = first.resources.limits
    theirs, ours = first.model.graph, second.model.graph
    if isinstance(inputs, str | os.PathLike):
        inputs = read_values(inputs, notes, theirs)
    extra: dict[str, Any] = {}
    if isinstance(inputs, Mapping):
        extra = {n: v for n, v in inputs.items() if n in ours.inputs and n not in theirs.inputs}
        inputs = {name: value for name, value in inputs.items() if name not in extra}
    prepared = prepare_inputs(theirs, inputs, within, dims, seed)
    values = {name: ref.get() for name, ref in prepared.values.items()}
    wanted = [
        name
        for name in ours.inputs
        if name in values or (name not in ours.initializers and name not in extra)
    ]
    paired = paired_names(wanted, list(values))
    if names and paired != names:
        raise OnnxDbgError("It gives other inputs than the first sample does.")
    names |= paired
    given = {name: values[original] for name, original in paired.items()}
    try:
        fed = {
            n: ref.get() for n, ref in prepare_inputs(ours, given | extra, within).values.items()
        }
    except OnnxDbgError as error:
        raise OnnxDbgError(f"The candidate cannot take the baseline's inputs. {error}") from error
    # One array for both models is also stored once.
    fed |= {name: value for name, value in given.items() if identical(value, fed[name])}
    return Sample(values, fed, Padding(_read_mask(mask, values)), (*notes, *prepared.notes))


def _read_mask(mask: Any, inputs: Mapping[str, Value]) -> Array | None:
    """True where there is data."""
    if mask is None:
        return None
    if isinstance(mask, str):
        if mask not in inputs:
            hint = suggestion(mask, inputs)
            raise OnnxDbgError(f"The mask {quoted(mask)} is not an input of the baseline.{hint}")
        mask = inputs[mask]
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
