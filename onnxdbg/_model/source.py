"""Where a node came from, as PyTorch's two exporters record it."""

import re
from dataclasses import dataclass

import onnx

from onnxdbg._errors import printable

_TRACEBACK_FRAME = re.compile(r'^\s*File "(.+)", line (\d+)', re.MULTILINE)
_TORCHSCRIPT_FRAME = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)
_INSIDE_TORCH = re.compile(r"[\\/]torch[\\/](nn|_\w+|onnx|jit|fx|export|utils|functional\.py)\b")


@dataclass(frozen=True)
class Source:
    """The line of Python that made a node, and the module's path, such as `encoder.layer.2`."""

    file: str | None
    line: int | None
    module: str | None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file else ""
        return printable(" in ".join(part for part in (place, self.module) if part))


# The origin of a finding that no line can be blamed for, although its nodes may have lines.
NOWHERE = Source(None, None, None)


def source_of(node: onnx.NodeProto) -> Source | None:
    frames, module = call_stack(node), module_path(node)
    if not frames:
        return Source(None, None, module) if module else None
    # The line that calls a layer says more than the line inside PyTorch that implements it.
    file, line = next((frame for frame in frames if not _INSIDE_TORCH.search(frame[0])), frames[0])
    return Source(file, line, module)


def call_stack(node: onnx.NodeProto) -> list[tuple[str, int]]:
    """Files and lines, innermost first."""
    traceback = _metadata(node, "pkg.torch.onnx.stack_trace")
    frames = _TRACEBACK_FRAME.findall(traceback)[::-1] or _TORCHSCRIPT_FRAME.findall(
        node.doc_string
    )
    # torch.fx writes the bodies of cond and while_loop itself, into no file.
    return [(file, int(line)) for file, line in frames if not file.startswith("<eval_with_key>")]


def module_path(node: onnx.NodeProto) -> str | None:
    if namespace := _metadata(node, "namespace"):
        # Segments are `path: Class`; the last one is the operator and not a module.
        modules = namespace.split("/")[:-1]
        return (modules[-1].partition(":")[0] or None) if modules else None
    if not node.name.startswith("/"):
        return None
    path: list[str] = []
    for scope in node.name.split("/")[1:-1]:
        # A Sequential's child repeats its parent's name, as in /layer1/layer1.0/conv1.
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join(path) or None


def _metadata(node: onnx.NodeProto, key: str) -> str:
    return next((entry.value for entry in node.metadata_props if entry.key == key), "")
