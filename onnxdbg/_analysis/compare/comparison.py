"""A run with its verdicts, from which findings and the report are made."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from onnxdbg._analysis.compare.criterion import Criterion
from onnxdbg._analysis.compare.pipeline import Counterpart, Verdict
from onnxdbg._analysis.compare.run import Run
from onnxdbg._analysis.numerics.tolerance import Precision, coarsest
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.kernels import Kernels
from onnxdbg._model.values import Ref
from onnxdbg._progress import Progress


@dataclass(frozen=True)
class Comparison:
    """A run, the side it was compared with, and a verdict for each step by its address.

    `kernels` are those that made the run.
    """

    subject: Subject
    run: Run
    kernels: Kernels
    other: Counterpart
    criterion: Criterion
    verdicts: Mapping[str, Verdict]
    progress: Progress
    # The name of our side in messages, if it is not the runtime's name.
    name: str = ""
    # Each side's outputs from the untouched model, by our names. Empty if it did not run that.
    whole: tuple[Mapping[str, Ref], Mapping[str, Ref]] = ({}, {})
    # Whether the other side is the original, which errors are then relative to.
    against_baseline: bool = False

    @property
    def nodes_agree(self) -> bool:
        return all(verdict.state != "differ" for verdict in self.verdicts.values())

    @cached_property
    def precision(self) -> Precision:
        """The coarsest type that either side was found to compute in.

        Whole models cannot be expected to agree more closely than its rounding.
        """
        lowered = filter(None, (verdict.lowered for verdict in self.verdicts.values()))
        return coarsest(*{one.cause.precision for one in lowered})

    @cached_property
    def sides(self) -> tuple[str, str]:
        """The names of the two sides in messages, with a version or provider only if needed."""
        ours, theirs = self.kernels.runner, self.other.kernels and self.other.kernels.runner
        alike = theirs is not None and ours.name == theirs.name
        first = self.name or (ours.label if alike or ours.is_accelerated else ours.name)
        second = theirs.label if theirs and (alike or theirs.is_accelerated) else self.other.name
        return (first, second) if first != second else (f"the first {first}", "the second")
