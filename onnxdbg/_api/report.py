"""Views of a report and its findings."""

import os
import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from onnxdbg import _display
from onnxdbg._analysis.repairing import RepairRecord, repair
from onnxdbg._analysis.report import FindingRecord, Kind, ReportRecord
from onnxdbg._api.steps import Node
from onnxdbg._api.view import View, unwrap, view_of
from onnxdbg._engine.collector import fewer_collections
from onnxdbg._engine.step import Values
from onnxdbg._errors import OnnxDbgError, as_path, as_share
from onnxdbg._model.loading import as_one_proto
from onnxdbg._model.source import Source
from onnxdbg._model.values import Ref, Value, describe, dtype_name
from onnxdbg._progress import reporting
from onnxdbg._runtimes.worker.pool import SHARED_WORKERS

if TYPE_CHECKING:
    import pandas


class Finding(View[FindingRecord]):
    """One thing that is wrong."""

    @property
    def kind(self) -> Kind:
        return self._record.kind

    @property
    def message(self) -> str:
        return self._record.message

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The first is the execution that the finding is about."""
        return tuple(map(partial(view_of, Node), self._record.nodes))

    @property
    def suspect(self) -> str | None:
        """Who is wrong: "model", a runtime's name, or None where the evidence does not say."""
        return self._record.suspect

    @property
    def optimizer(self) -> str | None:
        """The onnxruntime pass or rewrite rule at fault, if one is."""
        return self._record.optimizer

    @property
    def value(self) -> str | None:
        """The name of the value that the finding is about, such as the one that differs."""
        return self._record.value

    @property
    def remedy(self) -> str | None:
        """What to change. It is there only if exactly that was tried, and the fault then went."""
        return self._record.remedy_text

    @property
    def effect(self) -> float | None:
        """The relative error that it causes in the outputs, where that was measured."""
        return self._record.effect

    @property
    def source(self) -> Source | None:
        """The module and line at fault, or else those that the exporter recorded for its node."""
        return self._record.source

    @property
    def inputs(self) -> Mapping[str, Value]:
        """The model's inputs on which it shows."""
        return Values(self._record.inputs or {})

    def reproduce(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the smallest model that fails in this way, its inputs, a script and a summary.

        The script is run before this returns. It exits with 1 for as long as the fault shows.
        """
        return self._record.reproduce(as_path(folder))

    def __repr__(self) -> str:
        return str(self._record)


class Report(View[ReportRecord]):
    """Findings, root cause first, with what was checked and what was not."""

    findings: list[Finding]
    notes: list[str]
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, record: ReportRecord) -> None:
        self._made = record
        self.findings = list(map(Finding, record.findings))
        self.notes = list(record.notes)

    @property
    def _record(self) -> ReportRecord:  # type: ignore[override]
        """With the lists as they are now, since a caller may drop findings that it knows of."""
        return replace(self._made, findings=list(map(unwrap, self.findings)), notes=self.notes)

    @property
    def ok(self) -> bool:
        """True when something was checked and nothing was found."""
        return self._record.ok

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        return self._record.to_dict()

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each value. All figures but `accumulated_error` are on identical inputs."""
        import pandas

        columns = [
            *("value", "node", "op_type", "address", "shape", "dtype"),
            *("against_shape", "against_dtype", "error", "cosine", "sqnr", "accumulated_error"),
            *("verdict", "reason", "provider"),
        ]
        rows = [
            (
                *(row.name, row.node.name, row.node.op_type, row.node.address),
                *(*_shape_and_type(row.ours), *_shape_and_type(row.theirs)),
                *(*row.own, row.accumulated.error, row.verdict, row.reason),
                self._made.providers.get(row.node.address),
            )
            for row in self._made.rows
        ]
        return pandas.DataFrame(rows, columns=columns)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that needs no kernel and no network."""
        page = _display.html_page(self._record)
        try:
            as_path(path).write_text(page, encoding="utf-8")
        except OSError as error:
            raise OnnxDbgError(f"Cannot write {path}: {error.strerror}.") from error

    def repair(self, *, target: float | None = None) -> "Repair":
        """Applies the remedies and diagnoses again, until the report is clean or nothing helps.

        For two models, it puts as little of the baseline into the candidate as meets the target.

        target: the most that the metric, or else the outputs' relative error, may be afterwards.
            By default half of what it is.

        >>> compare_models("float.onnx", "int8.onnx", samples=data).repair(target=0.05).save(path)
        """
        record = self._record
        # The session that made the report may be closed by now, or be paused later.
        subject = record.subject and record.subject.using(workers=SHARED_WORKERS, interrupt=Event())
        with reporting(None) as progress, fewer_collections():
            return Repair(repair(replace(record, subject=subject), progress, target=target))

    def raise_if_failed(self, *, min_checked: float = 0.0) -> None:
        """Fails a test, with the report as its message, unless it is ok.

        min_checked: also fails it if less than this share of the nodes, from 0 to 1, was checked.
        """
        __tracebackhide__ = True
        shortfall = self._record.shortfall(as_share("min_checked", min_checked))
        if not self.ok:
            raise AssertionError(str(self))
        if shortfall:
            raise AssertionError(f"{shortfall}\n\n{self}")

    def __bool__(self) -> bool:
        warnings.warn(
            "A Report is always true, even with findings, so `assert report` checks nothing. "
            "Use report.ok, or report.raise_if_failed() in a test.",
            stacklevel=2,
        )
        return True

    def __repr__(self) -> str:
        return str(self._record)

    def _repr_html_(self) -> str:
        return _display.html_summary(self._record)


class Repair(View[RepairRecord]):
    """A model, its inputs and onnxruntime's options, with every remedy that worked applied."""

    @cached_property
    def model(self) -> onnx.ModelProto:
        """A copy, with its weights inside. Over 2 GB they stay in the original's files."""
        return as_one_proto(self._record.subject.model)

    @cached_property
    def inputs(self) -> dict[str, Value]:
        """All of them, changed or not, as onnxruntime takes them."""
        return dict(Values(self._record.subject.inputs.values))

    @property
    def options(self) -> dict[str, Any]:
        """Arguments for `runtime("onnxruntime", ...)`. Empty if none is needed."""
        return deepcopy(dict(self._record.options))

    @property
    def changes(self) -> list[str]:
        """A sentence for each change, in the order in which they were made."""
        return self._record.changes

    @property
    def keep_in_float(self) -> list[str]:
        """The names of the original's nodes to leave out when it is converted again."""
        return self._record.keep_in_float

    @cached_property
    def report(self) -> Report:
        """The diagnosis of the repaired whole. Its findings are what could not be mended."""
        return Report(self._record.report)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, and external weights to `<path>.data`. Never over the original."""
        self._record.save(as_path(path))

    def __repr__(self) -> str:
        return str(self._record)

    def _repr_html_(self) -> str:
        return _display.html_summary(self._record)


def _shape_and_type(ref: Ref | None) -> tuple[tuple[int, ...] | None, str | None]:
    value = ref.get() if ref else None
    if isinstance(value, np.ndarray):
        return value.shape, dtype_name(value.dtype)
    return None, describe(value) if ref else None
