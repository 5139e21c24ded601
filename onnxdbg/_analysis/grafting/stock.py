"""Both models without their large weights, which lie in one file for every trial to map."""

import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx import version_converter

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model import protos
from onnxdbg._model.graph import Model
from onnxdbg._model.loading import as_one_proto
from onnxdbg._model.saving import write_external
from onnxdbg._model.weights import external_bytes

# Shape inference reads small tensors, and cannot read them from a file.
_LARGE = 1 << 14
_EXTERNAL = onnx.TensorProto.EXTERNAL


class Stock:
    """The baseline is in the candidate's opset, as far as onnx can convert it."""

    def __init__(self, baseline: Model, candidate: Model) -> None:
        self._original = candidate
        self._folder = Path(tempfile.mkdtemp(prefix="onnxdbg-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        try:
            with (self._folder / "weights").open("wb") as stream:
                theirs, self.candidate = (_light(m, stream) for m in (baseline, candidate))
        except OSError as error:
            raise OnnxDbgError(f"Cannot write to {self._folder}: {error.strerror}.") from error
        self.baseline = Model(_in_opset_of(theirs, self.candidate), sort=True)

    def model(self, proto: onnx.ModelProto) -> Model:
        """It can run for as long as this stock exists."""
        return Model(proto, self._folder / "model.onnx", name=self._original.name, sort=True)

    def finished(self, proto: onnx.ModelProto) -> Model:
        """With its weights inside, unless the candidate's were not."""
        if any(t.data_location == _EXTERNAL for t in self._original.proto.graph.initializer):
            return self.model(proto)
        whole = as_one_proto(self.model(proto))
        if any(t.data_location == _EXTERNAL for t in whole.graph.initializer):
            return self.model(proto)
        return Model(whole, name=self._original.name, sort=True)


def _light(model: Model, stream: BinaryIO) -> onnx.ModelProto:
    model.stamps.require_same_weights()
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for tensor in proto.graph.initializer:
        is_external = tensor.data_location == _EXTERNAL
        content = external_bytes(tensor, model.path).data if is_external else tensor.raw_data
        if len(content) >= _LARGE:
            write_external(tensor, content, stream, "weights")
        elif is_external:
            tensor.raw_data = bytes(content)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    nodes = list(proto.graph.node)
    ordered = [nodes[number] for number in protos.dependency_order(nodes)]
    proto.graph.ClearField("node")
    proto.graph.node.extend(ordered)
    # Protobuf frees what was cleared only with the whole message.
    return onnx.ModelProto.FromString(proto.SerializeToString())


def _in_opset_of(model: onnx.ModelProto, other: onnx.ModelProto) -> onnx.ModelProto:
    """Where that fails, most nodes still mean the same, and a trial shows those that do not."""
    now, wanted = (protos.opsets_of(one).get("") for one in (model, other))
    if now and wanted and now != wanted and not model.functions:
        with suppress(Exception):
            return version_converter.convert_version(model, wanted)
    return model
