"""A model, or a part of one, to run whole under different settings."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import onnx

from onnxdbg._analysis.compare import Comparison, Region, Run
from onnxdbg._analysis.experiments.shrinking import smallest_group
from onnxdbg._analysis.numerics.gaps import Difference
from onnxdbg._analysis.report import Case
from onnxdbg._engine.frames import Position
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import quoted
from onnxdbg._model.extract import Extract, extract, with_only_fed_inputs
from onnxdbg._model.graph import Op
from onnxdbg._model.loading import self_contained
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.failures import RunFailure

Outputs = Mapping[str, Value]


class Departure(NamedTuple):
    output: str
    difference: Difference

    def told(self, our_name: str, their_name: str) -> str:
        return f"output {quoted(self.output)} {self.difference.told(our_name, their_name)}"


@dataclass(frozen=True)
class Trial:
    """A model or a part of it to run whole, with its node-by-node results to compare against.

    `region` holds its steps in the run `stepped`. If `model` is None, it is the unmodified model.
    """

    nodes: Comparison
    runner: Runner
    stepped: Run
    region: Region
    feeds: Mapping[str, Ref]
    model: onnx.ModelProto | None = None
    # Set when searching for an error, so that wrong numbers do not count as the same fault.
    must_fail: bool = False
    # Set to compare random outputs too, when a random node itself is rewritten. That works because
    # every new session draws the same numbers.
    with_drawn: bool = False

    @classmethod
    def untouched(cls, nodes: Comparison, runner: Runner, stepped: Run) -> Trial:
        whole = stepped.whole
        whole = replace(whole, precision=nodes.precision) if nodes.precision else whole
        return cls(nodes, runner, stepped, whole, stepped.inputs)

    @property
    def computing_ops(self) -> list[Op]:
        return [op for op in self.stepped.graph.ops if not op.is_standard("Constant")]

    def repeatable_ops(self, end: Position | None = None) -> list[Op]:
        """The nodes that draw no random numbers, in the main graph or the body that ends at `end`.

        A part made of them is fed the recorded draws.
        """
        frame, random = (end or self.stepped.execution.main).frame, self.stepped.random
        ops = (op for op in frame.graph.ops if not op.is_standard("Constant"))
        return [op for op in ops if NodeRecord(op, frame.address).address not in random]

    def repeatable_parts(self) -> list[Trial]:
        """The main graph, and each body that draws random numbers, without the nodes that draw."""
        ends = (None, *self.ends_of_random_bodies())
        return [self.part(ops, end) for end in ends if (ops := self.repeatable_ops(end))]

    def ends_of_bodies(self, addresses: Collection[str]) -> list[Position]:
        """Where each execution of a body of these nodes ends."""
        return [
            position
            for position, *_ in self.stepped.execution.moments
            if position.node is None and (caller := position.frame.caller) and caller.node
            if caller.node.address in addresses
        ]

    def ends_of_random_bodies(self) -> list[Position]:
        """One end for each body that draws random numbers."""
        ends = self.ends_of_bodies(self.stepped.random)
        return list({end.frame.graph: end for end in reversed(ends)}.values())

    @property
    def node_by_node(self) -> Outputs:
        return {n: ref.get() for n, ref in self.region.outputs.items() if n not in self.drawn}

    @cached_property
    def drawn(self) -> set[str]:
        """The outputs that depend on random numbers, which are left out of all `Outputs`."""
        return set() if self.with_drawn else self.stepped.drawn(self.region)

    @cached_property
    def unoptimised(self) -> Outputs:
        return self.run("none")

    def part(self, ops: Sequence[Op], end: Position | None = None) -> Trial:
        """A trial of some nodes of the main graph, or of the body that ends at `end`."""
        types = None if end else self.stepped.static_types
        end = end or self.stepped.execution.main
        model, feeds = extract(ops, end.lookup, types)
        addresses = (NodeRecord(op, end.frame.address).address for op in ops)
        steps = [step for one in addresses if (step := self.stepped.by_address.get(one))]
        outputs = {value.name: end.lookup(value.name) or Ref(None) for value in model.graph.output}
        region = Region(steps, outputs, self.stepped.leaves, self.nodes.precision)
        return replace(self, region=region, feeds=feeds, model=model)

    def alone(self, step: StepRecord) -> Trial:
        """A trial of one execution of one node, at any depth."""
        model, feeds = extract([step.op], {**step.inputs, **step.outputs}.get)
        region = Region([step], step.outputs, self.stepped.leaves, self.nodes.precision)
        return replace(self, region=region, feeds=feeds, model=model)

    def smallest_part(
        self, fails: Callable[[Trial], bool], ops: Sequence[Op], end: Position | None = None
    ) -> Sequence[Op]:
        """The fewest of `ops` that still fail. Empty if even all of them together do not."""
        if not (ops and fails(self.part(ops, end))):
            return ()
        return smallest_group(ops, lambda group: fails(self.part(group, end)))

    def run(
        self, level: str | None = None, disabled: Sequence[str] = (), one_thread: bool = False
    ) -> Outputs:
        self.nodes.progress("Running the model whole", 0, 1)
        outputs = self.runner.run_model(
            self.feeds, model=self.model, level=level, disabled=disabled, one_thread=one_thread
        )
        return self.named(outputs)

    def runs(self) -> Generator[Outputs, None, None]:
        """Yields the outputs of repeated runs in one session, set up as the user runs it."""
        runs = self.runner.run_repeatedly(self.feeds, model=self.model, spinning=True)
        with closing(runs):
            for outputs in runs:
                self.nodes.progress("Running the model again", 0, 1)
                yield self.named(outputs)

    def named(self, outputs: Sequence[Value]) -> Outputs:
        graph = (self.model or self.stepped.model.proto).graph
        named = zip((info.name for info in graph.output), outputs, strict=True)
        return {name: value for name, value in named if name not in self.drawn}

    def difference(self, ours: Outputs, theirs: Outputs) -> Departure | None:
        """The first output that differs by more than rounding."""
        return self._first(self.nodes.criterion.judge, ours, theirs)

    def departure(self, ours: Outputs, theirs: Outputs) -> Departure | None:
        """Like `difference`, but rounding that the model has amplified counts too."""
        return self._first(self.nodes.criterion.departure, ours, theirs)

    def difference_from(self, outputs: Outputs, one_thread: bool = False) -> Departure | None:
        """Runs the model again, and compares the result with `outputs`."""
        try:
            return self.difference(outputs, self.run(one_thread=one_thread))
        except RunFailure as failure:
            return Departure(next(iter(outputs)), Difference("is", "there", f"lost ({failure})"))

    def fails(self) -> bool:
        try:
            self.run()
        except RunFailure:
            return True
        return False

    def differs_from_nodes(self) -> bool:
        try:
            return self.difference(self.run(), self.node_by_node) is not None
        except RunFailure:
            return False

    def is_sound(self) -> bool:
        try:
            return self.difference(self.run(), self.node_by_node) is None
        except RunFailure:
            return False

    def breaks_when_optimised(
        self, level: str | None = None, disabled: Sequence[str] = (), *, roughly: bool = False
    ) -> bool:
        differs = self.departure if roughly else self.difference
        try:
            plain = self.unoptimised
        except RunFailure:
            return False
        try:
            outputs = self.run(level, disabled)
            return not self.must_fail and differs(outputs, plain) is not None
        except RunFailure:
            return True

    def breaks_with_config(self, config: Mapping[str, object]) -> bool:
        """Whether optimising breaks the model, with these session config entries alone."""
        runner = self.runner
        runtime = runner.runtime.with_options(config=config) or runner.runtime
        with closing(runtime.open(runner.model, runner.resources)) as other:
            return replace(self, runner=other).breaks_when_optimised()

    def case(self, kind: str, level: str | None = None, found: Difference | None = None) -> Case:
        part = self if self.model else self.part(self.computing_ops)
        assert part.model is not None
        piece, tolerance = Extract(part.model, dict(part.feeds)), self.nodes.subject.tolerance
        expected = [ref.get() for ref in part.region.outputs.values()]
        level = level or self.runner.levels[-1]
        return Case(kind, piece, self.runner.runtime, tolerance, expected, level, found)

    def whole_case(self, kind: str) -> Case:
        """A reproducer of the whole model, with its inputs and outputs as declared."""
        piece = with_only_fed_inputs(self_contained(self.stepped.model), self.feeds)
        tolerance, level = self.nodes.subject.tolerance, self.runner.levels[-1]
        return Case(kind, piece, self.runner.runtime, tolerance, level=level)

    def _first(
        self, judge: Callable[..., Difference | None], ours: Outputs, theirs: Outputs
    ) -> Departure | None:
        each = ((name, judge(self.region, name, ours[name], theirs[name])) for name in theirs)
        return next((Departure(name, found) for name, found in each if found), None)
