"""Turns the arguments of the public functions into a `Subject`."""

import os
from collections.abc import Mapping
from dataclasses import astuple, replace
from operator import lt
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from onnxdbg._analysis.metrics import distance
from onnxdbg._analysis.subject import Subject
from onnxdbg._analysis.tolerance import Tolerance
from onnxdbg._api.runtime import Runtime, as_runtime
from onnxdbg._api.steps import Trace
from onnxdbg._api.view import unwrap
from onnxdbg._engine.trace import TraceRecord
from onnxdbg._engine.trace_file import is_trace_file, read_trace
from onnxdbg._errors import OnnxDbgError, as_path, listed, quoted
from onnxdbg._model.graph import Graph
from onnxdbg._model.inputs import Inputs, prepare_inputs
from onnxdbg._model.limits import LimitsOption, parse_limits, parse_memory_limit
from onnxdbg._model.loading import ModelSource, load_model
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.dump import Dump, read_dump
from onnxdbg._runtimes.reference import Reference
from onnxdbg._runtimes.registry import RUNTIMES

_SAME_INPUT = 1e-2

AnyModel: TypeAlias = ModelSource | ReferenceEvaluator | Trace
Against: TypeAlias = str | Runtime | Trace | os.PathLike[str]


def prepare(
    model: AnyModel,
    inputs: Any,
    runtime: str | Runtime,
    against: Against,
    tolerance: Tolerance | None,
    dims: Mapping[str, int] | None,
    seed: int,
    memory_limit: int | str | None,
    limits: LimitsOption,
) -> Subject:
    subject = without_inputs(model, runtime, against, tolerance, limits)
    if memory_limit is not None:
        subject.model.store.limit = parse_memory_limit(memory_limit)
    graph, other = subject.model.graph, subject.against
    if isinstance(model, Trace):
        if inputs is not None or dims:
            raise OnnxDbgError("A trace brings its own inputs. Fork its session to change them.")
        prepared = Inputs(unwrap(model).execution.inputs, model.notes)
    else:
        given = _inputs_in(other, graph) if inputs is None and isinstance(other, Dump) else inputs
        prepared = prepare_inputs(graph, given, dims, seed)
    if isinstance(other, Dump):
        _require_same_inputs(other, prepared)
        prepared = Inputs(prepared.values, prepared.notes + other.notes)
    return replace(subject, inputs=prepared)


def without_inputs(
    model: AnyModel,
    runtime: str | Runtime,
    against: Against,
    tolerance: Tolerance | None,
    limits: LimitsOption,
) -> Subject:
    sides = [as_runtime(runtime), _second_side(against)]
    if not isinstance(tolerance, Tolerance | None):
        raise OnnxDbgError(f"tolerance takes Tolerance(rtol=..., atol=...), not {tolerance!r}.")
    if isinstance(model, ReferenceEvaluator):
        if not isinstance(model.proto_, onnx.ModelProto):
            raise OnnxDbgError("The ReferenceEvaluator must have been made from a whole model.")
        custom = model.new_ops_.values()
        sides = [s.with_operators(custom) if isinstance(s, Reference) else s for s in sides]
        model = model.proto_
    loaded = unwrap(model).execution.graph.model if isinstance(model, Trace) else load_model(model)
    wanted = parse_limits(limits, loaded.limits)
    # A trace shares its model, so whatever is set here holds for its other users too.
    if isinstance(model, Trace) and any(
        map(lt, astuple(wanted), astuple(unwrap(model).execution.limits))
    ):
        raise OnnxDbgError("The limits that a trace was recorded with can only be raised.")
    loaded.limits = wanted
    if isinstance(sides[1], Dump):
        sides[1] = sides[1].fitted_to(loaded.graph)
    if isinstance(against, Trace):
        unwrap(against).execution.graph.model.store.join(sides[1])
    return Subject(loaded, Inputs({}), sides[0], sides[1], tolerance or Tolerance())


def _second_side(against: Against) -> RuntimeRecord:
    if isinstance(against, Trace):
        made = {
            (s.node.address, n): ref for s in unwrap(against).steps for n, ref in s.outputs.items()
        }
        main = unwrap(against).execution.main.own_values()
        return Dump(main, made)
    if not isinstance(against, str | os.PathLike) or against in RUNTIMES:
        return as_runtime(against)
    path = as_path(against)
    if isinstance(against, str) and against.isidentifier() and not path.exists():
        return as_runtime(against)
    return (
        _second_side(Trace(TraceRecord(*read_trace(path))))
        if is_trace_file(path)
        else read_dump(path)
    )


def _inputs_in(dump: Dump, graph: Graph) -> dict[str, Any]:
    needed = [name for name in graph.inputs if name not in graph.initializers]
    if missing := [name for name in needed if name not in dump.by_name]:
        raise OnnxDbgError(
            f"The dump lacks the input {listed(missing)}. Give the inputs that it had."
        )
    return {name: dump.by_name[name].get() for name in needed}


def _require_same_inputs(dump: Dump, inputs: Inputs) -> None:
    for name, ref in inputs.values.items():
        dumped = dump.by_name.get(name, ref).get()
        # Loosely, since the dump may hold them in a narrower type or as a flat buffer.
        pair = (
            value.ravel() if isinstance(value, np.ndarray) else value
            for value in (ref.get(), dumped)
        )
        if distance(*pair).error > _SAME_INPUT:
            raise OnnxDbgError(f"The dump was made with another {quoted(name)} than is given.")
