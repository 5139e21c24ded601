"""onnxruntime, inside the worker."""

from __future__ import annotations

import ctypes
import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort

if TYPE_CHECKING:
    from onnxdbg._runtimes.worker import wire
else:
    import wire

_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_NUMPY_TYPES = {
    *("bool", "string", "float16", "float", "double"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


class ProviderMissing(Exception):
    """Its text lists the providers that can be used."""


class BadLibrary(Exception):
    pass


def greeting() -> dict[str, Any]:
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(4)
    return {"version": ort.__version__, "providers": ort.get_available_providers()}


def open_session(spec: dict[str, Any]) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = _LEVELS[spec["optimization"]]
    options.log_severity_level = 0 if spec.get("verbose") else 4
    options.optimized_model_filepath = spec.get("save_to", "")
    options.intra_op_num_threads = spec["threads"] or 0
    if spec.get("one_thread"):
        # A thread pool costs five times as much as a session for one node.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
    # Idle threads would take the cores that the debugger is using.
    idle = {} if spec.get("spinning") else {"session.intra_op.allow_spinning": "0"}
    for key, value in {**idle, **spec["config"]}.items():
        options.add_session_config_entry(key, value)
    for library in spec["libraries"]:
        try:
            options.register_custom_ops_library(library)
        except Exception as error:
            raise BadLibrary(f"{library}: {error}") from error
    weights = {name: to_ort_value(value) for name, value in spec.get("weights", {}).items()}
    if weights:
        options.add_external_initializers(list(weights), list(weights.values()))
    # Unseeded random nodes then draw the same numbers in each session of one model.
    ort.set_seed(0)
    providers = [tuple(entry) if isinstance(entry, list) else entry for entry in spec["providers"]]
    session = ort.InferenceSession(
        spec["model"],
        options,
        providers=providers,
        disabled_optimizers=[*spec["disabled_by_user"], *spec.get("disabled", ())] or None,
        enable_fallback=0,
    )
    # One that is installed can still fail to start, and onnxruntime then uses the CPU.
    if {p if isinstance(p, str) else p[0] for p in providers} - set(session.get_providers()):
        raise ProviderMissing(" ".join(session.get_providers()))
    session.weights = weights  # onnxruntime does not keep their memory alive
    return session


def to_ort_value(value: Any) -> Any:
    if not isinstance(value, wire.Packed):
        return ort.OrtValue.ortvalue_from_numpy(np.asarray(value, order="C"))
    # The conversions from numpy misread packed types; raw bytes work for all of them.
    converted = ort.OrtValue.ortvalue_from_shape_and_type(list(value.shape), value.elem_type)
    if value.data:
        ctypes.memmove(converted.data_ptr(), value.data, len(value.data))
    return converted


def from_ort_value(value: Any) -> Any:
    if not is_packed(value.data_type()):
        return np.array(value.numpy())
    # onnxruntime 1.22 does not tell the size. The first number in a type's name is its width.
    bits = int(re.findall(r"\d+", value.data_type())[0])
    size = (math.prod(value.shape()) * bits + 7) // 8
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return wire.Packed(value.element_type(), tuple(value.shape()), data)


def schemas(domains: list[str]) -> list[Any]:
    """The text of each operator's first version, and of its inputs, outputs and attributes."""
    every = ort.capi.onnxruntime_pybind11_state.get_all_operator_schema()
    found = []
    for one in (one for one in every if one.domain in domains and one.since_version == 1):
        items = [*one.inputs, *one.outputs, *one.attributes.values()]
        texts = [(item.name, item.description) for item in items]
        found.append(((one.domain, one.name), (one.doc or "", texts)))
    return found


def is_packed(type_name: str) -> bool:
    return type_name.startswith("tensor(") and type_name[7:-1] not in _NUMPY_TYPES


def run(session: Any, feeds: dict[str, Any]) -> list[Any]:
    if any(is_packed(output.type) for output in session.get_outputs()):
        converted = {name: to_ort_value(value) for name, value in feeds.items()}
        return [from_ort_value(value) for value in session.run_with_ort_values(None, converted)]
    feeds = {
        name: to_ort_value(value) if isinstance(value, wire.Packed) else value
        for name, value in feeds.items()
    }
    return list(session.run(None, feeds))
