"""A runtime with its options."""

from typing import Any

from onnxdbg._api.view import View, unwrap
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
            config={}, threads=None, python=None, custom_op_libraries=(), timeout=300)
    runtime("openvino", precision="float32", timeout=300)
    """
    return Runtime(make_runtime(name, **options))


def as_runtime(given: Any) -> RuntimeRecord:
    return unwrap(given) if isinstance(given, Runtime) else make_runtime(given)
