"""Cuts the main graphs of both models into pieces that can stand in for each other."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.quantised import grid_of
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.grid import Grid
from onnxdbg._model.values import Ref, element_dtype


@dataclass(frozen=True, eq=False)
class Form:
    """How a model holds a value."""

    dtype: np.dtype[np.generic]
    grid: Grid | None

    def is_like(self, other: "Form") -> bool:
        a, b = self.grid, other.grid
        if a is None or b is None:
            return a is b and self.dtype == other.dtype
        same = np.array_equal(a.scale, b.scale) and np.array_equal(a.zero, b.zero)
        return same and self.dtype == other.dtype


@dataclass(frozen=True, eq=False)
class Piece:
    """The candidate's `ops` make `value` from `sources`, and the baseline's make `partner`.

    An input of the model is a piece without a `match`.
    """

    value: str
    partner: str
    ours: Form
    theirs: Form
    match: Match | None
    ops: Sequence[Op] = ()
    sources: Sequence["Piece"] = field(default=(), repr=False)

    @property
    def steps(self) -> Sequence[StepRecord]:
        return self.match.steps if self.match else ()

    @property
    def originals(self) -> Sequence[StepRecord]:
        return self.match.originals if self.match else ()


class Pieces:
    """A node with a body, or the call of a function, lies within one piece."""

    def __init__(self, both: BothModels, matches: Sequence[Match], inputs: Mapping[str, str]):
        candidate, baseline = both.candidate, both.baseline
        self.graph = candidate.graph
        ours, theirs = (_main_names(flow) for flow in (candidate, baseline))
        pairs: list[tuple[Ref, Ref, Match | None]]
        pairs = [(candidate.inputs[a], baseline.inputs[b], None) for a, b in inputs.items()]
        pairs += [(m.value, m.partner, m) for m in matches if m.value in candidate.producer]
        self.by_value: dict[str, Piece] = {}
        for value, partner, match in pairs:
            if value not in ours or partner not in theirs:
                continue
            forms = _form(candidate, value), _form(baseline, partner)
            if not (isinstance(value.get(), np.ndarray) or forms[0].is_like(forms[1])):
                continue
            name = ours[value]
            ops = ops_behind(self.graph, name, self.by_value.__contains__, _reads_elements)
            read = {source for op in ops for source in _reads_elements(op)}
            sources = [self.by_value[source] for source in read & self.by_value.keys()]
            sources.sort(key=self.position)
            self.by_value[name] = Piece(name, theirs[partner], *forms, match, ops, sources)
        # In the order in which the candidate computes them.
        self.all = sorted((p for p in self.by_value.values() if p.match), key=self.position)
        self.readers: dict[Piece, list[Piece]] = {piece: [] for piece in self.by_value.values()}
        self._holders: dict[str, list[Piece]] = {}
        for piece in sorted(self.by_value.values(), key=self.position):
            self._holders.setdefault(piece.partner, []).append(piece)
            for source in piece.sources:
                self.readers[source].append(piece)
        self._of_match = {piece.match: piece for piece in self.all}

    def position(self, piece: Piece) -> int:
        maker = self.graph.producers.get(piece.value)
        return maker.index if maker else -1

    def standing_for(self, original: str, reader: Piece) -> Piece | None:
        """The piece whose result `reader` takes in place of this value of the baseline."""
        holders = self._holders.get(original, ())
        own = [piece for piece in holders if piece in reader.sources]
        if own or original == reader.partner:
            return own[-1] if own else None
        earlier = [piece for piece in holders if self.position(piece) < self.position(reader)]
        return earlier[-1] if earlier else None

    def holding(self, matches: Iterable[Match]) -> list[Piece]:
        found: dict[Piece, None] = {}
        for match in matches:
            if match in self._of_match:
                found[self._of_match[match]] = None
            elif match.steps:
                op = match.steps[-1].op
                while op.graph.owner is not None:
                    op = op.graph.owner
                found |= {piece: None for piece in self.all if op in piece.ops}
        return list(found)


def ops_behind(
    graph: Graph,
    name: str,
    is_given: Callable[[str], bool],
    reads: Callable[[Op], Collection[str]] = lambda op: op.reads,
) -> list[Op]:
    """The nodes that make a value from those that are given, in order."""
    found: set[Op] = set()
    pending = [name]
    while pending:
        name = pending.pop()
        if not is_given(name) and (op := graph.producers.get(name)) and op not in found:
            found.add(op)
            pending += reads(op)
    return sorted(found, key=lambda op: op.index)


def _reads_elements(op: Op) -> Collection[str]:
    return () if op.is_standard("Shape", "Size") else op.reads


def _main_names(flow: Flow) -> dict[Ref, str]:
    return {ref: name for name, ref in reversed(list(flow.execution.main.own_values().items()))}


def _form(flow: Flow, ref: Ref) -> Form:
    return Form(element_dtype(ref.get()), grid_of(flow, ref))
