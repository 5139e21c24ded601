"""Runs an ONNX model whole on one sample after another, with float16 really rounded."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import onnx

from onnxdbg._analysis.samples.metrics import Outputs
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.execution import Execution
from onnxdbg._model import protos
from onnxdbg._model.editing import Editor, edited, scopes
from onnxdbg._model.graph import Model
from onnxdbg._model.values import Ref, Value
from onnxdbg._runtimes.failures import RunFailure

_FLOAT16 = onnx.TensorProto.FLOAT16
# Their results need no rounding, or are not tensors, which is all that an older Identity takes.
_NOT_ROUNDED = ("Constant", "Shape", "Sequence", "Optional", "ZipMap")


@contextmanager
def loaded(
    subject: Subject, names: Mapping[str, str], *, plainly: bool = False, rounded: bool = True
) -> Iterator[Callable[[Mapping[str, Value]], Outputs]]:
    """`names` picks outputs, and says what to call each. `plainly` switches the optimiser off."""
    whole = subject.runtime.runs_models
    if rounds := whole and rounded and has_float16(subject.model):
        subject = replace(subject, model=edited(subject.model, _round_each_result))
    graph = subject.model.graph
    with ExitStack() as stack:
        kernels = stack.enter_context(closing(subject.kernels()))
        level = kernels.runner.levels[0 if rounds or plainly else -1]
        call = stack.enter_context(kernels.runner.loaded(level)) if whole else None

        def run(inputs: Mapping[str, Value]) -> Outputs:
            refs = {name: Ref(value) for name, value in inputs.items()}
            if call is not None:
                outputs = dict(zip(graph.outputs, call(refs), strict=True))
            else:
                (execution := Execution(graph, refs, kernels)).run()
                if execution.error is not None:
                    raise RunFailure(kernels.name, str(execution.error))
                outputs = {name: ref.get() for name, ref in execution.outputs.items()}
            return {called: outputs[name] for name, called in names.items()}

        yield run


def has_float16(model: Model) -> bool:
    graph = model.proto.graph
    attributes = (a for node in protos.all_nodes(model.proto) for a in node.attribute)
    return (
        any(tensor.data_type == _FLOAT16 for tensor in graph.initializer)
        or any(value.type.tensor_type.elem_type == _FLOAT16 for value in graph.input)
        or any((a.i if a.name == "to" else a.t.data_type) == _FLOAT16 for a in attributes)
    )


def _round_each_result(editor: Editor) -> None:
    """On a CPU, onnxruntime computes a float16 chain in float32, and so hides an overflow.

    It does store what a float16 kernel reads. One Identity alone would be widened with the rest.
    """
    for scope in list(scopes(editor.proto))[::-1]:
        for place in reversed(range(len(scope.node))):
            node = scope.node[place]
            if any(mark in node.op_type for mark in _NOT_ROUNDED):
                continue
            for position, name in enumerate(node.output):
                if name:
                    made, stored = (editor.new_name(f"{name}_{n}") for n in ("made", "stored"))
                    node.output[position] = made
                    for ends in ((stored, name), (made, stored)):
                        identity = onnx.helper.make_node("Identity", ends[:1], ends[1:])
                        scope.node.insert(place + 1, identity)
