"""The remedy for a decoder's mask that does not cover its cache and its new tokens."""

import numpy as np

from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.step import Values
from onnxdbg._errors import counted, quoted
from onnxdbg._model.decoder import cached_decoder
from onnxdbg._model.values import Ref, frozen


def cover_the_cache(fault: Fault) -> FindingRecord | None:
    """Adds ones, since zeros would make the model run with its new tokens hidden."""
    run = fault.nodes.run
    if fault.misfit is None or (decoder := cached_decoder(run.graph)) is None:
        return None
    values = Values(run.inputs)
    name = next((name for name, role in decoder.roles.items() if role == "mask"), None)
    if name is None or decoder.fixed_length(name):
        return None
    mask, ids = np.asarray(values[name]), np.asarray(values[decoder.ids])
    if (mask.ndim, ids.ndim) != (2, 2):
        return None
    held, new, length = decoder.cached_tokens(values), ids.shape[1], mask.shape[1]
    if length == (total := held + new):
        return None
    fitted = np.pad(mask, [(0, 0), (0, max(total - length, 0))], constant_values=1)[:, :total]
    change = f"Extend {quoted(name)} with ones" if length < total else f"Cut {quoted(name)}"
    text = (
        f"{change} from length {length} to {total}, for {counted(held, 'cached token')} and "
        f"{counted(new, 'new token')}."
    )
    experiment = fault.experiment(Remedy(text, inputs={name: Ref(frozen(fitted.copy()))}))
    return fault.cured_by(experiment) if fault.is_gone_in(experiment) else None
