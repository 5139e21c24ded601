"""A recording as the other side of the pipeline."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from onnxdbg._analysis.compare import Counterpart, Pair, Region, Reusing, Run, Verdict
from onnxdbg._analysis.counterparts.eager.following import Following
from onnxdbg._analysis.counterparts.eager.outputs import as_table
from onnxdbg._analysis.counterparts.eager.recording import Operation
from onnxdbg._engine.execution import Leaves
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref


class EagerValues(Counterpart):
    """Each piece of the graph runs on the baseline's own values, so a fault stays where it is."""

    unpaired = Verdict("unchecked", "no aligned value is made from the result")

    def __init__(self, name: str, following: Following) -> None:
        self.name, self._following = name, following
        operations = following.recording.operations
        self._is_random = any(op.random and not is_training_noise(op) for op in operations)

    def followed_on(self, run: Run) -> Leaves:
        return Reusing(self._following.run, lambda step: run.leaves)

    def paired(self, step: StepRecord) -> Collection[str]:
        return [name for name in step.outputs if (step.node.address, name) in self._following.pairs]

    def evaluate(self, region: Region) -> Mapping[str, Pair]:
        address, pairs = region.steps[-1].node.address, {}
        for name, ours in region.outputs.items():
            value, theirs = ours.get(), self._following.pairs[address, name].ref
            within = replace(region, precision=self._following.matcher.lowered_for(value))
            if (table := as_table(value)) is not value:
                # Rounding is measured on the matrix that the ZipMap reads.
                *steps, zip_map = region.steps
                ours, matrix = Ref(table), next(iter(zip_map.inputs.values()))
                within = replace(within, steps=steps, outputs={name: matrix})
            pairs[name] = Pair(ours, theirs, within)
        return pairs

    def end_to_end(self, node: NodeRecord, name: str) -> Ref | None:
        partner = self._following.pairs.get((node.address, name))
        return partner.ref if partner else None

    def draws(self, run: Run, step: StepRecord) -> bool:
        """A random node is a difference if the module draws nothing. A function may draw unseen."""
        may_draw = self._is_random or not self._following.recording.operations
        return may_draw and step.op.op_type != "Dropout" and step.node.address in run.random


def is_training_noise(operation: Operation) -> bool:
    """Whether it draws random numbers that are meant only for training, as dropout does."""
    names = operation.function + operation.name
    by_mode = any(word in names for word in ("dropout", "attention", "rrelu", "lstm", "gru", "rnn"))
    return operation.random and by_mode
