"""Checks a repaired batch against the original, which still runs on each row alone."""

from typing import NamedTuple

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.counterparts.batch import InTheBatch
from onnxdbg._analysis.experiments.experiment import STAGE
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._engine.execution import Execution
from onnxdbg._model.dimensions import Dimension, OpenInputs


class LastRow(NamedTuple):
    agrees: bool
    error: float


def last_row(fault: Fault, repaired: Run, batch: Dimension) -> LastRow | None:
    """Compares the last row with its result alone. None if no output can be compared.

    The first row would not do, since a size that was fixed at 1 is often right for it.
    """
    nodes, row = fault.nodes, batch.size - 1
    inputs = OpenInputs(nodes.run.graph, repaired.inputs).row(batch, row)
    execution = Execution(nodes.run.graph, inputs, nodes.run.leaves)
    execution.run(nodes.progress, STAGE)
    alone, shares = Run(execution), InTheBatch(repaired, batch.size, row)
    if alone.error or repaired.error:
        return None
    steady = alone.outputs.keys() - alone.drawn(alone.whole)
    pairs = {
        name: (value, share)
        for name, value in ((name, alone.outputs[name].get()) for name in steady)
        if (maker := repaired.whole.maker(name))
        if (share := shares.share(maker.node, name, value)) is not None
    }
    if not pairs:
        return None
    agrees = not any(nodes.criterion.judge(alone.whole, n, *pair) for n, pair in pairs.items())
    return LastRow(agrees, max(relative_error(share, value) for value, share in pairs.values()))
