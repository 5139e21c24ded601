"""Opens a model from whatever the user has."""

import os
import textwrap
import warnings
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf import json_format, message, text_format

from onnxdbg._errors import OnnxDbgError, as_path, quoted
from onnxdbg._model import lfs, protos
from onnxdbg._model.graph import Model
from onnxdbg._model.values import tensor_type_in
from onnxdbg._model.weights import external_bytes, locate_external, unknown_type

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto

_PARSE_ERRORS = (
    message.DecodeError,
    text_format.ParseError,
    json_format.ParseError,
    onnx.parser.ParseError,
    UnicodeDecodeError,
)
_AGAIN = "Copy or export it again."


def load_model(source: ModelSource) -> Model:
    path = None
    if isinstance(source, onnx.ModelProto):
        proto = onnx.ModelProto()
        proto.CopyFrom(source)
    elif isinstance(source, bytes):
        proto = _parse(source, "protobuf", "The bytes given as the model")
    elif isinstance(source, str | os.PathLike):
        path = as_path(source).absolute()
        try:
            content = path.read_bytes()
        except OSError as error:
            raise OnnxDbgError(f"Cannot read the model {path}: {error.strerror}.") from error
        proto = _parse(content, serialisation_of(path), str(path))
    else:
        raise OnnxDbgError(
            "A model is a path, a ModelProto, bytes or a ReferenceEvaluator, "
            f"not {type(source).__name__}."
        )
    if not proto.HasField("graph"):
        raise OnnxDbgError(
            f"{path or 'The model'} holds no graph: it is empty, or not ONNX. {_AGAIN}"
        )
    _require_known_input_types(proto.graph)
    file = path if path and serialisation_of(path) == "protobuf" else None
    try:
        return open_model(proto, path, file=file)
    except RecursionError:
        raise OnnxDbgError(
            "The model's bodies are nested past Python's limit on recursion. "
            "If that is meant, raise it with sys.setrecursionlimit."
        ) from None


def self_contained(model: Model) -> onnx.ModelProto:
    """A copy with its external data inside it."""
    proto = as_one_proto(model)
    if any(t.data_location == onnx.TensorProto.EXTERNAL for t in proto.graph.initializer):
        raise OnnxDbgError(f"{model.name} is over 2 GB, so it cannot be sent in one piece.")
    return proto


def as_one_proto(model: Model) -> onnx.ModelProto:
    """The same, but data that is too large for a proto stays where it is."""
    model.stamps.require_same_weights()
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    external = [t for t in proto.graph.initializer if t.data_location == onnx.TensorProto.EXTERNAL]
    if sum(locate_external(t, model.path)[2] for t in external) <= onnx.checker.MAXIMUM_PROTOBUF:
        for tensor in external:
            _embed(tensor, model.path)
    return proto


def serialisation_of(path: Path) -> str:
    registry = onnx.serialization.registry
    return registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def _parse(content: bytes, serialisation: str, subject: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls its text syntax experimental
            data = content if serialisation == "protobuf" else content.decode("utf-8-sig")
            return onnx.load_model_from_string(data, serialisation)
    except _PARSE_ERRORS as error:
        raise OnnxDbgError(
            f"{subject} cannot be read as an ONNX model: {_why_unreadable(content, error)}"
        ) from error


def _why_unreadable(content: bytes, error: Exception) -> str:
    if not content:
        return f"it is empty. {_AGAIN}"
    if content.startswith(lfs.PREFIX):
        return f"it {lfs.ADVICE}"
    if content.startswith(b"PK"):
        return "it is a zip archive, as PyTorch checkpoints are. Export it to ONNX first."
    if content.startswith(b"\x80\x02"):
        return "it is a pickle, as older PyTorch checkpoints are. Export it to ONNX first."
    if content[4:8] == b"ORTM":
        return "it is in onnxruntime's .ort format. Use the .onnx file that it was made from."
    if "MaxDepth" in str(error):
        return "its bodies are nested past protobuf's limit of about 30. Move some into functions."
    if isinstance(error, message.DecodeError):
        return f"it is truncated, or another kind of file. {_AGAIN}"
    detail = error.args[0] if error.args else ""
    text = detail.decode(errors="replace") if isinstance(detail, bytes) else str(error)
    return f"{textwrap.shorten(text, 300).rstrip('.')}. Mend the text, or export it again."


def _require_known_input_types(graph: onnx.GraphProto) -> None:
    for value in graph.input:
        elem_type = tensor_type_in(value.type).tensor_type.elem_type
        if elem_type not in onnx.TensorProto.DataType.values():
            raise unknown_type(f"The input {quoted(value.name)}", elem_type)


def open_model(
    proto: onnx.ModelProto, path: Path | None, *, file: Path | None = None, name: str = ""
) -> Model:
    """Checks that every weight's file is there and may be read, before any runtime opens it."""
    for tensor in proto.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            locate_external(tensor, path)
    sparse = []
    # These travel to the worker, or into a trace, where no folder goes with them.
    for minor in protos.minor_tensors(proto):
        if isinstance(minor, onnx.SparseTensorProto):
            sparse.append(minor)
            _embed(minor.values, path)
            _embed(minor.indices, path)
        else:
            _embed(minor, path)
    return Model(proto, path, file=file, name=name, sparse=sparse)


def _embed(tensor: onnx.TensorProto, path: Path | None) -> None:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        tensor.raw_data = external_bytes(tensor, path).tobytes()
        tensor.ClearField("data_location")
        del tensor.external_data[:]
