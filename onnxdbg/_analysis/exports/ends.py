"""Decides from the outputs which differences are findings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from onnxdbg._analysis.compare import Comparison, Criterion, Region
from onnxdbg._analysis.counterparts.eager.following import Following
from onnxdbg._analysis.counterparts.eager.matching import in_form_of
from onnxdbg._analysis.counterparts.eager.outputs import as_table
from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.exports import ties
from onnxdbg._analysis.exports.findings import faults_in, findings_of
from onnxdbg._analysis.exports.trees import is_forest
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.numerics.tolerance import Tolerance
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._analysis.samples.metrics import Metric, Outputs
from onnxdbg._analysis.samples.wording import by
from onnxdbg._analysis.samples.yardstick import Scores
from onnxdbg._errors import counted, listed, quoted
from onnxdbg._model.source import NOWHERE
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.failures import RunFailure

# Finds what the runtime, and not the export, gets wrong.
Diagnose = Callable[[], Sequence[FindingRecord]]


def criterion_for(
    following: Following, tolerance: Tolerance, results: Sequence[Outputs]
) -> Criterion:
    """The criterion for the pieces. It skips measuring their noise if the outputs agree."""
    strict, leaves = Criterion(tolerance), following.run.leaves

    def agrees(name: str, outputs: Outputs) -> bool:
        if name not in outputs:
            return False
        ours = as_table(outputs[name])
        region = Region((), {name: Ref(ours)}, leaves, following.matcher.precision)
        return not strict.departure(region, name, ours, in_form_of(ours, following.ends[name]))

    # Noise would flip a split that an input lies on, and so excuse the very fault.
    has_splits = any(map(is_forest, following.run.steps))
    settled = has_splits or all(agrees(n, outputs) for n in following.ends for outputs in results)
    return replace(strict, roughly=settled)


@dataclass(frozen=True)
class Ends:
    """The graph's outputs node by node, and from the user's runtime if that ran or failed."""

    nodes: Comparison
    following: Following
    padding: Padding
    stepped: Outputs
    shipped: Outputs | RunFailure | None

    def scores(self, outputs: Outputs, metric: Metric) -> Scores:
        scores, pairs = Scores(metric), self._pairs(outputs)
        found, expected = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
        scores.add(expected, found, self.padding)
        return scores

    def verdict(self, diagnose: Diagnose) -> tuple[list[FindingRecord], list[str]]:
        """A piece that differs is a finding only if the outputs differ too."""
        nodes, shipped = self.nodes, self.shipped
        every = faults_in(nodes, self.following)
        faults = [fault for fault in every if fault.cause.key != ties.KEY]
        tied = [fault.cause.headline for fault in every if fault.cause.key == ties.KEY][:1]
        ran = shipped if isinstance(shipped, Mapping) else self.stepped
        departing = self._departing(ran, strictly=bool(faults))
        if not (departing or isinstance(shipped, RunFailure)):
            # onnxruntime drops a Dropout in training mode, and other runtimes do not.
            lasting = [f for f in faults if f.cause.key == "exported in training"]
            harmless = [f.piece.last.node for f in faults if f not in lasting]
            notes = [
                f"The outputs agree, although {counted(len(harmless), 'piece')} of the graph "
                f"{'differs' if len(harmless) == 1 else 'differ'} on identical inputs, the first "
                f"at {harmless[0]}."
                for _ in harmless[:1]
            ]
            if lasting:
                notes.append("The outputs agree only because this runtime leaves that node out.")
            return findings_of(lasting, nodes), notes
        if faults and (nodes.run.error or self._departing(self.stepped, strictly=True)):
            errors = (one for one in diagnose() if one.kind == "error") if nodes.run.error else ()
            crash = next((one for one in errors if one.nodes), None)
            return findings_of(faults, nodes, crash), tied
        if shipped is not None and (isinstance(shipped, RunFailure) or self._runtime_departs()):
            found = diagnose()
            if isinstance(shipped, RunFailure) and not found:
                found = [FindingRecord("error", [f"{shipped.runtime} fails: {shipped.reason}"])]
            if found:
                note = "Node by node, no piece of the graph was found to differ from the"
                return list(found), [f"{note} {nodes.other.name}. diagnose looks for a remedy."]
        return ([], tied) if tied else self._unexplained(departing, ran)

    def quantised(self, diagnose: Diagnose) -> tuple[list[FindingRecord], list[str]]:
        """Every quantised layer differs, so the pieces tell nothing."""
        ran = self.shipped if isinstance(self.shipped, Mapping) else self.stepped
        if not (departing := self._departing(ran, strictly=False)) or self.nodes.run.error:
            return self.verdict(diagnose)
        advice = (
            f"Compare the {self.nodes.other.name} with its float export, and that export with "
            "this file to see which layers lose most."
        )
        finding = self._at_output(departing[0], ran)
        return [
            replace(
                finding, kind="drift", lines=[*finding.lines, "The graph is quantised.", advice]
            )
        ], []

    def _unexplained(
        self, departing: Sequence[str], ran: Outputs
    ) -> tuple[list[FindingRecord], list[str]]:
        """The outputs differ, and no piece does."""
        run, ends = self.nodes.run, self.following.ends
        if drawn := run.drawn(run.whole).intersection(departing):
            note = f"The output {listed(sorted(drawn))} is random, so only the pieces are compared."
            return [], [note]

        def is_confirmed(name: str) -> bool:
            step = run.producers.get(run.outputs[name]) if name in run.outputs else None
            return step is not None and self.nodes.verdicts[step.node.address].state != "differ"

        unconfirmed = [name for name in departing if name in ends and not is_confirmed(name)]
        if failing := unconfirmed or (() if self.nodes.criterion.is_automatic else departing):
            return [self._at_output(failing[0], ran)], []
        return [], [
            "No piece differs by more than rounding on identical inputs, so the difference in "
            f"{listed(departing)} builds up from rounding."
        ]

    def _at_output(self, name: str, ran: Outputs) -> FindingRecord:
        run, maker = self.nodes.run, self.following.ends[name].maker
        error = relative_error(*self._pairs(ran)[name]) if name in ran else float("inf")
        text = f"The output {quoted(name)} differs from the {self.nodes.other.name}'s {by(error)}."
        step = run.producers.get(run.outputs[name]) if name in run.outputs else None
        lines = [text] if step or run.error else [text, "No node computes it: it is a constant."]
        nodes = (step.node,) if step else ()
        origin = maker.place.source if maker and not step else NOWHERE
        return FindingRecord("mismatch", lines, nodes, value=name, origin=origin)

    def _pairs(self, outputs: Outputs) -> dict[str, tuple[Value, Value]]:
        ours = {name: as_table(outputs[name]) for name in self.following.ends if name in outputs}
        return {n: (value, in_form_of(value, self.following.ends[n])) for n, value in ours.items()}

    def _departing(self, outputs: Outputs, *, strictly: bool) -> list[str]:
        """`strictly` also counts a small difference that the model's rounding cannot make."""
        pairs, criterion = self._pairs(outputs), self.nodes.criterion
        judge = criterion.departure if strictly else criterion.rough_difference
        return [
            name
            for name in self.following.ends
            if name not in pairs
            or judge(
                self._whole(name, pairs[name][0]), name, *map(self.padding.zeroed, pairs[name])
            )
        ]

    def _runtime_departs(self) -> bool:
        """Whether the runtime's outputs are not those of the nodes."""
        assert isinstance(self.shipped, Mapping)
        run, criterion = self.nodes.run, self.nodes.criterion
        steady = self.stepped.keys() - run.drawn(run.whole)
        pairs = ((name, self.stepped[name], self.shipped[name]) for name in steady)
        return any(criterion.rough_difference(run.whole, *pair) for pair in pairs)

    def _whole(self, name: str, value: Value) -> Region:
        run, lowered = self.nodes.run, self.following.matcher.lowered_for(value)
        if name in self.stepped and as_table(self.stepped[name]) is self.stepped[name]:
            return replace(run.whole, precision=lowered)
        return Region((), {name: Ref(value)}, run.leaves, lowered)
