"""Helpers that tests share."""

import os
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

CASES = Path(__file__).with_name("cases")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def unavailable(reason):
    """A user's machine may lack a browser or the network. CI may not."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def needs_newer(package, than, why):
    """Skips a test on the oldest supported versions, which .ci/oldest.txt pins."""
    installed = tuple(map(int, version(package).split(".")[:2]))
    too_old = installed <= tuple(map(int, than.split(".")))
    return pytest.mark.skipif(too_old, reason=f"{package} {than} {why}")


needs_two_cores = pytest.mark.skipif(
    (psutil.cpu_count(logical=False) or 1) < 2, reason="onnxruntime uses one thread on one core"
)


def case(name):
    return CASES / name / "model.onnxtxt", CASES / name / "inputs.npz"


def parse(text, opset=21, **domains):
    """A model from ONNX's text syntax, without the header."""
    imports = "".join(f', "{name.replace("_", ".")}" : {v}' for name, v in domains.items())
    with warnings.catch_warnings(action="ignore"):
        return onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : {opset}{imports}]>\n{text}'
        )


def floats(*values):
    return np.array(values, np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def names(finding):
    return [node.name for node in finding.nodes]


def run_plainly(model, inputs, **options):
    """The outputs by name, in onnxruntime and without onnxdbg. `options` are a repair's."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.pop("threads", 0)
    if level := options.pop("optimization", None):
        name = "ORT_DISABLE_ALL" if level == "none" else f"ORT_ENABLE_{level.upper()}"
        settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, name)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, settings, **options)
    outputs = session.run(None, dict(inputs))
    return dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))


def run_repaired(repair, inputs=None):
    return run_plainly(repair.model, inputs or repair.inputs, **repair.options)
