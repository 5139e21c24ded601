"""Writes a finding out as a folder that can go into a bug report."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxdbg._analysis.compare import Verdict
from onnxdbg._analysis.numerics.gaps import Difference
from onnxdbg._analysis.numerics.tolerance import Tolerance, bounds, typical_size
from onnxdbg._analysis.subject import Subject
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import OnnxDbgError, printable
from onnxdbg._model.extract import Extract, extract
from onnxdbg._model.graph import Op
from onnxdbg._model.inference import with_inferred_types
from onnxdbg._model.values import Value, is_float, tensors_in
from onnxdbg._runtimes import standalone
from onnxdbg._runtimes.base import RuntimeRecord
from onnxdbg._runtimes.ort import OnnxRuntime
from onnxdbg._runtimes.worker import ort_session

_FAULT_SHOWS = "The fault shows"
# What every supported onnxruntime loads.
_IR_VERSION, _OPSET = 10, 21
# Another environment need not have onnx. Ours comes last, so that its own onnxruntime is used.
_WITH_OUR_ONNX = (
    "import runpy, sys; sys.path.append(sys.argv.pop()); "
    "runpy.run_path('reproduce.py', run_name='__main__')"
)


@dataclass(frozen=True)
class Case:
    """A model that fails in the way of `kind`. `expected` is what it should give, where known."""

    kind: str
    piece: Extract
    runtime: RuntimeRecord
    tolerance: Tolerance
    expected: Sequence[Value] = ()
    level: str = "none"
    difference: Difference | None = None


def case_of_step(
    kind: str,
    step: StepRecord,
    subject: Subject,
    raised_in: Sequence[str] = (),
    verdict: Verdict | None = None,
) -> Case:
    """A reproducer of one node alone. `verdict` is given for a mismatch."""
    piece = extract([step.op], {**step.inputs, **step.outputs}.get)
    _type_the_outputs(piece.model)
    _ask_for_no_more_than_needed(piece.model, step.op)
    # Prefer a runtime that failed, and among those one that runs whole models.
    sides = [*filter(None, (subject.against, subject.runtime)), OnnxRuntime()]
    runtime = max(sides, key=lambda side: (side.name in raised_in, side.runs_models))
    if verdict is None:
        return Case(kind, piece, runtime, subject.tolerance)
    others = verdict.theirs if runtime is subject.runtime and not step.entered else step.outputs
    expected = [ref.get() for ref in others.values()]
    difference = next(iter(verdict.differences.values()))
    return Case(kind, piece, runtime, subject.tolerance, expected, difference=difference)


def _ask_for_no_more_than_needed(model: onnx.ModelProto, op: Op) -> None:
    """Lowers the reproducer's versions to those under which the node ran alone.

    The runtime may refuse the versions of the whole model.
    """
    model.ir_version = min(model.ir_version, _IR_VERSION)
    if op.schema and not (op.roles or op.domain):
        for opset in model.opset_import:
            opset.version = min(opset.version, max(_OPSET, op.schema.since_version))


def _type_the_outputs(model: onnx.ModelProto) -> None:
    """Infers the output types that onnx's checker needs, since a failed node has no outputs."""
    graph = model.graph
    if all(output.HasField("type") for output in graph.output):
        return
    inferred = with_inferred_types(model).graph.output
    for output, known in zip(graph.output, inferred, strict=True):
        if known.HasField("type"):
            output.type.CopyFrom(known.type)


def write_reproducer(case: Case, finding: str, folder: Path) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OnnxDbgError(f"{folder} exists and is not an empty folder. Choose another.")
    settings = {
        "kind": case.kind,
        "runtime": case.runtime.name,
        "optimization": case.level,
        **case.runtime.standalone_settings(),
        "timeout": case.runtime.timeout,
        "tolerances": [_tolerance(case, value) for value in case.expected],
    }
    try:
        data = folder / "test_data_set_0"
        data.mkdir(parents=True)
        onnx.save(case.piece.model, folder / "model.onnx")
        graph = case.piece.model.graph
        feeds = [case.piece.feeds[value.name].get() for value in graph.input]
        _write_values(data, "input", graph.input, feeds)
        _write_values(data, "output", graph.output, case.expected)
        (folder / "settings.json").write_text(json.dumps(settings, indent=2), encoding="utf-8")
        (folder / "reproduce.py").write_text(_script(case.runtime), encoding="utf-8")
        output = _run_script(folder, case.runtime.options.get("python", sys.executable))
        if not output.startswith("Python "):  # our onnx does not load in that Python
            output = _run_script(folder, sys.executable)
        (folder / "README.md").write_text(_summary(case, finding, output), encoding="utf-8")
    except OSError as error:
        raise OnnxDbgError(f"Cannot write to {folder}: {error.strerror}.") from error
    if _FAULT_SHOWS not in output:
        raise OnnxDbgError(
            f"The reproducer in {folder} does not show the fault, which may need other nodes of "
            "the model, its custom operators, or onnx in the runtime's environment. "
            f"It printed:\n{output}"
        )
    return folder


def _script(runtime: RuntimeRecord) -> str:
    """The text of reproduce.py, with the runtime's code inlined so that it needs no onnxdbg."""
    files = (Path(standalone.__file__).with_name(f"{name}.py") for name in ("script", runtime.name))
    script, own = (file.read_text(encoding="utf-8") for file in files)
    return _inlined(script, _inlined(own, Path(ort_session.__file__).read_text(encoding="utf-8")))


def _inlined(importer: str, imported: str) -> str:
    return re.sub("from onnxdbg.*\n", lambda _: imported + "\n", importer)


def _tolerance(case: Case, value: Value) -> tuple[float, float]:
    """The script's rtol and atol: one pair for a whole tensor, tight enough to show the fault."""
    tensor = next((tensor for tensor in tensors_in(value) if is_float(tensor.dtype)), None)
    if tensor is None:
        return 0, 0
    rtol, atol = bounds(tensor.dtype, case.tolerance)
    most = case.difference.excess / 2 if case.difference else np.inf
    return rtol, atol + (
        min(rtol * typical_size(tensor), most) if case.tolerance.atol is None else 0
    )


def _write_values(
    folder: Path, stem: str, declared: Sequence[onnx.ValueInfoProto], values: Sequence[Value]
) -> None:
    helper = onnx.numpy_helper
    for position, (info, value) in enumerate(zip(declared, values, strict=False)):
        proto: Any
        if info.type.HasField("optional_type"):
            proto = helper.from_optional(value, info.name)
        elif isinstance(value, dict):
            proto = helper.from_dict({k: np.asarray(v) for k, v in value.items()}, info.name)
        elif isinstance(value, list):
            proto = helper.from_list(value, info.name)
        else:
            proto = helper.from_array(np.asarray(value), info.name)
        (folder / f"{stem}_{position}.pb").write_bytes(proto.SerializeToString())


def _run_script(folder: Path, python: str) -> str:
    packages = Path(onnx.__file__).parents[1]
    done = subprocess.run(
        [Path(shutil.which(python) or python).absolute(), "-c", _WITH_OUR_ONNX, packages],
        cwd=folder,
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1", "PYTHONIOENCODING": "utf-8"},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    output, complaint = done.stdout.strip(), done.stderr.strip()[-2000:]
    return f"{output}\n{complaint}".strip() if done.returncode == 2 or not output else output


def _summary(case: Case, finding: str, output: str) -> str:
    sections = [
        f"# ONNX reproducer: {case.kind}",
        _fenced(finding),
        "## To reproduce",
        "`python reproduce.py` needs onnx, numpy and the runtime, and exits with 1 while the fault "
        "shows. `test_data_set_0` holds the real inputs, and the expected outputs where they are "
        f"known. On {platform.system()} {platform.machine()} it prints:",
        _fenced(output),
    ]
    if len(case.piece.model.graph.node) <= 20:
        sections += ["## Model", _fenced(onnx.printer.to_text(case.piece.model)[:4000])]
    return "\n\n".join(sections) + "\n"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{printable(text)}\n{fence}"
