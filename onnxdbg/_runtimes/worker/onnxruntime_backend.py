"""onnxruntime, inside the worker."""

from __future__ import annotations

import ctypes
import itertools
import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort

if TYPE_CHECKING:
    from onnxdbg._runtimes.worker import ort_session, wire
else:
    import ort_session
    import wire

_NUMPY_TYPES = {
    *("bool", "string", "float16", "float", "double"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


class ProviderMissing(Exception):
    """Its text names the provider, and then those that can be used."""


class BadSetUp(Exception):
    pass


class BadLibrary(Exception):
    pass


def greeting() -> dict[str, Any]:
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(4)
    return {"version": ort.__version__}


def open_session(spec: dict[str, Any]) -> Any:
    if spec["plugins"] and not hasattr(ort, "register_execution_provider_library"):
        raise BadSetUp(f"plugins need onnxruntime 1.23 or later, and this is {ort.__version__}.")
    # Idle threads would take the cores that the debugger is using.
    config = {} if spec.get("spinning") else {"session.intra_op.allow_spinning": "0"}
    if spec.get("placement"):
        config["session.record_ep_graph_assignment_info"] = "1"
    disabled = [*spec["disabled_by_user"], *spec.get("disabled", ())]
    settings = spec | {"config": config | spec["config"], "disabled_optimizers": disabled}
    options = ort_session.session_options(ort, settings)
    options.log_severity_level = 0 if spec.get("verbose") else 4
    options.optimized_model_filepath = spec.get("save_to", "")
    if spec.get("one_thread"):
        # A thread pool costs five times as much as a session for one node.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
    for library in spec["libraries"]:
        try:
            options.register_custom_ops_library(library)
        except Exception as error:
            raise BadLibrary(f"{library}: {error}") from error
    weights = {name: to_ort_value(value) for name, value in spec.get("weights", {}).items()}
    if weights:
        options.add_external_initializers(list(weights), list(weights.values()))
    wanted = list(ort_session.providers_in(ort, settings))
    known = [*ort.get_available_providers(), *itertools.chain(*ort_session.REGISTERED.values())]
    if missing := [name for name in wanted if name not in known]:
        raise ProviderMissing("\n".join([missing[0], *known]))
    # Why a provider does not start is only logged.
    ort.set_default_logger_severity(2 if spec.get("warnings") else 4)
    session = ort_session.new_session(ort, spec["model"], options, settings)
    session.weights = weights  # onnxruntime does not keep their memory alive
    if spec.get("warnings"):
        session.facts = {"wanted": wanted, "started": session.get_providers()}
    elif spec.get("placement"):
        session.facts = {"shares": _shares(session)}
    return session


def _shares(session: Any) -> list[tuple[str, list[str]]] | None:
    """Each provider with the nodes that it runs as one kernel. None before onnxruntime 1.24."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    parts = session.get_provider_graph_assignment_info()
    return [(part.ep_name, [node.name for node in part.get_nodes()]) for part in parts]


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
