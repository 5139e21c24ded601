"""Structural addresses, such as `#4/body[7]/#2`. Names can be empty or repeated; these cannot."""

import re
from dataclasses import dataclass

from onnxdbg._errors import OnnxDbgError, counted, listed, quoted
from onnxdbg._model.graph import FUNCTION, Graph, Op
from onnxdbg._model.operators import is_onnxruntimes

# The operators whose bodies have an iteration in their address.
LOOPS = ("Loop", "Scan", "SequenceMap")
_NUMBER = "(0|[1-9][0-9]{0,17})"
_ADDRESS = re.compile(rf"#{_NUMBER}(/\w+(\[{_NUMBER}\])?/#{_NUMBER})*")
_ITERATION = re.compile(r"\[[0-9]+\]")


def is_address(text: str) -> bool:
    return _ADDRESS.fullmatch(text) is not None


@dataclass(frozen=True)
class AddressPattern:
    """An address in which a body without an iteration stands for all of its iterations."""

    text: str

    def matches(self, address: str) -> bool:
        wanted, actual = self.text.split("/"), address.split("/")
        return len(wanted) == len(actual) and all(
            part in (other, _ITERATION.sub("", other))
            for part, other in zip(wanted, actual, strict=True)
        )

    def resolve(self, graph: Graph) -> Op | None:
        """The node meant. None inside a schema function, which exists only once it is entered."""
        parts = self.text.split("/")
        op = self._op_in(graph, parts[0])
        for body, part in zip(parts[1::2], parts[2::2], strict=True):
            role = _ITERATION.sub("", body)
            if role != body and not op.is_standard(*LOOPS):
                raise OnnxDbgError(f"There is no {quoted(self.text)}: {op.address} is not a loop.")
            if role == FUNCTION and op.function is None and (op.schema or is_onnxruntimes(op)):
                return None
            if role not in op.roles:
                has = f"the bodies {listed(op.roles)}" if op.roles else "no body"
                raise OnnxDbgError(f"There is no {quoted(self.text)}: {op.address} has {has}.")
            op = self._op_in(op.body(role), part)
        return op

    def _op_in(self, graph: Graph, part: str) -> Op:
        index = int(part[1:])
        if index >= len(graph.ops):
            raise OnnxDbgError(
                f"There is no {quoted(self.text)}: that graph has "
                f"{counted(len(graph.ops), 'node')}, numbered from #0."
            )
        return graph.numbered[index]
