"""Gives a session the commands that come from the browser."""

import itertools
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onnxdbg._analysis import repairing
from onnxdbg._analysis.repairing import RepairRecord
from onnxdbg._analysis.report import ReportRecord
from onnxdbg._engine.breakpoints import BreakpointRecord
from onnxdbg._engine.debugger import MOVING, Debugger
from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model import protos
from onnxdbg._progress import Progress, silent
from onnxdbg._session.driver import Driver
from onnxdbg._ui.workbench.edits import edited, start_of_fork
from onnxdbg._ui.workbench.figures import spot
from onnxdbg._ui.workbench.outline import graph_key
from onnxdbg._ui.workbench.protocol import Change, Edit, Source
from onnxdbg._ui.workbench.queries import Queries
from onnxdbg._ui.workbench.requests import command, immediate
from onnxdbg._ui.workbench.state import spots_of

_moves, _goes_back = command(MOVING), command("Going back")


class _Layer(NamedTuple):
    """A session that the workbench derived from the previous one, by a fork or a fix.

    `repair` holds all the fixes applied so far.
    """

    session: Driver
    change: Change
    repair: RepairRecord | None


class Commands:
    """The commands of one workbench.

    `first` is the user's session or report. Forks and fixes are stacked on it, and the latest is
    shown.
    """

    def __init__(
        self, first: Driver | ReportRecord, on_change: Callable[[], object], progress: Progress
    ) -> None:
        self.first = first
        self.queries = Queries(first)
        self._on_change, self._progress = on_change, progress
        self._layers: list[_Layer] = []
        self._unsubscribe = first.subscribe(on_change) if isinstance(first, Driver) else None

    @property
    def shown(self) -> Driver | ReportRecord:
        return self._layers[-1].session if self._layers else self.first

    @property
    def session(self) -> Driver:
        if not isinstance(shown := self.shown, Driver):
            raise OnnxDbgError("A report can only be browsed. To step, open a session.")
        return shown

    @property
    def changes(self) -> list[Change]:
        return [layer.change for layer in self._layers]

    def release(self) -> None:
        """Closes the forks. The first session stays open, since the user owns it."""
        if self._unsubscribe is not None:
            self._unsubscribe()
        for layer in self._layers:
            layer.session.close()

    @_moves
    def step(self) -> None:
        self.session.move(Debugger.step)

    @_moves
    def expand(self) -> None:
        self.session.move(Debugger.step, True)

    @_moves
    def next(self) -> None:
        self.session.move(Debugger.next)

    @_moves
    def finish(self) -> None:
        self.session.move(Debugger.finish_frame)

    @_moves
    def resume(self) -> None:
        self.session.move(Debugger.resume)

    @_goes_back
    def back(self) -> None:
        self.session.move(Debugger.back)

    @_goes_back
    def resume_back(self) -> None:
        self.session.move(Debugger.resume_back)

    @_moves
    def goto(self, graph: str, index: int, frame: str) -> None:
        self.session.run_to(self.queries.execution_of(graph, index, frame))

    @_moves
    def travel(self, step: int) -> None:
        self.session.move(Debugger.travel, step)

    @command("Comparing")
    def compare(self) -> None:
        _with_accumulated_errors(self.session.compare())

    @command("Diagnosing")
    def diagnose(self) -> None:
        _with_accumulated_errors(self.session.diagnose())

    @command("Probing")
    def probe(self) -> None:
        _with_accumulated_errors(self.session.diagnose(probe=True))

    @command("Writing a reproducer")
    def reproduce(self, finding: int) -> str:
        """Writes to a new folder beside the notebook, and returns its name."""
        folder = self._new_path("reproducer-{}")
        self.queries.required_index().report.findings[finding].reproduce(folder)
        return str(folder)

    @command("Forking")
    def fork(self, source: Source, point: list[int], scope: str, text: str) -> Edit:
        name, session = source["name"], self.session
        if not self.queries.in_scope(source):
            raise OnnxDbgError(f"{quoted(name)} is not in scope at the session's current node.")
        value, now = (
            edited(session.value(name), source["path"], point, scope, text),
            session.snapshot(),
        )
        start, home = start_of_fork(now, name), now.position.home_of(name).frame
        where = {"element": str(point), "all": "", "nonfinite": "'s NaN and Inf"}[scope]
        change = f"{name}{''.join(f'[{i}]' for i in source['path'])}{where} = {text}"
        self._push(session.fork({name: value}, start.moment), {"kind": "fork", "text": change})
        shown: Source = {
            **source,
            "graph": graph_key(home.graph),
            "frame": home.address,
            "index": None,
        }
        return {"source": shown, "remark": start.remark}

    @command("Trying the fix")
    def try_fix(self, finding: int) -> None:
        """Applies a finding's remedy, and shows a new session on the repaired model with its
        report.
        """
        report, shown = self.queries.required_index().report, self.shown
        if isinstance(shown, Driver):
            repair = shown.repair(report, report.findings[finding])
        else:
            repair = repairing.repair(report, silent, only=report.findings[finding])
        session = Driver.open(repair.subject, False)
        session.report = repair.report
        if isinstance(shown, Driver):
            session.copy_breakpoints(shown)
        change: Change = {"kind": "fix", "text": " ".join(repair.changes)}
        if earlier := self._repair:
            repair = replace(repair, remedies=[*earlier.remedies, *repair.remedies])
        _with_accumulated_errors(repair.report)
        self._push(session, change, repair)

    @command("Repairing")
    def restore(self, target: str) -> None:
        """Goes on in the candidate with parts of its baseline put back. Earlier tries go."""
        if not isinstance(self.first, ReportRecord):
            raise OnnxDbgError("Only a report on two models can be repaired to a target.")
        repair = repairing.repair(self.first, self._progress, target=_number(target))
        self._progress("Comparing the repaired model", 0, 1)
        report = repair.report
        session = Driver.open(repair.subject, False)
        session.report = report
        earlier, self._layers = self._layers, []
        self._push(session, {"kind": "fix", "text": " ".join(str(repair).split("\n"))}, repair)
        for layer in earlier:
            layer.session.close()

    @command("Saving")
    def save_fix(self) -> str:
        """Saves the repaired model beside the notebook, and returns a message that says where."""
        if (repair := self._repair) is None:
            raise OnnxDbgError("There is no fix to save. Try one first.")
        repair.save(path := self._new_path("repaired-{}.onnx"))
        inputs = f", and its inputs to {repair.save_inputs(path)}" if repair.changes_inputs else ""
        options = f" It needs the options {dict(repair.options)}." if repair.options else ""
        return f"Wrote the model to {path}{inputs}.{options}"

    @command("Undoing")
    def undo(self) -> None:
        if self._layers:
            undone = self._layers.pop()
            self._show()
            undone.session.close()

    @immediate
    def toggle_breakpoint(self, graph: str, index: int) -> None:
        """Sets or clears a breakpoint on one node.

        A breakpoint on several nodes keeps the others.
        """
        session, op = self.session, self.queries.graph(graph).numbered[index]
        graphs = self.queries.known_graphs.values()
        spots = {point: spots_of(point, graphs) for point in session.snapshot().breakpoints}
        here = [point for point in spots if spot(op) in spots[point]]
        left_out = [point for point in spots if point.excepts(op)]
        for point in here or left_out:
            if spots[point] == [spot(op)]:
                session.remove(point)
            else:
                session.toggle_exception(point, op)
        if not (here or left_out):
            names = [node.name for node in protos.all_nodes(session.model.proto)]
            by_name = op.name and names.count(op.name) == 1 and "/function" not in graph
            session.break_at(op.name if by_name else op.address)

    @immediate
    def add_breakpoint(self, kind: str, text: str) -> None:
        if kind == "place":
            self.session.break_at(text or None)
        elif kind == "operator":
            self.session.break_at(op_type=text)
        else:
            self.session.watch(kind, text or None)

    @immediate
    def enable_breakpoint(self, number: int, enabled: bool) -> None:
        for point in self._numbered(number):
            self.session.enable(point, enabled)

    @immediate
    def remove_breakpoint(self, number: int) -> None:
        for point in self._numbered(number):
            self.session.remove(point)

    @property
    def _repair(self) -> RepairRecord | None:
        return self._layers[-1].repair if self._layers else None

    def _push(self, session: Driver, change: Change, repair: RepairRecord | None = None) -> None:
        session.subscribe(self._on_change)
        self._layers.append(_Layer(session, change, repair or self._repair))
        self._show()

    def _show(self) -> None:
        if self.shown.model is self.queries.model:
            self.queries.subject = self.shown
        else:
            self.queries = Queries(self.shown)

    def _numbered(self, number: int) -> list[BreakpointRecord]:
        return [point for point in self.session.snapshot().breakpoints if id(point) == number]

    def _new_path(self, ending: str) -> Path:
        """An unused path in the working directory. The `{}` in `ending` is filled with a number."""
        stem = re.sub(r"[^\w-]+", "_", self.first.model.name.partition(".")[0])[:40]
        paths = (Path(f"{stem}-{ending.format(number)}") for number in itertools.count(1))
        return next(path for path in paths if not path.exists())


def _number(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise OnnxDbgError(f"The target is a number, such as 0.05 or 5%, not {text!r}.") from None


def _with_accumulated_errors(report: ReportRecord) -> None:
    """Computes the accumulated errors now.

    The browser asks for them next, and running the model then would block its other queries.
    """
    for row in report.rows[:1]:
        row.their_end_to_end()
