"""Runs the graph on the baseline's values wherever the two are found to be the same.

No error builds up that way, so a value has its partner's numbers until there is a fault.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnxdbg._analysis.compare import Reusing, Run
from onnxdbg._analysis.compare.region import behind
from onnxdbg._analysis.counterparts.eager.matching import Matcher, in_form_of
from onnxdbg._analysis.counterparts.eager.outputs import as_table
from onnxdbg._analysis.counterparts.eager.recording import Recording, Tensor
from onnxdbg._engine.execution import Execution
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import Ref, Value, element_dtype, is_float, is_small
from onnxdbg._progress import Progress

# A value of a run: its node's address, and its name.
Key = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Partner:
    """`ref` has the tensor's elements, in the form in which the graph goes on with them."""

    tensor: Tensor
    ref: Ref
    agrees: bool = True
    # Set if the graph's nodes give this tensor once they read the second one for the first.
    reads_instead: tuple[Tensor, Tensor] | None = None


class Following:
    """`ends` has the partner of each output. `cuts` are pairs whose numbers differ."""

    def __init__(self, run: Run, recording: Recording, ends: Mapping[str, Tensor]) -> None:
        self.recording, self.ends, self.matcher = recording, ends, Matcher(recording, run)
        self.cuts: dict[Key, Partner] = {}
        # Of the latest run: its pairs, and the tensor for each value that was put in.
        self.run = run
        self.pairs: dict[Key, Partner] = {}
        self.tensor_of: dict[Ref, Tensor] = {}
        self.known: set[Tensor] = set()
        self._first = run
        self._seen: dict[Ref, Partner | None] = {}
        for ref in run.inputs.values():
            if found := self.matcher.find(ref.get()):
                self.tensor_of[ref] = found[0]

    def follow(self, progress: Progress) -> None:
        """Runs again with the cuts as they are now. What they do not touch is reused."""
        first, self.pairs = self._first, {}
        again = Execution(first.graph, first.inputs, Reusing(self.run, lambda _: first.leaves))
        again.run(progress, "Aligning", lambda step: again.substitute(self._visit(step)))
        self.run = Run(again)
        self.known = set(self.recording.inputs.values())
        for partner in self.pairs.values():
            self.known.update(with_originals(partner.tensor))

    def _visit(self, step: StepRecord) -> dict[str, Ref]:
        paired = {}
        for name, ref in step.outputs.items():
            key = step.node.address, name
            if ref not in self._seen or ref in self.tensor_of or step.entered:
                self._seen[ref] = self._partner(step, name, ref.get())
            if partner := self.cuts.get(key) or self._seen[ref]:
                self.pairs[key], self.tensor_of[partner.ref] = partner, partner.tensor
                paired[name] = partner.ref
        return paired

    def _partner(self, step: StepRecord, name: str, ours: Value) -> Partner | None:
        if not step.node.frame and name in self.ends:
            ours = as_table(ours)
            theirs = in_form_of(ours, self.ends[name])
            return Partner(self.ends[name], Ref(theirs), self.matcher.agree(ours, theirs))
        is_constant = all(ref.constant for ref in step.outputs.values())
        found = None if is_constant or is_size(ours) else self.result_of(step, ours)
        return found and Partner(found[0], Ref(found[1]))

    def result_of(self, step: StepRecord, ours: Value) -> tuple[Tensor, Value] | None:
        """The tensor that has the numbers of one of the step's outputs.

        A layer with untrained weights may give its input back. It is not paired with that input,
        or the graph would seem to lack the layer once the module's weights have changed.
        """
        refs = step.inputs.values() if has_float_constants(step) else ()
        read = [self.tensor_of[ref] for ref in refs if ref in self.tensor_of]
        originals = {with_originals(tensor)[-1] for tensor in read}
        return self.matcher.find(ours, lambda tensor: with_originals(tensor)[-1] in originals)

    def unpaired_behind(self, last: StepRecord) -> list[StepRecord]:
        """`last`, and the steps that lead to it from paired values, in order."""
        steps = behind([last], lambda _, ref: self.run.producers.get(ref))
        return [step for step in self.run.steps if step in steps and step is not last] + [last]


def with_originals(tensor: Tensor) -> list[Tensor]:
    """It, and the tensors of which it is a whole view or copy."""
    found = [tensor]
    while (maker := found[-1].maker) and maker.moves and maker.inputs[0].size == tensor.size:
        found.append(maker.inputs[0])
    return found


def has_float_constants(step: StepRecord) -> bool:
    return any(ref.constant and is_float(element_dtype(ref.get())) for ref in step.inputs.values())


def is_size(value: Value) -> bool:
    """A few whole numbers are the same as some others too often by chance."""
    small = is_small(value) and np.ndim(value) <= 1 and value.size <= 4
    return small and not is_float(np.asarray(value).dtype)
