"""What the benchmarks share."""

import gc
import random
import statistics
import time


def in_turn(jobs, rounds):
    """The median seconds of each job, by name.

    The order is shuffled, since a job is quicker after one that has just freed much memory.
    """
    seconds, order = {name: [] for name in jobs}, random.Random(0)
    for _ in range(rounds):
        for name, job in order.sample(list(jobs.items()), len(jobs)):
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
