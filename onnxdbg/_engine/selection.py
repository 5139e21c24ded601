"""Turns the `where` of a breakpoint, a watch or `goto` into a predicate on nodes."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import PureWindowsPath
from typing import TypeAlias

import onnx

from onnxdbg._errors import OnnxDbgError, quoted, suggestion
from onnxdbg._model import protos
from onnxdbg._model.address import AddressPattern, is_address
from onnxdbg._model.graph import Model
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.source import call_stack, module_path

Selector: TypeAlias = Callable[[NodeRecord], bool]
_ProtoTest: TypeAlias = Callable[[onnx.NodeProto], bool]


def select(model: Model, where: str | None, op_type: str | None = None) -> Selector:
    """A predicate for the nodes that match. Raises if none does, since that is always a mistake."""
    nodes = list(protos.all_nodes(model.proto))
    if op_type is not None:
        types = sorted({node.op_type for node in nodes})
        if op_type not in types:
            hint = suggestion(str(op_type), types)
            raise OnnxDbgError(f"The model has no {quoted(str(op_type))} node.{hint}")
    if where is None:
        return lambda node: op_type in (None, node.op_type)
    if not isinstance(where, str) or not where:
        raise OnnxDbgError(
            f"where takes a name, a glob or an address, not {where!r}. Pass a predicate as when=."
        )
    if is_address(where) and not any(node.name == where for node in nodes):
        pattern = AddressPattern(where)
        op = pattern.resolve(model.graph)
        matching = [op.proto] if op else []
        placed: Selector = lambda node: pattern.matches(node.address)  # noqa: E731
    else:
        test = next((test for test in _readings(where) if any(map(test, nodes))), None)
        if test is None:
            names = [name for node in nodes for name in (node.name, *node.output)]
            hint = suggestion(where, [*names, *(node.op_type for node in nodes)])
            raise OnnxDbgError(f"No node or value matches {quoted(where)}.{hint}")
        matching = list(filter(test, nodes))
        placed = lambda node: test(node.op.proto)  # noqa: E731
    if op_type is not None and matching and not any(node.op_type == op_type for node in matching):
        raise OnnxDbgError(f"No {op_type} node matches {quoted(where)}.")
    return lambda node: op_type in (None, node.op_type) and placed(node)


def _readings(where: str) -> Iterator[_ProtoTest]:
    """The possible meanings of `where`, most literal first. The first that matches is used."""
    yield lambda node: node.name == where
    yield lambda node: where in node.output
    yield lambda node: where in node.input
    yield lambda node: node.op_type == where
    if line := re.fullmatch(r"(.+\.\w+):([0-9]+)", where):
        # This kind of path splits at both slashes, wherever the model was exported.
        wanted = PureWindowsPath(line[1]).parts
        yield lambda node: any(
            number == int(line[2]) and PureWindowsPath(file).parts[-len(wanted) :] == wanted
            for file, number in call_stack(node)
        )
    yield lambda node: f".{where}." in f".{module_path(node)}."
    yield lambda node: any(fnmatchcase(name, where) for name in (node.name, *node.output) if name)
    yield lambda node: fnmatchcase(module_path(node) or "", where)
