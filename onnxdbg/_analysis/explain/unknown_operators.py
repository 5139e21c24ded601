"""Explains an operator that no runtime has, and gives advice. The advice is not tried."""

import difflib

import onnx

from onnxdbg._errors import one_line
from onnxdbg._model.graph import Op

_OF_ONNXRUNTIME = ("com.microsoft", "com.ms.internal")
_OF_PYTORCH = ("org.pytorch", "pkg.onnxscript", "prim", "aten")


def first_opset(op: Op) -> int | None:
    """The opset that introduced the operator, if the model's opset is older."""
    every = onnx.defs.get_all_schemas_with_history()
    versions = [s.since_version for s in every if (s.name, s.domain) == (op.op_type, op.domain)]
    return min(versions) if versions and op.schema is None else None


def about_unknown(op: Op, has_libraries: bool) -> tuple[str, list[str]] | None:
    """The cause, which reads after "fails:", and lines of advice. None if some runtime knows it."""
    if op.schema is not None or op.function is not None:
        return None
    name = one_line(f"{op.domain}.{op.op_type}".lstrip("."))
    if (first := first_opset(op)) is not None:
        opset = op.graph.opsets.get(op.domain)
        has = f"has opset {opset}" if opset else "imports no opset for it"
        return f"{name} is new in opset {first}, and the model {has}", [
            f"Exporting at opset {first} or later should cure it."
        ]
    if op.domain.startswith(_OF_ONNXRUNTIME):
        return None
    if op.op_type == "ATen" or op.domain.startswith(_OF_PYTORCH):
        return f"{name} is a call into PyTorch, which the exporter did not translate", [
            "To run it without PyTorch, export it with standard operators."
        ]
    library = "the library that implements it"
    if op.domain == "ai.onnx.contrib":
        library = "onnxruntime_extensions.get_library_path()"
    lack = "none of the given libraries has it" if has_libraries else "its library is not loaded"
    return f"{name} is a custom operator, and {lack}", [
        f"Register {library}: here with custom_op_libraries=[...] in "
        'onnxdbg.runtime("onnxruntime", ...), and in your own code with '
        "SessionOptions.register_custom_ops_library.",
        f"Or export it with standard operators{_resembling(op)}.",
    ]


def _resembling(op: Op) -> str:
    standard = {one.name.lower(): one.name for one in onnx.defs.get_all_schemas() if not one.domain}
    near = difflib.get_close_matches(op.op_type.lower().replace("_", ""), standard, 1, 0.75)
    return f", of which {standard[near[0]]} has a similar name" if near else ""
