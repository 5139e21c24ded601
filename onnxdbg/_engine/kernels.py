"""Finds a way to run each leaf: a kernel, the operator's schema function, or another runtime."""

from __future__ import annotations

from collections.abc import Mapping

from onnxdbg._engine.execution import Execution, expansion
from onnxdbg._engine.oversize import SizeGuard, check_results
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref
from onnxdbg._runtimes import microsoft
from onnxdbg._runtimes.base import Outcome, Runner
from onnxdbg._runtimes.failures import OverLimit, RunFailure, Unsupported
from onnxdbg._runtimes.older_onnx import function_is_wrong_too


class Kernels:
    """Runs leaf nodes on one runtime. An operator that it lacks runs on `fallback` instead."""

    def __init__(self, runner: Runner, fallback: Runner | None = None) -> None:
        self.runner = runner
        self.fallback = fallback
        self.name = runner.name
        self.resources = runner.resources
        self._sizes = SizeGuard(runner.resources.limits)

    def overrides(self, op: Op) -> bool:
        return self.runner.overrides(op)

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        self._sizes.check(node.op, values)
        outcome = self._run_or_fall_back(node.op, values)
        check_results(node.op, outcome.outputs, self.resources.limits)
        return outcome

    def _run_or_fall_back(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        try:
            return self._run_own(op, values)
        except Unsupported as lack:
            if self.fallback is None:
                raise
            try:
                return self.fallback.run_node(op, values)
            except Unsupported as other:
                reason = f"{lack.reason}, and {other.runtime} cannot run it either ({other.reason})"
                raise Unsupported(self.name, reason) from lack.__cause__

    def close(self) -> None:
        self.runner.close()
        if self.fallback is not None:
            self.fallback.close()

    def _run_own(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        try:
            return self.runner.run_node(op, values)
        except Unsupported:
            # A native runtime expands functions itself, so its refusal is final.
            final = self.runner.runtime.runs_models or function_is_wrong_too(op)
            function = None if final else expansion(op, values)
            if function is None:
                reason = None if final else microsoft.objection(op, values)
                if isinstance(reason, microsoft.Contradiction):
                    raise RunFailure(self.name, str(reason)) from None
                raise
        try:
            return run_function(op, function, values, Kernels(self.runner))
        except RunFailure as failure:
            if isinstance(failure, OverLimit) or not microsoft.has_body(op):
                raise
            # onnxdbg wrote that body, not the specification, so its failure does not prove the node
            # invalid.
            raise Unsupported(self.name, failure.reason) from failure.__cause__


def run_function(op: Op, function: Graph, values: Mapping[str, Ref], kernels: Kernels) -> Outcome:
    """Runs an operator's schema function as if it were one kernel."""
    pairs = zip(function.inputs, op.inputs, strict=False)
    run = Execution(function, {formal: values[name] for formal, name in pairs if name}, kernels)
    run.run()
    if run.error is not None:
        failure = run.error.failure
        inner = f"{run.error.node.op_type} in its function body: " if run.error.node else ""
        kind = type(failure) if isinstance(failure, Unsupported | OverLimit) else RunFailure
        raise kind(kernels.name, inner + failure.reason) from failure.__cause__
    made = run.outputs
    outputs = [made[name].get() if name in made else None for name in function.outputs]
    return Outcome(outputs, kernels.name, run.moments[-1].seconds)
