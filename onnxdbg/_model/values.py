"""The values that flow through a graph, and their types."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeGuard

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A tensor, a sequence, a map, or None. An optional is its element, or None when it is empty.
Value: TypeAlias = Array | list[Any] | dict[Any, Any] | None

_GLANCE = 64


class EmptySequence(list[Any]):
    """A sequence with no element to tell its type by."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__()
        self.dtype = dtype


class Ref:
    """One value's identity. Frames and steps hold these, so a value is stored only once."""

    __slots__ = ("_load", "_value", "constant")

    def __init__(
        self, value: Value, *, constant: bool = False, load: Callable[[], Value] | None = None
    ) -> None:
        self._value = value
        self._load = load
        self.constant = constant

    @classmethod
    def lazy(cls, load: Callable[[], Value], constant: bool = False) -> "Ref":
        """A value that is read when it is first needed."""
        return cls(None, constant=constant, load=load)

    def get(self) -> Value:
        if (load := self._load) is not None:
            self._value = frozen(load())
            self._load = None
        return self._value


def frozen(value: Any) -> Value:
    """The canonical form of a value: read-only arrays, with strings as Python objects."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if array.dtype.kind == "U":
            array = array.astype(object)
        elif array.flags.writeable:
            array = array.view()
        array.flags.writeable = False
        return array
    if isinstance(value, list) and value:
        return [frozen(element) for element in value]
    result: Value = value
    return result


def tensors_in(value: Value) -> Iterator[Array]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from tensors_in(element)
    elif isinstance(value, dict):
        yield np.array(list(value.values()))


def holds(test: Callable[[Array], Array], refs: Iterable[Ref]) -> bool:
    tensors = (tensor for ref in refs for tensor in tensors_in(ref.get()))
    return any(is_float(tensor.dtype) and test(tensor).any() for tensor in tensors)


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" or (dtype.kind == "V" and "int" in dtype.name)


def is_from_ml_dtypes(dtype: np.dtype[Any]) -> bool:
    return dtype.isbuiltin == 2


def is_small(value: Value) -> TypeGuard[Array]:
    """As small as a shape or a scalar."""
    return isinstance(value, np.ndarray) and value.size <= 16 and value.dtype.kind != "O"


def identical(a: Value, b: Value) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if a is b or a.dtype != b.dtype or a.shape != b.shape:
            return a is b
        # Most results that differ at all do so in their first elements.
        if a.size <= _GLANCE:
            return bool(a.tolist() == b.tolist())
        return bool((a.flat[:_GLANCE] == b.flat[:_GLANCE]).all() and (a == b).all())
    return a is b


def float_info(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)


def as_native(array: Array) -> Array:
    """The same numbers in a type that every numpy function accepts."""
    if array.dtype.isbuiltin == 1 and array.dtype != np.float16:
        return array
    if is_float(array.dtype):
        return array.astype(np.float32)
    return array.astype(np.int8) if is_integer(array.dtype) else array


def numpy_dtype(elem_type: int) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(elem_type)


def onnx_dtype(dtype: np.dtype[Any]) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OU" else dtype.name


def type_of(value: Value) -> onnx.TypeProto:
    """The ONNX type of a live value. An empty optional is taken to be of float tensors."""
    helper = onnx.helper
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(onnx_dtype(value.dtype), value.shape)
    if isinstance(value, dict):
        key, item = next(iter(value.items()), (0, 0.0))
        key_type = onnx.TensorProto.STRING if isinstance(key, str) else onnx.TensorProto.INT64
        item_array = np.asarray(item, dtype=np.float32 if type(item) is float else None)
        return helper.make_map_type_proto(key_type, type_of(frozen(item_array)))
    if value and isinstance(value[0], dict):
        return helper.make_sequence_type_proto(type_of(value[0]))
    element = helper.make_tensor_type_proto(onnx_dtype(element_dtype(value)), None)
    if value is None:
        return helper.make_optional_type_proto(element)
    return helper.make_sequence_type_proto(element)


def element_dtype(value: Value) -> np.dtype[Any]:
    """The type of a tensor, or of the tensors in a sequence."""
    if isinstance(value, np.ndarray | EmptySequence):
        return value.dtype
    return next((tensor.dtype for tensor in tensors_in(value)), np.dtype(np.float32))


def describe(value: Value) -> str:
    """Type and shape, such as `float32[2, 3]`."""
    if isinstance(value, np.ndarray):
        return f"{dtype_name(value.dtype)}{list(value.shape)}"
    if value is None:
        return "empty optional"
    return f"{'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"


def describe_with_content(value: Value) -> str:
    """As `describe`, followed by the elements where they are few."""
    if isinstance(value, np.ndarray) and value.ndim <= 1 and 0 < value.size <= 6:
        elements = ", ".join(number(element) for element in value.ravel())
        return f"{describe(value)} = {f'[{elements}]' if value.ndim else elements}"
    return describe(value)


def number(element: Any) -> str:
    """One element of a tensor, with just the digits that its type holds."""
    return repr(element[:40]) if isinstance(element, str) else str(element)


def place(index: tuple[Any, ...]) -> str:
    return str([int(position) for position in index])


def tensor_type_in(declared: onnx.TypeProto) -> onnx.TypeProto:
    if declared.HasField("sequence_type"):
        return tensor_type_in(declared.sequence_type.elem_type)
    if declared.HasField("optional_type"):
        return tensor_type_in(declared.optional_type.elem_type)
    return declared


def declared_shape(declared: onnx.TypeProto) -> tuple[int | str | None, ...] | None:
    """A size, a symbol or None for each axis; None where even the rank is unknown."""
    if not declared.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in declared.tensor_type.shape.dim
    )


def describe_type(declared: onnx.TypeProto) -> str:
    """A declared type in the form of `describe`, such as `int64[batch, 128]`."""
    if declared.HasField("sequence_type"):
        return f"sequence of {describe_type(declared.sequence_type.elem_type)}"
    if declared.HasField("optional_type"):
        return f"optional {describe_type(declared.optional_type.elem_type)}"
    if declared.HasField("map_type"):
        return f"map to {describe_type(declared.map_type.value_type)}"
    if not declared.tensor_type.elem_type:
        return "unknown type"
    name = dtype_name(numpy_dtype(declared.tensor_type.elem_type))
    shape = declared_shape(declared)
    if shape is None:
        return name
    return f"{name}[{', '.join('?' if size is None else str(size) for size in shape)}]"
