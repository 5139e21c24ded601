"""Finds, for each value of the candidate, the baseline's value that means the same.

Names and structure propose a partner, and the numbers can overrule them: converters hand a name on
to another value, and two exports use one name for different things.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from onnxdbg._analysis.two_models.flow import Flow
from onnxdbg._analysis.two_models.quantised import (
    QUANTISERS,
    accumulator_of,
    grid_of,
    is_internal,
    real_value,
)
from onnxdbg._engine.step import Step
from onnxdbg._model.values import Array, Ref, Value, is_float

# The candidate's values, each with its partner in the baseline.
Pairs = dict[Ref, Ref]

_SAMPLED, _NEAREST = 2048, 128
# Whatever is larger counts as a mask's infinity, in whichever type.
_HUGE = 1e4
# Unlikeness is 0 for equal values, and about 1.4 for unrelated ones.
_CLOSE, UNLIKE = 0.15, 0.7
_CARRIERS = (*QUANTISERS, "Cast", "Identity")


def family(op_type: str) -> str:
    """The same for an operator and its fused and quantised forms."""
    if "MatMul" in op_type or "Gemm" in op_type:
        return "MatMul"
    if op_type in ("ConvInteger", "FusedConv"):
        return "Conv"
    return op_type.removeprefix("QLinear")


def align(baseline: Flow, candidate: Flow, ends: Mapping[Ref, Ref]) -> Pairs:
    """`ends` pairs the inputs and outputs."""
    return _Aligner(baseline, candidate, ends).pairs()


def unlikeness(a: Value, b: Value) -> float:
    if _form(a) != _form(b):
        return np.inf
    return _unlikeness(_sample(a), _sample(b))


def descendants(flow: Flow) -> dict[Ref, int]:
    """For each varying value, a bit for itself and for each one that is made from it."""
    below = {ref: 1 << number for ref, number in flow.varying.items()}
    for step in reversed(flow.steps):
        made = 0
        for ref in step._outputs.values():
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
                self.forms[ref], self.samples[ref] = _form(value), _sample(value)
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
        for ref, form in self._theirs.forms.items():
            self._of_form[form] = self._of_form.get(form, 0) | 1 << baseline.varying[ref]
        self._names_hold = self._names_mean_the_same()

    def _names_mean_the_same(self) -> bool:
        ours, theirs = self._ours, self._theirs
        shared = ours.named.keys() & theirs.named.keys()
        fitting = sum(ours.forms[ours.named[n]] == theirs.forms[theirs.named[n]] for n in shared)
        return len(shared) >= 0.9 * len(theirs.named) and fitting >= 0.5 * len(shared)

    def pairs(self) -> Pairs:
        flow = self._ours.flow
        for ref in flow.varying:
            step = flow.producer.get(ref)
            sources = flow.sources(step) if step else []
            nearest = frozenset[Ref]().union(*(self._nearest[source] for source in sources))
            self._nearest[ref] = nearest
            partner = self._ends.get(ref)
            if partner is None and step is not None and ref in self._ours.forms:
                partner = self._partner(ref, step, nearest)
            if partner is not None:
                self._pair(ref, partner, nearest)
        return self._pairs | dict(self._ends)

    def _pair(self, ref: Ref, partner: Ref, nearest: frozenset[Ref]) -> None:
        self._pairs[ref], self._unlike[ref] = partner, self._measure(ref, partner)
        self._nearest[ref] = frozenset([ref])
        for earlier in nearest:
            # A MatMul looks like the baseline's Gemm, until its Add comes closer still.
            premature = (
                self._pairs.get(earlier) is partner and self._ours.family(ref) not in _CARRIERS
            )
            if (
                premature
                and self._unlike[ref] < self._unlike[earlier]
                and earlier not in self._ends
            ):
                del self._pairs[earlier]

    def _measure(self, ref: Ref, partner: Ref) -> float:
        form = self._ours.forms.get(ref)
        if form is None or form != self._theirs.forms.get(partner):
            return np.inf
        return _unlikeness(self._ours.samples[ref], self._theirs.samples[partner])

    def _partner(self, ref: Ref, step: Step, nearest: frozenset[Ref]) -> Ref | None:
        ours, theirs = self._ours, self._theirs
        origins = {self._pairs[source] for source in nearest if source in self._pairs}
        inherited = max((self._unlike[source] for source in nearest), default=0.0)
        unlike = {other: self._measure(ref, other) for other in self._downstream(ref, origins)}
        named = next((theirs.named[n] for n in ours.flow.names[ref] if n in theirs.named), None)
        kind = ours.family(ref)
        twins = [o for o in unlike if theirs.family(o) == kind and theirs.sources(o) == origins]
        carried = [origin for origin in origins if origin in unlike and kind in _CARRIERS]
        if named is not None:
            unlike[named] = self._measure(ref, named)
        # Its own origin is its partner only if it comes closer to that than the earlier value did.
        for origin in origins.difference(carried):
            if unlike.get(origin, 0) >= inherited:
                unlike.pop(origin, None)

        if named in unlike and named is not None and self._keeps_name(ref, named, origins):
            chosen, margin = named, 0.25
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
            plausible = unlike[closest] <= min(max(2 * inherited, _CLOSE), UNLIKE)
            if plausible and (chosen is None or unlike[closest] + 1e-6 < margin * unlike[chosen]):
                chosen = closest
        if chosen and (step.node.op_type in QUANTISERS or grid_of(ours.flow, ref)):
            return self._folded_activation(ref, chosen) or chosen
        return chosen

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

    def _folded_activation(self, ref: Ref, partner: Ref) -> Ref | None:
        """A quantiser whose range starts at 0 does the work of the Relu or Clip that followed."""
        readers = self._theirs.flow.consumers.get(partner, ())
        if len(readers) != 1 or not readers[0].node._op.is_standard("Relu", "Clip"):
            return None
        flow = self._ours.flow
        if any(
            step.node.op_type == readers[0].node.op_type for step in flow.consumers.get(ref, ())
        ):
            return None
        clipped = next(iter(readers[0]._outputs.values()))
        closer = self._measure(ref, clipped) <= self._measure(ref, partner)
        lowest = self._theirs.samples[clipped].min(initial=0)
        within = self._ours.samples[ref].min(initial=0) >= 1.1 * lowest
        return clipped if closer and within else None


def _set_bits(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _form(value: Value) -> object:
    """What two partners have in common, whatever their precision."""
    if isinstance(value, np.ndarray):
        return value.shape, is_float(value.dtype), value.dtype.kind in "Oc"
    return tuple(map(_form, value)) if isinstance(value, list) else type(value)


def _sample(value: Value) -> Array:
    if isinstance(value, list) and value:
        return _sample(value[0])
    if not isinstance(value, np.ndarray) or value.dtype.kind == "O":
        return np.zeros(1)
    flat = value.reshape(-1)
    if flat.size > _SAMPLED:
        flat = flat[np.random.default_rng(0).integers(0, flat.size, _SAMPLED)]
    numbers = (np.abs(flat) if flat.dtype.kind == "c" else flat).astype(np.float64)
    return np.clip(np.nan_to_num(numbers), -_HUGE, _HUGE)


def _unlikeness(x: Array, y: Array) -> float:
    size = max(float(np.square(x).sum()), float(np.square(y).sum()))
    return float(np.sqrt(np.square(x - y).sum() / size)) if size else 0.0
