"""Runs the untouched model as the user does. Some faults vanish when nodes run alone."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import onnx

from onnxdbg._analysis.annotations import blame_annotation
from onnxdbg._analysis.finding import FindingRecord, Kind
from onnxdbg._analysis.head_start import Untouched
from onnxdbg._analysis.metrics import distance
from onnxdbg._analysis.node_by_node import Runs
from onnxdbg._analysis.optimiser import Trial, computing_ops, optimiser_finding, part_of
from onnxdbg._analysis.regions import Survey, survey_regions
from onnxdbg._analysis.reproducer import Case
from onnxdbg._analysis.rounding import Sensitivity, measure_sensitivity
from onnxdbg._analysis.shrink import smallest_group
from onnxdbg._analysis.tolerance import difference
from onnxdbg._analysis.watched import Watched
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.kernels import Kernels
from onnxdbg._errors import quoted
from onnxdbg._model.extract import Extract
from onnxdbg._model.graph import Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Value, element_dtype
from onnxdbg._runtimes.base import RunFailure, Unsupported
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.ort import OrtRunner

_RANDOM = "The model draws random numbers, so its outputs are unchecked."
_REGIONS_AGREE = " Every rewritten region agrees on identical inputs."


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


def check_whole_model(runs: Runs) -> WholeModel:
    result = WholeModel()
    if runs.ours.altered:
        result.notes.append("Values were replaced by a fork, so the untouched model was not run.")
        return result
    checked: dict[Hashable, NativeRunner] = {}
    for side, stepped in ((runs.judge.theirs, runs.theirs), (runs.judge.ours, runs.ours)):
        runner = side.runner
        if isinstance(runner, NativeRunner) and stepped and not _fails_alone(runs, stepped):
            setup = (runner.label, runner.optimization)
            if checked.setdefault(setup, runner) is runner:
                _Check(runs, runner, stepped, result).run()
    if len({runner.optimization for runner in checked.values()}) > 1 and not result.refusal:
        result.two_levels = not runs.is_random
        result.notes.append("Each level of optimisation was compared on the whole model.")
    return result


def _fails_alone(runs: Runs, stepped: Execution, *, bodies: bool = False) -> bool:
    """Whether a leaf, or a node with a body, fails. Then so does the whole, for a known cause."""
    steps = (step for step in runs.steps if step.entered == bodies)
    failures = (runs.verdicts[step.node.address].failure for step in steps)
    return bool(stepped.error or runs.ours.error) or any(
        failure and failure.runtime == stepped.leaves.name and not isinstance(failure, Unsupported)
        for failure in failures
    )


class _Check:
    def __init__(
        self, runs: Runs, runner: NativeRunner, stepped: Execution, result: WholeModel
    ) -> None:
        self._runs = runs
        self._result = result
        self._stepped = stepped
        self._name = runner.name if runs.judge.ours.name != runs.judge.theirs.name else runner.label
        self._expected = [stepped.outputs[name].get() for name in stepped.graph.outputs]
        self._whole = Trial(runs, runner, None, runs.ours.inputs)
        self._watched: Watched | None = None

    def run(self) -> None:
        runs, whole = self._runs, self._whole
        try:
            untouched = self._untouched()
        except Unsupported as refusal:
            self._result.refusal = refusal
            self._note(f"{self._name} cannot load the whole model, so that is unchecked: {refusal}")
            return
        except RunFailure as failure:
            self._failed(failure)
            return
        if runs.subject.model.stays_mapped and isinstance(whole.runner, OrtRunner):
            self._note("To stay within memory_limit, the whole model ran without prepacking.")
        optimised, self._watched = untouched.outputs, untouched.watched
        if not runs.is_random and not self._symptom(optimised, self._expected):
            return
        if runs.is_random and self._watched and self._survey.clean:
            self._note(_RANDOM + _REGIONS_AGREE)
            return
        try:
            whole.plain = optimised if whole.runner.optimization == "none" else whole.run("none")
        except RunFailure as failure:
            self._note(f"The whole model fails when the optimiser is off: {failure}")
            if not runs.is_random:
                self._whole_differs(optimised)
            return
        if symptom := self._symptom(optimised, whole.plain, "the optimised model", "the original"):
            self._optimised_differs(optimised, whole.plain, symptom)
        elif not runs.is_random:
            self._whole_differs(optimised)

    def _untouched(self) -> Untouched:
        runs, whole = self._runs, self._whole
        runs.tick("Running the untouched model")
        begun = runs.head_start if whole.runner is runs.judge.theirs.runner else None
        early = begun.result(runs.interrupt) if begun else None
        return early or Untouched(whole.runner.run_model(whole.feeds))

    @cached_property
    def _survey(self) -> Survey:
        assert isinstance(self._whole.runner, OrtRunner)  # no other has levels that could differ
        return survey_regions(self._runs, self._whole.runner, self._watched)

    def _failed(self, failure: RunFailure) -> None:
        whole = self._whole
        message = f"{self._name} fails on the whole model, though each node runs alone: {failure}"
        blamed = self._blame_annotation("error", message, _fails)
        if not (blamed or _fails_alone(self._runs, self._stepped, bodies=True)):
            try:
                whole.plain = whole.run("none")
            except RunFailure:
                self._locate("error", message, _fails)
            else:
                symptom = f"The optimised model fails: {failure}"
                self._result.findings.append(optimiser_finding(whole, symptom, None))

    def _optimised_differs(self, optimised: list[Value], plain: list[Value], symptom: str) -> None:
        runs, survey = self._runs, self._survey
        symptom = f"The model's output {symptom}."
        if survey.faulty is not None:
            self._result.findings.append(optimiser_finding(self._whole, symptom, survey.faulty))
            return
        regions = _REGIONS_AGREE if survey.clean else ""
        if runs.is_random:
            self._note(_RANDOM + regions)
            return
        sensitivity = self._sensitivity()
        watched = (
            [survey.outputs[n].get() for n in runs.ours.graph.outputs] if survey.outputs else []
        )
        # If watching the optimised graph changed its result, the regions prove nothing.
        proven = survey.clean and not self._symptom(watched, optimised)
        if proven or sensitivity.explains(runs, optimised, plain):
            self._note(
                f"Optimisation moves the outputs by {_error(optimised, plain):.2g} of their size, "
                f"which is rounding.{regions} {sensitivity}"
            )
        else:
            self._result.findings.append(optimiser_finding(self._whole, symptom, None))

    def _whole_differs(self, outputs: list[Value]) -> None:
        runs = self._runs
        symptom = self._symptom(outputs, self._expected, "the whole model", "separate nodes")
        message = f"Watching changes the result of {self._name}: the output {symptom}."
        if self._blame_annotation("mismatch", message, self._differs_from_nodes):
            return
        values = (ref.get() for step in runs.steps for ref in step.outputs.values())
        if any(element_dtype(value) == np.float16 for value in values):
            self._note(f"{message} On the CPU it computes chains of float16 nodes in float32.")
        elif any(verdict.state == "differ" for verdict in runs.verdicts.values()):
            self._note(message)
        elif self._agrees_on_one_thread():
            self._note(f"{message} That comes from the number of threads: on one, they agree.")
        elif (noise := self._sensitivity()).explains(runs, outputs, self._expected):
            self._note(f"{message} That is rounding. {noise}")
        else:
            self._locate("mismatch", message, self._differs_from_nodes)

    def _agrees_on_one_thread(self) -> bool:
        """Nodes run alone on one thread, and some kernels quantise each thread's share apart."""
        whole = self._whole
        try:
            outputs = whole.runner.run_model(whole.feeds, one_thread=True)
        except RunFailure:
            return False
        return not self._symptom(outputs, self._expected)

    def _differs_from_nodes(self, trial: Trial) -> bool:
        try:
            outputs = trial.run()
        except RunFailure:
            return False
        return bool(self._symptom(outputs, self._node_by_node(trial), names=_output_names(trial)))

    def _node_by_node(self, trial: Trial) -> list[Value]:
        refs = (self._stepped.main.own(name) for name in _output_names(trial))
        return [ref.get() if ref else None for ref in refs]

    def _blame_annotation(self, kind: Kind, message: str, fails: Callable[[Trial], bool]) -> bool:
        def healthy(model: onnx.ModelProto) -> bool:
            return not fails(Trial(self._runs, self._whole.runner, model, self._whole.feeds))

        stale = blame_annotation(self._runs, healthy)
        if stale is not None:
            self._result.blames_annotation = True
            text = (
                f"A stale annotation breaks the model: {stale.text}.\n  {message}\n"
                "Without the annotation the model is right (tried). Remove or correct it."
            )
            nodes = (stale.node,) if stale.node else ()
            case = partial(self._case, kind, self._smallest(fails) or computing_ops(self._runs))
            self._result.findings.append(FindingRecord(kind, text, nodes, "model", None, case))
        return stale is not None

    def _locate(self, kind: Kind, message: str, fails: Callable[[Trial], bool]) -> None:
        group = self._smallest(fails)
        nodes = tuple(NodeRecord(op) for op in group)
        if nodes:
            message += f"\nThese nodes alone show it: {', '.join(map(str, nodes[:6]))}."
        case = partial(self._case, kind, group) if group else None
        self._result.findings.append(FindingRecord(kind, message, nodes, None, None, case))

    def _smallest(self, fails: Callable[[Trial], bool]) -> Sequence[Op]:
        def part_fails(ops: Sequence[Op]) -> bool:
            return fails(part_of(self._whole, ops))

        every = computing_ops(self._runs)
        return smallest_group(every, part_fails) if every and part_fails(every) else ()

    def _case(self, kind: Kind, group: Sequence[Op]) -> Case:
        part = part_of(self._whole, group)
        assert part.model is not None
        piece, level = Extract(part.model, dict(part.feeds)), part.runner.optimization
        return Case(
            kind, piece, self._runs.subject, self._node_by_node(part), level, part.runner.name
        )

    def _symptom(
        self,
        a: Sequence[Value],
        b: Sequence[Value],
        a_name: str = "",
        b_name: str = "",
        names: Sequence[str] = (),
    ) -> str:
        """How the first output that differs does, or nothing."""
        for name, x, y in zip(names or self._stepped.graph.outputs, a, b, strict=True):
            if found := difference(x, y, self._runs.subject.tolerance):
                return f"{quoted(name)} {found.told(a_name, b_name)}"
        return ""

    def _sensitivity(self) -> Sensitivity:
        return measure_sensitivity(self._runs, self._stepped, Kernels(self._whole.runner))

    def _note(self, text: str) -> None:
        self._result.notes.append(text)


def _fails(trial: Trial) -> bool:
    try:
        trial.run()
    except RunFailure:
        return True
    return False


def _output_names(trial: Trial) -> list[str]:
    return [value.name for value in (trial.model or trial.runs.subject.model.proto).graph.output]


def _error(a: Sequence[Value], b: Sequence[Value]) -> float:
    return max(distance(x, y).error for x, y in zip(a, b, strict=True))
