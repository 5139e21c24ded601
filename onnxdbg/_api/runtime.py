"""A runtime with its options."""

from typing import Any

from onnxdbg._api.view import View, unwrap
from onnxdbg._errors import OnnxDbgError
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.registry import make_runtime


class Runtime(View[RuntimeRecord]):
    """A runtime and its options. Make one with `onnxdbg.runtime`."""

    @property
    def name(self) -> str:
        return self._record.name

    def __repr__(self) -> str:
        return repr(self._record)


def runtime(name: str, /, **options: Any) -> Runtime:
    """A runtime with options, to pass as `runtime=` or `against=`.

    runtime("reference", new_ops=[MyOp], corrections=True)
    runtime("onnxruntime", providers=None, optimization="all", disabled_optimizers=(),
            config={}, threads=None, plugins=(), python=None, custom_op_libraries=(), timeout=300)
    runtime("openvino", precision="float32", timeout=300)

    Example:
        gpu = onnxdbg.runtime("onnxruntime", plugins=["onnxruntime_ep_webgpu"])
        onnxdbg.diagnose("model.onnx", inputs, against=gpu)
    """
    return Runtime(make_runtime(name, **options))


def as_runtime(given: Any) -> RuntimeRecord:
    refuse_session(given)
    return unwrap(given) if isinstance(given, Runtime) else make_runtime(given)


def refuse_session(given: Any) -> None:
    """An open session cannot run single nodes, so the error shows how to pass its options."""
    if not any(kind.__name__ == "InferenceSession" for kind in type(given).__mro__):
        return
    options = given.get_session_options()
    level = options.graph_optimization_level.name
    shown = {
        "providers": given.get_providers(),
        "optimization": "none" if "DISABLE" in level else level.rpartition("_")[2].lower(),
        "threads": options.intra_op_num_threads or None,
    }
    arguments = ", ".join(f"{name}={value!r}" for name, value in shown.items() if value)
    raise OnnxDbgError(
        "An InferenceSession cannot be used, since each node needs a session of its own. Pass the "
        f'model, and the options as against=onnxdbg.runtime("onnxruntime", {arguments}). That '
        "also takes config={...} and disabled_optimizers=[...], which a session does not show."
    )
