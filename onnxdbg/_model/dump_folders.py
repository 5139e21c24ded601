"""Reads a folder of values, as people save them and as trtexec and onnxruntime do."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.value_files import read_npy, read_pb, read_raw
from onnxdbg._model.values import Array, Ref, frozen

# trtexec --saveAllDebugTensors: a counter, the name, and a suffix if numpy lacks the type.
_DEBUG_TENSOR = re.compile(r"\d{4,}_(.+?)(?:_to_float|_to_int8)?")
# trtexec --dumpRawBindingsToFile: the name, the sizes and the type.
_BINDING = re.compile(r"(.+)\.(?:input|output)\.((?:\d+\.)*)\.?(\w+)")
_TENSORRT_TYPES = {
    **dict.fromkeys(("fp32", "float"), np.float32),
    **dict.fromkeys(("fp16", "half"), np.float16),
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fn,
    "bool": np.bool_,
    **{name: np.dtype(name) for name in ("int8", "uint8", "int32", "int64")},
}


def read_folder(folder: Path) -> dict[str, Ref]:
    """By the name inside a file, or else by the file's own."""
    refs, files = {}, sorted(folder.rglob("*"))
    for file in files:
        # A name with slashes in it may have become folders.
        stem, suffix = file.relative_to(folder).with_suffix("").as_posix(), file.suffix.lower()
        if suffix == ".npy":
            widened = stem.endswith("_to_float") and _DEBUG_TENSOR.fullmatch(stem)
            refs[stem] = Ref.lazy(partial(_read_widened if widened else read_npy, file))
        elif suffix in (".pb", ".tensorproto"):
            name, array = read_pb(file)
            refs[name or stem] = Ref(frozen(array))
        elif suffix == ".raw" and (binding := _BINDING.fullmatch(stem)):
            name, sizes, kind = binding.groups()
            if kind.lower() not in _TENSORRT_TYPES:
                raise OnnxDbgError(f"Cannot read {file}: its type, {kind}, is not supported.")
            shape = tuple(map(int, sizes.split(".")[:-1]))
            refs[name] = Ref.lazy(partial(read_raw, file, _TENSORRT_TYPES[kind.lower()], shape))
    if not refs and any(file.suffix in (".raw", ".str") for file in files):
        raise OnnxDbgError(
            f"The files in {folder} do not say their types and shapes. Run trtexec with "
            "--saveAllDebugTensors=numpy."
        )
    return refs


def names_meant(key: str, spellings: dict[str, list[str]]) -> list[str]:
    """The model's values that a file's name can stand for. `spellings` is by `plain` name."""
    if meant := spellings.get(plain(key)):
        return meant
    counted = _DEBUG_TENSOR.fullmatch(key.rpartition("/")[2])
    if counted is None:
        return []
    # trtexec cuts the middle out of a long name.
    head, cut, tail = counted[1].partition("...")
    if cut:
        ends = plain(head), plain(tail)
        fitting = (s for s in spellings if s.startswith(ends[0]) and s.endswith(ends[1]))
        return [name for spelling in fitting for name in spellings[spelling]]
    return spellings.get(plain(head), [])


def by_spelling(names: Iterable[str]) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(plain(name), []).append(name)
    return spellings


def plain(name: str) -> str:
    """Tools replace what a file name cannot hold."""
    return re.sub(r"[\W_]+", "_", name).strip("_")


def _read_widened(file: Path) -> Array:
    """It was bfloat16 or narrower, and is held to that type's rounding."""
    saved = read_npy(file)
    narrow: Array = saved.astype(ml_dtypes.bfloat16)
    return narrow if np.array_equal(narrow.astype(saved.dtype), saved, equal_nan=True) else saved
