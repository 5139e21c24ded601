"""A plain function as the baseline. None of this needs PyTorch."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import onnxdbg
from onnxdbg._ui.cli import main
from tests.support import normal, parse, run_plainly

MODEL = parse('m (float[N,4] x) => (float[N,4] y) { t = Tanh(x) ["/last/Add"] y = Add(t, x) }')
X = normal(6, 4)


def test_a_function_that_agrees_is_no_finding():
    report = onnxdbg.compare_models(lambda x: np.tanh(x.astype(float)) + x, MODEL, {"x": X})

    report.raise_if_failed(min_checked=1)


def test_one_that_differs_is_a_finding_at_the_output():
    (finding,) = onnxdbg.compare_models(lambda x: np.tanh(x) + 1.01 * x, MODEL, {"x": X}).findings

    assert (finding.kind, finding.value, finding.source) == ("mismatch", "y", None)


def test_the_function_goes_first():
    with pytest.raises(onnxdbg.OnnxDbgError, match="goes first"):
        onnxdbg.compare_models(MODEL, np.tanh, {"x": X})


def test_samples_are_judged_by_the_metric():
    def swapped_if_large(x):
        return (np.tanh(x) + x)[:, :: -1 if x.max() > 10 else 1]

    samples = [{"x": X}, {"x": X * 100}, {"x": -X}, {"x": X / 2}]

    report = onnxdbg.compare_models(swapped_if_large, MODEL, samples=samples, metric="top1")

    assert "25%" in str(report).splitlines()[0]
    np.testing.assert_array_equal(report.findings[0].inputs["x"], X * 100)


def test_pytorch_is_not_imported_for_a_function(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    code = (
        "import sys, numpy, onnxdbg;"
        "onnxdbg.compare_models(lambda x: numpy.tanh(x) + x, sys.argv[1]).raise_if_failed();"
        "assert 'torch' not in sys.modules"
    )

    subprocess.run([sys.executable, "-c", code, tmp_path / "model.onnx"], check=True)


def test_a_forest_with_labels_and_probabilities_agrees():
    x = normal(60, 4)
    forest = RandomForestClassifier(5, random_state=0)
    model = to_onnx(forest.fit(x, (x[:, 0] > x[:, 1]).astype(int)), x)

    def both(x):
        return forest.predict(x), forest.predict_proba(x)

    for function in (both, forest.predict, forest.predict_proba):
        assert not onnxdbg.compare_models(function, model, x).findings


def boosted(x):
    y = np.random.default_rng(0).normal(size=len(x)) + 1e6 * (x[:, 1] - 1.0)
    trees = HistGradientBoostingRegressor(max_iter=10, min_samples_leaf=2).fit(x, y)
    return trees, to_onnx(trees, x)


def test_thresholds_that_float32_moved_are_named():
    steps = np.random.default_rng(0).integers(0, 12, 300)
    close = np.float32(1) + steps.astype(np.float32) * np.finfo(np.float32).eps
    x = np.stack([normal(300), close], 1)
    trees, model = boosted(x)

    (finding,) = onnxdbg.compare_models(trees.predict, model, {"X": x}).findings

    assert "Rounding to float32 moved" in finding.message
    named = re.findall(r"Feature (\d), threshold (\S+) .* row (\d+)", finding.message)
    (ours,) = run_plainly(model, {"X": x}).values()
    nodes = np.concatenate([tree.nodes for (tree,) in trees._predictors])
    assert named
    assert re.search(r"agree on (\d+) of the \1 differing rows", finding.message)
    for feature, threshold, row in ((int(f), np.float32(t), int(r)) for f, t, r in named):
        exact = nodes["num_threshold"][nodes["feature_idx"] == feature]
        value = x[row, feature]
        assert any(np.float32(t) == threshold and t < float(value) <= threshold for t in exact)
        assert abs(ours[row, 0] - trees.predict(x)[row]) > 1e-4


def test_they_are_named_behind_a_scaler_too():
    x = np.random.default_rng(0).integers(0, 40, (300, 2)) / 7
    y = np.sin(x @ [5, 9])
    trees = HistGradientBoostingRegressor(max_iter=10, max_bins=16)
    scaled = make_pipeline(StandardScaler(), trees).fit(x, y)

    (finding,) = onnxdbg.compare_models(scaled.predict, to_onnx(scaled, x.astype("f")), x).findings

    assert "Rounding to float32 moved" in finding.message


def test_trees_on_ordinary_values_agree_and_other_trees_are_not_blamed_on_rounding():
    x = normal(300, 2) * np.float32(1e-3) + np.float32([0, 1])
    x = np.round(x, 4)
    trees, model = boosted(x)

    assert not onnxdbg.compare_models(trees.predict, model, x).findings
    (finding,) = onnxdbg.compare_models(boosted(x[::2])[0].predict, model, x).findings
    assert "Rounding" not in finding.message


@pytest.mark.parametrize(
    ("baseline", "words"),
    [
        ("missing.py:f", "There is no file"),
        ("squash.py", "FILE.py:NAME"),
        ("squash.py:fun", 'has no "fun"'),
        ("squash.py:np", "not a module or function"),
        ("squash.py:func()", "raised TypeError"),
    ],
)
def test_the_command_line_says_what_is_wrong_with_a_baseline(
    baseline, words, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", sys.path.copy())
    onnx.save(MODEL, "model.onnx")
    (tmp_path / "squash.py").write_text("import numpy as np\ndef func(x): return np.tanh(x) + x")

    assert main(["compare-models", baseline, "model.onnx"]) == 2
    assert words in capsys.readouterr().err


def test_an_estimator_in_place_of_its_method_is_told_so():
    with pytest.raises(onnxdbg.OnnxDbgError, match=r"\.predict"):
        onnxdbg.compare_models(RandomForestClassifier(), MODEL, {"x": X})


def test_the_classes_of_an_image_are_on_the_axis_of_the_final_softmax():
    model = parse("m (float[2,3,4,5] x) => (float[2,3,4,5] y) { y = Softmax<axis = 1>(x) }")
    x, shift = normal(2, 3, 4, 5), np.float32([0.5, 0, 0]).reshape(3, 1, 1)

    report = onnxdbg.compare_models(lambda x: x + shift, model, {"x": x}, metric="top1")

    changed = np.mean((x + shift).argmax(1) != x.argmax(1))
    assert report.to_dict()["result"]["figure"] == pytest.approx(changed)
