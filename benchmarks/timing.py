"""What the benchmarks share."""

import gc
import statistics
import time


def in_turn(jobs, rounds):
    """The median seconds of each job, by name."""
    seconds = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            gc.collect()
            started = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) for name, times in seconds.items()}


def print_head(*columns):
    print_row(*columns)
    print(f"|{'---|' * len(columns)}")


def print_row(*cells):
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
