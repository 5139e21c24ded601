"""Each of onnxruntime's own operators, against an independent computation and onnxruntime."""

from pathlib import Path

import numpy as np
import pytest

import onnxdbg
from onnxdbg._runtimes.microsoft.registry import _OPERATORS
from tests.microsoft import attention_nodes, float_nodes, quantised_nodes  # noqa: F401
from tests.microsoft.nodes import GENERATORS, Draw, as_model


@pytest.mark.parametrize("op_type", GENERATORS)
def test_the_body_gives_the_documented_result_and_raises_no_false_alarm(op_type):
    for seed in range(
        24 if "Group" in op_type else 12 if "Attention" in op_type or "NBits" in op_type else 4
    ):
        case = GENERATORS[op_type](Draw(seed))
        model, inputs = as_model(op_type, case)
        trace = onnxdbg.record(model, inputs)

        assert trace[0].runtime == "reference"
        for name, result in trace.outputs.items():
            expected = np.array(case.expected[int(name[3:])], float)
            assert result.shape == expected.shape
            assert np.nanmax(abs(result - expected)) <= 2e-5 * np.nanmax(abs(expected))
        onnxdbg.compare(model, inputs).raise_if_failed(min_checked=1)


@pytest.mark.parametrize("op_type", ["GroupQueryAttention", "SkipLayerNormalization", "FastGelu"])
def test_float16_is_computed_in_float32_and_rounded_once(op_type):
    case = GENERATORS[op_type](Draw(1, np.float16))
    model, inputs = as_model(op_type, case)
    result = onnxdbg.record(model, inputs).outputs["out0"]

    assert result.dtype == np.float16
    np.testing.assert_allclose(result, case.expected[0], rtol=5e-4, atol=1e-5)
    onnxdbg.compare(model, inputs).raise_if_failed(min_checked=1)


def test_every_operator_is_tested_and_in_the_manual():
    every = {op_type for _, op_type in _OPERATORS}
    manual = (Path(__file__).parents[2] / "docs" / "operators.md").read_text(encoding="utf-8")

    assert every == set(GENERATORS)
    assert every - set(manual.replace(",", " ").split()) == set()
