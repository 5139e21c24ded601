"""The quick form of the sweep. benchmarks/operator_sweep.py is the long one."""

from pathlib import Path

import pytest

from tests.corrections.sweep.draw import GENERATORS, draw_case
from tests.corrections.sweep.judge import difference, judge
from tests.corrections.sweep.known_on_webgpu import KNOWN_ON_WEBGPU, REUSED_SHADER
from tests.corrections.sweep.webgpu import verdicts_on_webgpu

SEEDS = range(30)


@pytest.mark.parametrize("op_type", sorted(GENERATORS))
def test_every_disagreement_with_onnxruntime_is_explained(op_type):
    verdicts = {str(case): judge(case) for case in (draw_case(op_type, seed) for seed in SEEDS)}

    assert {case: v.detail for case, v in verdicts.items() if v.status == "unexplained"} == {}
    assert any(verdict.status != "unchecked" for verdict in verdicts.values())


@pytest.mark.parametrize("op_type", ["BatchNormalization", "ConvTranspose", "LSTM", "Softmax"])
def test_the_sweep_finds_upstreams_faults(op_type):
    verdicts = (judge(draw_case(op_type, seed), corrections=False) for seed in SEEDS)

    assert any(verdict.status == "unexplained" for verdict in verdicts)


@pytest.mark.parametrize(
    "op_type",
    [
        *(
            "Col2Im",
            "Conv",
            "Div",
            "Erf",
            "Gather",
            "GatherElements",
            "GatherND",
            "RMSNormalization",
        ),
        *("LayerNormalization", "MatMulInteger", "Max", "Min", "Mod", "PRelu", "ScatterElements"),
        *("LeakyRelu", "ScatterND", "Split", "SplitToSequence", "Tile"),
    ],
)
def test_a_rewritten_kernel_matches_upstream_where_that_is_right(op_type):
    # Upstream rounds float16 at each operation, and float64 to float32 in some of these.
    cases = [draw_case(op_type, seed) for seed in SEEDS]
    cases = [case for case in cases if case.inputs[0].dtype.name not in ("float16", "float64")]

    assert len(cases) >= 10
    for case in cases:
        assert difference(case.run(), case.run(corrections=False)) is None, case


@pytest.mark.usefixtures("webgpu")
def test_every_disagreement_on_webgpu_is_explained():
    op_types = ["Add", "ConvTranspose", "Log", "Slice", "Softmax"]
    verdicts = [verdict for *_, verdict in verdicts_on_webgpu(op_types, range(10))]

    assert [verdict.detail for verdict in verdicts if verdict.status == "unexplained"] == []
    assert {"agree", "known"} <= {verdict.status for verdict in verdicts}


def test_the_manual_lists_each_disagreement_on_webgpu():
    page = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text("utf-8")
    titles = {REUSED_SHADER, *(known.title for known in KNOWN_ON_WEBGPU)}

    assert [title for title in titles if f"| {title} |" not in page] == []
