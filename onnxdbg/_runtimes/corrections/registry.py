"""Turns a plain function into an `OpRun` for a range of opsets.

A kernel takes the node's inputs by position and its attributes by keyword. The keyword `call`,
if it has one, gets what is neither: see `Call`.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx.reference import ops
from onnx.reference.op_run import OpRun

from onnxdbg._model.operators import MICROSOFT

ML = "ai.onnx.ml"

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """The node that a kernel runs for."""

    node: onnx.NodeProto
    opset: int
    run_params: dict[str, Any]

    def wants(self, output: int) -> bool:
        return output < len(self.node.output) and bool(self.node.output[output])

    def upstream(self, *inputs: Any, **changed: Any) -> tuple[Any, ...]:
        """The outputs of upstream's kernel, with some attributes changed if need be."""
        if "upstream" not in self.run_params:
            # The correction has already logged this run's "begin".
            silent = {**self.run_params, "log": lambda *_: None}
            built = ops.load_op("", self.node.op_type, self.opset)(self.node, silent)
            self.run_params["upstream"] = built
        operator = copy.copy(self.run_params["upstream"])
        vars(operator).update(changed, onnx_node=self.node)
        return tuple(operator.run(*inputs))


@dataclass(frozen=True)
class Correction:
    kernel: Callable[..., Any]
    since: int
    before: int | None


CORRECTIONS: dict[tuple[str, str], list[Correction]] = {}


def corrects(
    op_type: str, *, since: int = 1, before: int | None = None, domain: str = ""
) -> Callable[[Kernel], Kernel]:
    """Use the decorated kernel for opsets from `since` up to, and without, `before`."""

    def register(kernel: Kernel) -> Kernel:
        CORRECTIONS.setdefault((domain, op_type), []).append(Correction(kernel, since, before))
        return kernel

    return register


@functools.cache
def corrected_operator(domain: str, op_type: str, opset: int) -> type[OpRun] | None:
    """The class to use in place of upstream's at this opset, if there is one."""
    for correction in CORRECTIONS.get((domain, op_type), ()):
        in_range = opset >= correction.since and opset < (correction.before or opset + 1)
        if in_range and (domain == MICROSOFT or onnx.defs.has(op_type, opset, domain)):
            return _operator_class(correction.kernel, domain, op_type, opset)
    return None


def _operator_class(
    kernel: Callable[..., Any], domain: str, op_type: str, opset: int
) -> type[OpRun]:
    takes_call = "call" in inspect.signature(kernel).parameters

    def run(self: OpRun, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        if takes_call:
            attributes["call"] = Call(self.onnx_node, opset, self.run_params)
        # NaN and Inf are results here, which the debugger reports itself.
        with np.errstate(all="ignore"):
            result = kernel(*inputs, **attributes)
        outputs = result if isinstance(result, tuple) else (result,)
        return tuple(
            np.asarray(output) if isinstance(output, np.generic) else output
            for output in outputs[: len(self.onnx_node.output)]
        )

    members: dict[str, Any] = {
        "_run": run,
        "op_domain": domain,
        "__doc__": kernel.__doc__,
    }
    if domain != MICROSOFT:
        # Without this, OpRun takes the attributes and defaults of the newest opset.
        members["op_schema"] = onnx.defs.get_schema(op_type, opset, domain)
    return type(op_type, (OpRun,), members)
