"""Views of a report and its findings."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxdbg import _display
from onnxdbg._analysis.report import FindingRecord, Kind, ReportRecord
from onnxdbg._api.steps import Node
from onnxdbg._api.view import View, unwrap, view_of
from onnxdbg._errors import OnnxDbgError, as_path
from onnxdbg._model.values import Ref, describe, dtype_name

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
            *("verdict", "reason"),
        ]
        rows = [
            (
                *(row.name, row.node.name, row.node.op_type, row.node.address),
                *(*_shape_and_type(row.ours), *_shape_and_type(row.theirs)),
                *(*row.own, row.accumulated.error, row.verdict, row.reason),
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

    def raise_if_failed(self) -> None:
        """Fails a test, with the report as its message, unless it is ok."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def __repr__(self) -> str:
        return str(self._record)

    def _repr_html_(self) -> str:
        return _display.html_summary(self._record)


def _shape_and_type(ref: Ref | None) -> tuple[tuple[int, ...] | None, str | None]:
    value = ref.get() if ref else None
    if isinstance(value, np.ndarray):
        return value.shape, dtype_name(value.dtype)
    return None, describe(value) if ref else None
