"""Times onnxdbg and the script that it replaces, in turn, on the same inputs.

python -m benchmarks.speed [MODEL ...]

Every run starts from the model's path in a warm process. A figure is the median of the rounds.
"""

import argparse
import os
import statistics
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import onnxdbg
from tests.real_models import MODELS

# Upstream's evaluator cannot run the other two.
WITH_PEERS = ("minilm", "resnet50", "distilgpt2", "piper")
RATIOS = [
    ("record", "evaluator"),
    ("record", "exposed"),
    ("compare", "script"),
    ("diagnose", "compare"),
]


def evaluator(path, inputs):
    return ReferenceEvaluator(onnx.load(path)).run(None, inputs, intermediate=True)


def exposed(path, inputs):
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output if name]
    present = {value.name for value in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in present)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(names, session.run(names, inputs), strict=True))


def script(path, inputs):
    ours, theirs = evaluator(path, inputs), exposed(path, inputs)
    return [
        np.shape(ours[name]) == value.shape and np.allclose(ours[name], value, 1e-3, 1e-5)
        for name, value in theirs.items()
    ]


def measure(name, rounds):
    path, inputs = MODELS[name]()
    jobs = [onnxdbg.record, onnxdbg.compare, onnxdbg.diagnose]
    jobs += [evaluator, exposed, script] if name in WITH_PEERS else []
    seconds = {job.__name__: [] for job in jobs}
    for _ in range(rounds):
        for job in jobs:
            started = time.perf_counter()
            job(path, inputs)
            seconds[job.__name__].append(time.perf_counter() - started)
    return {job: statistics.median(times) for job, times in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    columns = ["Model", "record, s", "compare, s", *(f"{a} / {b}" for a, b in RATIOS)]
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for name in args.models or MODELS:
        times = measure(name, args.rounds)
        cells = [f"{times[job]:.2f}" for job in ("record", "compare")]
        cells += [f"{times[a] / times[b]:.2f}" if b in times else "" for a, b in RATIOS]
        print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
