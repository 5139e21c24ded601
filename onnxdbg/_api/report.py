"""The public classes for results: `Report`, `Finding` and `Repair`."""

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
    """One problem that a report found: where it is, what causes it, and what to do about it.

    Example:
        ```python
        finding = onnxdbg.diagnose("model.onnx", "inputs.npz").findings[0]
        print(finding.kind, finding.nodes[0].name, finding.suspect, finding.remedy)
        ```
    """

    @property
    def kind(self) -> Kind:
        """The kind of problem.

        | Kind | Meaning |
        |---|---|
        | "error" | A node fails, or the model does not load |
        | "nonfinite" | A node makes NaN or Inf |
        | "mismatch" | The two sides of the comparison give different results |
        | "optimizer" | A graph optimisation of onnxruntime changes the result |
        | "drift" | A converted model, such as a quantised one, departs from its original |
        | "inconsistent" | The model disagrees with itself, such as a row alone and in a batch |
        """
        return self._record.kind

    @property
    def message(self) -> str:
        """The explanation, as text for a person to read. Its wording may change."""
        return self._record.message

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes involved, with the one at fault first. Empty if no node is at fault."""
        return tuple(map(partial(view_of, Node), self._record.nodes))

    @property
    def suspect(self) -> str | None:
        """Which side is wrong: "model", a runtime's name, or None if the evidence does not say."""
        return self._record.suspect

    @property
    def optimizer(self) -> str | None:
        """The name of the onnxruntime graph optimisation at fault, or None."""
        return self._record.optimizer

    @property
    def value(self) -> str | None:
        """The name of the value that the finding is about, such as the one that differs."""
        return self._record.value

    @property
    def remedy(self) -> str | None:
        """A change that removes the problem. None unless onnxdbg tried it and it worked."""
        return self._record.remedy_text

    @property
    def effect(self) -> float | None:
        """The relative error that the problem causes in the outputs, or None if not measured."""
        return self._record.effect

    @property
    def source(self) -> Source | None:
        """The Python file, line and module that the problem comes from, or None if unknown."""
        return self._record.source

    @property
    def turn(self) -> int | None:
        """The turn of a generation in which it shows, whose inputs are `inputs`."""
        return self._record.turn

    @property
    def inputs(self) -> Mapping[str, Value]:
        """The model inputs on which the problem shows, by name."""
        return Values(self._record.inputs or {})

    def reproduce(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a reproducer to attach to a bug report.

        It holds the smallest model found that fails in the same way, its inputs, a summary, and
        the script `reproduce.py`. The script exits with 1 as long as the problem is there.
        onnxdbg runs it once to make sure of that.

        Args:
            folder: Where to write the files.

        Returns:
            The path of the folder.

        Example:
            ```python
            report = onnxdbg.diagnose("model.onnx", "inputs.npz")
            folder = report.findings[0].reproduce("bug")
            ```
        """
        return self._record.reproduce(as_path(folder))

    def __repr__(self) -> str:
        return str(self._record)


class Report(View[ReportRecord]):
    """The result of `compare`, `diagnose` or `compare_models`. Print it to read it.

    Attributes:
        findings: The problems that were found, with the root cause first. You may remove those
            that you accept, and `ok` then ignores them.
        notes: Remarks that are not problems, such as a check that had to be skipped.

    Example:
        ```python
        report = onnxdbg.diagnose("model.onnx", "inputs.npz")
        if not report.ok:
            print(report)
        ```
    """

    findings: list[Finding]
    notes: list[str]
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, record: ReportRecord) -> None:
        self._made = record
        self.findings = list(map(Finding, record.findings))
        self.notes = list(record.notes)

    @property
    def _record(self) -> ReportRecord:  # type: ignore[override]
        """The record with the current `findings` and `notes`, which the caller may have edited."""
        return replace(self._made, findings=list(map(unwrap, self.findings)), notes=self.notes)

    @property
    def ok(self) -> bool:
        """True if there are no findings and at least something was checked."""
        return self._record.ok

    def to_dict(self) -> dict[str, Any]:
        """Converts the report to plain data for JSON, as `--json` prints it.

        Example:
            ```python
            report = onnxdbg.diagnose("model.onnx", "inputs.npz")
            print(report.to_dict()["counts"])
            ```
        """
        return self._record.to_dict()

    def to_pandas(self) -> "pandas.DataFrame":
        """Makes a table with a row for each value that was compared.

        `error`, `cosine` and `sqnr` measure the node's own error: both sides ran it on identical
        inputs. `accumulated_error` also includes the errors of all the nodes before it.

        Example:
            ```python
            table = onnxdbg.compare("model.onnx", "inputs.npz").to_pandas()
            print(table.nlargest(3, "error")[["node", "error", "verdict"]])
            ```
        """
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
        """Saves the report as one interactive HTML page, which needs no Python and no network.

        Args:
            path: The file to write.

        Example:
            ```python
            onnxdbg.diagnose("model.onnx", "inputs.npz").to_html("report.html")
            ```
        """
        page = _display.html_page(self._record)
        try:
            as_path(path).write_text(page, encoding="utf-8")
        except OSError as error:
            raise OnnxDbgError(f"Cannot write {path}: {error.strerror}.") from error

    def repair(self, *, target: float | None = None) -> "Repair":
        """Applies the remedies and diagnoses again, until the report is clean or nothing helps.

        For two models, it puts as little of the baseline into the candidate as meets the target.

        Args:
            target: For two models: the most that the metric may be afterwards. The default metric
                is the outputs' relative error, and the default target is half of what it is now.

        Example:
            ```python
            report = onnxdbg.compare_models("float.onnx", "int8.onnx", samples=batches)
            report.repair(target=0.05).save("mixed.onnx")
            ```
        """
        record = self._record
        # The session that made the report may be closed by now, or be paused later.
        subject = record.subject and record.subject.using(workers=SHARED_WORKERS, interrupt=Event())
        with reporting(None) as progress, fewer_collections():
            return Repair(repair(replace(record, subject=subject), progress, target=target))

    def raise_if_failed(self, *, min_checked: float = 0.0) -> None:
        """Fails a test unless the report is `ok`.

        Args:
            min_checked: The share of the nodes, from 0 to 1, that must have been checked.

        Raises:
            AssertionError: There is a finding, or too little was checked. The message holds the
                report.

        Example:
            ```python
            def test_model():
                onnxdbg.diagnose("model.onnx", "inputs.npz").raise_if_failed(min_checked=0.95)
            ```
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
    """The result of `Report.repair`: the model, its inputs and onnxruntime options, after repair.

    A remedy may change any of the three, so use them together.

    Example:
        ```python
        repair = onnxdbg.diagnose("model.onnx", "inputs.npz").repair()
        print(repair.changes, repair.options, repair.report.ok)
        ```
    """

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The repaired model. It holds its weights, unless they exceed 2 GB and stay external."""
        return as_one_proto(self._record.subject.model)

    @cached_property
    def inputs(self) -> dict[str, Value]:
        """All inputs of the repaired model, changed or not, in the form that onnxruntime takes."""
        return dict(Values(self._record.subject.inputs.values))

    @property
    def options(self) -> dict[str, Any]:
        """The options that the repair needs, for `runtime("onnxruntime", ...)`. Often empty."""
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
        """The report on the repaired model. Its findings are what could not be repaired.

        For two models it compares the baseline with the repaired one. What is still quantised
        remains a finding, so it need not be `ok` when the target is met.
        """
        return Report(self._record.report)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the repaired model. It refuses to overwrite the original.

        Args:
            path: The file to write. External weights go to `<path>.data`.

        Example:
            ```python
            onnxdbg.diagnose("model.onnx", "inputs.npz").repair().save("fixed.onnx")
            ```
        """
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
