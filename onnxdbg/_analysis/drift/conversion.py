"""A model, its converted form, and the samples on which they are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from onnxdbg._analysis.samples.metrics import Metric
from onnxdbg._analysis.samples.running import loaded
from onnxdbg._analysis.samples.yardstick import Scores, Yardstick
from onnxdbg._analysis.subject import Subject
from onnxdbg._model.graph import Model
from onnxdbg._model.inputs import Inputs
from onnxdbg._model.values import Ref, Value, frozen
from onnxdbg._progress import Progress


@dataclass(frozen=True)
class Conversion:
    """The names give, for each of the candidate's inputs and outputs, the baseline's."""

    baseline: Subject
    candidate: Subject
    input_names: Mapping[str, str]
    output_names: Mapping[str, str]
    yardstick: Yardstick

    def on_sample(self, number: int) -> tuple[Subject, Subject]:
        sample = self.yardstick.samples[number]
        return (
            replace(self.baseline, inputs=Inputs(_refs(sample.inputs), sample.notes)),
            replace(self.candidate, inputs=Inputs(_refs(sample.fed))),
        )

    def with_candidate(self, model: Model) -> "Conversion":
        return replace(self, candidate=replace(self.candidate, model=model))

    def measure(
        self, progress: Progress, stage: str, metric: Metric | None = None, **how: bool
    ) -> Scores:
        """The candidate, whole, on every sample. `how` is for `loaded`."""
        candidate = partial(loaded, self.candidate, self.output_names, **how)
        return self.yardstick.measure(candidate, progress, stage, metric)


def _refs(values: Mapping[str, Value]) -> dict[str, Ref]:
    return {name: Ref(frozen(value)) for name, value in values.items()}
