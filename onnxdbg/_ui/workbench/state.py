"""Builds the state messages, which tell the browser what is shown and where the session is."""

import itertools
import time
from collections.abc import Iterable

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._engine.breakpoints import BreakpointRecord
from onnxdbg._engine.debugger import MOVING
from onnxdbg._errors import counted
from onnxdbg._model.graph import Graph
from onnxdbg._model.node import NodeRecord
from onnxdbg._session.driver import Driver, Snapshot
from onnxdbg._session.ownership import Activity
from onnxdbg._ui.workbench.figures import place, shapes_of, spot, step_figures
from onnxdbg._ui.workbench.outline import graph_key
from onnxdbg._ui.workbench.protocol import Busy, Level, Spot, State
from onnxdbg._ui.workbench.queries import Queries


class _Version:
    """A counter that goes up whenever `of` is given a different object than the last time."""

    def __init__(self) -> None:
        self._seen: object = None
        self._number = 0

    def of(self, subject: object) -> int:
        if subject is not self._seen:
            self._seen, self._number = subject, self._number + 1
        return 0 if subject is None else self._number


class States:
    """Builds one workbench's states, with version numbers for its model, run and report."""

    def __init__(self) -> None:
        self._serials = itertools.count(1)
        self._opened, self._epoch, self._report = _Version(), _Version(), _Version()
        self._spots: dict[tuple[BreakpointRecord, str, int], list[Spot]] = {}

    def of(self, queries: Queries | None, activity: Activity | None = None) -> State:
        """The current state. `activity` is work to show, even if the session has none."""
        subject = queries and queries.subject
        now = subject.snapshot() if isinstance(subject, Driver) else None
        report = subject if isinstance(subject, ReportRecord) else now and now.report
        execution = now.viewpoint.execution if now else report and report.execution
        state: State = {
            "serial": next(self._serials),
            "opened": self._opened.of(queries and queries.model),
            "epoch": self._epoch.of(execution),
            "report": self._report.of(report),
            "model": queries.model.name if queries else None,
            "kernel": True,
            "closed": False,
            "busy": _busy(activity or (now and now.activity), now),
            "stop": None,
            "stack": [],
            "breakpoints": [],
            "done": 0,
            "recorded": execution.moments[-1].steps_done if execution else 0,
            "newest": None,
            "notes": list(subject.notes) if isinstance(subject, Driver) else [],
            "changes": [],
            "setup": None,
        }
        if queries is not None and now is not None:
            self._add_session(state, now, queries)
        return state

    def _add_session(self, state: State, now: Snapshot, queries: Queries) -> None:
        (execution, cursor), stop = now.viewpoint, now.stop
        queries.learn_graphs([position.frame.graph for position, _ in now.stack])
        state["closed"] = now.closed
        state["stop"] = {
            "reason": stop.reason,
            "node": place(stop.node) if stop.node else None,
            "error": str(stop.error) if stop.error else None,
        }
        state["stack"] = [
            Level(
                label=frame.name,
                graph=graph_key(frame.graph),
                frame=frame.address,
                node=place(node) if node else None,
                passed=index,
                shapes=shapes_of(frame.bound),
            )
            for (frame, index), node in now.stack
        ]
        graphs = queries.known_graphs
        keys = [(point, point.text, len(graphs)) for point in now.breakpoints]
        known = self._spots
        self._spots = {k: known[k] if k in known else spots_of(k[0], graphs.values()) for k in keys}
        state["breakpoints"] = [
            {"id": id(p), "text": text, "watch": p.is_watch, "enabled": p.enabled, "spots": spots}
            for (p, text, _), spots in self._spots.items()
        ]
        state["done"] = execution.moments[cursor].steps_done
        if (recorded := state["recorded"]) and state["busy"] is None:
            state["newest"] = step_figures(*execution.steps_between(recorded - 1, recorded))


def spots_of(point: BreakpointRecord, graphs: Iterable[Graph]) -> list[Spot]:
    """The nodes that get a dot: none for a watch, or for a condition that is tried everywhere."""
    ops = [op for graph in graphs for op in graph.ops]
    nodes = [NodeRecord(op, op.address.rpartition("#")[0]) for op in ops]
    chosen = [] if point.is_watch else list(filter(point.selects, nodes))
    if point.predicate is not None and len(chosen) == len(nodes):
        return []
    return [spot(node.op) for node in chosen]


def _busy(activity: Activity | None, now: Snapshot | None) -> Busy | None:
    if activity is None:
        return None
    stage, done, total = activity.progress
    if now is not None and stage == MOVING:
        # The main graph's nodes say nothing of how far a long loop has come.
        (execution, cursor), frames = now.viewpoint, [at.frame for at in now.position.stack()]
        parts = [frame.name for frame in frames if frame.iteration is not None]
        parts.append(counted(execution.moments[cursor].steps_done, "step"))
        stage, total = "", 0 if parts[1:] else total
    else:
        parts = [f"{stage}, {done:,} of {total:,}" if total > 1 else stage]
    parts.append(f"{time.monotonic() - activity.began:.0f} s")
    detail = " · ".join(filter(None, parts))
    return Busy(
        label=activity.label,
        detail=detail,
        done=done,
        total=total,
        from_python=not activity.background,
    )
