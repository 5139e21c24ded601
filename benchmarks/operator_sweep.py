"""The long form of the differential sweep of operators.

    python -m benchmarks.operator_sweep [--seeds 300] [--upstream] [OP_TYPE ...]
    python -m benchmarks.operator_sweep --speed

Exits with 1 if a disagreement is not among those that docs/operators.md explains.
"""

import argparse
import sys
from collections import Counter

import numpy as np

from tests.corrections.nodes import Case, floats, ints, noise
from tests.corrections.sweep.draw import GENERATORS, draw_case
from tests.corrections.sweep.judge import judge


def print_speeds() -> None:
    """The time of the kernel alone, upstream's and the corrected one, as the best of three."""
    image, small = noise(1, 64, 56, 56), noise(1, 8, 32, 32)
    codes = np.full((1, 64, 56, 56), 3, np.uint8)
    matrix, kernels = np.full((384, 384), 3, np.uint8), np.full((64, 64, 3, 3), 3, np.uint8)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    bins = {"output_height": 7, "output_width": 7}
    for case in [
        Case("MaxPool", 22, [image], window),
        Case("AveragePool", 22, [image], window),
        Case("Erf", 13, [image]),
        Case("Pow", 15, [image, floats(3)]),
        Case("LeakyRelu", 16, [image]),
        Case("Conv", 22, [image, noise(64, 64, 3, 3)]),
        Case("ConvTranspose", 22, [small, noise(8, 8, 3, 3)], window),
        Case("Resize", 19, [image, None, floats(1, 1, 2, 2)], {"mode": "linear"}),
        Case("GridSample", 22, [small, noise(1, 32, 32, 2)]),
        Case("RoiAlign", 22, [image, floats([2, 2, 40, 50]), ints(0)], bins),
        Case("MatMulInteger", 10, [matrix, matrix]),
        Case("ConvInteger", 10, [codes, kernels]),
    ]:
        upstream, corrected = (
            min(case.record(corrections)[0].seconds for _ in range(3)) * 1000
            for corrections in (False, True)
        )
        shape = "×".join(map(str, case.inputs[0].shape))
        print(f"| {case.op_type} | {shape} | {upstream:.1f} | {corrected:.1f} |")


def main() -> int:
    parser = argparse.ArgumentParser(description="Run random nodes on both runtimes.")
    parser.add_argument("op_types", nargs="*", metavar="OP_TYPE", help="default: all")
    parser.add_argument("--seeds", type=int, default=300, help="nodes for each operator")
    parser.add_argument("--show", type=int, default=3, help="disagreements to print for each")
    parser.add_argument("--upstream", action="store_true", help="run without the corrections")
    parser.add_argument("--speed", action="store_true", help="time the vectorised kernels instead")
    options = parser.parse_args()
    if options.speed:
        print_speeds()
        return 0

    totals: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    failing = set()
    op_types = options.op_types or sorted(GENERATORS)
    for op_type in op_types:
        unexplained = []
        for seed in range(options.seeds):
            case = draw_case(op_type, seed)
            verdict = judge(case, corrections=not options.upstream)
            totals[verdict.status] += 1
            if verdict.status == "known":
                reasons[verdict.detail] += 1
            elif verdict.status == "unexplained":
                unexplained.append(f"  seed {seed}: {case}\n    {verdict.detail}")
        if unexplained:
            failing.add(op_type)
            print(
                f"{op_type}: {len(unexplained)}", *unexplained[: options.show], sep="\n", flush=True
            )
    for reason, count in sorted(reasons.items()):
        print(f"{count:6} {reason}")
    print(f"{len(op_types)} operators, {len(failing)} with unexplained nodes: {dict(totals)}")
    return 1 if failing else 0


if __name__ == "__main__":
    sys.exit(main())
