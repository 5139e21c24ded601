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
from onnxdbg._progress import Progress


@dataclass(frozen=True)
class Comparison:
    """`kernels` made the run. `verdicts` has one for each of its steps, by address."""

    subject: Subject
    run: Run
    kernels: Kernels
    other: Counterpart
    criterion: Criterion
    verdicts: Mapping[str, Verdict]
    progress: Progress
    # What to call our side, where that is not its runtime.
    name: str = ""

    @property
    def nodes_agree(self) -> bool:
        return all(verdict.state != "differ" for verdict in self.verdicts.values())

    @cached_property
    def precision(self) -> Precision:
        """Where a side computes in lower precision, whole models cannot agree more closely."""
        lowered = filter(None, (verdict.lowered for verdict in self.verdicts.values()))
        return coarsest(*{one.cause.precision for one in lowered})

    @cached_property
    def sides(self) -> tuple[str, str]:
        """What to call the two. A version and a provider are added only where they matter."""
        ours, theirs = self.kernels.runner, self.other.kernels and self.other.kernels.runner
        alike = theirs is not None and ours.name == theirs.name
        first = self.name or (ours.label if alike or ours.is_accelerated else ours.name)
        second = theirs.label if theirs and (alike or theirs.is_accelerated) else self.other.name
        return (first, second) if first != second else (f"the first {first}", "the second")
