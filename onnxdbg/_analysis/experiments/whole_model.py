"""Runs the untouched model as the user does. Some faults vanish when nodes run alone."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from onnxdbg._analysis.compare.comparison import Comparison
from onnxdbg._analysis.compare.run import Run
from onnxdbg._analysis.counterparts.optimised_graph import OptimisedGraph, Survey
from onnxdbg._analysis.counterparts.runtime import LiveRuntime
from onnxdbg._analysis.counterparts.saved_graph import SavedGraph, run_untouched, save_optimised
from onnxdbg._analysis.experiments.amplification import size_and_cause
from onnxdbg._analysis.experiments.annotations import blame_annotation
from onnxdbg._analysis.experiments.head_start import HeadStart
from onnxdbg._analysis.experiments.optimiser_fault import optimiser_finding
from onnxdbg._analysis.experiments.trial import Outputs, Trial
from onnxdbg._analysis.numerics.gaps import Difference
from onnxdbg._analysis.report.finding import FindingRecord, Kind
from onnxdbg._analysis.report.rows import Row
from onnxdbg._errors import quoted
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure, Unsupported

_RANDOM = "The model draws random numbers, so its outputs are unchecked."
_REGIONS_AGREE = " Every rewritten region agrees on identical inputs."
_REGIONS_UNCHECKED = " The regions that the optimiser rewrote could not all be checked."


@dataclass
class WholeModel:
    """`refusal` says why the runtime lacks what it takes to run the model."""

    findings: list[FindingRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusal: Unsupported | None = None
    # Two levels of one runtime share their kernels, and can be compared only as whole models.
    two_levels: bool = False
    # That also accounts for a loop or a branch that fails as a whole.
    blames_annotation: bool = False


class _Side(NamedTuple):
    """`stepped` gives the runtime's own run node by node, which is needed only to explain."""

    runner: Runner
    stepped: Callable[[], Run]
    early: HeadStart | None = None


def check_whole_model(
    nodes: Comparison, live: LiveRuntime | None, early: HeadStart | None
) -> WholeModel:
    result, run = WholeModel(), nodes.run
    if run.execution.altered:
        result.notes.append("Values were replaced by a fork, so the untouched model was not run.")
        return result
    sides = [_Side(nodes.kernels.runner, lambda: run)]
    if live is not None:
        sides.insert(
            0, _Side(live.kernels.runner, lambda: live.own_run(run, nodes.progress), early)
        )
    checked: dict[Hashable, Runner] = {}
    for side in sides:
        runner = side.runner
        if runner.runtime.runs_models and not (run.error or _fails_alone(nodes, runner)):
            setup = (runner.label, runner.levels)
            if checked.setdefault(setup, runner) is runner:
                _Check(nodes, side, result).run()
    if len({runner.levels for runner in checked.values()}) > 1 and not result.refusal:
        result.two_levels = not run.random
        result.notes.append("Each level of optimisation was compared on the whole model.")
    return result


def _fails_alone(nodes: Comparison, runner: Runner, *, bodies: bool = False) -> bool:
    """Whether a leaf, or a node with a body, fails. Then so does the whole, for a known cause."""
    return any(
        failure.runtime == runner.name and not isinstance(failure, Unsupported)
        for address, verdict in nodes.verdicts.items()
        if (failure := verdict.failure) and nodes.run.by_address[address].entered == bodies
    )


class _Check:
    def __init__(self, nodes: Comparison, side: _Side, result: WholeModel) -> None:
        self._nodes, self._result = nodes, result
        self._runner, self._stepped, self._early = side
        runner = side.runner
        self._name = runner.label if nodes.kernels.name == nodes.other.name else runner.name
        self._random, self._optimises = bool(nodes.run.random), len(runner.levels) > 1
        self._saved: SavedGraph | None = None

    def run(self) -> None:
        nodes = self._nodes
        first = Trial.untouched(nodes, self._runner, nodes.run)
        try:
            outputs = self._untouched(first)
        except Unsupported as refusal:
            self._result.refusal = refusal
            self._note(f"{self._name} cannot load the whole model, so that is unchecked: {refusal}")
            return
        except RunFailure as failure:
            self._failed(first, failure)
            return
        if self._optimises and nodes.subject.resources.keeps_mapped(nodes.run.model):
            self._note("To stay within memory_limit, the whole model ran without prepacking.")
        if self._random:
            self._check_random(first, outputs)
        elif not nodes.nodes_agree:
            self._check_against_own_nodes(outputs)
        elif departure := first.departure(outputs, first.node_by_node):
            self._check_against_first_runtime(first, outputs, departure)

    def _untouched(self, whole: Trial) -> Outputs:
        self._nodes.progress("Running the untouched model", 0, 1)
        begun = self._early.result(run_untouched) if self._early else None
        outputs, self._saved = begun or run_untouched(self._runner, whole.feeds)
        return whole.named(outputs)

    @cached_property
    def _survey(self) -> Survey:
        self._nodes.progress("Saving the optimised graph", 0, 1)
        saved = self._saved or (self._early.result(save_optimised) if self._early else None)
        saved = saved or save_optimised(self._runner, self._nodes.run.inputs)
        return OptimisedGraph(self._nodes, self._runner, saved).survey() if saved else Survey()

    def _check_against_first_runtime(
        self, whole: Trial, outputs: Outputs, departure: tuple[str, Difference]
    ) -> None:
        """Where nodes and rewritten regions all agree, the runtime need not run node by node."""
        cause = cache(partial(size_and_cause, whole, outputs, whole.node_by_node))
        if self._early and self._optimises:
            self._early.begin(save_optimised, whole.feeds)
            cause()
        if not self._regions_account_for(whole, outputs):
            self._check_against_own_nodes(outputs)
        elif not self._widens_float16(whole, outputs, departure):
            head = f"The outputs of the whole model in {self._name} differ from those of its nodes"
            self._note(f"{head} {cause()}{_REGIONS_AGREE}")

    def _regions_account_for(self, whole: Trial, outputs: Outputs) -> bool:
        """If watching the optimised graph changed its result, its regions prove nothing."""
        clean = self._optimises and self._survey.is_clean
        return clean and not whole.departure(self._survey.outputs, outputs)

    def _check_random(self, whole: Trial, outputs: Outputs) -> None:
        if not self._optimises:
            self._note(_RANDOM)
        elif self._survey.faulty and (symptom := self._effect_of_optimising(whole, outputs)):
            self._result.findings.append(optimiser_finding(whole, symptom, self._survey.faulty))
        else:
            self._note(_RANDOM + (_REGIONS_AGREE if self._survey.is_clean else _REGIONS_UNCHECKED))

    def _check_against_own_nodes(self, outputs: Outputs) -> None:
        if (stepped := self._stepped()).error is not None:
            self._note(f"On its own results {stepped.error}. So the whole model is unchecked.")
            return
        whole = Trial.untouched(self._nodes, self._runner, stepped)
        departure = whole.departure(outputs, whole.node_by_node)
        if departure is None or self._is_unsteady(whole, outputs):
            return
        symptom = self._effect_of_optimising(whole, outputs) if self._optimises else ""
        if not symptom:
            self._watching_changes_it(whole, outputs, departure)
        elif self._survey.faulty:
            self._result.findings.append(optimiser_finding(whole, symptom, self._survey.faulty))
        elif (clean := self._regions_account_for(whole, outputs)) or not whole.difference(
            outputs, whole.unoptimised
        ):
            told = size_and_cause(whole, outputs, whole.unoptimised)
            regions = _REGIONS_AGREE if clean else _REGIONS_UNCHECKED
            self._note(f"Optimisation moves the outputs {told}{regions}")
        else:
            self._result.findings.append(optimiser_finding(whole, symptom, None))

    def _effect_of_optimising(self, whole: Trial, outputs: Outputs) -> str:
        try:
            found = whole.departure(outputs, whole.unoptimised)
        except RunFailure as failure:
            self._note(f"The whole model fails when the optimiser is off: {failure}")
            return ""
        return (
            f"The model's {_told(found, 'the optimised model', 'the original')}." if found else ""
        )

    def _is_unsteady(self, whole: Trial, outputs: Outputs) -> bool:
        """What does not repeat is no fault of a pass, and would mislead every search."""
        try:
            found = whole.difference(outputs, whole.run())
        except RunFailure:
            return False
        if found:
            told = _told(found, "one run", "the next")
            message = f"{self._name} gives other results from run to run: the {told}."
            self._locate(whole, "inconsistent", message, Trial.differs_from_nodes, outputs)
        return bool(found)

    def _failed(self, whole: Trial, failure: RunFailure) -> None:
        message = f"{self._name} fails on the whole model, though each node runs alone: {failure}"
        if not whole.fails():
            self._result.findings.append(
                FindingRecord("inconsistent", [message, "A second run succeeds."])
            )
            return
        if self._blame_annotation(whole, "error", message, Trial.fails, {}):
            return
        if _fails_alone(self._nodes, self._runner, bodies=True):
            return
        if self._optimises and whole.breaks_when_optimised():
            symptom = f"The optimised model fails: {failure}"
            self._result.findings.append(optimiser_finding(whole, symptom, None))
        else:
            self._locate(whole, "error", message, Trial.fails, {})

    def _watching_changes_it(
        self, whole: Trial, outputs: Outputs, departure: tuple[str, Difference]
    ) -> None:
        message, differs = self._watching(departure), Trial.differs_from_nodes
        if not whole.difference(outputs, whole.node_by_node):
            if not self._widens_float16(whole, outputs, departure):
                told = size_and_cause(whole, outputs, whole.node_by_node)
                self._note(f"{message} They differ {told}")
        elif self._blame_annotation(whole, "mismatch", message, differs, outputs):
            return
        elif not self._nodes.nodes_agree:
            self._note(message)
        elif self._agrees_on_one_thread(whole):
            self._note(f"{message} That comes from the number of threads: on one, they agree.")
        else:
            self._locate(whole, "mismatch", message, differs, outputs)

    def _watching(self, departure: tuple[str, Difference]) -> str:
        told = _told(departure, "the whole model", "separate nodes")
        return f"Watching changes the result of {self._name}: the {told}."

    def _widens_float16(
        self, whole: Trial, outputs: Outputs, departure: tuple[str, Difference]
    ) -> bool:
        name = departure[0]
        if widens := self._nodes.criterion.agrees_if_widened(whole.region, name, outputs[name]):
            tried = "The nodes give the same when float16 results are kept in float32, as on a CPU."
            self._note(f"{self._watching(departure)} {tried}")
        return widens

    def _agrees_on_one_thread(self, whole: Trial) -> bool:
        """Nodes run alone on one thread, and some kernels quantise each thread's share apart."""
        try:
            return not whole.difference(whole.run(one_thread=True), whole.node_by_node)
        except RunFailure:
            return False

    def _blame_annotation(
        self,
        whole: Trial,
        kind: Kind,
        message: str,
        fails: Callable[[Trial], bool],
        outputs: Outputs,
    ) -> bool:
        stale = blame_annotation(
            whole.stepped, lambda model: not fails(replace(whole, model=model))
        )
        if stale is not None:
            self._result.blames_annotation = True
            lines = [
                f"A stale annotation breaks the model: {stale.text}.",
                f"  {message}",
                "Without the annotation the model is right (tried). Remove or correct it.",
            ]
            part = whole.part(
                whole.smallest_part(fails, whole.computing_ops) or whole.computing_ops
            )
            nodes = (stale.node,) if stale.node else ()
            case = partial(part.case, kind, self._runner.levels[-1])
            finding = FindingRecord(kind, lines, nodes, "model", value=stale.name, case=case)
            self._result.findings.append(finding)
        return stale is not None

    def _locate(
        self,
        whole: Trial,
        kind: Kind,
        message: str,
        fails: Callable[[Trial], bool],
        outputs: Outputs,
    ) -> None:
        group = whole.smallest_part(fails, whole.computing_ops)
        nodes = tuple(map(NodeRecord, group))
        shown = [f"These nodes alone show it: {', '.join(map(str, nodes[:6]))}."] if nodes else []
        case = partial(whole.part(group).case, kind, self._runner.levels[-1]) if group else None
        finding = FindingRecord(kind, [message, *shown], nodes, case=case)
        if found := outputs and whole.difference(outputs, whole.node_by_node):
            finding = replace(finding, value=found[0], row=_row_of(whole, found[0], outputs))
        self._result.findings.append(finding)

    def _note(self, text: str) -> None:
        self._result.notes.append(text)


def _told(found: tuple[str, Difference], our_name: str, their_name: str) -> str:
    return f"output {quoted(found[0])} {found[1].told(our_name, their_name)}"


def _row_of(whole: Trial, name: str, outputs: Outputs) -> Row | None:
    ours, theirs, maker = whole.region.outputs[name], Ref(outputs[name]), whole.region.maker(name)
    if maker is None:
        return None
    return Row(maker.node, name, "differ", "run whole", ours, theirs, ours, lambda: theirs)
