"""Nodes that allow a kernel a lower precision on purpose, and what that costs."""

import statistics

from onnxdbg._analysis.experiments.trial import Outputs, Trial
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._errors import counted, quoted
from onnxdbg._runtimes.microsoft import lowered_type

# Below this error, the kernel evidently computed in full precision.
_FULL_PRECISION = 2e-5


def lowered_notes(whole: Trial, outputs: Outputs) -> list[str]:
    """Notes on the error that `accuracy_level` causes. `outputs` are the unmodified model's."""
    nodes, errors, kinds = whole.nodes, {}, set()
    for address, step in nodes.run.by_address.items():
        verdict = nodes.verdicts[address]
        if (kind := lowered_type(step.op)) and verdict.state == "agree":
            for name, theirs in verdict.theirs.items():
                errors[step.node] = relative_error(theirs.get(), verdict.ours[name].get())
                kinds.add(kind)
    if max(errors.values(), default=0) <= _FULL_PRECISION:
        return []
    worst, types = max(errors, key=errors.__getitem__), " or ".join(sorted(kinds))
    note = (
        f"accuracy_level lets {counted(len(errors), 'node')} compute in {types}, on purpose. On "
        f"identical inputs a result is off by typically {statistics.median(errors.values()):.2g} "
        f"of its size, and by {errors[worst]:.2g} at {worst}."
    )
    if outputs and nodes.nodes_agree and not nodes.kernels.runner.runtime.runs_models:
        name = next(iter(outputs))
        error = relative_error(outputs[name], whole.node_by_node[name])
        note += f" Against full precision, the output {quoted(name)} is off by {error:.2g}."
    return [note]
