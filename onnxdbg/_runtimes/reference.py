"""Runs single nodes on `onnx.reference` operators."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun, OpRunExpand, RuntimeContextError
from onnx.reference.ops import aionnx_preview_training, aionnxml, experimental, load_op

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.graph import Model, Op
from onnxdbg._model.operators import RANDOM_OPS
from onnxdbg._model.values import Ref, Value, is_small
from onnxdbg._runtimes.adapted import adapted_operator
from onnxdbg._runtimes.base import KEPT_ANSWERS, Outcome, Runner, RuntimeRecord, settle_outputs
from onnxdbg._runtimes.corrections import corrected_operator
from onnxdbg._runtimes.failures import RunFailure, Unsupported
from onnxdbg._runtimes.log_hook import LogHook
from onnxdbg._runtimes.older_onnx import is_wrong_in_this_onnx
from onnxdbg._runtimes.resources import Resources
from onnxdbg._runtimes.typing_rules import TypingRules

_LOADERS: dict[str, Callable[..., Any]] = {
    "ai.onnx.ml": aionnxml.load_op,
    "ai.onnx.preview.training": aionnx_preview_training.load_op,
    "experimental": experimental.load_op,
}
with contextlib.suppress(ImportError):  # onnx 1.19 lacks this domain
    from onnx.reference.ops import aionnx_preview

    _LOADERS["ai.onnx.preview"] = aionnx_preview.load_op


class Reference(RuntimeRecord):
    name = "reference"

    def __init__(self, *, new_ops: Iterable[type[OpRun]] = (), corrections: bool = True) -> None:
        if not isinstance(new_ops, Iterable):
            raise OnnxDbgError(f"new_ops takes a list of OpRun classes, not {new_ops!r}.")
        self.corrections = corrections
        self.new_ops: dict[tuple[str, str], type[OpRun]] = {}
        for cls in new_ops:
            if not (isinstance(cls, type) and issubclass(cls, OpRun)):
                raise OnnxDbgError(f"new_ops takes subclasses of OpRun, and {cls!r} is not one.")
            self.new_ops.setdefault((cls.op_domain, cls.__name__), cls)

    def __repr__(self) -> str:
        names = ", ".join(name for _, name in self.new_ops)
        return f"runtime('reference', new_ops=[{names}], corrections={self.corrections})"

    def with_operators(self, new_ops: Iterable[type[OpRun]]) -> Reference:
        every = [*self.new_ops.values(), *new_ops]
        return Reference(new_ops=every, corrections=self.corrections)

    def open(self, model: Model, resources: Resources) -> Runner:
        return ReferenceRunner(self, model, resources)


class _Kernel(NamedTuple):
    operator: OpRun
    hook: LogHook
    rules: TypingRules | None


class ReferenceRunner(Runner):
    def __init__(self, options: Reference, model: Model, resources: Resources) -> None:
        super().__init__(options, model, resources)
        self._new_ops = dict(options.new_ops)
        self._corrections = options.corrections
        self._kernels: dict[Hashable, _Kernel] = {}
        # Most of an exported model may be the same few constants and shape arithmetic.
        self._answers: dict[Hashable, Outcome] = {}
        self._classes: dict[Hashable, type[OpRun] | None] = {}

    def overrides(self, op: Op) -> bool:
        return (op.domain, op.op_type) in self._new_ops

    def kernel_id(self, op: Op) -> Hashable:
        return (self.name, self._operator_class(op))

    def run_node(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        question = None if self.overrides(op) else _shape_question(op, values)
        if (outcome := self._answers.get(question)) is None:
            outcome = self._run(op, values)
            has_room = question and len(self._answers) < KEPT_ANSWERS
            if has_room and (not op.reads or all(map(is_small, outcome.outputs))):
                self._answers[question] = outcome
        return outcome

    def _run(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        # An operator of the user's may keep state, so each node gets its own.
        key = op if self.overrides(op) else op.signature
        kernel = self._kernels.get(key) or self._kernels.setdefault(key, self._build(op))
        kernel.operator.onnx_node, hook = op.proto, kernel.hook
        inputs = [values[name].get() if name else None for name in op.inputs]
        if kernel.rules and is_wrong_in_this_onnx(op, inputs):
            raise Unsupported(self.name, f"the reference needs onnx 1.24 for this {op.op_type}")
        hook.begin_step()
        try:
            outputs = _call(kernel, inputs, values)
        except NotImplementedError as error:
            kind = RunFailure if self.overrides(op) else Unsupported
            raise kind(self.name, _reason(error), hook.messages) from error
        except Exception as error:
            cause = _real_cause(error)
            raise RunFailure(self.name, _reason(cause), hook.messages) from cause
        seconds = hook.seconds
        if self.overrides(op):
            outputs = copy.deepcopy(outputs)  # it may write its next result to the same buffer
        if any(op.outputs[len(outputs) :]):
            kind = RunFailure if self.overrides(op) else Unsupported
            raise kind(self.name, f"its kernel gives {len(outputs)} of {len(op.outputs)} outputs")
        settled = settle_outputs(op, values, outputs[: len(op.outputs)])
        return Outcome(settled, self.name, seconds, tuple(hook.messages))

    def _build(self, op: Op) -> _Kernel:
        cls = self._operator_class(op)
        if cls is None:
            raise Unsupported(self.name, f"the reference has no {_full_name(op)}")
        hook = LogHook()
        run_params = {
            "log": hook,
            "opsets": dict(op.graph.opsets),
            "verbose": 0,
            "model": op.graph.model,
            "new_ops": self._new_ops,
            "evaluator_cls": ReferenceEvaluator,
        }
        try:
            operator = cls(op.proto, run_params)
        except NotImplementedError as error:
            raise Unsupported(self.name, _reason(error)) from error
        except Exception as error:
            raise RunFailure(self.name, _reason(error)) from error
        rules = TypingRules(op) if self._corrections and not self.overrides(op) else None
        return _Kernel(operator, hook, rules)

    def _operator_class(self, op: Op) -> type[OpRun] | None:
        if op.signature not in self._classes:
            self._classes[op.signature] = self._find_class(op)
        return self._classes[op.signature]

    def _find_class(self, op: Op) -> type[OpRun] | None:
        custom = self._new_ops.get((op.domain, op.op_type))
        if custom is not None:
            return None if issubclass(custom, OpRunExpand) else _with_schema(custom, op)
        opset = op.graph.opsets.get(op.domain)
        if opset is None:
            return None
        if adapted := adapted_operator(op):
            return adapted
        if self._corrections and (corrected := corrected_operator(op.domain, op.op_type, opset)):
            return corrected
        return _upstream_class(op.domain, op.op_type, opset)


def _shape_question(op: Op, values: Mapping[str, Ref]) -> Hashable:
    """All that decides the result of a node that reads only a few integers. Otherwise None."""
    if op.domain or op.op_type in RANDOM_OPS:
        return None
    question = [op.signature]
    for name in op.reads:
        value = values[name].get()
        if not (is_small(value) and value.dtype.kind == "i"):
            return None
        question += value.dtype, value.shape, value.tobytes()
    return tuple(question)


def _call(kernel: _Kernel, inputs: list[Value], values: Mapping[str, Ref]) -> list[Value]:
    operator, _, rules = kernel
    # A kernel may change a list that it is given, and a list cannot be made read-only.
    inputs = [list(value) if type(value) is list else value for value in inputs]
    extra = {}
    if operator.need_context():
        extra["context"] = {name: ref.get() for name, ref in values.items()}
    with np.errstate(all="ignore"):
        if rules is None:
            return list(operator.run(*inputs, **extra))
        bound = rules.bind(operator.onnx_node.input, inputs)
        return rules.narrow(operator.run(*rules.widen(inputs), **extra), bound)


def _with_schema(custom: type[OpRun], op: Op) -> type[OpRun]:
    """Gives a custom operator the defaults of a schema that was registered through `onnx.defs`."""
    if not op.domain or op.schema is None or hasattr(custom, "op_schema"):
        return custom
    return type(custom.__name__, (custom,), {"op_schema": op.schema})


def _upstream_class(domain: str, op_type: str, opset: int) -> type[OpRun] | None:
    try:
        if domain:
            found = _LOADERS[domain](domain, op_type, opset) if domain in _LOADERS else None
        else:
            found = load_op(domain, op_type, opset, evaluator_cls=lambda body: None)
    except (RuntimeError, RuntimeContextError, ValueError):
        return None
    # Anything else is upstream's wrapper for a schema function, which the engine runs itself.
    return found if isinstance(found, type) else None


def _real_cause(error: Exception) -> BaseException:
    """`OpRun.run` wraps what a kernel raises in a TypeError that says nothing of use."""
    cause: BaseException = error
    while cause.__cause__ is not None and str(cause).startswith("Issues with types"):
        cause = cause.__cause__
    return cause


def _reason(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().removesuffix(":")


def _full_name(op: Op) -> str:
    name = f"{op.domain}.{op.op_type}" if op.domain else op.op_type
    opset = op.graph.opsets.get(op.domain)
    return f"{name} at opset {opset}" if opset else f"{name}, whose domain is not imported"
