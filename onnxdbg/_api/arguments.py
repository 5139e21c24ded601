"""Turns the arguments of the public functions into a `Subject`."""

import os
from collections.abc import Mapping
from dataclasses import astuple, replace
from operator import lt
from typing import Any, TypeAlias

import onnx
from onnx.reference import ReferenceEvaluator

from onnxdbg._analysis.counterparts.dump import in_the_models_form
from onnxdbg._analysis.numerics.distances import distance
from onnxdbg._analysis.numerics.tolerance import Tolerance
from onnxdbg._analysis.subject import Subject
from onnxdbg._api.runtime import Runtime, as_runtime, refuse_session
from onnxdbg._api.steps import Trace
from onnxdbg._api.view import unwrap
from onnxdbg._engine.trace import TraceRecord
from onnxdbg._engine.trace_file import is_trace_file, read_trace
from onnxdbg._errors import OnnxDbgError, as_path, listed, quoted
from onnxdbg._model.dump_file import Dump, expected_values, read_dump
from onnxdbg._model.graph import Graph
from onnxdbg._model.inputs import Inputs, prepare_inputs
from onnxdbg._model.limits import LimitsOption, parse_limits, parse_memory_limit
from onnxdbg._model.loading import ModelSource, load_model
from onnxdbg._runtimes.registry import RUNTIMES
from onnxdbg._runtimes.resources import Resources

_SAME_INPUT = 1e-2

AnyModel: TypeAlias = ModelSource | ReferenceEvaluator | Trace
Against: TypeAlias = str | Runtime | Trace | os.PathLike[str] | Mapping[str, Any]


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
    subject = without_inputs(model, runtime, against, tolerance, limits, memory_limit)
    graph, dump = subject.model.graph, subject.dump
    if isinstance(model, Trace):
        if inputs is not None or dims:
            raise OnnxDbgError("A trace has its own inputs. To change them, fork its session.")
        prepared = Inputs(unwrap(model).execution.inputs, model.notes)
    else:
        given = _inputs_in(dump, graph) if inputs is None and dump else inputs
        prepared = prepare_inputs(graph, given, subject.resources.limits, dims, seed)
    if dump is not None:
        _require_same_inputs(dump, prepared)
        prepared = Inputs(prepared.values, prepared.notes + dump.notes)
    return replace(subject, inputs=prepared)


def without_inputs(
    model: AnyModel,
    runtime: str | Runtime,
    against: Against,
    tolerance: Tolerance | None,
    limits: LimitsOption,
    memory_limit: int | str | None = None,
) -> Subject:
    refuse_session(model)
    first, dump = as_runtime(runtime), _as_dump(against)
    second = None if dump else as_runtime(against)
    if not isinstance(tolerance, Tolerance | None):
        raise OnnxDbgError(f"tolerance takes Tolerance(rtol=..., atol=...), not {tolerance!r}.")
    if isinstance(model, ReferenceEvaluator):
        if not isinstance(model.proto_, onnx.ModelProto):
            raise OnnxDbgError("The ReferenceEvaluator must have been made from a whole model.")
        custom = model.new_ops_.values()
        first, second = first.with_operators(custom), second and second.with_operators(custom)
        model = model.proto_
    if isinstance(model, Trace):
        recorded = unwrap(model).execution
        loaded, before = recorded.graph.model, recorded.resources
        resources = Resources(parse_limits(limits, before.limits), before.store)
        if any(map(lt, astuple(resources.limits), astuple(before.limits))):
            raise OnnxDbgError("The limits that a trace was recorded with can only be raised.")
    else:
        loaded, resources = load_model(model), Resources(parse_limits(limits))
    if memory_limit is not None:
        resources.store.limit = parse_memory_limit(memory_limit)
    dump = dump and dump.fitted_to(loaded.graph)
    if isinstance(against, Trace):
        unwrap(against).execution.resources.store.join(dump)
    return Subject(loaded, Inputs({}), first, second, tolerance or Tolerance(), resources, dump)


def _as_dump(against: Against) -> Dump | None:
    """The expected values in `against`. None if it names a runtime, even a misspelt one."""
    if isinstance(against, Mapping):
        return expected_values(against)
    if isinstance(against, Trace):
        return _values_of(unwrap(against))
    if not isinstance(against, str | os.PathLike) or against in RUNTIMES:
        return None
    path = as_path(against)
    if isinstance(against, str) and against.isidentifier() and not path.exists():
        return None
    return _values_of(TraceRecord(*read_trace(path))) if is_trace_file(path) else read_dump(path)


def _values_of(trace: TraceRecord) -> Dump:
    made = {(step.node.address, n): ref for step in trace.steps for n, ref in step.outputs.items()}
    return Dump(trace.execution.main.own_values(), made)


def _inputs_in(dump: Dump, graph: Graph) -> dict[str, Any]:
    needed = [name for name in graph.inputs if name not in graph.initializers]
    if missing := [name for name in needed if name not in dump.by_name]:
        raise OnnxDbgError(
            f"The dump or mapping in against= lacks the input {listed(missing)}. Pass the inputs."
        )
    return {name: dump.by_name[name].get() for name in needed}


def _require_same_inputs(dump: Dump, inputs: Inputs) -> None:
    for name, ref in inputs.values.items():
        given, dumped = ref.get(), dump.by_name.get(name, ref).get()
        # Loosely, since the dump may hold them in a narrower type.
        if distance(given, in_the_models_form(dumped, given)[0]).error > _SAME_INPUT:
            raise OnnxDbgError(f"The input {quoted(name)} differs from the one in the dump.")
