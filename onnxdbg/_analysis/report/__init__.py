"""What the user gets: findings, the report and reproducers."""

from onnxdbg._analysis.report.assembly import report_of, rows_of
from onnxdbg._analysis.report.finding import FindingRecord, Kind
from onnxdbg._analysis.report.generation import Choice, Generation, first_departure
from onnxdbg._analysis.report.remedy import Remedy
from onnxdbg._analysis.report.report import FINDINGS_SHOWN, PLACES_SHOWN, ReportRecord
from onnxdbg._analysis.report.reproducer import Case, case_of_step
from onnxdbg._analysis.report.restoration import Restoration, Restore
from onnxdbg._analysis.report.result import Curve, Layer, Point, Result, half_of
from onnxdbg._analysis.report.rows import Row
