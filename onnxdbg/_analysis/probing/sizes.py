"""Runs the model at other sizes of one open dimension."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from onnxdbg._analysis.experiments.experiment import Experiment
from onnxdbg._analysis.explain.errors import shortened
from onnxdbg._analysis.explain.extra_rows import extra_rows
from onnxdbg._analysis.explain.misfits import failure_in_brief
from onnxdbg._analysis.probing.attempt import Attempt, Probe
from onnxdbg._analysis.probing.excuses import excuse, is_unrolled
from onnxdbg._analysis.probing.parting import TwoSizes
from onnxdbg._analysis.probing.shapes import how_rank_changes, shape_finding, squeeze_named_axes
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.dimensions import Dimension, total_strides

_LONGEST_STRIDE = 128
_PARTNERS_TRIED = 4


class SizeProbe:
    """Probes one dimension. After `run`, `larger` is a working attempt at a larger size, if any."""

    def __init__(self, probe: Probe, dimension: Dimension) -> None:
        self._probe, self._dimension, self._size = probe, dimension, dimension.size
        # The dimensions that must change by as much as this one.
        self._partners: Sequence[Dimension] = ()
        self._worked: dict[int, bool] = {}
        # Set if a neighbour works only because a stride rounds it to the given size.
        self._is_rounded = False
        self.larger: Attempt | None = None

    def run(self) -> None:
        size, probe = self._size, self._probe
        larger = self._at(size + 1)
        if not larger.works and (joint := self._with_partners()):
            larger = joint
        second = self._at(size - 1 if size > 2 else size + 2)
        near = [larger, second]
        stride = None if larger.works or second.works else self._stride()
        self.larger = larger if larger.works else self.larger
        if (larger.works or second.works) and (beyond := self._beyond_the_strides()):
            near = beyond
        # A size of 1 broadcasts against anything, so it says nothing of the other sizes.
        one = [self._at(1, counts=False)] if size > 1 else []
        failed = [attempt for attempt in near if not attempt.works]
        if finding := self._rank_change([*near, *one]) or self._fixed_size(failed):
            probe.findings.append(finding)
        elif failed:
            probe.notes.append(self._note(failed[0], stride))
        elif one and not one[0].works:
            probe.notes.append(f"With {one[0]} the model does not work: {_trouble(one[0])}.")
        # Runtimes are compared only at a larger size. At a smaller one a window may not fit, and
        # the result is then undefined.
        if not probe.findings and self.larger is not None and self.larger.runtimes_part:
            probe.findings += [self._elsewhere(self.larger, f) for f in self._new(self.larger)[:1]]

    @property
    def sizes_that_work(self) -> list[int]:
        return sorted(size for size, worked in self._worked.items() if worked)

    def _at(self, size: int, *, counts: bool = True) -> Attempt:
        more = size - self._size
        together = {one: max(one.size + more, 0) for one in self._partners}
        attempt = self._probe.at({self._dimension: size, **together})
        if counts:
            self._worked[size] = attempt.works
        return attempt

    def _with_partners(self) -> Attempt | None:
        """Resizes other dimensions too, as ids and mask often have two names for one length."""
        for partners in list(self._possible_partners()):
            self._partners = partners
            if (attempt := self._at(self._size + 1)).works:
                return attempt
        self._partners = ()
        return None

    def _possible_partners(self) -> Iterator[Sequence[Dimension]]:
        others = [one for one in self._probe.open.dimensions if one != self._dimension]
        if len(equal := [one for one in others if one.size == self._size]) > 1:
            yield equal
        own = {name for name, _ in self._dimension.places}
        elsewhere = [one for one in others if not own.issuperset(dict(one.places))]
        elsewhere.sort(key=lambda one: (one.size < self._size, abs(one.size - self._size)))
        yield from ([one] for one in elsewhere[:_PARTNERS_TRIED])

    def _stride(self) -> int | None:
        """The smallest step to another size that works. An image may have to stay square."""
        size, longest = self._size, min(max(self._size, 2), _LONGEST_STRIDE)
        steps = [n for n in range(2, longest + 1) if size % n == 0 or n & (n - 1) == 0]
        equal = [d for d in self._probe.open.dimensions if d != self._dimension and d.size == size]
        alone = dict(self._worked)
        for partners in ((), equal) if equal and size > 1 else ((),):
            self._partners = partners
            for step in steps:
                for other in (size + step, size - step):
                    if other > 1 and other not in self._worked and (one := self._at(other)).works:
                        self.larger = one if other > size else None
                        return step
            tried, self._worked = self._worked, dict(alone)
        self._partners, self._worked = (), tried
        return None

    def _beyond_the_strides(self) -> list[Attempt]:
        """Attempts a whole stride away, if the larger fails. A stride rounds a neighbour away."""
        size, strides = self._size, total_strides(self._probe.given.run.graph)
        step = min(max(strides), _LONGEST_STRIDE)
        if step == 1 or not self._dimension.places[0][1]:
            return []
        if (larger := self._at(size + step, counts=False)).works:
            return []
        self._worked, self._is_rounded = {size + step: False}, True
        return [larger, self._at(size - step)] if size - step > 1 else [larger]

    def _two(self, other: Attempt) -> TwoSizes:
        track = self._size, other.sizes[self._dimension]
        return TwoSizes(self._probe.given.run, other.run, track)

    def _rank_change(self, attempts: Sequence[Attempt]) -> FindingRecord | None:
        for attempt in attempts:
            changer = self._two(attempt).rank_changer()
            if changer and (not attempt.works or self._output_rank_differs(attempt)):
                finding = self._rank_finding(attempt, changer)
                remedy = squeeze_named_axes(attempt, changer, self._dimension)
                return replace(finding, remedy=remedy) if finding and remedy else finding
        return None

    def _fixed_size(self, failed: Sequence[Attempt]) -> FindingRecord | None:
        dimension = self._dimension
        if not failed:
            return None
        if not self.sizes_that_work:
            first = next((one for one in failed if one.failure is None), failed[0])
            if first.failure is None:
                return shape_finding(first, self._probe.given, dimension)
            if excuse(first, dimension, two := self._two(first)):
                return None
            which = "size a whole stride away" if self._is_rounded else "other size that was tried"
            head = f"and with no {which} ({_listed(self._worked)})"
            return self._failure_finding(first, head, two.pinner())
        if unrolled := next((one for one in failed if is_unrolled(one, dimension)), None):
            return self._failure_finding(unrolled, "and reads the last element by a constant", None)
        return None

    def _output_rank_differs(self, attempt: Attempt) -> bool:
        given = self._probe.given.run.outputs
        return any(
            getattr(ref.get(), "ndim", 0) != getattr(given[name].get(), "ndim", 0)
            for name, ref in attempt.run.outputs.items()
        )

    def _rank_finding(self, attempt: Attempt, changer: StepRecord) -> FindingRecord | None:
        told = how_rank_changes(changer, self._dimension)
        if attempt.failure is not None:
            but = f"but not with {attempt}"
            if attempt.runs_whole:
                but = f"but is invalid with {attempt}, where only a lenient runtime runs it"
            finding = self._failure_finding(attempt, but, None)
            return finding and replace(
                finding,
                lines=[finding.lines[0], told, *finding.lines[1:]],
                nodes=tuple(dict.fromkeys([changer.node, *finding.nodes])),
            )
        if attempt.misdeclared is not None:
            return shape_finding(attempt, self._probe.given, self._dimension)
        head = f"An output has another rank with {attempt} than with {self._size}."
        nodes, inputs = (changer.node,), attempt.run.inputs
        return FindingRecord("inconsistent", [head, f"  {told}"], nodes, "model", inputs=inputs)

    def _failure_finding(
        self, attempt: Attempt, but: str, pinner: StepRecord | None
    ) -> FindingRecord | None:
        if not (found := self._new(attempt)):
            return None
        finding = self._elsewhere(attempt, found[0])
        lines = [f"The model runs with {self._dimension} = {self._size}, {but}.", *finding.lines]
        if pinner is not None and pinner.node not in finding.nodes:
            lines.append(f"The runs diverge at {pinner.node}, which fixes it at {self._size}.")
            finding = replace(finding, nodes=(pinner.node, *finding.nodes))
        if remedy := finding.remedy:  # the same nodes may fix a second dimension
            text = (
                f"For other sizes of {self._dimension}: {remedy.text[0].lower()}{remedy.text[1:]}"
            )
            finding = replace(finding, remedy=replace(remedy, text=text))
        kind = "inconsistent" if finding.kind == "error" else finding.kind
        return replace(finding, kind=kind, lines=lines)

    def _new(self, attempt: Attempt) -> list[FindingRecord]:
        """The attempt's new findings.

        NaNs are left out, since resized inputs may cause false ones.
        """
        differing = {a for a, v in self._probe.nodes.verdicts.items() if v.state == "differ"}
        return [
            finding
            for finding in attempt.report.findings
            if finding.kind != "nonfinite"
            if differing.isdisjoint(node.address for node in finding.nodes)
        ]

    def _elsewhere(self, attempt: Attempt, finding: FindingRecord) -> FindingRecord:
        """Rewords a finding from another size.

        Its remedy stays only if the given inputs still run.
        """
        remedy = finding.remedy
        if remedy and (remedy.inputs or not Experiment(self._probe.nodes, remedy).runs_through):
            remedy = None
        first, *rest = finding.lines
        return replace(finding, lines=[f"With {attempt}: {first}", *rest], remedy=remedy)

    def _note(self, failed: Attempt, stride: int | None) -> str:
        dimension, size, works = self._dimension, self._size, self.sizes_that_work
        how = f"With {failed}, {_trouble(failed)}."
        if not works:
            why = excuse(failed, dimension, self._two(failed)) or how
            only = f"those within a stride of {size} work" if self._is_rounded else f"{size} works"
            return f"{dimension} is dynamic, but of the sizes tried only {only}. {why}"
        fails = [one for one, worked in self._worked.items() if not worked]
        if stride is not None and size % stride == 0:
            rule = f"seems to need a multiple of {stride}"
        elif stride is None and size > 2 and not self._is_rounded:
            rule = f"seems to need {size} or {'more' if fails[0] < size else 'less'}"
        else:
            rule = "cannot have every size"
        given, larger = self._probe.given, self.larger
        if larger and (more := extra_rows(given.run, larger.run, [dimension])):
            how += f" With {larger} it {more}, so {size} may have been fixed at export."
        partners = " and ".join(map(str, self._partners))
        return (
            f"{dimension} {rule}{partners and f', together with {partners}'}: the model works "
            f"with {_listed([size, *works])}, and not with {_listed(fails)}. {how}"
        )


def _trouble(failed: Attempt) -> str:
    if (error := failed.run.error) is not None:
        return shortened(failure_in_brief(error))
    if failed.failure is None and failed.misdeclared is not None:
        return f"the output {failed.misdeclared.text}"
    return f"the whole model fails: {shortened(str(failed.failure))}"


def _listed(sizes: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(sizes)))
