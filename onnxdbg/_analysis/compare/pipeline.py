"""Every comparison: pair values, cut the run at the pairs, run on identical inputs, and judge."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from onnxdbg._analysis.compare.criterion import Criterion
from onnxdbg._analysis.compare.lower_precision import Cause, cause_of, may_hide_in
from onnxdbg._analysis.compare.region import Region, behind
from onnxdbg._analysis.compare.run import Run
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.numerics.gaps import Difference
from onnxdbg._engine.chance import is_unordered, values_by_index, with_callers
from onnxdbg._engine.execution import Execution, Leaves
from onnxdbg._engine.kernels import Kernels
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, element_dtype, is_float
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure, Unsupported

State = Literal["agree", "differ", "unchecked"]


class Pair(NamedTuple):
    """Both sides' results on identical inputs. Rounding is measured on the steps of `region`."""

    ours: Ref
    theirs: Ref
    region: Region


class Lowered(NamedTuple):
    """A lower precision that explains `differences`. `side` uses it: 0 for ours, 1 for theirs."""

    cause: Cause
    side: int
    differences: Mapping[str, Difference]
    steps: Sequence[StepRecord]  # those of the region that can have it


@dataclass(frozen=True)
class Verdict:
    """The result of comparing one step. `ours` and `theirs` are its outputs on identical inputs."""

    state: State
    reason: str = ""
    ours: Mapping[str, Ref] = field(default_factory=dict)
    theirs: Mapping[str, Ref] = field(default_factory=dict)
    differences: Mapping[str, Difference] = field(default_factory=dict)
    # The error, if one side failed instead of giving outputs.
    failure: RunFailure | None = None
    # For a region that differs: the steps that may have caused the difference, in order.
    suspects: Sequence[StepRecord] = ()
    lowered: Lowered | None = None

    @property
    def as_difference(self) -> Verdict:
        """The verdict with the differences that lower precision had excused."""
        return replace(self, differences=self.lowered.differences) if self.lowered else self


class Unchecked(Exception):
    """Raised when a counterpart cannot evaluate a region. The text follows "Unchecked, as"."""


RANDOM = Verdict("unchecked", "the result is random")
FOLLOWS = Verdict("unchecked", "it depends on nodes that differ earlier")
DROWNED = Verdict("unchecked", "rounding alone is large enough to hide a fault")
_UNORDERED = Verdict("unchecked", "a TopK before it may give its results in any order")
_DROWNING_ERROR = 0.1
# A region that agrees clears its nodes of a later difference only if its error is this many times
# smaller.
_CLEARLY_LESS = 5


class Counterpart(ABC):
    """The other side of a comparison: a runtime, a dump, a second model and so on.

    Its attributes and methods say what it can do, so the pipeline never checks its class.
    """

    name: str
    # Set if this side can run any single node.
    kernels: Kernels | None = None
    # Set if this side is another runtime running the same nodes, so either side may use lower
    # precision.
    may_lower_precision = False
    # Set if this side may have computed a value from earlier ones than the node's own inputs.
    may_fuse = False
    # The verdicts for a step that lies in no region, and for a step inside a region that differs.
    unpaired = Verdict("unchecked", "no paired value is made from the result")
    inside_a_difference = Verdict("unchecked", "it lies in a region that differs")

    def cut_off_by(self, node: NodeRecord) -> Verdict:
        """The verdict for the steps from a node on that cannot run on this side's values."""
        return self.unpaired

    def notes(self) -> list[str]:
        """What the report should say of this side, once it has been compared."""
        return []

    @abstractmethod
    def paired(self, step: StepRecord) -> Collection[str]:
        """The names of the step's outputs for which this side has a value."""

    @abstractmethod
    def evaluate(self, region: Region) -> Mapping[str, Pair]:
        """Both sides' values for each output of the region. Raises `Unchecked` or `RunFailure`."""

    @abstractmethod
    def end_to_end(self, node: NodeRecord, name: str) -> Ref | None:
        """This side's value when it runs the whole model on its own intermediate results."""

    def followed_on(self, run: Run) -> Leaves | None:
        """The leaves with which to rerun our side on this side's values.

        None if that is not needed, because this side can run on our values.
        """
        return None

    def hands_on(self, step: StepRecord, verdict: Verdict) -> bool:
        """Takes each verdict, and says whether later regions start from this side's values."""
        return True

    def is_accelerated(self, side: int) -> bool:
        """Whether a side runs on a provider other than the CPU. 0 is our side, 1 is this one."""
        return False

    def draws(self, run: Run, step: StepRecord) -> bool:
        """Whether this side draws its own random numbers at the step, so it cannot be compared."""
        return step.node.address in run.random


def compare(
    run: Run, other: Counterpart, criterion: Criterion, progress: Progress
) -> dict[str, Verdict]:
    """A verdict for each step of the run, by its address."""
    leaves = other.followed_on(run)
    walk = _Walk(run, other, criterion, progress, leaves)
    if leaves is None:
        for step in run.steps:
            walk.visit(step)
    else:
        again = Execution(run.graph, run.inputs, leaves)
        again.run(on_step=lambda step: again.substitute(walk.visit(step)))
        if again.error is not None and again.error.node is not None and run.error is None:
            walk.end_at(again.error.node)
    return {address: walk.verdict_on(address) for address in run.by_address}


def judge_region(
    region: Region, other: Counterpart, criterion: Criterion, *, in_doubt: bool = False
) -> Verdict:
    """Evaluates a region on both sides, and returns the verdict.

    `in_doubt` says that some of its steps are already suspects. A large gap is then put down to
    them, and is not a new fault.
    """
    try:
        pairs = other.evaluate(region)
    except Unchecked as reason:
        return Verdict("unchecked", str(reason))
    except Unsupported as lack:
        return Verdict("unchecked", f"{lack.runtime} lacks the operator", failure=lack)
    except RunFailure as failure:
        return Verdict("differ", f"fails in {failure.runtime}", failure=failure)
    ours = {name: pair.ours for name, pair in pairs.items()}
    theirs = {name: pair.theirs for name, pair in pairs.items()}
    if ours == theirs:  # the very same values, as most shapes and constants are
        return Verdict("agree", "", ours, theirs)
    differences, drowned = {}, False
    for name, pair in pairs.items():
        if pair.ours is not pair.theirs:
            given = pair.region, name, pair.ours.get(), pair.theirs.get()
            if in_doubt and criterion.departure(*given):
                return replace(FOLLOWS, ours=ours, theirs=theirs)
            if found := criterion.judge(*given):
                differences[name] = found
            elif (pair.region.steps[1:] or pair.region.precision) and pair.region.noisy_outputs:
                drowned |= relative_error(*given[2:]) > _DROWNING_ERROR
    *inner, op = (step.op for step in region.steps)
    if differences and any(map(is_unordered, inner)):
        return replace(_UNORDERED, ours=ours, theirs=theirs)
    if not differences and is_unordered(op) and set(op.outputs) <= pairs.keys():
        # Each output is right as a set, but an index may still be paired with the wrong value.
        name, sides = op.outputs[0], (values_by_index(op, side) for side in (ours, theirs))
        if found := criterion.rough_difference(replace(pairs[name].region, steps=()), name, *sides):
            differences[name] = replace(found, text=f"in the order of its indices {found.text}")
    if drowned and not differences:
        return replace(DROWNED, ours=ours, theirs=theirs)
    return Verdict("differ" if differences else "agree", "", ours, theirs, differences)


class _Walk:
    def __init__(
        self,
        run: Run,
        other: Counterpart,
        criterion: Criterion,
        progress: Progress,
        following: Leaves | None,
    ) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self._run, self._other, self._criterion, self._progress = run, other, criterion, progress
        self._follows, self._leaves = following is not None, following or run.leaves
        self._stage = f"Comparing with {other.name}"
        self._order: dict[StepRecord, int] = {}
        # The producer of each value that the other side does not have.
        self._unpaired: dict[Ref, StepRecord] = {}
        # The nodes whose body holds a paired value.
        self._opened: set[str] = set()
        # The unpaired values that fully contributed to a region that agrees, with that region's
        # error.
        self._confirmed: dict[Ref, float] = {}
        # The last steps of regions that agree. Their errors are measured only once another differs.
        self._agreed: list[tuple[StepRecord, Verdict]] = []
        self._suspects: set[StepRecord] = set()
        self._causes: dict[Cause, None] = {}

    def visit(self, step: StepRecord) -> Mapping[str, Ref]:
        """Judges a step, and returns the other side's values that replace its outputs."""
        self._progress(self._stage, len(self._order), len(self._run.steps))
        self._order[step] = len(self._order)
        handed_on: Mapping[str, Ref] = {}
        if names := self._other.paired(step):
            if step.node.frame:
                self._opened.update(with_callers(step.node.address)[:-1])
            verdict = self.verdicts[step.node.address] = self._judge(step, names)
            if self._other.hands_on(step, verdict):
                handed_on = verdict.theirs
            else:
                names = ()
        whole = not step.entered or step.node.address not in self._opened
        for name, ref in step.outputs.items():
            if name in names:
                self._unpaired.pop(ref, None)
            elif whole and ref not in step.inputs.values():
                self._unpaired[ref] = step
        return handed_on

    def end_at(self, node: NodeRecord) -> None:
        """Says why the steps that were not visited are unchecked."""
        verdict = self._other.cut_off_by(node)
        visited = {step.node.address for step in self._order}
        self.verdicts |= dict.fromkeys(self._run.by_address.keys() - visited, verdict)

    def verdict_on(self, address: str) -> Verdict:
        """A step's verdict. In a body with no paired value, it is that of the body's node."""
        owner = address
        while owner not in self.verdicts and "/" in owner:
            owner = owner.rsplit("/", 2)[0]
        verdict = self.verdicts.get(owner)
        if verdict is None or owner == address or owner in self._opened:
            return self.verdicts.get(address, self._other.unpaired)
        differs = verdict.state == "differ"
        return (
            self._other.inside_a_difference if differs else Verdict(verdict.state, verdict.reason)
        )

    def _judge(self, last: StepRecord, names: Collection[str]) -> Verdict:
        is_alone = self._unpaired.keys().isdisjoint(last.inputs.values())
        steps = [last] if is_alone else self._behind(last)
        region = Region(steps, {name: last.outputs[name] for name in names}, self._leaves)
        if any(self._other.draws(self._run, step) for step in steps):
            return self._random(region)
        # A fault shows again in every later region that includes its node. Report it only once.
        earlier = self._suspects.intersection(steps)
        verdict = judge_region(region, self._other, self._criterion, in_doubt=bool(earlier))
        if verdict.reason == FOLLOWS.reason:
            verdict = replace(verdict, suspects=tuple(earlier))
        elif verdict.differences and self._agrees_if_fused(region, verdict):
            verdict = replace(verdict, state="agree", differences={})
        elif verdict.differences and (lowered := self._lowered(region, verdict)):
            self._causes[lowered.cause] = None
            reason = f"but for {lowered.cause.name}"
            verdict = Verdict("agree", reason, verdict.ours, verdict.theirs, lowered=lowered)
        elif verdict.differences and (cause := self._hidden_cause(region, verdict)):
            reason = f"it differs by no more than {cause.name} may cause"
            verdict = Verdict("unchecked", reason, verdict.ours, verdict.theirs)
        elif verdict.differences:
            verdict = replace(verdict, suspects=self._suspects_of(last, verdict))
            # If the other side ran on our values, its fault cannot reach later regions.
            self._suspects.update(verdict.suspects if self._follows else ())
        elif verdict.state == "agree" and steps[1:] and self._follows:
            self._agreed.append((last, verdict))
        if verdict.differences:
            self._mark(steps[:-1], self._other.inside_a_difference)
        elif steps[1:]:
            self._mark(steps[:-1], Verdict(verdict.state, verdict.reason))
        return verdict

    def _agrees_if_fused(self, region: Region, verdict: Verdict) -> bool:
        """Whether rounding in the pointwise nodes before the region explains it, as in a Gelu."""
        run, last = self._run, self._run.by_address.get(region.steps[-1].node.address)
        if not (self._other.may_fuse and self._criterion.is_automatic and last):
            return False
        fused = run.activation_ending_at(last)
        if len(fused.steps) <= len(region.steps):
            return False
        pairs = ((n, verdict.ours[n].get(), verdict.theirs[n].get()) for n in verdict.differences)
        return not any(self._criterion.judge(fused, *pair) for pair in pairs)

    def _hidden_cause(self, region: Region, verdict: Verdict) -> Cause | None:
        pairs = [(n, verdict.ours[n].get(), verdict.theirs[n].get()) for n in verdict.differences]
        causes = self._causes if self._criterion.is_automatic else ()
        hidden = (c for c in causes if all(may_hide_in(c, region, *pair) for pair in pairs))
        return next(hidden, None)

    def _lowered(self, region: Region, verdict: Verdict) -> Lowered | None:
        if not self._other.may_lower_precision:
            return None
        tries = [(1, region, verdict.ours, verdict.theirs)]
        if theirs := self._other.kernels:
            on_theirs = replace(region, leaves=theirs, other_outputs=verdict.theirs)
            tries.append((0, on_theirs, verdict.theirs, verdict.ours))
        for side, rerun, exact, low in tries:
            accelerated = self._other.is_accelerated(side)
            causes = {
                cause_of(rerun, n, exact[n].get(), low[n].get(), on_accelerator=accelerated)
                for n in verdict.differences
            }
            if len(causes) == 1 and (cause := causes.pop()):
                return Lowered(cause, side, verdict.differences, cause.among(region))
        return None

    def _random(self, region: Region) -> Verdict:
        self._mark(region.steps[:-1], RANDOM)
        if not self._follows:
            return RANDOM
        pairs = self._other.evaluate(region)
        return replace(RANDOM, theirs={name: pair.theirs for name, pair in pairs.items()})

    def _mark(self, steps: Sequence[StepRecord], verdict: Verdict) -> None:
        """Gives steps a verdict. A step keeps its first one, unless a later region clears it."""
        for step in steps:
            known = self.verdicts.get(step.node.address)
            cleared = verdict.state == "agree" and step not in self._suspects
            if known is None or (cleared and known is not RANDOM and not known.theirs):
                self.verdicts[step.node.address] = verdict

    def _behind(self, last: StepRecord, confirmed_below: float = 0) -> list[StepRecord]:
        def maker(reader: StepRecord, ref: Ref) -> StepRecord | None:
            ended = self._confirmed.get(ref, math.inf) < confirmed_below
            return (
                None if ended or reader.op.is_standard("Shape", "Size") else self._unpaired.get(ref)
            )

        return sorted(behind([last], maker), key=self._order.__getitem__)

    def _suspects_of(self, last: StepRecord, verdict: Verdict) -> list[StepRecord]:
        for end, agreement in self._agreed:
            self._confirm(end, _error(agreement))
        self._agreed.clear()
        steps = self._behind(last, _error(verdict) / _CLEARLY_LESS if self._confirmed else 0)
        return [step for step in steps[:-1] if step.op.op_type != "Constant"] + [last]

    def _confirm(self, last: StepRecord, error: float) -> None:
        def maker(reader: StepRecord, ref: Ref) -> StepRecord | None:
            if ref not in self._unpaired or self._confirmed.get(ref, math.inf) <= error:
                return None
            # A wrong index or size would have shown in the result, but a wrong element may have
            # been dropped before it.
            if is_float(element_dtype(ref.get())) and operators.drops_elements(reader.op):
                return None
            self._confirmed[ref] = error
            return self._unpaired[ref]

        behind([last], maker)


def _error(verdict: Verdict) -> float:
    pairs = ((ours, verdict.theirs[name]) for name, ours in verdict.ours.items())
    return max(0.0 if a is b else relative_error(b.get(), a.get()) for a, b in pairs)
