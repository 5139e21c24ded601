"""Says in plain words which rule of the specification a node's inputs break.

Each rule looks at the values, and never at what a runtime said about them.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxdbg._analysis.explain.misfits.elements import ELEMENT_RULES
from onnxdbg._analysis.explain.misfits.misfit import Misfit, Operands
from onnxdbg._analysis.explain.misfits.shapes import SHAPE_RULES, axis_attribute, broadcast
from onnxdbg._analysis.explain.provenance import Index, first_index
from onnxdbg._engine.step import ErrorRecord, StepRecord
from onnxdbg._errors import counted, quoted
from onnxdbg._model import operators
from onnxdbg._model.values import Array, is_integer, place
from onnxdbg._runtimes import microsoft

__all__ = ["Misfit", "failure_in_brief", "find_misfit"]


def failure_in_brief(error: ErrorRecord) -> str:
    """Leaves out a kernel's own exception, which tells a user nothing."""
    if misfit := error.step and find_misfit(error.step):
        return f"{error.node} fails: {misfit.text}"
    return f"{error.node} fails" if error.failure.__cause__ else str(error)


def find_misfit(step: StepRecord) -> Misfit | None:
    op = step.op
    if any(name not in step.input_values for name in op.reads):
        return None
    if isinstance(reason := microsoft.objection(op, step.inputs), microsoft.DoesNotFit):
        contradicts = isinstance(reason, microsoft.Contradiction)
        return Misfit(str(reason), reason.parts, reason.sides, contradicts_cache=contradicts)
    if op.domain:
        return None
    operands = Operands(step)
    rules = [axis_attribute, *SHAPE_RULES.get(op.op_type, ()), *ELEMENT_RULES.get(op.op_type, ())]
    rules += [broadcast] if op.op_type in operators.BROADCASTING else []
    for rule in rules:
        try:
            if misfit := next(rule(operands), None):
                return misfit
        except (IndexError, KeyError, ValueError, TypeError, ZeroDivisionError):
            continue  # the node is too malformed for this rule to apply
    return None
