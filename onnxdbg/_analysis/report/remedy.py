"""A change to the model, the inputs or the runtime's options."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnxdbg._analysis.subject import Subject
from onnxdbg._model.editing import Edit, edited
from onnxdbg._model.inputs import Inputs
from onnxdbg._model.values import Ref
from onnxdbg._runtimes.ort import OnnxRuntime


@dataclass(frozen=True, eq=False)
class Remedy:
    """A change that was tried. A finding gets one only if exactly this change removed the fault.

    `text` tells the user what to do. `edit` applies to the model that was diagnosed. `inputs`
    replace those of the same names, and `options` are arguments for `runtime("onnxruntime", ...)`.
    """

    text: str
    edit: Edit | None = None
    inputs: Mapping[str, Ref] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    # The names of the nodes that it computes in float32.
    keep_in_float: tuple[str, ...] = ()

    def applied_to(self, subject: Subject) -> Subject:
        if self.edit is not None:
            subject = replace(subject, model=edited(subject.model, self.edit))
        if self.inputs:
            subject = replace(subject, inputs=Inputs({**subject.inputs.values, **self.inputs}))
            if subject.dump is not None:  # which was made with the other inputs
                subject = replace(subject, dump=None, against=OnnxRuntime())
        if self.options:
            # Where both sides are onnxruntime, the second is the one that is being tested.
            if against := subject.against and subject.against.with_options(**self.options):
                return replace(subject, against=against)
            runtime = subject.runtime.with_options(**self.options)
            subject = replace(subject, runtime=runtime or subject.runtime)
        return subject
