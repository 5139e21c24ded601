"""Finds, for each value of the candidate, the baseline's value that means the same.

Names and structure propose a partner, and the numbers can overrule them: converters hand a name on
to another value, and two exports use one name for different things.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

import numpy as np

from onnxdbg._analysis.counterparts.second_model.flow import Flow, input_at
from onnxdbg._analysis.counterparts.second_model.likeness import (
    CLOSE,
    UNLIKE,
    Corrected,
    form,
    sample,
    unlikeness,
)
from onnxdbg._analysis.counterparts.second_model.quantised import (
    QUANTISERS,
    accumulator_of,
    grid_of,
    is_internal,
    is_quantised,
    real_value,
)
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import Ref, is_float
from onnxdbg._progress import Progress

# The candidate's values, each with its partner in the baseline.
Pairs = dict[Ref, Ref]

_NEAREST = 128
_ROUNDING = 1e-3
# A weight of this many elements is unlikely to be equal to another by chance.
_TELLING_SIZE = 16
# They hand a value on, at most in another type.
CARRIERS = (*QUANTISERS, "Cast", "Identity")


def family(op_type: str) -> str:
    """The same for an operator and its fused and quantised forms."""
    if "MatMul" in op_type or "Gemm" in op_type:
        return "MatMul"
    if op_type in ("ConvInteger", "FusedConv"):
        return "Conv"
    return op_type.removeprefix("QLinear")


def align(baseline: Flow, candidate: Flow, ends: Mapping[Ref, Ref], progress: Progress) -> Pairs:
    """`ends` pairs the inputs and outputs."""
    return _Aligner(baseline, candidate, ends).pairs(progress)


def descendants(flow: Flow) -> dict[Ref, int]:
    """For each varying value, a bit for itself and for each one that is made from it."""
    below = {ref: 1 << number for ref, number in flow.varying.items()}
    for step in reversed(flow.steps):
        made = 0
        for ref in step.outputs.values():
            made |= below.get(ref, 0)
        for ref in flow.sources(step):
            below[ref] |= made
    return below


class _Side:
    """What is compared of one model's values."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.forms, self.samples = {}, {}
        for ref in flow.varying:
            if not is_internal(flow, ref):
                value = real_value(flow, ref)
                self.forms[ref], self.samples[ref] = form(value), sample(value)
        made = [(ref, step) for ref in self.forms if (step := flow.producer.get(ref))]
        self.weights = {ref: mark for ref, step in made if (mark := _fingerprint(flow, step))}
        uses = Counter(name for ref in self.forms for name in flow.names[ref])
        self.named = {n: ref for ref in self.forms for n in flow.names[ref] if uses[n] == 1}

    def family(self, ref: Ref) -> str:
        step = self.flow.producer.get(ref)
        if step is None:
            return ""
        products = (accumulator_of(self.flow, source) for source in self.flow.sources(step))
        return family(next(filter(None, products), step).node.op_type)

    def sources(self, ref: Ref) -> set[Ref]:
        """The values that its operation reads, seen through the insides of quantisation."""
        step = self.flow.producer.get(ref)
        found: set[Ref] = set()
        for source in self.flow.sources(step) if step else ():
            found |= {source} if source in self.forms else self.sources(source)
        return found

    def weighted(self) -> dict[object, Ref]:
        """The values that are multiplied by a weight, each under that weight's fingerprint."""
        readers: dict[object, set[Ref]] = {}
        for product, fingerprint in self.weights.items():
            readers.setdefault(fingerprint, set()).update(self.sources(product))
        return {key: refs.pop() for key, refs in readers.items() if len(refs) == 1}


def _fingerprint(flow: Flow, step: StepRecord) -> object:
    """Tells the weight of a product from others, however it is laid out. None if it has none."""
    kind, ref = family(step.node.op_type), input_at(step, 1)
    if kind not in ("MatMul", "Conv") or ref is None or ref in flow.varying:
        return None
    weight = np.asarray(ref.get())
    if not is_float(weight.dtype) or weight.size < _TELLING_SIZE:
        return None
    return kind, weight.size, float(weight.min()), float(weight.max())


def _unnumbered(name: str) -> str:
    return re.sub(r"_?\d+", "", name)


class _Aligner:
    def __init__(self, baseline: Flow, candidate: Flow, ends: Mapping[Ref, Ref]) -> None:
        self._theirs, self._ours = _Side(baseline), _Side(candidate)
        self._ends = ends
        self._pairs: Pairs = {}
        self._unlike: dict[Ref, float] = {}
        # For a value of the candidate, the nearest aligned ones that it is made from, or itself.
        self._nearest: dict[Ref, frozenset[Ref]] = {}
        self._below = descendants(baseline)
        self._in_order = list(baseline.varying)
        self._of_form: dict[object, int] = {}
        for ref, kind in self._theirs.forms.items():
            self._of_form[kind] = self._of_form.get(kind, 0) | 1 << baseline.varying[ref]
        self._names_hold = self._names_mean_the_same()
        # Exporters count up names such as And_1, so one node more or less shifts all that follow.
        lone = self._ours.named.keys() ^ self._theirs.named.keys()
        self._shifted = set(map(_unnumbered, lone))
        self._corrected = Corrected(candidate)
        # Values that meet the same weight in both models.
        ours, theirs = self._ours.weighted(), self._theirs.weighted()
        self._anchors = {
            ours[key]: theirs[key]
            for key in ours
            if key in theirs
            and self._ours.forms.get(ours[key], 0) == self._theirs.forms.get(theirs[key])
        }

    def _names_mean_the_same(self) -> bool:
        ours, theirs = self._ours, self._theirs
        shared = ours.named.keys() & theirs.named.keys()
        fitting = sum(ours.forms[ours.named[n]] == theirs.forms[theirs.named[n]] for n in shared)
        return len(shared) >= 0.9 * len(theirs.named) and fitting >= 0.5 * len(shared)

    def pairs(self, progress: Progress) -> Pairs:
        flow = self._ours.flow
        for ref in flow.inputs.values():
            self._visit(ref, None)
        for done, step in enumerate(flow.steps):
            progress("Aligning", done, len(flow.steps))
            self._corrected.advance(step)
            for ref in step.outputs.values():
                if ref in flow.varying and ref not in self._nearest:
                    self._visit(ref, step)
        return self._pairs | dict(self._ends)

    def _visit(self, ref: Ref, step: StepRecord | None) -> None:
        sources = self._ours.flow.sources(step) if step else []
        nearest = frozenset[Ref]().union(*(self._nearest[source] for source in sources))
        self._nearest[ref] = nearest
        if ref not in self._ours.forms:
            return
        versions = self._corrected.versions(ref)

        def closest_version(other: Ref) -> tuple[float, Ref]:
            if self._ours.forms[ref] != self._theirs.forms.get(other):
                return np.inf, ref
            theirs = self._theirs.samples[other]
            each = [(unlikeness(ours, theirs), one) for one, ours in versions.items()]
            return min(each, key=lambda pair: pair[0])

        partner = self._ends.get(ref)
        if partner is None and step is not None:
            partner = self._partner(ref, step, lambda other: closest_version(other)[0])
        if partner is None:
            return
        unlike, best = closest_version(partner)
        self._pairs[ref], self._unlike[ref], self._nearest[ref] = partner, unlike, frozenset([ref])
        if not self._names_hold:
            self._corrected.correct(ref, best, unlike, real_value(self._theirs.flow, partner))
        if self._ours.family(ref) in CARRIERS:
            return
        # A MatMul looks like the baseline's Gemm, until its Add comes closer still.
        certain = ref in self._ends or ref in self._anchors
        for earlier in nearest.difference(self._ends):
            if self._pairs.get(earlier) is partner and (certain or unlike < self._unlike[earlier]):
                del self._pairs[earlier]

    def _partner(self, ref: Ref, step: StepRecord, measure: Callable[[Ref], float]) -> Ref | None:
        ours, theirs, nearest = self._ours, self._theirs, self._nearest[ref]
        origins = {self._pairs[source] for source in nearest if source in self._pairs}
        inherited = max((self._unlike[source] for source in nearest), default=0.0)
        unlike = {other: measure(other) for other in self._downstream(ref, origins)}
        named = self._namesake(ref, origins)
        kind = ours.family(ref)
        twins = [o for o in unlike if theirs.family(o) == kind and theirs.sources(o) == origins]
        # Of the query's, the key's and the value's product, those with known weights are taken.
        taken = set(ours.weights.values()) - {ours.weights.get(ref)} if len(twins) > 1 else set()
        twins = [twin for twin in twins if theirs.weights.get(twin) not in taken] or twins
        carried = [origin for origin in origins if origin in unlike and kind in CARRIERS]
        if named is not None:
            unlike[named] = measure(named)
        # Its own origin is its partner only if it comes closer to that than the earlier value did.
        for origin in origins.difference(carried):
            if unlike.get(origin, 0) >= inherited:
                unlike.pop(origin, None)

        if named in unlike and named is not None and self._keeps_name(ref, named, origins):
            chosen, margin = named, 0.25
        elif ref in self._anchors:
            chosen, margin = self._anchors[ref], 0.0
            unlike[chosen] = measure(chosen)
        elif twins:
            chosen, margin = min(twins, key=unlike.__getitem__), 0.7
        elif len(carried) == 1 and len(origins) == 1:
            chosen, margin = carried[0], 0.0
        elif named is not None and unlike.get(named, np.inf) < UNLIKE:
            chosen, margin = named, 0.7
        else:
            chosen, margin = None, 1.0
        if unlike:
            closest = min(unlike, key=unlike.__getitem__)
            # Where the candidate is corrected as it goes, it inherits nothing.
            limit = min(max(2 * inherited, CLOSE), UNLIKE) if self._names_hold else CLOSE
            plausible = unlike[closest] <= limit
            if plausible and (chosen is None or unlike[closest] + 1e-6 < margin * unlike[chosen]):
                chosen = closest
        if chosen and unlike[chosen] > _ROUNDING and kind == theirs.family(chosen):
            chosen = self._folded_into_weights(ref, step, chosen) or chosen
        if chosen and (step.node.op_type in QUANTISERS or grid_of(ours.flow, ref)):
            return self._folded_activation(ref, chosen) or chosen
        return chosen

    def _namesake(self, ref: Ref, origins: set[Ref]) -> Ref | None:
        """A name that may have shifted, or is on another shape, counts only in the same place."""
        theirs = self._theirs
        for name in self._ours.flow.names[ref]:
            if (named := theirs.named.get(name)) is None:
                continue
            same_place = theirs.sources(named) == origins
            if _unnumbered(name) in self._shifted:
                return named if same_place and ref not in self._anchors else None
            return named if same_place or self._ours.forms[ref] == theirs.forms[named] else None
        return None

    def _keeps_name(self, ref: Ref, named: Ref, origins: set[Ref]) -> bool:
        same_place = self._theirs.sources(named) == origins
        if self._ours.family(ref) == self._theirs.family(named):
            fits = self._ours.forms[ref] == self._theirs.forms[named]
            return self._names_hold or (same_place and fits)
        return same_place and self._ours.forms[ref] == self._theirs.forms[named]

    def _downstream(self, ref: Ref, origins: set[Ref]) -> Iterator[Ref]:
        """The baseline's first values of this shape that are made from all of `origins`."""
        bits = self._of_form.get(self._ours.forms[ref], 0)
        for origin in origins:
            bits &= self._below.get(origin, -1)
        return (self._in_order[number] for number in islice(_set_bits(bits), _NEAREST))

    def _folded_into_weights(self, ref: Ref, step: StepRecord, partner: Ref) -> Ref | None:
        """A product may have taken in the normalisation or bias that followed it.

        The numbers show that too, but not where the product is also wrong.
        """
        theirs = self._theirs.flow
        readers, original = theirs.consumers.get(partner, ()), theirs.producer[partner]
        if family(step.node.op_type) not in ("MatMul", "Conv") or len(readers) != 1:
            return None
        follower = readers[0].node.op_type
        gained_bias = not is_quantised(step) and len(step.inputs) > len(original.inputs)
        foldable = follower == "BatchNormalization" or (follower == "Add" and gained_bias)
        if not foldable or len(theirs.sources(readers[0])) > 1 or follower in self._next(ref):
            return None
        return next(iter(readers[0].outputs.values()))

    def _next(self, ref: Ref) -> Iterator[str]:
        """The operators that read the candidate's value, seen through casts and quantisers."""
        for step in self._ours.flow.consumers.get(ref, ()):
            if step.node.op_type in CARRIERS:
                for made in step.outputs.values():
                    yield from self._next(made)
            else:
                yield family(step.node.op_type)

    def _folded_activation(self, ref: Ref, partner: Ref) -> Ref | None:
        """A quantiser whose range starts at 0 does the work of the Relu or Clip that followed."""
        readers = self._theirs.flow.consumers.get(partner, ())
        if len(readers) != 1 or not readers[0].node.op.is_standard("Relu", "Clip"):
            return None
        flow = self._ours.flow
        if any(
            step.node.op_type == readers[0].node.op_type for step in flow.consumers.get(ref, ())
        ):
            return None
        low, high = _limits(readers[0])
        values = np.asarray(real_value(flow, ref))
        # A range is rounded to whole steps, so it may reach a little beyond the limits.
        slack = float(np.ptp(values)) / 100 if values.size else 0.0
        within = np.all(values >= low - slack) and np.all(values <= high + slack)
        return next(iter(readers[0].outputs.values())) if within else None


def _limits(activation: StepRecord) -> tuple[float, float]:
    if activation.node.op_type == "Relu":
        return 0.0, np.inf
    low, high = (
        float(np.ravel(np.asarray(ref.get()))[0])
        if (ref := input_at(activation, position))
        else activation.node.attributes.get(name, default)
        for position, name, default in ((1, "min", -np.inf), (2, "max", np.inf))
    )
    return low, high


def _set_bits(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
