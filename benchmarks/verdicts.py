"""The long form of tests/faults: false alarms on healthy runs, and misses on planted faults.

    python -m benchmarks.verdicts [--graphs 200] [--models MODEL ...]

Exits with 1 after a false alarm, or if a fault that shows in a dump is not found alone.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxdbg
from tests import real_models
from tests.faults import fusable, planted

FORMS = ["full", "sparse", "float16"]


def compare(run: planted.Run, form: str) -> onnxdbg.Report:
    with tempfile.TemporaryDirectory() as folder:
        against = "onnxruntime" if form == "live" else run.dump(form, Path(folder))
        return onnxdbg.compare(run.model, run.inputs, against=against, progress=False)


def generated(count: int) -> int:
    """Prints the seeds that get a wrong verdict, and gives their number."""
    alarms: dict[str, list[int]] = {form: [] for form in ["live", *FORMS]}
    misses: dict[str, list[int]] = {"full": [], "sparse": []}
    for seed in range(count):
        healthy = planted.Healthy(*fusable.graph(seed))
        faulty = fusable.plant(healthy, seed=seed)
        for form, seeds in alarms.items():
            if not compare(healthy, form).ok:
                seeds.append(seed)
        for form, seeds in misses.items():
            if not faulty.found_alone(compare(faulty, form)):
                seeds.append(seed)
    print(f"| Of {count} generated graphs | Count | Seeds |\n|---|---|---|")
    for title, wrong in [("False alarm", alarms), ("One wrong element not found alone", misses)]:
        for form, seeds in wrong.items():
            print(f"| {title}, {form} | {len(seeds)} | {' '.join(map(str, seeds))} |")
    print(flush=True)
    return sum(map(len, [*alarms.values(), *misses.values()]))


def outcome(faulty: planted.Faulty, form: str) -> tuple[str, str]:
    report = compare(faulty, form)
    nodes = {node.name for finding in report.findings for node in finding.nodes}
    if faulty.found_alone(report):
        verdict = "alone"
    elif report.findings:
        verdict = "not alone" if faulty.node.name in nodes else "wrong node"
    elif form == "sparse" and faulty.visibility <= planted.ROUNDING:
        verdict = "not visible"
    else:
        verdict = "missed"
    return verdict, f"{verdict} ({len(report.findings)}, {len(nodes)})"


def real(name: str) -> int:
    """Prints a table of the model's planted faults, and gives the number of wrong verdicts."""
    healthy = planted.run_real_model(*real_models.MODELS[name]())
    reports = {form: compare(healthy, form) for form in FORMS}
    counts = ", ".join(f"{form} {len(report.findings)}" for form, report in reports.items())
    wrong = sum(not report.ok for report in reports.values())
    print(f"{name}. Findings on healthy dumps: {counts}. In brackets: findings, nodes named.\n")
    print("| Fault | Node | Full dump | Sparse dump | Times rounding, in the sparse dump |")
    print("|---|---|---|---|---|")
    for fault, node in planted.FAULTS[name]:
        faulty = planted.Faulty(healthy, fault, node)
        verdicts, cells = zip(outcome(faulty, "full"), outcome(faulty, "sparse"), strict=True)
        wrong += sum(verdict not in ("alone", "not visible") for verdict in verdicts)
        row = [fault.__name__, node, *cells, f"{faulty.visibility:.1e}"]
        print(f"| {' | '.join(row)} |", flush=True)
    print()
    return wrong


def main() -> int:
    parser = argparse.ArgumentParser(description="Count false alarms and missed faults.")
    parser.add_argument("--graphs", type=int, default=200, help="how many to generate")
    parser.add_argument("--models", nargs="*", choices=planted.FAULTS, default=list(planted.FAULTS))
    options = parser.parse_args()
    wrong = generated(options.graphs) if options.graphs else 0
    wrong += sum(map(real, options.models))
    print(f"{wrong} wrong verdicts")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
