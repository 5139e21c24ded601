"""`diagnose(generate=N)`: what shows only in a later turn, and the cache against one pass."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from dataclasses import replace

from onnxdbg._analysis.compare import Criterion
from onnxdbg._analysis.experiments.experiment import node_key
from onnxdbg._analysis.generation.choices import told
from onnxdbg._analysis.generation.close_look import CloseLook
from onnxdbg._analysis.generation.decoding import NotFinite, as_refs, fed, prompt_of, untouched
from onnxdbg._analysis.generation.float16 import STANDS_OUT, float16_screen
from onnxdbg._analysis.generation.offsets import offset_remedy
from onnxdbg._analysis.generation.parting import origin_of, parting_finding, wrong_length
from onnxdbg._analysis.generation.screen import Screen
from onnxdbg._analysis.numerics.distances import percent
from onnxdbg._analysis.report import FindingRecord, Generation, ReportRecord, first_departure
from onnxdbg._analysis.samples.running import has_float16
from onnxdbg._analysis.subject import Subject
from onnxdbg._errors import OnnxDbgError, counted, one_line
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.microsoft import quantises

Diagnose = Callable[[Subject], ReportRecord]

_SIDES = "one_pass", "cache"


def in_turn(finding: FindingRecord, turn: int) -> FindingRecord:
    if not turn:
        return replace(finding, turn=0)
    first, *rest = finding.lines
    return replace(finding, lines=[f"In turn {turn}: {first}", *rest], turn=turn)


def require_generation(subject: Subject) -> None:
    """Raises, before any work is done, what would stop a generation."""
    if subject.dump is not None:
        raise OnnxDbgError("A dump holds one run, so generate needs a runtime as against.")
    prompt_of(subject)


def diagnose_turns(
    first: ReportRecord, turns: int, diagnose: Diagnose, progress: Progress, *, stays: bool
) -> ReportRecord:
    """`first` is the diagnosis of turn 0. The report holds that turn's values if it `stays`."""
    assert first.subject is not None
    subject = replace(first.subject, turns=turns)
    findings = [in_turn(finding, 0) for finding in first.findings]
    altered = first.execution.altered
    if altered or any(finding.kind in ("error", "nonfinite") for finding in findings):
        why = "a fork has replaced values" if altered else "the prompt's turn has a fault"
        notes = [*first.notes, f"Nothing was generated, as {why}."]
        first = replace(first, findings=findings, notes=notes, subject=subject)
        return first.with_generation(Generation(_SIDES, (), subject))
    prompt = prompt_of(subject)
    with untouched(subject) as call:
        criterion, most = Criterion(subject.tolerance), prompt.most_turns(turns)
        with float16_screen(subject, prompt) as float16:
            screen = Screen(prompt, call, criterion, most, progress, float16.watch)
        search = _Search(subject, screen, first, diagnose, progress)
        search.run(float16.suspects)
    findings = sorted([*findings, *search.findings], key=lambda one: one.turn or 0)
    examined = 0 if stays or not findings else findings[0].turn or 0
    shown = search.report_of(examined)
    notes = [*search.summary(turns), *dict.fromkeys([*subject.inputs.notes, *shown.notes])]
    report = replace(shown, findings=findings, notes=list(map(one_line, notes)), subject=subject)
    return report.with_generation(Generation(_SIDES, screen.choices, subject, examined))


def _cause(finding: FindingRecord) -> Hashable:
    return node_key(finding.nodes[0].op) if finding.nodes else finding.kind


class _Search:
    """A full diagnosis is for the last turn and one suspect, and for more only after a finding."""

    def __init__(
        self,
        subject: Subject,
        screen: Screen,
        first: ReportRecord,
        diagnose: Diagnose,
        progress: Progress,
    ) -> None:
        self.findings: list[FindingRecord] = []
        self._subject, self._screen, self._first = subject, screen, first
        self._diagnose, self._progress = diagnose, progress
        self._known = set(map(_cause, first.findings))
        self._reports, self._diagnosed = {0: first}, {0}
        self._remarks: list[str] = []

    def run(self, suspects: Sequence[int]) -> None:
        """`suspects` are turns in which the runtime may have hidden a fault."""
        screen = self._screen
        if suspect := next(filter(None, suspects), None):
            self._look_for_onset(suspect)
        if screen.failure is not None:
            self._explain_failure(screen.last + 1, screen.failure)
        elif screen.last not in self._diagnosed:
            self._look_for_onset(screen.last)
        if screen.failure_of_pass is not None:
            self._diagnose_the_pass(f"fails: {screen.failure_of_pass}")
        elif screen.suspects:
            self._explain_parting()

    def report_of(self, turn: int) -> ReportRecord:
        if turn not in self._reports:
            self._reports[turn] = self._diagnosis(turn)
        return self._reports[turn]

    def summary(self, wanted: int) -> list[str]:
        screen, ran = self._screen, len(self._screen.choices)
        *others, last = map(str, sorted(self._diagnosed))
        which = f"Turns {', '.join(others)} and {last} were" if others else f"Turn {last} was"
        full = ", which fill its mask" if ran < wanted and not screen.failure else ""
        lines = [f"Generated {counted(ran, 'turn')}{full}. {which} checked node by node."]
        errors = [one.error for one in screen.choices if not math.isnan(one.error)]
        if errors and not screen.suspects:
            scope = "each turn" if len(errors) == ran else "the last turn"
            lines.append(
                f"With the cache, the logits of {scope} agree with one pass over the whole text, "
                f"to a relative error of {max(errors):.2g}."
            )
        elif not screen.prompt.decoder.caches:
            lines.append("The model has no cache, so each turn read the whole text.")
        elif ran > 1 and not screen.has_pass:
            lines.append("The model takes one token at a time, so its cache is unchecked.")
        return lines + self._remarks

    def _diagnosis(self, turn: int) -> ReportRecord:
        self._diagnosed.add(turn)
        return self._diagnose(fed(self._subject, self._screen.inputs_of(turn)))

    def _news(self, report: ReportRecord) -> list[FindingRecord]:
        return [finding for finding in report.findings if _cause(finding) not in self._known]

    def _add(self, findings: Sequence[FindingRecord]) -> bool:
        self.findings += findings
        self._known.update(map(_cause, findings))
        return bool(findings)

    def _explain_failure(self, turn: int, failure: RunFailure) -> None:
        screen, inputs = self._screen, self._screen.inputs_of(turn)
        found = self._news(self.report_of(turn))
        if not found and not self._reports[turn].findings:
            lines = [f"The whole model fails: {failure}.", "That turn by itself shows no fault."]
            kind = "nonfinite" if isinstance(failure, NotFinite) else "error"
            found = [FindingRecord(kind, lines, inputs=as_refs(inputs))]  # type: ignore[arg-type]
        lines, makers = wrong_length(screen.prompt, turn, inputs, screen.prompt.decoder.caches)
        if lines and found and found[0].kind == "error":
            # Whatever was guessed or tried of that turn's sizes missed their cause.
            cause = found[0].without_advice()
            nodes = tuple(dict.fromkeys([*cause.nodes[:1], *makers]))
            found[0] = replace(cause, lines=[*cause.lines, *lines], nodes=nodes)
        self._add([in_turn(finding, turn) for finding in found])

    def _look_for_onset(self, turn: int) -> bool:
        """Takes a fault to stay once it has begun. Most begin with the first use of the cache."""
        report = self._diagnosis(turn)
        if not (late := self._news(report)):
            return False
        clean, onset, wanted, trial = 0, turn, _cause(late[0]), 1
        while clean + 1 < onset:
            earlier = self._diagnosis(trial)
            if wanted in map(_cause, earlier.findings):
                onset, report = trial, earlier
            else:
                clean = trial
            trial = (clean + onset) // 2
        self._reports[onset] = report
        self._add([in_turn(finding, onset) for finding in self._news(report)])
        self._add([in_turn(one, turn) for one in late if _cause(one) not in self._known])
        return True

    def _explain_parting(self) -> None:
        screen, subject = self._screen, self._subject
        with closing(subject.kernels()) as kernels:
            look = CloseLook(screen, subject.model.graph, kernels, self._progress)
            try:
                parting = look.first_parting()
            except RunFailure as failure:
                self._diagnose_the_pass(f"cannot be looked into: {failure}")
                return
            if parting is None:
                self._explain_rest(look)
                return
            origin = origin_of(parting, screen)
            finding = parting_finding(parting, origin, screen, subject)
        if self._known.isdisjoint(node_key(node.op) for node in finding.nodes):
            remedy = origin and offset_remedy(origin, parting.turn, screen, subject, self._progress)
            self._add([replace(finding, remedy=remedy)])

    def _explain_rest(self, look: CloseLook) -> None:
        """The model's nodes are consistent, so it is the runtime's doing, or rounding."""
        if self.findings or self._first.findings:
            return
        screen, steps = self._screen, self._first.execution.steps
        errors = sorted((screen.choices[turn].error, turn) for turn in screen.suspects)
        (error, worst), usual = errors[-1], errors[len(errors) // 2][0]
        coarse = any(quantises(step.op) for step in steps) or has_float16(self._first.model)
        if not (coarse or look.store) or error > STANDS_OUT * usual:
            if worst not in self._diagnosed and self._look_for_onset(worst):
                return
            if self._add(self._pass_findings()):
                return
        remark = (
            f"With the cache, the logits differ from one pass over the whole text by a relative "
            f"error of up to {percent(error)}, in turn {worst}. On identical inputs, no node of "
            "that turn parts from it"
        )
        if look.store is None:
            remark += "."
        else:
            remark += f" by more than the rounding of the cache, as at {look.store.node}."
        if look.rescaler is not None:
            remark += f" {look.rescaler.node} and its like take one scale from all their tokens."
        if (turn := first_departure(screen.choices)) is not None:
            remark += f" In turn {turn}, {told(screen.choices[turn], 'one pass', 'the cache')}."
        self._remarks.append(remark)

    def _pass_findings(self) -> list[FindingRecord]:
        last = self._screen.last
        found = self._news(self._diagnose(fed(self._subject, self._screen.pass_through(last))))
        return [
            replace(in_turn(one, last), lines=[f"In one pass over the whole text: {first}", *rest])
            for one in found
            for first, *rest in [one.lines]
        ]

    def _diagnose_the_pass(self, what: str) -> None:
        if self.findings or not self._add(self._pass_findings()):
            self._remarks.append(f"The cache is unchecked, as one pass over the whole text {what}")
