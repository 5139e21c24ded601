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
        """The runtime's name: "reference", "onnxruntime" or "openvino"."""
        return self._record.name

    def __repr__(self) -> str:
        return repr(self._record)


def runtime(name: str, /, **options: Any) -> Runtime:
    """Sets up a runtime with options, to pass as `runtime=` or `against=`.

    | Name | Options and their defaults |
    |---|---|
    | "reference" | `new_ops=()`, `corrections=True` |
    | "onnxruntime" | `providers=None`, `plugins=()`, `optimization="all"`, `threads=None` |
    | | `disabled_optimizers=()`, `config={}`, `custom_op_libraries=()` |
    | | `python=None`, `timeout=300` |
    | "openvino" | `precision="float32"`, `timeout=300` |

    Args:
        name: The runtime's name.
        **options: Options from the table. `new_ops` takes custom `OpRun` classes, and
            `corrections=False` turns off onnxdbg's fixes to onnx's reference operators. `plugins`
            takes plugin execution providers, such as "onnxruntime_ep_webgpu". `python` is the
            interpreter of another environment, whose onnxruntime is then used. `timeout` is in
            seconds.

    Returns:
        The runtime.

    Example:
        ```python
        basic = onnxdbg.runtime("onnxruntime", optimization="basic", threads=1)
        report = onnxdbg.diagnose("model.onnx", "inputs.npz", against=basic)
        ```
    """
    return Runtime(make_runtime(name, **options))


def as_runtime(given: Any) -> RuntimeRecord:
    refuse_session(given)
    return unwrap(given) if isinstance(given, Runtime) else make_runtime(given)


def refuse_session(given: Any) -> None:
    """Raises if given an `InferenceSession`, and shows how to pass its options instead."""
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
