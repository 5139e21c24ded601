"""Reads inputs from files."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxdbg._errors import OnnxDbgError, printable


def read_inputs(source: str | os.PathLike[str]) -> Any:
    """A mapping where the file names its values, else a tuple in the order of the inputs."""
    path = Path(source).expanduser()
    try:
        return _read(path)
    except OSError as error:
        raise OnnxDbgError(f"Cannot read the inputs {path}: {error.strerror}.") from error
    except (ValueError, TypeError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        reason = printable(str(error))
        if "pickle" in reason:
            reason = (
                "it holds Python objects, or is no numpy file. Pickles are never loaded: "
                "save plain arrays with numpy.savez."
            )
        raise OnnxDbgError(f"Cannot read the inputs {path}: {reason}") from error


def _tensor(path: Path) -> Any:
    return onnx.numpy_helper.to_array(onnx.load_tensor(path, "protobuf"))


def _read(path: Path) -> Any:
    if path.is_dir():
        files = sorted(path.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))
        if not files:
            raise ValueError("the folder has no input_0.pb.")
        return tuple(map(_tensor, files))
    if path.suffix.lower() == ".pb":
        return (_tensor(path),)
    if path.suffix.lower() == ".json":
        return json.loads(path.read_bytes())
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return (loaded,)
        arrays = dict(loaded)
    if arrays and list(arrays) == [f"arr_{position}" for position in range(len(arrays))]:
        return tuple(arrays.values())
    return arrays
