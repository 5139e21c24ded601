"""The longer searches, against exposing every value. Then how diagnose grows with what it finds."""

from functools import partial

import numpy as np
from onnx.reference.op_run import OpRun

import onnxdbg
from benchmarks.timing import in_turn, print_head, print_row
from benchmarks.warm import exposed
from tests.real_models import MODELS
from tests.support import floats, parse


class Tanh(OpRun):
    def _run(self, x):
        return (np.tanh(x) * np.float32(1.01),)


def mismatches(count):
    nodes = " ".join(f"v{n + 1} = Tanh(v{n})" for n in range(count))
    model = parse(f"m (float[64] v0) => (float[64] v{count}) {{ {nodes} }}")
    return partial(onnxdbg.diagnose, model, runtime=onnxdbg.runtime("reference", new_ops=[Tanh]))


def nan_origins(count):
    nodes = " ".join(f"a{n} = Sqrt(x)  s{n + 1} = Add(s{n}, a{n})" for n in range(count))
    model = parse(f"m (float[2] x, float[2] s0) => (float[2] s{count}) {{ {nodes} }}")
    return partial(onnxdbg.diagnose, model, [floats(1, -1), floats(0, 0)])


def report(models, rounds):
    print_head("Search", "Seconds", "Against exposed")
    for function, names in (
        (onnxdbg.diagnose, ["kokoro"]),
        (onnxdbg.compare_models, ["minilm", "minilm_int8"]),
    ):
        if set(names) <= set(models):
            paths, (inputs, *_) = zip(*(MODELS[name]() for name in names), strict=True)
            jobs = {path: partial(exposed, path, inputs) for path in paths}
            times = in_turn(jobs | {"ours": partial(function, *paths, inputs)}, rounds)
            ours = times.pop("ours")
            print_row(f"{function.__name__} on {names[-1]}", ours, ours / sum(times.values()))

    print()
    print_head("Findings", "Seconds", "Against a tenth as many")
    for make, count in ((mismatches, 200), (nan_origins, 1000)):
        jobs = {"full": make(count), "tenth": make(count // 10)}
        assert len(jobs["full"]().findings) == count
        times = in_turn(jobs, rounds)
        print_row(f"{count:,} {make.__name__}", times["full"], times["full"] / times["tenth"])
