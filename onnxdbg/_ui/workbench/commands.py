"""Gives a session the commands that come from the browser, and says where it stands."""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._engine.breakpoints import BreakpointRecord
from onnxdbg._engine.debugger import Debugger
from onnxdbg._errors import OnnxDbgError, quoted
from onnxdbg._model import protos
from onnxdbg._model.graph import Graph
from onnxdbg._model.inputs import conform_to
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Value, dtype_name
from onnxdbg._session.driver import Driver
from onnxdbg._ui.workbench.figures import place, shapes_of, spot, step_figures
from onnxdbg._ui.workbench.outline import graph_key
from onnxdbg._ui.workbench.queries import Queries, Source
from onnxdbg._ui.workbench.tensors import is_numeric, real


class Commands:
    """The session on show, and those that it was forked from."""

    # They may take long, and are run one after another. The status line says what is under way.
    SLOW: ClassVar = {
        **dict.fromkeys(("step", "expand", "next", "finish", "resume"), "Running"),
        **dict.fromkeys(("goto", "travel"), "Running"),
        **dict.fromkeys(("back", "resume_back"), "Going back"),
        **dict.fromkeys(("fork", "unfork"), "Forking"),
        "compare": "Comparing",
        "diagnose": "Diagnosing",
        "reproduce": "Writing a reproducer",
    }
    # They take effect at once, also during a run.
    QUICK = ("toggle_breakpoint", "add_breakpoint", "enable_breakpoint", "remove_breakpoint")

    def __init__(self, session: Driver, on_change: Callable[[], object]) -> None:
        self._on_change = on_change
        self.first = session
        self._sessions = [session]
        self._edits: list[str] = []
        self._unsubscribe = session.subscribe(on_change)
        self._spots: dict[BreakpointRecord, tuple[int, list[dict[str, Any]]]] = {}
        self.queries = Queries(session)

    @property
    def session(self) -> Driver:
        return self._sessions[-1]

    def state(self) -> dict[str, Any]:
        session = self.session
        stop, trace = session.debugger.stop, session.debugger.execution.steps
        stack = [(position.frame, node) for position, node in session.stack]
        self.queries.learn_graphs([frame.graph for frame, _ in stack])
        return {
            "model": session.model.name,
            "stop": {
                "reason": stop.reason,
                "node": stop.node and place(stop.node),
                "error": stop.error and str(stop.error),
            },
            "stack": [
                {
                    "label": frame.name,
                    "graph": graph_key(frame.graph),
                    "node": node and place(node),
                    "shapes": shapes_of(frame.bound),
                }
                for frame, node in stack
            ],
            "breakpoints": [
                {
                    "id": id(point),
                    "text": point.text,
                    "watch": point.is_watch,
                    "enabled": point.enabled,
                    "spots": self._spots_of(point),
                }
                for point in session.debugger.breakpoints
            ],
            "done": session.debugger.steps_done,
            "recorded": len(trace),
            "newest": step_figures(trace[-1]) if trace else None,
            "notes": session.notes,
            "edits": list(self._edits),
        }

    def release(self) -> None:
        """Closes the forks. The first session is its maker's to close."""
        self._unsubscribe()
        for fork in self._sessions[1:]:
            fork.close()

    def step(self) -> None:
        self.session.move(Debugger.step)

    def expand(self) -> None:
        self.session.move(Debugger.step, True)

    def next(self) -> None:
        self.session.move(Debugger.next)

    def finish(self) -> None:
        self.session.move(Debugger.finish)

    def resume(self) -> None:
        self.session.move(Debugger.resume)

    def back(self) -> None:
        self.session.move(Debugger.back)

    def resume_back(self) -> None:
        self.session.move(Debugger.resume_back)

    def goto(self, address: str) -> None:
        self.session.goto(address)

    def travel(self, step: int) -> None:
        self.session.move(Debugger.travel, step)

    def compare(self) -> None:
        _with_accumulated_errors(self.session.compare())

    def diagnose(self) -> None:
        _with_accumulated_errors(self.session.diagnose())

    def reproduce(self, finding: int) -> str:
        """Writes to a new folder beside the notebook, and returns its name."""
        report = self.queries.required_index().report
        stem = re.sub(r"[^\w-]+", "_", self.session.model.name.partition(".")[0])[:40]
        folders = (Path(f"{stem}-reproducer-{number}") for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        report.findings[finding].reproduce(folder)
        return str(folder)

    def fork(self, source: Source, point: Sequence[int], scope: str, text: str) -> None:
        name = source["name"]
        if not self.queries.in_scope(source):
            raise OnnxDbgError(f"{quoted(name)} is not in scope where the session rests.")
        value = _edited(self.session.value(name), source["path"], tuple(point), scope, text)
        fork = self.session.fork({name: value})
        fork.subscribe(self._on_change)
        where = {"element": str(list(point)), "all": "", "nonfinite": "'s NaN and Inf"}[scope]
        self._edits.append(f"{name}{''.join(f'[{i}]' for i in source['path'])}{where} = {text}")
        self._sessions.append(fork)
        self.queries.subject = fork

    def unfork(self) -> None:
        if self._edits:
            self._edits.pop()
            fork = self._sessions.pop()
            self.queries.subject = self.session
            fork.close()

    def toggle_breakpoint(self, graph: str, index: int) -> None:
        op = self.queries.graph(graph).ops[index]
        here = [
            point
            for point in self.session.debugger.breakpoints
            if self._spots_of(point) == [spot(op)]
        ]
        for point in here:
            self.session.debugger.remove(point)
        if not here:
            names = [node.name for node in protos.all_nodes(self.session.model.proto)]
            by_name = op.name and names.count(op.name) == 1 and "/function" not in graph
            self.session.break_at(op.name if by_name else op.address)

    def add_breakpoint(self, kind: str, text: str) -> None:
        if kind == "place":
            self.session.break_at(text or None)
        elif kind == "operator":
            self.session.break_at(op_type=text)
        else:
            self.session.watch(kind, text or None)

    def enable_breakpoint(self, number: int, enabled: bool) -> None:
        for point in self._numbered(number):
            self.session.debugger.enable(point, enabled)

    def remove_breakpoint(self, number: int) -> None:
        for point in self._numbered(number):
            self.session.debugger.remove(point)

    def _numbered(self, number: int) -> list[BreakpointRecord]:
        return [point for point in self.session.debugger.breakpoints if id(point) == number]

    def _spots_of(self, point: BreakpointRecord) -> list[dict[str, Any]]:
        graphs = self.queries.known_graphs
        if self._spots.get(point, (0,))[0] != len(graphs):
            self._spots[point] = len(graphs), _spots(point, graphs.values())
        return self._spots[point][1]


def _with_accumulated_errors(report: ReportRecord) -> None:
    """The browser asks for them next, and the run that they take would hold up its questions."""
    for row in report.rows[:1]:
        row.their_end_to_end()


def _spots(point: BreakpointRecord, graphs: Iterable[Graph]) -> list[dict[str, Any]]:
    """The nodes that get a dot: none for a watch, or for a condition that is tried everywhere."""
    nodes = [NodeRecord(op, op.address.rpartition("#")[0]) for graph in graphs for op in graph.ops]
    chosen = [] if point.is_watch else [node for node in nodes if point.selector(node)]
    if point.predicate is not None and len(chosen) == len(nodes):
        return []
    return [spot(node.op) for node in chosen]


def _edited(
    value: Value, path: Sequence[int], point: tuple[int, ...], scope: str, text: str
) -> Any:
    if isinstance(value, list):
        inner = _edited(value[path[0]], path[1:], point, scope, text)
        return [inner if at == path[0] else item for at, item in enumerate(value)]
    array = np.array(value)
    if scope == "nonfinite":
        array[~np.isfinite(real(array)) if is_numeric(array) else False] = _parsed(text, array)
    else:
        array[point if scope == "element" else ...] = _parsed(text, array)
    return array


def _parsed(text: str, array: Array) -> Any:
    if not is_numeric(array):
        return text
    word = text.strip().lower()
    for parse in ({"true": True, "false": False}.__getitem__, int, float, complex):
        try:
            element = parse(word)
        except (KeyError, ValueError):
            continue
        return conform_to("The new value", np.array(element), np.zeros((), array.dtype))
    raise OnnxDbgError(f"{quoted(text)} is not a number of the type {dtype_name(array.dtype)}.")
