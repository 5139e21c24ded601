"""Operators that replace upstream's where those break the specification or are missing."""

from onnx.reference.op_run import OpRun


def corrected_operator(domain: str, op_type: str, opset: int) -> type[OpRun] | None:
    """The class to use in place of upstream's at this opset, if there is one."""
    return None
