"""Reads inputs and dumps from files. Nothing is ever unpickled."""

import base64
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxdbg._errors import OnnxDbgError, printable, quoted
from onnxdbg._model.values import Array


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OnnxDbgError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, LookupError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        reason = printable(str(error))
        if isinstance(error, json.JSONDecodeError):
            reason = f"it is not valid JSON. {reason}."
        elif "pickle" in reason:
            reason = (
                "it holds pickled Python objects or PyTorch tensors, or is no numpy file. Pickles "
                "are never loaded, as they can run code: save plain numpy arrays."
            )
        raise OnnxDbgError(f"Cannot read {path}: {reason}") from error


def read_values(source: str | os.PathLike[str], notes: list[str]) -> Any:
    """A mapping where the file names its values, else a sequence in the order of the inputs."""
    path = Path(source).expanduser()
    with _reading(path):
        if path.is_dir():
            files = sorted(path.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))
            if not files:
                raise ValueError("the folder has no input_0.pb.")
            return tuple(read_pb(file)[1] for file in files)
        if path.suffix.lower() == ".pb":
            return (read_pb(path)[1],)
        if path.suffix.lower() == ".json":
            return _first_run(json.loads(path.read_bytes(), object_hook=_polygraphy), notes)
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return (loaded,)
            arrays = dict(loaded)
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


def read_pb(path: Path) -> tuple[str, Array]:
    with _reading(path):
        tensor = onnx.load_tensor(path, "protobuf")
        return tensor.name, onnx.numpy_helper.to_array(tensor)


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


def _first_run(content: Any, notes: list[str]) -> Any:
    if not (isinstance(content, list) and content and isinstance(content[0], dict)):
        return content
    first = content[0]
    if len(content) > 1:
        whose = f", of {quoted(first.runner)}," if isinstance(first, _Run) else ""
        notes.append(f"The file holds {len(content)} runs. The first{whose} was used.")
    return first
