"""Operators that upstream has, but whose results it represents in another way than we do."""

from typing import Any

from onnx.reference.op_run import OpRun

from onnxdbg._model.graph import Op
from onnxdbg._model.values import Value


class Optional(OpRun):
    """Upstream wraps the element in a list, which cannot be told from a sequence."""

    def run(self, element: Value = None) -> tuple[Value]:  # type: ignore[override]
        return self._run(element)

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Value]:
        return (inputs[0],)


class SparseConstant(OpRun):
    """No operator takes a sparse input, so it is made dense, as onnxruntime does."""

    def _load_attributes(self) -> None:
        self.has_linked_attribute = False
        self.attributes_names_ = set()

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Value]:
        return (self.run_params["model"].read_sparse(self.onnx_node.attribute[0].sparse_tensor),)


def adapted_operator(op: Op) -> type[OpRun] | None:
    if op.is_standard("Optional"):
        return Optional
    if op.is_standard("Constant") and any(a.name == "sparse_value" for a in op.proto.attribute):
        return SparseConstant
    return None
