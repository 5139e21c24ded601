"""What the remedies for a model that is refused have in common."""

from collections.abc import Callable
from dataclasses import replace

from onnxdbg._analysis.experiments.experiment import Experiment
from onnxdbg._analysis.explain.invalid.breach import DType
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.report import FindingRecord
from onnxdbg._runtimes.failures import RunFailure, Unsupported


def cured_if_it_loads(
    fault: Fault,
    experiment: Experiment,
    is_another: Callable[[RunFailure], bool],
    precision: DType | None = None,
) -> FindingRecord | None:
    """The finding with its remedy, if the model now loads and its outputs are unchanged.

    Rounding to `precision` is allowed. If loading still fails, `is_another` says whether that has a
    different cause, in which case the remedy counts.
    """
    if (failure := experiment.failure("none")) is None:
        left = []
    elif isinstance(failure, Unsupported) and is_another(failure):
        left = [f"With the remedy it is still refused, for another reason: {failure}."]
    else:
        return None
    return (
        fault.cured_by(experiment, *left) if _keeps_outputs(fault, experiment, precision) else None
    )


def _keeps_outputs(fault: Fault, experiment: Experiment, precision: DType | None) -> bool:
    before, after = fault.nodes.run, experiment.run
    if after.error is not None:
        return False
    region = replace(before.whole, precision=precision)
    return not any(
        fault.nodes.criterion.judge(region, name, ref.get(), after.outputs[name].get())
        for name, ref in before.outputs.items()
        if name not in before.drawn(region)
    )
