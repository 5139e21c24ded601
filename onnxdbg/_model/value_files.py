"""Reads inputs and dumps from files. Nothing is ever unpickled."""

import base64
import io
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.npyio import NpzFile

from onnxdbg._errors import OnnxDbgError, as_path, quoted
from onnxdbg._model import lfs
from onnxdbg._model.graph import Graph
from onnxdbg._model.values import Array

_NOT_NUMPY = (
    "it holds pickled Python objects or PyTorch tensors, or is no numpy file. Pickles are never "
    "loaded, as they can run code: save plain arrays with numpy.savez."
)
# trtexec prints numbers as C++ does. The first pattern passes over strings.
_C_NUMBERS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|-?nan\b|inf\b')
_IN_JSON = {b"nan": b"NaN", b"-nan": b"NaN", b"inf": b"Infinity"}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OnnxDbgError(f"Cannot read {path}: {error.strerror or error}.") from error
    except OnnxDbgError:
        raise
    except Exception as error:  # numpy and zipfile raise a dozen kinds for a damaged header
        raise OnnxDbgError(f"Cannot read {path}: {_why_unreadable(path, error)}") from error


def _why_unreadable(path: Path, error: Exception) -> str:
    if lfs.is_pointer(path):
        return f"it {lfs.ADVICE}"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON. {error}."
    if "pickle" in str(error):
        return _NOT_NUMPY
    detail = str(error).rstrip(".")
    return f"it is truncated, or another kind of file ({detail}). Copy or save it again."


def read_archive(archive: NpzFile) -> dict[str, Any]:
    """What `numpy.load` gives for an .npz file, which has read none of it yet."""
    with _reading(Path(str(getattr(archive.zip, "filename", None) or "the archive"))):
        return dict(archive)


def read_values(
    source: str | os.PathLike[str], notes: list[str], graph: Graph | None = None
) -> Any:
    """A mapping where the file names its values, else a sequence in the order of the inputs."""
    path = as_path(source)
    with _reading(path):
        if path.is_dir():
            files = sorted(path.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))
            if not files:
                raise OnnxDbgError(
                    f"The folder {path} has no input_0.pb. Give a folder such as test_data_set_0, "
                    "or a file."
                )
            return _read_inputs(files, graph)
        if path.suffix.lower() == ".pb":
            return _read_inputs([path], graph)
        if path.suffix.lower() == ".json":
            text = _C_NUMBERS.sub(lambda m: _IN_JSON.get(m[0], m[0]), path.read_bytes())
            content = json.loads(text, object_hook=_polygraphy)
            return _trtexec_outputs(content) or _first_run(content, notes)
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return (loaded,)
            arrays = dict(loaded)
    # numpy opens any zip archive, and gives its other entries as bytes.
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise OnnxDbgError(f"Cannot read {path}: {_NOT_NUMPY}")
    if arrays and list(arrays) == [f"arr_{position}" for position in range(len(arrays))]:
        return tuple(arrays.values())
    return arrays


def read_named(path: Path, notes: list[str]) -> Mapping[str, Any]:
    values = read_values(path, notes)
    if not isinstance(values, Mapping):
        raise OnnxDbgError(f"The values in {path} have no names. Save each under its own name.")
    return values


def read_npy(path: Path) -> Array:
    with _reading(path):
        return np.asarray(np.load(path, allow_pickle=False))


def read_raw(path: Path, dtype: Any, shape: tuple[int, ...]) -> Array:
    with _reading(path):
        return np.fromfile(path, dtype).reshape(shape)


def read_pb(path: Path) -> tuple[str, Array]:
    with _reading(path):
        tensor = onnx.load_tensor(path, "protobuf")
        return tensor.name, _arrays(path, [tensor])[0]


def _read_inputs(files: Sequence[Path], graph: Graph | None) -> Any:
    """By name if the names are the model's. onnx's runner goes by position, so many are not."""
    inputs = [v for v in graph.proto.input if v.name not in graph.initializers] if graph else []
    types = [value.type for value in inputs] + [onnx.TypeProto()] * len(files)
    named = [_read_input(file, declared) for file, declared in zip(files, types, strict=False)]
    if graph and len(dict(named)) == len(named) and set(dict(named)) <= set(graph.inputs):
        return dict(named)
    return tuple(value for _, value in named)


def _read_input(path: Path, declared: onnx.TypeProto) -> tuple[str, Any]:
    """Only the model tells which kind of message the file holds."""
    with _reading(path):
        if declared.HasField("sequence_type"):
            sequence = onnx.SequenceProto.FromString(path.read_bytes())
            return sequence.name, _arrays(path, sequence.tensor_values)
        if declared.HasField("optional_type"):
            optional = onnx.OptionalProto.FromString(path.read_bytes())
            if optional.HasField("sequence_value"):
                return optional.name, _arrays(path, optional.sequence_value.tensor_values)
            if optional.HasField("tensor_value"):
                return optional.name, _arrays(path, [optional.tensor_value])[0]
            return optional.name, None
    return read_pb(path)


def _arrays(path: Path, tensors: Sequence[onnx.TensorProto]) -> list[Array]:
    # onnx 1.19 would read such a file from the working directory.
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
        raise OnnxDbgError(f"{path} refers to another file. Save it with its data inside.")
    return [onnx.numpy_helper.to_array(tensor) for tensor in tensors]


def _polygraphy(item: dict[str, Any]) -> Any:
    """Undoes Polygraphy's encoding, from the innermost object out."""
    if "polygraphy_class" not in item:
        return item
    if "tensor" in item:
        raise ValueError("pickle")
    if "array" in item:
        return np.load(io.BytesIO(base64.b64decode(item["array"])), allow_pickle=False)
    if "lst" in item:
        return [_Run(run["outputs"], runner) for runner, runs in item["lst"] for run in runs]
    return item


class _Run(dict[str, Any]):
    def __init__(self, outputs: Mapping[str, Any], runner: str) -> None:
        super().__init__({name: output["values"] for name, output in outputs.items()})
        self.runner = runner


def _trtexec_outputs(content: Any) -> dict[str, Array]:
    """What --exportOutput writes. Empty for any other content."""
    entries, outputs = content if isinstance(content, list) else [], {}
    for entry in entries:
        if not (isinstance(entry, dict) and entry.keys() == {"name", "dimensions", "values"}):
            return {}
        shape = [int(size) for size in re.findall(r"\d+", entry["dimensions"])]
        values = np.array(entry["values"])
        outputs[entry["name"]] = values.reshape(shape if math.prod(shape) == values.size else -1)
    return outputs


def _first_run(content: Any, notes: list[str]) -> Any:
    if not (isinstance(content, list) and content and isinstance(content[0], dict)):
        return content
    first = content[0]
    if len(content) > 1:
        whose = f", of {quoted(first.runner)}," if isinstance(first, _Run) else ""
        notes.append(f"The file holds {len(content)} runs. The first{whose} was used.")
    return first
