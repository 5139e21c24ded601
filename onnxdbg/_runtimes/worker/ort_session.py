"""Opens an onnxruntime session. The worker imports this file, and each reproducer holds a copy."""

from importlib import import_module
from pathlib import Path
from typing import Any

CPU = "CPUExecutionProvider"
# onnxruntime adds each random node's index. Seeds near 0 would give equal or related numbers.
_SEED = 1_234_567_891
# The providers that each plugin has brought. A process can register a library only once.
REGISTERED: dict[str, list[str]] = {}


class PluginFailure(Exception):
    pass


def register_plugin(ort: Any, plugin: str) -> list[str]:
    """`plugin` is a library's absolute path, or a module that knows one."""
    if plugin not in REGISTERED:
        before = {device.ep_name for device in ort.get_ep_devices()}
        try:
            is_path = Path(plugin).is_absolute()
            library = plugin if is_path else import_module(plugin).get_library_path()
            ort.register_execution_provider_library(f"plugin{len(REGISTERED)}", library)
        except Exception as error:
            raise PluginFailure(f"{plugin} does not load: {error}") from error
        now = dict.fromkeys(device.ep_name for device in ort.get_ep_devices())
        REGISTERED[plugin] = [name for name in now if name not in before]
    if not REGISTERED[plugin]:
        raise PluginFailure(f"{plugin} loads, but finds no device that it can run on")
    return REGISTERED[plugin]


def session_options(ort: Any, settings: dict[str, Any]) -> Any:
    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    level = settings["optimization"].upper()
    # onnxruntime 1.22 has no level for layouts alone, and nothing above them.
    enabled = getattr(levels, f"ORT_ENABLE_{level}", levels.ORT_ENABLE_ALL)
    options.graph_optimization_level = levels.ORT_DISABLE_ALL if level == "NONE" else enabled
    options.log_severity_level = 4
    options.intra_op_num_threads = settings["threads"] or 0
    for key, value in settings["config"].items():
        options.add_session_config_entry(key, value)
    return options


def providers_in(ort: Any, settings: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Each with its options. If none is named, they are those of the plugins."""
    plugged = [name for plugin in settings["plugins"] for name in register_plugin(ort, plugin)]
    entries = settings["providers"] or plugged
    return dict((entry, {}) if isinstance(entry, str) else entry for entry in entries)


def new_session(ort: Any, model: bytes | str, options: Any, settings: dict[str, Any]) -> Any:
    providers = providers_in(ort, settings)
    plugged = {name for names in REGISTERED.values() for name in names} & providers.keys()
    # A plugin's provider is added through its device, and the others must then be added alike.
    for name, own in providers.items() if plugged else ():
        if name in plugged:
            devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
            options.add_provider_for_devices(devices[:1], own)
        elif name != CPU:
            options.add_provider(name, own)
    # Unseeded random nodes then draw the same numbers in each session of one model.
    ort.set_seed(_SEED + settings.get("node_number", 0))
    return ort.InferenceSession(
        model,
        options,
        providers=None if plugged else list(providers.items()),
        disabled_optimizers=settings["disabled_optimizers"] or None,
        enable_fallback=0,
    )
