"""Diagnoses one model on many samples, on any executor."""

from __future__ import annotations

import itertools
import uuid
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sized
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxdbg._analysis.diagnosis import diagnose
from onnxdbg._analysis.numerics.tolerance import Tolerance
from onnxdbg._analysis.subject import Subject
from onnxdbg._errors import OnnxDbgError, as_path
from onnxdbg._model.inputs import Inputs, prepare_inputs
from onnxdbg._model.limits import Limits
from onnxdbg._model.loading import load_model, self_contained
from onnxdbg._progress import Progress, silent
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.resources import Resources

if TYPE_CHECKING:
    import pandas

_COLUMNS = ["verdict", "kind", "node", "address", "message", "worst_error", "inputs"]
# Samples that are submitted and not yet answered. The rest are not even read.
_IN_FLIGHT = 32
_KEPT_MODELS = 2
# The models of the latest sweeps that this process has taken part in.
_loaded: OrderedDict[str, Subject] = OrderedDict()

_Row = dict[str, Any]


@dataclass(frozen=True)
class _Parcel:
    """A subject in a form that can be sent to another machine."""

    model: bytes
    limits: Limits
    options: tuple[RuntimeRecord, RuntimeRecord | None, Tolerance]

    def opened(self) -> Subject:
        return Subject(load_model(self.model), Inputs({}), *self.options, Resources(self.limits))


def check_sample(key: str, parcel: _Parcel | None, number: int, sample: Any) -> _Row | None:
    """Diagnoses one sample on a worker. Returns None if the worker must first be sent the model."""
    if key not in _loaded:
        if parcel is None:
            return None
        _remember(key, parcel.opened())
    return _row(_loaded[key], number, sample)


def _remember(key: str, subject: Subject) -> None:
    _loaded[key] = subject
    while len(_loaded) > _KEPT_MODELS:
        _loaded.popitem(last=False)


def _row(subject: Subject, number: int, sample: Any) -> _Row:
    try:
        inputs = prepare_inputs(subject.model.graph, sample, subject.resources.limits, seed=number)
    except OnnxDbgError as error:
        return {"verdict": "invalid", "message": str(error)}
    try:
        report = diagnose(replace(subject, inputs=inputs), None, silent)
    except OnnxDbgError:
        raise  # it is about the model or a runtime, so every sample would fail alike
    except Exception as error:
        return _failed(error)
    errors = [row.own.error for row in report.rows if row.theirs is not None]
    row: _Row = {
        "verdict": "ok" if report.ok else "unchecked",
        "worst_error": max(errors, default=None),
    }
    if report.findings:
        first = report.findings[0]
        row |= {"verdict": "finding", "kind": first.kind, "message": first.message}
        if first.nodes:
            row |= {"node": first.nodes[0].name, "address": first.nodes[0].address}
    return row


def _failed(error: Exception) -> _Row:
    return {"verdict": "failed", "message": f"{type(error).__name__}: {error}"}


class _Submitter:
    """Sends the model only to a worker that says it lacks it."""

    def __init__(self, subject: Subject, executor: Executor) -> None:
        self._subject = subject
        self._executor = executor
        self.key = uuid.uuid4().hex
        # Dask can place one copy on each worker itself, and passes that in place of its future.
        client = getattr(executor, "_client", None)
        scatter = getattr(client, "scatter", None)
        self._scattered = scatter(self._parcel, broadcast=True, hash=False) if scatter else None

    @cached_property
    def _parcel(self) -> _Parcel:
        subject = self._subject
        options = (subject.runtime, subject.against, subject.tolerance)
        model = self_contained(subject.model).SerializeToString()
        return _Parcel(model, subject.resources.limits, options)

    def submit(self, number: int, sample: Any, *, with_model: bool) -> Future[_Row | None]:
        parcel = self._scattered or (self._parcel if with_model else None)
        return self._executor.submit(check_sample, self.key, parcel, number, sample)


def sweep(
    subject: Subject, samples: Iterable[Any], executor: Executor | None, progress: Progress
) -> pandas.DataFrame:
    import pandas

    total = len(samples) if isinstance(samples, Sized) else 0
    numbered = ((n, _absolute(sample)) for n, sample in enumerate(samples))
    results: Iterator[tuple[int, Any, _Row]]
    if executor is None:
        results = ((n, sample, _row(subject, n, sample)) for n, sample in numbered)
    else:
        results = _on_executor(subject, numbered, executor)
    rows = {}
    for number, sample, row in results:
        # Keeping every sample of a stream would load the whole data set after all.
        keep = total or row["verdict"] != "ok" or isinstance(sample, Path)
        rows[number] = row | {"inputs": sample if keep else None}
        progress("Sweeping", len(rows), max(total, len(rows)))
    table = pandas.DataFrame([rows[number] for number in sorted(rows)], columns=_COLUMNS)
    return table.astype({"worst_error": float}).rename_axis("sample")


def _absolute(sample: Any) -> Any:
    """Makes a sample's path absolute, since a worker may have another working directory."""
    with suppress(OnnxDbgError):  # it is no path, or one that its own row will refuse
        return as_path(sample).absolute()
    return sample


def _on_executor(
    subject: Subject, numbered: Iterator[tuple[int, Any]], executor: Executor
) -> Iterator[tuple[int, Any, _Row]]:
    submitter = _Submitter(subject, executor)
    _remember(submitter.key, subject)
    pending: dict[Future[_Row | None], tuple[int, Any]] = {}
    try:
        while True:
            for number, sample in itertools.islice(numbered, _IN_FLIGHT - len(pending)):
                pending[submitter.submit(number, sample, with_model=False)] = number, sample
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                number, sample = pending.pop(future)
                try:
                    row = future.result()
                except OnnxDbgError:
                    raise
                except Exception as error:
                    row = _failed(error)
                if row is None:
                    pending[submitter.submit(number, sample, with_model=True)] = number, sample
                else:
                    yield number, sample, row
    finally:
        _loaded.pop(submitter.key, None)
        for future in pending:
            future.cancel()
