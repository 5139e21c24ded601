"""`repair(target=...)` on real models, against converting again with each layer alone in float."""

import argparse
import logging
import os
import time
import warnings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import onnxdbg
from benchmarks.timing import print_head, print_row
from onnxdbg._analysis.numerics.distances import percent
from onnxdbg._api.view import unwrap
from tests.two_models import lossy
from tests.two_models.models import error_of

# None asks for half of the error.
CASES = {
    "minilm_dynamic": (lossy.minilm_dynamic, None),
    "minilm_overflowing": (lossy.minilm_overflowing, 0.01),
    "resnet18_qdq": (lossy.resnet18_qdq, 0.05),
}


def timed(job):
    started = time.perf_counter()
    return job(), time.perf_counter() - started


def run_all(model, samples):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return [session.run(None, sample) for sample in samples]


def each_layer_alone(case):
    """The seconds of converting, the seconds of running, and the number of runs."""
    layers = lossy.products(case.baseline)
    converting, running = 0.0, timed(lambda: run_all(case.baseline, case.seen))[1]
    for name in layers:
        model, seconds = timed(lambda name=name: case.convert([name]))
        converting += seconds
        running += timed(lambda model=model: run_all(model, case.seen))[1]
    return converting, running, (1 + len(layers)) * len(case.seen)


def unseen_error(name, case, model):
    if name == "minilm_overflowing":
        error = lossy.error_node_by_node(case, model, case.unseen[:4])
    else:
        error = error_of(case.baseline, model, case.unseen)
    return percent(error) if np.isfinite(error) else "NaN"


def rows(name, with_peer):
    make, target = CASES[name]
    case = make()
    report, comparing = timed(
        lambda: onnxdbg.compare_models(case.baseline, case.candidate, samples=case.seen)
    )
    repair, repairing = timed(lambda: report.repair(target=target))
    restoration = unwrap(repair).restoration
    if name == "resnet18_qdq":
        left = f"{20 - lossy.float_convs(repair.model)} of 20 Convs"
    else:
        left = f"{lossy.share_converted(case, repair.model):.0%} of the weights"
    errors = (unseen_error(name, case, model) for model in (case.candidate, repair.model))
    cost = [name, comparing, repairing, restoration.runs]
    if with_peer:
        converting, running, runs = each_layer_alone(case)
        peer = converting + running
        cost += [peer, running, runs, repairing / peer, (comparing + repairing) / peer]
    return [name, restoration.curve.target_shown, *errors, left], cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--no-peer", action="store_true", help="skip trying each layer alone")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # the converters' reminders
    warnings.simplefilter("ignore")
    results, costs = zip(*(rows(name, not args.no_peer) for name in args.cases), strict=True)

    print_head("Model", "Target", "Unseen, before", "Unseen, after", "Still converted")
    for row in results:
        print_row(*row)
    print()
    peer = ("Each alone, s", "Of that running, s", "Its runs", "repair / alone", "Both / alone")
    print_head(
        "Model", "compare_models, s", "repair, s", "Its runs", *(() if args.no_peer else peer)
    )
    for row in costs:
        print_row(*row)


if __name__ == "__main__":
    main()
