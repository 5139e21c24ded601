"""From the model's path in a warm process, against the script that onnxdbg replaces."""

import statistics
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import onnxdbg
from benchmarks.timing import in_turn, print_head, print_row
from onnxdbg._runtimes.worker.pool import SHARED_WORKERS
from tests.real_models import MODELS

# Upstream's evaluator cannot run the other two.
WITH_PEERS = ("minilm", "resnet50", "distilgpt2", "piper")
RATIOS = [
    ("record", "evaluator"),
    ("record", "exposed"),
    ("compare", "script"),
    ("first_compare", "script"),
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


def first_compare(path, inputs):
    """With no worker left from an earlier call."""
    SHARED_WORKERS.end_idle()
    return onnxdbg.compare(path, inputs)


def report(models, rounds):
    print_head("Model", "record, s", "compare, s", *(f"{a} / {b}" for a, b in RATIOS))
    complete = []
    for name in models:
        jobs = [onnxdbg.record, onnxdbg.compare, onnxdbg.diagnose]
        jobs += [first_compare, evaluator, exposed, script] if name in WITH_PEERS else []
        given = MODELS[name]()
        times = in_turn({job.__name__: partial(job, *given) for job in jobs}, rounds)
        ratios = [times[a] / times[b] if b in times else "" for a, b in RATIOS]
        print_row(name, times["record"], times["compare"], *ratios)
        complete += [ratios] if name in WITH_PEERS else []
    means = map(statistics.geometric_mean, zip(*complete, strict=True))
    print_row("Geometric mean, of those with peers", "", "", *means)
