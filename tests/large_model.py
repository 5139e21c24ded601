"""A model with more than 2 GB of external weights, and a way to see what a run on it holds."""

import contextlib
import subprocess
import sys
import time

import numpy as np
import onnx
import psutil

from tests.support import parse

WIDTH, LAYERS = 4096, 33
WEIGHT_BYTES = WIDTH * WIDTH * 4


def write_large_model(folder):
    """Each weight passes on 16 elements. The file is sparse, where the disk allows."""
    nodes = " ".join(
        f"p{n} = {'Gemm<transB = 1>' if n % 2 else 'MatMul'}(v{n}, w{n})  v{n + 1} = Tanh(p{n})"
        for n in range(LAYERS)
    )
    model = parse(f"m (float[8,{WIDTH}] v0) => (float[8,{WIDTH}] v{LAYERS}) {{ {nodes} }}")
    with (folder / "weights.bin").open("wb") as file:
        for layer in range(LAYERS):
            tensor = model.graph.initializer.add(name=f"w{layer}", dims=[WIDTH] * 2, data_type=1)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            start = layer * WEIGHT_BYTES
            for key, value in (
                ("location", "weights.bin"),
                ("offset", start),
                ("length", WEIGHT_BYTES),
            ):
                tensor.external_data.add(key=key, value=str(value))
            file.seek(start)
            file.write((np.eye(16, WIDTH, dtype=np.float32) * (1 + layer / 100)).tobytes())
        file.truncate(LAYERS * WEIGHT_BYTES)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def peak_of(script, *arguments):
    """The most that a script and its workers held at once, mapped pages aside. Linux only."""
    process, peak = subprocess.Popen([sys.executable, "-c", script, *arguments]), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            family = [one.memory_info() for one in (parent, *parent.children())]
            peak = max(peak, sum(memory.rss - memory.shared for memory in family))
        time.sleep(0.01)
    assert process.returncode == 0
    return peak
