"""Writes a model that was opened or edited, with its weights, and never over the user's files."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import onnx

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model.graph import Model
from onnxdbg._model.loading import serialisation_of
from onnxdbg._model.weights import external_bytes, locate_external

# onnxruntime maps a weight that starts at a multiple of this, on every system.
_ALIGNMENT = 1 << 16


def save_model(model: Model, path: Path, kept: Sequence[Path] = ()) -> None:
    """External weights are copied to `<path>.data`, without being held in memory.

    Neither the model's own files nor the `kept` ones are written over.
    """
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    external = [t for t in proto.graph.initializer if t.data_location == onnx.TensorProto.EXTERNAL]
    if not path.name or path.is_dir():
        raise OnnxDbgError(f"{path} is a folder. Give the name of the file to write.")
    data = path.with_name(f"{path.name}.data")
    sources = {locate_external(tensor, model.path)[0] for tensor in external}
    for target in (data, path) if external else (path,):
        refuse_to_overwrite(target, *sources, *kept, model.path)
    model.stamps.require_same_weights()
    try:
        # Beside the target and then renamed, so that a failure leaves an old file whole.
        with tempfile.TemporaryDirectory(prefix=".onnxdbg-", dir=path.parent) as folder:
            written = Path(folder, path.name)
            if external:
                _copy_weights(external, model, Path(folder, data.name))
            serialiser = onnx.serialization.registry.get(serialisation_of(path))
            written.write_bytes(serialiser.serialize_proto(proto))
            if external:
                Path(folder, data.name).replace(data)
            written.replace(path)
    except OSError as error:
        raise OnnxDbgError(f"Cannot write {path}: {error.strerror}.") from error


def refuse_to_overwrite(target: Path, *originals: Path | None) -> None:
    """Links and other spellings of a path count as the file itself."""
    for original in filter(None, originals):
        if target.exists() and original.exists() and target.samefile(original):
            raise OnnxDbgError(
                f"{target} is part of what is being repaired, and stays as it is. "
                "Save under another name."
            )


def _copy_weights(tensors: list[onnx.TensorProto], model: Model, file: Path) -> None:
    with file.open("wb") as stream:
        for tensor in tensors:
            write_external(tensor, external_bytes(tensor, model.path).data, stream, file.name)


def write_external(
    tensor: onnx.TensorProto, content: bytes | memoryview, stream: BinaryIO, location: str
) -> None:
    """Appends the tensor's bytes to a file of weights, and makes the tensor point there."""
    if len(content) >= _ALIGNMENT:
        stream.write(bytes(-stream.tell() % _ALIGNMENT))
    entries = {"location": location, "offset": stream.tell(), "length": len(content)}
    stream.write(content)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, entry in entries.items():
        tensor.external_data.add(key=key, value=str(entry))
