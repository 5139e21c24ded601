"""`record` on long runs, against a tenth of their size. Then a model of more than 2 GB."""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import onnxdbg
from benchmarks.timing import in_turn, print_head, print_row
from tests.large_model import LAYERS, WEIGHT_BYTES, peak_of, write_large_model
from tests.support import parse


def chain(length):
    kinds = ("Neg({0})", "Add({0}, v0)", "Tanh({0})", "Mul({0}, v0)")
    nodes = (f"v{n + 1} = {kinds[n % 4].format(f'v{n}')}" for n in range(length))
    return parse(f"m (float[4] v0) => (float[4] v{length}) {{ {' '.join(nodes)} }}")


def loop(trips):
    return parse(f"""m (float[4] x) => (float[4] y, float[?,4] all) <int64 trips = {{{trips}}}> {{
        y, all = Loop(trips, "", x) <
          body = b (int64 i, bool on, float[4] a) => (bool still, float[4] sum, float[4] each) {{
            still = Identity(on)  sum = Add(a, x)  each = Neg(sum)
          }}>
      }}""")


def steps_kernel_seconds_and_bytes(model):
    trace = onnxdbg.record(model)
    assert trace.error is None
    seconds = sum(step.seconds for step in trace if step.node.op_type != "Loop")
    tracemalloc.start()
    onnxdbg.record(model)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return len(trace), seconds, peak


def report(models, rounds):
    print_head("Run", "Steps", "µs a step over the kernel", "kB a step", "Time ×", "Memory ×")
    for make, size in ((chain, 50_000), (loop, 100_000)):
        pair = {"full": make(size), "tenth": make(size // 10)}
        times = in_turn({name: partial(onnxdbg.record, m) for name, m in pair.items()}, rounds)
        steps, kernels, peak = steps_kernel_seconds_and_bytes(pair["full"])
        *_, tenth_peak = steps_kernel_seconds_and_bytes(pair["tenth"])
        each = round((times["full"] - kernels) / steps * 1e6), peak / steps / 1e3
        growth = times["full"] / times["tenth"], peak / tenth_peak
        print_row(f"{make.__name__} of {size:,}", f"{steps:,}", *each, *growth)

    with tempfile.TemporaryDirectory() as folder:
        path = write_large_model(Path(folder))
        first_stop = in_turn({"debug": partial(onnxdbg.debug, path)}, rounds)["debug"]
        script = "import onnxdbg, sys; assert onnxdbg.compare(sys.argv[1], memory_limit='200MB').ok"
        peak = peak_of(script, path)
        print(
            f"\n{LAYERS} external weights of {WEIGHT_BYTES / 1e6:.0f} MB: first stop in "
            f"{first_stop:.3f} s. compare under 200MB peaks at {peak / 1e6:.0f} MB."
        )
