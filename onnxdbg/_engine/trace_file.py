"""Traces on disk. docs/formats.md describes the format.

A file holds the model and what each leaf gave. Loading replays that through the engine, so a
loaded trace has frames and can be stepped like any other.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import struct
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxdbg._engine.execution import Execution
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import OnnxDbgError, as_path
from onnxdbg._model.graph import Model, Op
from onnxdbg._model.limits import PAST_A_LIMIT, parse_limits
from onnxdbg._model.loading import open_model
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import EmptySequence, Ref, Value, numpy_dtype, onnx_dtype
from onnxdbg._model.weights import external_bytes, require_small_when_dense
from onnxdbg._runtimes.base import Outcome
from onnxdbg._runtimes.failures import LogMessage, OverLimit, RunFailure
from onnxdbg._runtimes.resources import Resources

FORMAT = 1
_INDEX = "trace.json"


def save_trace(run: Execution, notes: tuple[str, ...], path: Path) -> None:
    """Writes beside the target and then renames, so that a failure leaves an old file whole."""
    model = run.graph.model
    is_source = model.path is not None and path.resolve() == model.path.resolve()
    if is_source and any(tensor.external_data for tensor in model.proto.graph.initializer):
        raise OnnxDbgError(f"The weights are being read from {path}. Save under another name.")
    try:
        with tempfile.TemporaryDirectory(prefix=".onnxdbg-", dir=path.parent) as folder:
            with zipfile.ZipFile(Path(folder, "trace"), "w") as archive:
                _Writer(archive).write(run, notes)
            _replace(Path(folder, "trace"), path)
    except OSError as error:
        raise OnnxDbgError(f"Cannot write the trace {path}: {error.strerror}.") from error


def _replace(written: Path, path: Path) -> None:
    try:
        written.replace(path)
    except PermissionError as error:
        raise OnnxDbgError(
            f"Cannot replace {path}: {error.strerror}. Windows keeps a file for as long as a trace "
            "that was loaded from it is open. Save under another name."
        ) from error


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._tensors = 0

    def write(self, run: Execution, notes: tuple[str, ...]) -> None:
        leaves = [step for step in run.steps if _is_leaf(step)]
        error = run.error
        index = {
            "format": FORMAT,
            "name": run.graph.model.name,
            "runtime": run.leaves.name,
            "notes": notes,
            "limits": asdict(run.resources.limits),
            "inputs": self._values(run.inputs),
            "steps": [self._step(step) for step in leaves],
            "changes": [
                {"address": address, "values": self._values(values)}
                for address, values in run.changes
            ],
            "error": error
            and {
                "address": error.node and error.node.address,
                "runtime": error.failure.runtime,
                "reason": error.failure.reason,
            },
        }
        self._archive.writestr("model.onnx", self._model(run.graph.model).SerializeToString())
        self._archive.writestr(_INDEX, json.dumps(index), zipfile.ZIP_DEFLATED)

    def _model(self, model: Model) -> onnx.ModelProto:
        model.stamps.require_same_weights()
        proto = onnx.ModelProto()
        proto.CopyFrom(model.proto)
        for number, tensor in enumerate(proto.graph.initializer):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                self._archive.writestr(f"weights/{number}", external_bytes(tensor, model.path).data)
                del tensor.external_data[:]
                tensor.external_data.add(key="location", value=f"weights/{number}")
        return proto

    def _step(self, step: StepRecord) -> dict[str, Any]:
        return {
            "address": step.node.address,
            "runtime": step.runtime,
            "seconds": step.seconds,
            "outputs": self._values(step.outputs),
            "log": [{"text": m, "tensors": list(map(self._value, m.tensors))} for m in step.log],
        }

    def _values(self, values: Mapping[str, Ref]) -> dict[str, Any]:
        return {name: self._value(ref.get()) for name, ref in values.items()}

    def _value(self, value: Any) -> Any:
        if isinstance(value, EmptySequence):
            return {"sequence": [], "type": onnx_dtype(value.dtype)}
        if isinstance(value, list):
            return {"sequence": [self._value(element) for element in value]}
        if isinstance(value, dict):
            return {"map": [[self._value(k), self._value(v)] for k, v in value.items()]}
        if not isinstance(value, np.ndarray):
            return value.item() if isinstance(value, np.generic) else value
        if value.dtype.kind in "OU":
            return {"shape": value.shape, "strings": value.ravel().tolist()}
        self._tensors += 1
        entry = f"values/{self._tensors}"
        self._archive.writestr(entry, np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return {"shape": value.shape, "type": onnx_dtype(value.dtype), "entry": entry}


def _is_leaf(step: StepRecord) -> bool:
    """Whether a step is stored in the file.

    An expanded operator is stored as one step, since its function may change with onnx.
    """
    owner = step.op.graph.owner
    while owner is not None:
        if not owner.roles:
            return False
        owner = owner.graph.owner
    return not (step.entered and step.op.roles)


def is_trace_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _INDEX in archive.namelist()
    except Exception:  # whoever reads it as another kind of file says what is wrong with it
        return False


def read_trace(source: str | os.PathLike[str]) -> tuple[Execution, tuple[str, ...]]:
    path = as_path(source).absolute()
    try:
        return _Reader(path).replay()
    except OSError as error:
        raise OnnxDbgError(f"Cannot read the trace {path}: {error.strerror}.") from error
    except OnnxDbgError:
        raise
    except Exception as error:  # zipfile raises a dozen kinds for a damaged header
        raise _damaged(path) from error


def _damaged(path: Path) -> OnnxDbgError:
    return OnnxDbgError(
        f"{path} is truncated or damaged, or is not a trace. Copy or save it again."
    )


class _NotRecorded(Exception):
    """The trace was saved before the run had come this far."""


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._archive = zipfile.ZipFile(path)
        self._index = json.loads(self._archive.read(_INDEX))
        if self._index["format"] > FORMAT:
            raise OnnxDbgError(
                f"{path} is a trace of format {self._index['format']}, and this onnxdbg reads up "
                f"to format {FORMAT}. Upgrade onnxdbg."
            )
        self.name: str = self._index["runtime"]
        self.resources = Resources(parse_limits(self._index.get("limits")))
        self._steps = {step["address"]: step for step in self._index["steps"]}
        self._leaves = {re.sub(r"\[\d+\]", "", address) for address in self._steps}

    def replay(self) -> tuple[Execution, tuple[str, ...]]:
        model = self._model()
        for sparse in model.sparse:
            require_small_when_dense(sparse, self.resources.limits)
        run = Execution(model.graph, self._refs(self._index["inputs"]), self)
        changes = list(self._index["changes"])
        with contextlib.suppress(_NotRecorded):
            while True:
                while changes and changes[0]["address"] == run.moments[-1].position.address:
                    values = self._refs(changes.pop(0)["values"])
                    run = run.branch(len(run.moments) - 1, self, values)
                if not run.advance():
                    break
        return run, tuple(self._index["notes"])

    def overrides(self, op: Op) -> bool:
        return op.address in self._leaves

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        step, error = self._steps.get(node.address), self._index["error"]
        if step is None:
            if error and f"{error['address']}/".startswith(f"{node.address}/"):
                kind = OverLimit if PAST_A_LIMIT in error["reason"] else RunFailure
                raise kind(error["runtime"], error["reason"])
            raise _NotRecorded
        made = self._refs(step["outputs"], constant=node.op_type == "Constant")
        log = tuple(self._message(message) for message in step["log"])
        return Outcome([], step["runtime"], step["seconds"], log, made)

    def _model(self) -> Model:
        proto = onnx.load_model_from_string(self._archive.read("model.onnx"))
        with self._path.open("rb") as file:
            for tensor in proto.graph.initializer:
                if tensor.data_location != onnx.TensorProto.EXTERNAL:
                    continue
                # Entries are not compressed, so the trace itself can serve as the external data
                # file.
                entry = self._archive.getinfo(tensor.external_data[0].value)
                file.seek(entry.header_offset + 26)
                offset = entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
                del tensor.external_data[:]
                place = {"location": self._path.name, "offset": offset, "length": entry.file_size}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
        return open_model(proto, self._path, name=self._index["name"])

    def _message(self, stored: dict[str, Any]) -> LogMessage:
        message = LogMessage(stored["text"])
        message.tensors = tuple(map(self._value, stored["tensors"]))
        return message

    def _refs(self, stored: Mapping[str, Any], constant: bool = False) -> dict[str, Ref]:
        return {name: Ref.lazy(partial(self._load, one), constant) for name, one in stored.items()}

    def _load(self, stored: Any) -> Value:
        try:
            value: Value = self._value(stored)
        except Exception as error:
            raise _damaged(self._path) from error
        return value

    def _value(self, stored: Any) -> Any:
        if not isinstance(stored, dict):
            return stored
        if "map" in stored:
            return {key: self._value(value) for key, value in stored["map"]}
        if "sequence" in stored:
            elements = [self._value(element) for element in stored["sequence"]]
            return elements or EmptySequence(numpy_dtype(stored.get("type", 1)))
        if "strings" in stored:
            return np.array(stored["strings"], object).reshape(stored["shape"])
        data = self._archive.read(stored["entry"])
        return np.frombuffer(data, numpy_dtype(stored["type"])).reshape(stored["shape"])
