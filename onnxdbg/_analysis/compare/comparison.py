"""A run with its verdicts, from which findings and the report are made."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnxdbg._analysis.compare.criterion import Criterion
from onnxdbg._analysis.compare.pipeline import Counterpart, Verdict
from onnxdbg._analysis.compare.run import Run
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
