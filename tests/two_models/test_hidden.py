"""What one norm hides, and what it exaggerates."""

from pathlib import Path

import numpy as np
import pytest

from onnxdbg import compare_models
from tests.support import names, normal, run_plainly, run_repaired
from tests.two_models import converting as convert
from tests.two_models.models import with_weights


def case(name):
    """Small models that were written for this project, after public reports."""
    folder = Path(__file__).with_name("cases") / name
    return (*(next(folder.glob(f"{stem}.*")) for stem in ("baseline", "model", "inputs")),)


def test_scores_that_share_a_scale_with_boxes_are_ranked_first_and_come_back():
    report = compare_models(*case("qdq_scores_share_scale_with_boxes"))

    assert "channels 4 to 6 on axis 1" in str(report).splitlines()[1]
    assert "everything becomes 0" in str(report).splitlines()[1]
    assert names(report.findings[0])[0] == "y_QuantizeLinear"
    assert "steps of 2.43" in report.findings[0].message
    repair = report.repair()
    assert repair.keep_in_float == ["n9"]
    assert run_repaired(repair)["y"][:, 4:].min() > 0


def test_a_small_output_is_weighed_by_its_own_scale():
    model = with_weights(
        """net (float[N, 16] x) => (float[N, 8] large, float[N, 8] small) {
            [loud] large = MatMul(x, w)  [quiet] small = MatMul(x, v) }""",
        w=1000 * normal(16, 8, seed=1),
        v=normal(16, 8, seed=2) / 1000,
    )
    changed = convert.scaled(convert.scaled(model, "w", 1.01), "v", 1.5)

    report = compare_models(model, changed, normal(4, 16))

    assert [names(finding) for finding in report.findings] == [["quiet"], ["loud"]]
    assert [finding.effect for finding in report.findings] == pytest.approx([0.5, 0.01], rel=1e-3)


def test_detections_in_another_order_are_put_down_to_the_topk():
    report = compare_models(*case("detections_reordered"))

    assert names(report.findings[0]) == ["TopK_7", "NonMaxSuppression_11"]
    assert "the same 20 items in another order" in report.findings[0].message
    assert all(finding.effect < 0.01 for finding in report.findings[1:])


@pytest.mark.parametrize(("noise", "first"), [(0.01, "pick"), (1.0, "score")])
def test_a_selection_is_named_only_where_near_ties_change_it(noise, first):
    text = """net (float[200, 16] x) => (float[20, 16] y) <int64[1] k = {20}> {
        [score] s = MatMul(x, w)  [pick] best, at = TopK(s, k)  [take] y = Gather(x, at) }"""
    weight, x = normal(16, seed=1), {"x": normal(200, 16)}
    pair = [with_weights(text, w=weight + size * normal(16, seed=2)) for size in (0, noise)]
    assert not np.allclose(*(run_plainly(model, x)["y"] for model in pair))

    assert names(compare_models(*pair, x).findings[0])[0] == first
