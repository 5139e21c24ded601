"""Runs the untouched model as the user does. Some faults vanish when nodes run alone."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

from onnxdbg._analysis.compare import Comparison, Run
from onnxdbg._analysis.counterparts.optimised_graph import OptimisedGraph, Survey
from onnxdbg._analysis.counterparts.runtime import LiveRuntime
from onnxdbg._analysis.experiments.amplification import size_and_cause
from onnxdbg._analysis.experiments.locating import annotation_finding, located
from onnxdbg._analysis.experiments.lowered import lowered_notes
from onnxdbg._analysis.experiments.optimiser_fault import fault_beside_float16, optimiser_finding
from onnxdbg._analysis.experiments.races import Unsteady, unsteady, unsteady_among, unsteady_finding
from onnxdbg._analysis.experiments.random_faults import optimiser_fault_in, provider_fault_in
from onnxdbg._analysis.experiments.random_nodes import random_note
from onnxdbg._analysis.experiments.trial import Departure, Outputs, Trial
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure, Unsupported
from onnxdbg._runtimes.head_start import HeadStart
from onnxdbg._runtimes.microsoft import quantises
from onnxdbg._runtimes.saved_graph import save_optimised
from onnxdbg._runtimes.untouched import RunUntouched, Untouched


@dataclass
class WholeModel:
    """The result of checking the whole model. `refusal` is set if the runtime cannot load it."""

    findings: list[FindingRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusal: Unsupported | None = None
    # Set if two setups of one runtime were compared. They share their kernels, so only whole models
    # can differ.
    two_levels: bool = False
    # Set if a stale annotation was blamed. That also explains a loop or a branch that fails as a
    # whole.
    blames_annotation: bool = False


def check_whole_model(
    nodes: Comparison, live: LiveRuntime | None, early: HeadStart, run_untouched: RunUntouched
) -> WholeModel:
    result, run = WholeModel(), nodes.run
    if run.execution.altered:
        result.notes.append("Values were replaced by a fork, so the untouched model was not run.")
        return result
    sides = [(nodes.kernels.runner, lambda: run, HeadStart())]
    if live is not None:
        sides.insert(0, (live.kernels.runner, partial(live.own_run, run, nodes.progress), early))
    checked: dict[Hashable, Runner] = {}
    for runner, stepped, begun in sides:
        result.notes += [note for note in runner.caveats() if note not in result.notes]
        runs = runner.runtime.runs_models and not (run.error or _fails_alone(nodes, runner))
        if runs and checked.setdefault((runner.label, runner.session_setup), runner) is runner:
            _Check(Trial.untouched(nodes, runner, run), stepped, begun, result).run(run_untouched)
    if len({runner.session_setup for runner in checked.values()}) > 1 and not result.refusal:
        result.two_levels = not run.random
        levels = {runner.levels for runner in checked.values()}
        each = "level of optimisation" if len(levels) > 1 else "set of options"
        result.notes.append(f"Each {each} was compared on the whole model.")
    return result


def _fails_alone(nodes: Comparison, runner: Runner, *, bodies: bool = False) -> bool:
    """Whether a node fails by itself in this runtime, which explains a failure of the whole.

    `bodies` asks about nodes with a body instead of leaves.
    """
    return any(
        failure.runtime == runner.name and not isinstance(failure, Unsupported)
        for address, verdict in nodes.verdicts.items()
        if (failure := verdict.failure) and nodes.run.by_address[address].entered == bodies
    )


class _Check:
    """Checks the whole model in one runtime.

    `first` compares it with the first runtime's node-by-node run. `stepped` makes such a run in
    this runtime.
    """

    def __init__(
        self, first: Trial, stepped: Callable[[], Run], early: HeadStart, result: WholeModel
    ) -> None:
        self._first, self._stepped, self._early, self._result = first, stepped, early, result
        self._nodes, self._runner = nodes, runner = first.nodes, first.runner
        alike = nodes.kernels.name == nodes.other.name
        self._name = runner.label if alike or runner.is_accelerated else runner.name
        self._optimises = len(runner.levels) > 1
        self._note, self._find = result.notes.append, result.findings.append

    def run(self, run_untouched: RunUntouched) -> None:
        nodes, first = self._nodes, self._first
        nodes.progress("Running the untouched model", 0, 1)
        try:
            untouched = self._early.result(run_untouched, self._runner, first.feeds)
        except Unsupported as refusal:
            self._result.refusal = refusal
            self._note(f"{self._name} cannot load the whole model, so that is unchecked: {refusal}")
            return
        except RunFailure as failure:
            self._explain_failure(failure)
            return
        if self._optimises and nodes.subject.resources.keeps_mapped(nodes.run.model):
            self._note("To stay within memory_limit, the whole model ran without prepacking.")
        outputs = first.named(untouched.outputs)
        self._result.notes += [
            n for n in lowered_notes(first, outputs) if n not in self._result.notes
        ]
        if untouched.later and self._is_unsteady(unsteady_among(first, outputs, untouched.later)):
            return
        if first.drawn:
            if self._has_random_fault(untouched) or not outputs:
                return
        elif nodes.run.random:
            self._note(random_note(first, untouched))
        if not (nodes.nodes_agree and self._first_runtime_accounts_for(outputs)):
            self._check_against_own_nodes(outputs)

    @cached_property
    def _survey(self) -> Survey:
        if not self._optimises:
            return Survey(summary="")
        self._nodes.progress("Saving the optimised graph", 0, 1)
        saved = self._early.result(save_optimised, self._runner, self._first.feeds)
        return OptimisedGraph(self._nodes, self._runner, saved).survey() if saved else Survey()

    def _regions_account_for(self, outputs: Outputs) -> bool:
        """Whether the optimised graph's regions all agree, and so explain these outputs.

        They prove nothing if exposing the graph's values changed its result, or if a provider
        fuses that graph further.
        """
        if self._runner.compilers:
            return False
        watched = self._survey.clean_outputs
        steady = watched is not None and not self._first.departure(watched, outputs)
        return steady and not self._beside_float16

    @cached_property
    def _beside_float16(self) -> bool:
        return self._optimises and fault_beside_float16(self._first)

    def _has_random_fault(self, untouched: Untouched) -> bool:
        """Checks the optimised graph's regions, since random outputs cannot be compared."""
        first, saved = self._first, untouched.rewrites
        quick = saved and OptimisedGraph(self._nodes, self._runner, saved).survey()
        survey = quick if quick and quick.all_agree else self._survey

        def effect_on(whole: Trial) -> str:
            return self._effect_of_optimising(whole, whole.named(untouched.outputs))

        found = optimiser_fault_in(first, survey, effect_on)
        if not survey.faulty:
            self._note(f"{random_note(first, untouched)}{'' if found else survey}")
        if found := found or provider_fault_in(first, self._name):
            self._find(found)
        return found is not None

    def _is_unsteady(self, seen: Unsteady | None) -> bool:
        if seen is not None:
            self._find(unsteady_finding(self._first, seen))
        return seen is not None

    def _first_runtime_accounts_for(self, outputs: Outputs) -> bool:
        """Whether the first runtime's nodes explain the outputs, which saves a stepped run."""
        first = self._first
        if (departure := first.departure(outputs, first.node_by_node)) is None:
            return True
        # In a quantised model, one tie that rounds the other way separates two runtimes. It is
        # quicker to compare with this runtime's own nodes.
        if any(quantises(step.op) for step in first.stepped.steps):
            return False
        cause = cache(partial(size_and_cause, first, outputs, first.node_by_node))
        if self._optimises and self._early.begin(save_optimised, first.feeds):
            cause()
        if not self._regions_account_for(outputs):
            return False
        if not self._widens_float16(first, outputs, departure):
            head = f"The outputs of the whole model in {self._name} differ from those of its nodes"
            self._note(f"{head} {cause()}{self._survey}")
        return True

    def _check_against_own_nodes(self, outputs: Outputs) -> None:
        if (stepped := self._stepped()).error is not None:
            self._note(f"On its own results {stepped.error}. So the whole model is unchecked.")
            return
        whole = Trial.untouched(self._nodes, self._runner, stepped)
        if (departure := whole.departure(outputs, whole.node_by_node)) is None:
            return
        if self._is_unsteady(unsteady(whole, outputs)):
            return
        if not (symptom := self._effect_of_optimising(whole, outputs)):
            self._explain_watching(whole, outputs, departure)
        elif self._survey.faulty or self._beside_float16:
            self._find(optimiser_finding(whole, symptom, self._survey.faulty))
        elif self._regions_account_for(outputs) or not whole.difference(outputs, whole.unoptimised):
            told = size_and_cause(whole, outputs, whole.unoptimised)
            self._note(f"Optimisation moves the outputs {told}{self._survey}")
        else:
            self._find(optimiser_finding(whole, symptom, None))

    def _effect_of_optimising(self, whole: Trial, outputs: Outputs) -> str:
        try:
            found = whole.departure(outputs, whole.unoptimised) if self._optimises else None
        except RunFailure as failure:
            self._note(f"The whole model fails when the optimiser is off: {failure}")
            return ""
        return f"The model's {found.told('the optimised model', 'the original')}." if found else ""

    def _explain_failure(self, failure: RunFailure) -> None:
        whole = self._first
        message = f"{self._name} fails on the whole model, though each node runs alone: {failure}"
        if not whole.fails():
            self._find(FindingRecord("inconsistent", [message, "A second run succeeds."]))
        elif self._blames(annotation_finding(whole, "error", message)):
            pass
        elif not _fails_alone(self._nodes, self._runner, bodies=True):
            if self._optimises and whole.breaks_when_optimised():
                symptom = f"The optimised model fails: {failure}"
                self._find(optimiser_finding(replace(whole, must_fail=True), symptom, None))
            else:
                self._find(located(whole, "error", message))

    def _explain_watching(self, whole: Trial, outputs: Outputs, departure: Departure) -> None:
        message, stepped = self._watching(departure), whole.node_by_node
        if not whole.difference(outputs, stepped):
            if not self._widens_float16(whole, outputs, departure):
                self._note(f"{message} They differ {size_and_cause(whole, outputs, stepped)}")
        elif self._blames(annotation_finding(whole, "mismatch", message)):
            pass
        elif not self._nodes.nodes_agree:
            self._note(message)
        # Single nodes run on one thread, and some kernels quantise each thread's share separately.
        elif not whole.difference_from(stepped, one_thread=True):
            self._note(f"{message} That comes from the number of threads: on one, they agree.")
        else:
            self._find(located(whole, "mismatch", message, outputs))

    def _watching(self, departure: Departure) -> str:
        told = departure.told("the whole model", "separate nodes")
        return f"Running node by node changes the result of {self._name}: the {told}."

    def _widens_float16(self, whole: Trial, outputs: Outputs, departure: Departure) -> bool:
        name = departure.output
        if widens := self._nodes.criterion.is_widened(whole.region, name, outputs[name]):
            tried = "The nodes give the same when float16 results are kept in float32, as on a CPU."
            self._note(f"{self._watching(departure)} {tried}")
        return widens

    def _blames(self, annotation: FindingRecord | None) -> bool:
        if annotation is not None:
            self._find(annotation)
            self._result.blames_annotation = True
        return annotation is not None
