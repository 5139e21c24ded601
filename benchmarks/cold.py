"""`onnxdbg compare` in a new process, against Polygraphy saving and then loading all outputs."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import in_turn, print_head, print_row
from benchmarks.warm import WITH_PEERS
from tests.real_models import MODELS


def run(folder, program, *arguments, statuses=(0,)):
    command = [Path(sys.executable).with_name(program), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode in statuses, done.stdout + done.stderr


def polygraphy(folder, path):
    marked = [path, "--onnxrt", "--onnx-outputs", "mark", "all", "--load-inputs", "inputs.json"]
    marked += ["--external-data-dir", path.parent]
    run(folder, "polygraphy", "run", *marked, "--save-outputs", "outputs.json")
    # 1 says that the outputs differ, as a random model's do.
    run(folder, "polygraphy", "run", *marked, "--load-outputs", "outputs.json", statuses=(0, 1))


def report(models, rounds):
    try:
        from polygraphy.json import save_json
    except ImportError:
        sys.exit("This part needs its peer: python -m pip install polygraphy")
    print_head("Model", "onnxdbg, s", "Polygraphy, s", "onnxdbg / Polygraphy")
    for name in (name for name in models if name in WITH_PEERS):
        path, inputs = MODELS[name]()
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "inputs.npz"), **inputs)
            save_json([inputs], str(Path(folder, "inputs.json")))
            ours = partial(run, folder, "onnxdbg", "compare", path, "--inputs", "inputs.npz")
            times = in_turn({"ours": ours, "theirs": partial(polygraphy, folder, path)}, rounds)
        print_row(name, times["ours"], times["theirs"], times["ours"] / times["theirs"])
