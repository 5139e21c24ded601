"""The same few examples on every run. ONNXDBG_TEST_EFFORT=50 draws fifty times as many."""

import os

from hypothesis import HealthCheck, settings


def seeded(examples):
    return settings(
        max_examples=examples * int(os.environ.get("ONNXDBG_TEST_EFFORT", "1")),
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
