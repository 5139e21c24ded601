"""The sweep of operators, on onnxruntime's WebGPU provider.

    python -m benchmarks.webgpu_sweep [--seeds 30] [OP_TYPE ...]

Exits with 1 if a disagreement is not among those that docs/gpu.md lists.
"""

import argparse
import sys
from collections import Counter

from tests.corrections.sweep.draw import GENERATORS, draw_case
from tests.corrections.sweep.webgpu import verdicts_on_webgpu


def main() -> int:
    parser = argparse.ArgumentParser(description="Run random nodes on WebGPU.")
    parser.add_argument("op_types", nargs="*", metavar="OP_TYPE", help="default: all")
    parser.add_argument("--seeds", type=int, default=30, help="nodes for each operator")
    options = parser.parse_args()

    op_types = options.op_types or sorted(GENERATORS)
    totals, reasons, taken = Counter[str](), Counter[str](), set[str]()
    for op_type, seed, verdict in verdicts_on_webgpu(op_types, range(options.seeds)):
        totals[verdict.status] += 1
        if verdict.status != "unchecked":
            taken.add(op_type)
        if verdict.status == "known":
            reasons[verdict.detail] += 1
        if verdict.status == "unexplained":
            print(f"{op_type} seed {seed}: {draw_case(op_type, seed)}\n    {verdict.detail}")
    for reason, count in sorted(reasons.items()):
        print(f"{count:6} {reason}")
    print(f"WebGPU took nodes of {len(taken)} of {len(op_types)} operators: {dict(totals)}")
    return 1 if totals["unexplained"] else 0


if __name__ == "__main__":
    sys.exit(main())
