"""`compare_models(generate=N)`: screens every turn, and compares one of them node by node."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Criterion
from onnxdbg._analysis.comparing_exports import compare_export
from onnxdbg._analysis.comparing_models import compare_subjects
from onnxdbg._analysis.counterparts.eager.baseline import PythonBaseline
from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.diagnosis import diagnose
from onnxdbg._analysis.generation.decoding import (
    Decoding,
    NotFinite,
    Watch,
    as_refs,
    fed,
    prompt_of,
    untouched,
)
from onnxdbg._analysis.generation.diagnosing import in_turn
from onnxdbg._analysis.generation.float16 import float16_screen
from onnxdbg._analysis.generation.judging import ByGeneration
from onnxdbg._analysis.generation.lockstep import Lockstep, baseline_fails
from onnxdbg._analysis.generation.prompt import Feeds
from onnxdbg._analysis.generation.python_decoding import PythonDecoding
from onnxdbg._analysis.grafting.restoring import Restorer
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.report import Generation, ReportRecord, Result
from onnxdbg._analysis.samples.metrics import Metric
from onnxdbg._analysis.samples.running import has_float16
from onnxdbg._analysis.samples.spool import Spool
from onnxdbg._analysis.samples.yardstick import Sample
from onnxdbg._analysis.subject import Subject
from onnxdbg._model.decoder import Decoder
from onnxdbg._model.values import frozen
from onnxdbg._progress import Progress, silent
from onnxdbg._runtimes.reference import Reference

# Beyond this, the first layer's caches are no two roundings of one thing.
_OTHER_CONVENTION = 0.3


class _Look(NamedTuple):
    """`how` says on what the report was made."""

    report: ReportRecord
    turn: int
    how: str


def paired_inputs(ours: Decoder, theirs: Decoder) -> dict[str, str]:
    """For each input of ours, the other model's: by name, or else by what it is for."""
    by_role = {role: name for name, role in theirs.roles.items()}
    pairs = {name: by_role[role] for name, role in ours.roles.items() if role in by_role}
    pairs = {a: b for a, b in pairs.items() if len(ours.shape(a)) == len(theirs.shape(b))}
    same = {name: name for name in ours.graph.inputs if name in theirs.graph.inputs}
    return pairs | same | {ours.ids: theirs.ids}


def compare_generations(
    baseline: Subject | PythonBaseline,
    candidate: Subject,
    turns: int,
    metric: Metric,
    progress: Progress,
) -> ReportRecord:
    """Each subject has the inputs of its turn 0."""
    with ExitStack() as stack:

        def decoding(subject: Subject, watch: Watch | None = None) -> Decoding:
            call = stack.enter_context(untouched(subject, False))
            return Decoding(prompt_of(subject), call, watch)

        screening = stack.enter_context(ExitStack())
        float16 = screening.enter_context(float16_screen(candidate, prompt_of(candidate), False))
        ours = decoding(candidate, float16.watch)
        theirs: Decoding | PythonDecoding
        if isinstance(baseline, Subject):
            theirs = decoding(baseline)
            turns = theirs.prompt.most_turns(turns)
        else:
            theirs = PythonDecoding(baseline, ours.prompt)
        turns = ours.prompt.most_turns(turns)
        steps = Lockstep(theirs, ours, Criterion(candidate.tolerance), turns, progress)
        screening.close()
        examiner = _Examiner(baseline, candidate, theirs, ours, steps, metric, progress)
        look = examiner.hidden_fault(float16.suspects) or examiner.look()
    report, lines = look.report, [*steps.summary(), f"The report holds {look.how}."]
    if isinstance(report.restore, Restorer) and isinstance(baseline, Subject):
        again = partial(compare_generations, baseline, turns=turns, metric=metric, progress=silent)
        judge = ByGeneration(baseline, candidate, turns, metric, again)
        report = replace(report, restore=report.restore.judged_by(judge))
    notes = [*candidate.inputs.notes, *report.other_notes]
    result = replace(report.result or Result((), "kl", steps.mean_kl), lines=lines)
    report = replace(report, notes=notes, result=None).led_by(result)
    sides = "baseline", "candidate"
    return report.with_generation(Generation(sides, steps.choices, _alone(candidate), look.turn))


def _alone(candidate: Subject) -> Subject:
    """As `diagnose` runs one model: on the reference, against its runtime."""
    if not candidate.runtime.runs_models:
        return candidate
    return replace(candidate, runtime=Reference(), against=candidate.runtime)


class _Examiner(NamedTuple):
    baseline: Subject | PythonBaseline
    candidate: Subject
    theirs: Decoding | PythonDecoding
    ours: Decoding
    steps: Lockstep
    metric: Metric
    progress: Progress

    def hidden_fault(self, suspects: Sequence[int]) -> _Look | None:
        """The first turn that rounding to float16 changes, unless the logits show a fault first."""
        steps = self.steps
        if not suspects or steps.failure or (steps.onset or suspects[0]) < suspects[0]:
            return None
        look = self._on_one_cache(suspects[0]) or self._on_whole_text(suspects[0])
        if not (look.report.findings or isinstance(self.baseline, Subject)):
            # A module is held against what the runtime gives, in which the fault does not show.
            look = self._diagnosis(suspects[0])
        why = (
            ". That turn changes when each float16 result is rounded, which "
            f"{self.candidate.runtime.name} did not do for the figures above"
        )
        return look._replace(how=look.how + why) if look.report.findings else None

    def look(self) -> _Look:
        steps, turn = self.steps, self.steps.telling_turn
        if steps.failure is not None:
            if steps.failing == "baseline":
                raise baseline_fails(turn, steps.failure)
            if not isinstance(steps.failure, NotFinite):
                return self._diagnosis(turn)
        on_one_cache = self._on_one_cache(turn)
        look = on_one_cache or self._on_whole_text(turn)
        sudden = steps.onset is not None or steps.failure is not None
        differs = sudden or (steps.choices[turn].differs and not has_float16(self.candidate.model))
        if differs and on_one_cache and not look.report.findings:
            # Then it is the candidate's cache that an earlier turn has spoilt.
            earlier = self._on_whole_text(turn)
            look = earlier if earlier.report.findings else look
        if differs and (not look.report.findings or (sudden and not on_one_cache)):
            # One pass over the whole text cannot show a fault in the use of the cache.
            own = self._diagnosis(None)
            look = own if own.report.findings else look
        return look

    def _diagnosis(self, turn: int | None) -> _Look:
        """Of the candidate alone: in that turn, or in a generation of its own."""
        turns = len(self.steps.choices) + (self.steps.failure is not None)
        alone = replace(_alone(self.candidate), turns=turns)
        if turn is None:
            report = diagnose(alone, None, self.progress)
            turn = report.generation.examined if report.generation else 0
            return _Look(report, turn, f"the candidate's own diagnosis, in turn {turn}")
        report = diagnose(
            fed(alone, self.ours.inputs_of(turn, self.steps.chosen)), None, self.progress
        )
        findings = [in_turn(finding, turn) for finding in report.findings]
        report = replace(report, findings=findings, subject=alone)
        return _Look(report, turn, f"the candidate's diagnosis in turn {turn}")

    def _on_one_cache(self, turn: int) -> _Look | None:
        """Both get the baseline's, so that all that differs is this turn's doing."""
        if not isinstance(self.theirs, Decoding):
            return None
        sides = self.ours, self.theirs
        names = [[one.past for one in side.prompt.decoder.caches] for side in sides]
        if not names[0] or set(names[0]) != set(names[1]):
            return None
        own, given = (side.inputs_of(turn, self.steps.chosen) for side in sides)
        pairs = {name: (np.asarray(own[name]), np.asarray(given[name])) for name in names[0]}
        first_layer = (relative_error(*pairs[name]) for name in names[0][:2])
        if (
            any(a.shape != b.shape for a, b in pairs.values())
            or max(first_layer) > _OTHER_CONVENTION
        ):
            return None
        shared = {name: frozen(b.astype(a.dtype, copy=False)) for name, (a, b) in pairs.items()}
        how = f"turn {turn}" + (", with the baseline's cache in both models" if turn else "")
        return self._compared(turn, given, {**own, **shared}, how)

    def _on_whole_text(self, turn: int) -> _Look:
        chosen = self.steps.chosen[:, :turn]

        def whole(side: Decoding) -> Feeds:
            return side.prompt.feeds(chosen, 0, side.prompt.span(turn)[1], {})

        theirs = self.theirs
        given = whole(theirs) if isinstance(theirs, Decoding) else theirs.whole_text(chosen)
        how = f"one pass over the text up to turn {turn}" if turn else "turn 0"
        return self._compared(turn, given, whole(self.ours), how)

    def _compared(self, turn: int, given: Mapping[str, object], feeds: Feeds, how: str) -> _Look:
        samples = Spool[Sample]()
        samples.append(Sample(given, feeds, Padding(None), ()))  # type: ignore[arg-type]
        if isinstance(self.baseline, Subject):
            assert isinstance(self.theirs, Decoding)
            names = paired_inputs(self.ours.prompt.decoder, self.theirs.prompt.decoder)
            names = {a: b for a, b in names.items() if a in feeds and b in given}
            subjects = self.baseline, self.candidate
            report = compare_subjects(*subjects, names, samples, self.metric, self.progress)
        else:
            report = compare_export(
                self.baseline, self.candidate, samples, self.metric, self.progress
            )
        findings = [
            replace(one, turn=turn, inputs=one.inputs or as_refs(feeds)) for one in report.findings
        ]
        return _Look(replace(report, findings=findings), turn, how)
