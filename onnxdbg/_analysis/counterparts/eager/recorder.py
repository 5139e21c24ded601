"""Runs a PyTorch module eagerly, and records each kernel and each look that Python takes."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from onnxdbg._analysis.counterparts.eager.memory import Memory
from onnxdbg._analysis.counterparts.eager.outputs import as_tensor, flattened
from onnxdbg._analysis.counterparts.eager.places import Places
from onnxdbg._analysis.counterparts.eager.preserving import preserved, weights_of
from onnxdbg._analysis.counterparts.eager.recording import Operation, Reading, Recording, Tensor
from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.values import is_float, is_from_ml_dtypes

_READINGS: dict[str, Any] = {
    **dict.fromkeys(("__bool__", "is_nonzero", "equal", "allclose", "__contains__"), "truth"),
    **dict.fromkeys(("item", "__int__", "__float__", "__index__"), "number"),
    **dict.fromkeys(("numpy", "__array__", "tolist"), "array"),
    **dict.fromkeys(("shape", "size", "numel", "nelement", "unbind", "split"), "size"),
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), "dropout"),
    "__len__": "length",
}
_CONSTRUCTORS = ("tensor", "as_tensor", "new_tensor")
_COPIES = ("clone", "_unsafe_view", "_to_copy")
# They hand a tensor on as it is.
_ALIASES = ("detach", "alias")
# Their results have the input's shape, and nothing of its elements.
_BY_SHAPE = ("_like", "new_empty", "new_zeros", "new_ones", "new_full")
# They draw nothing unless one of these is set.
_DRAWING_ONLY_WITH = ("dropout_p", "dropout", "train", "training")


def record(
    module: torch.nn.Module, call: Callable[[Mapping[str, Any]], Any], inputs: Mapping[str, Any]
) -> Recording:
    """`call` gives the inputs to the module, once they are tensors."""
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise OnnxDbgError("The module has lazy layers without weights yet. Run it once first.")
    weights = weights_of(module)
    recorder = _Recorder(Places(module, sys._getframe()))  # noqa: SLF001
    memory = recorder.memory
    with preserved(module), torch.no_grad():
        named = {name: memory.read(tensor) for name, tensor in weights.items()}
        for name, weight in reversed(named.items()):
            weight.name, weight.is_weight = name, True
        given = {name: _for(module, value) for name, value in inputs.items()}
        sources = {n: memory.read(v) for n, v in given.items() if isinstance(v, torch.Tensor)}
        for tensor in (memory.read(one) for one in _tensors_in(list(given.values()))):
            tensor.varies = True
        try:
            with _Functions(recorder), _Kernels(recorder):
                result = call(given)
            outputs = {
                name: memory.read(one) if isinstance(one, torch.Tensor) else as_tensor(one)
                for name, one in flattened(result).items()
            }
        finally:
            memory.undo_writes()
    parameters = {name for name, _ in module.named_parameters()}
    paths = {path for path, _ in module.named_modules()}
    operations, readings = recorder.operations, recorder.readings
    return Recording(outputs, sources, operations, readings, named, parameters, paths)


def _for(module: torch.nn.Module, value: Any) -> Any:
    """A copy, on the module's device. An array of floats also gets the module's type."""
    if type(value) in (list, tuple):
        return type(value)(_for(module, element) for element in value)
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OUS":
        return value
    tensor = torch.from_numpy(np.array(value, "f4" if is_from_ml_dtypes(value.dtype) else None))
    first = next((one for one in module.parameters() if one.is_floating_point()), None)
    if first is None:
        return tensor
    return tensor.to(first.device, first.dtype if is_float(value.dtype) else None)


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for element in value:
            yield from _tensors_in(element)


class _Recorder:
    def __init__(self, places: Places) -> None:
        self.operations: list[Operation] = []
        self.readings: list[Reading] = []
        self.memory = Memory(self._after_writes)
        # The function of PyTorch's that is running.
        self.function = ""
        # Set while we call PyTorch ourselves.
        self.busy = False
        self._places, self._time = places, 0

    def _tick(self) -> int:
        self._time += 1
        return self._time

    def kernel(self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = kernel.__name__.partition(".")[0]
        if name in _ALIASES:
            return kernel(*args, **kwargs)
        # Higher-order operators, such as torch.cond, have no schema.
        formals = kernel._schema.arguments if hasattr(kernel, "_schema") else []  # noqa: SLF001
        named = {one.name: one.default_value for one in formals if one.has_default_value()}
        named |= dict(zip((one.name for one in formals), args, strict=False)) | dict(kwargs)
        blind = name == "lift_fresh" or name.endswith(_BY_SHAPE)
        read = [] if blind else [*_tensors_in([*args, *kwargs.values()])]
        inputs = list(map(self.memory.read, read))
        tensors = {key: one for key, one in named.items() if isinstance(one, torch.Tensor)}
        operands = {} if blind else {key: self.memory.read(one) for key, one in tensors.items()}
        settings = {
            key: one for key, one in named.items() if not any(True for _ in _tensors_in(one))
        }
        written = [one.name for one in formals if one.alias_info and one.alias_info.is_write]
        if "batch_norm" in name and named.get("training"):
            written += ["running_mean", "running_var"]  # which its schema does not say
        made = Operation(
            self._tick(),
            name,
            self.function or name,
            self._places.here(),
            inputs,
            operands,
            settings,
        )
        made.moves = bool(inputs) and (getattr(kernel, "is_view", False) or name in _COPIES)
        made.random = torch.Tag.nondeterministic_seeded in getattr(kernel, "tags", ()) and all(
            named[key] for key in _DRAWING_ONLY_WITH if key in named
        )
        for tensor in _tensors_in([named.get(key) for key in written]):
            self.memory.before_write(tensor, made)
        result = kernel(*args, **kwargs)
        for tensor in _tensors_in(result):
            # A view that changes nothing is the tensor itself.
            if not (made.moves and self.memory.knows(tensor)):
                self.memory.add(tensor, made)
        self.operations.append(made)
        return result

    def reading(self, function: str, tensor: torch.Tensor, result: Any) -> None:
        seen, place = self.memory.read(tensor), self._places.here()
        if seen.is_weight and _READINGS[function] in ("size", "length"):
            return
        if function in ("numpy", "__array__"):
            # The array shares the tensor's memory, and nobody sees what is written to it.
            write = Operation(self._tick(), "numpy", "numpy", place, [seen])
            self.memory.before_write(tensor, write)
        number = float(result) if isinstance(result, int | float) else None
        self.readings.append(Reading(self._tick(), _READINGS[function], place, seen, number))

    def elements_read(self, elements: Sequence[Any], result: torch.Tensor) -> None:
        """`torch.tensor([a, b])` reads each tensor as a number, just before it makes its own."""
        time, place = self.memory.read(result).time - 1, self._places.here()
        for tensor in _tensors_in(elements):
            self.readings.append(Reading(time, "number", place, self.memory.read(tensor)))

    def _after_writes(self, old: Tensor | None, writes: list[Operation]) -> Operation:
        results = [tensor for write in writes for tensor in write.outputs or write.inputs]
        last, inputs = writes[-1], [old, *results] if old else results
        made = Operation(self._tick(), last.name, last.function, last.place, inputs)
        made.through_view = True
        self.operations.append(made)
        return made


class _Kernels(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder = self._recorder
        if recorder.busy:
            return func(*args, **kwargs or {})
        recorder.busy = True
        try:
            return recorder.kernel(func, args, kwargs or {})
        finally:
            recorder.busy = False


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    """It also makes PyTorch's transformer layers leave their fused path, as an export does."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, name = self._recorder, getattr(func, "__name__", "")
        if recorder.busy:
            return func(*args, **kwargs or {})
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        recorder.function = name.strip("_") if name.startswith("__") else name
        try:
            result = func(*args, **kwargs or {})
            if name in _READINGS and args and isinstance(args[0], torch.Tensor):
                recorder.busy = True
                recorder.reading(name, args[0], result)
            elif name in _CONSTRUCTORS and args and isinstance(args[-1], list | tuple):
                recorder.busy = True
                recorder.elements_read(args[-1], result)
        finally:
            recorder.function, recorder.busy = "", False
        return result
