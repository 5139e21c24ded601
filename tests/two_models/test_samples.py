"""Two models on many inputs, and by other metrics than a norm."""

import json
import re
import weakref

import numpy as np
import onnx
import pytest

from onnxdbg import OnnxDbgError, compare_models
from onnxdbg._ui.cli import main
from tests.support import normal, run_plainly
from tests.two_models import converting as convert
from tests.two_models.models import with_weights

SAMPLES = [{"x": normal(8, 16, seed=seed) * (4 if seed == 3 else 1)} for seed in range(6)]


@pytest.fixture(scope="module")
def pair():
    model = with_weights(
        """net (float[N, 16] x) => (float[N, 10] y) {
            [first] a = MatMul(x, w)  [tanh] t = Tanh(a)  [second] y = MatMul(t, v) }""",
        w=normal(16, 16, seed=11) / 4,
        v=normal(16, 10, seed=12),
    )
    return model, convert.static(model, SAMPLES[:2])


def relative(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(a)


def kl(a, b):
    p, q = (
        np.exp(z) / np.exp(z).sum(-1, keepdims=True) for z in (a.astype(float), b.astype(float))
    )
    return (p * np.log(p / q)).sum(-1).mean()


@pytest.mark.parametrize(
    ("metric", "loss"),
    [
        (None, relative),
        ("top1", lambda a, b: np.mean(a.argmax(-1) != b.argmax(-1))),
        ("kl", kl),
        (lambda a, b: np.abs(a["y"] - b[0]).max(), lambda a, b: np.abs(a - b).max()),
    ],
)
def test_the_figure_is_the_mean_loss_and_the_report_holds_the_worst_sample(pair, metric, loss):
    losses = [loss(*(run_plainly(model, sample)["y"] for model in pair)) for sample in SAMPLES]

    report = compare_models(*pair, samples=iter(SAMPLES), metric=metric)

    result = report.to_dict()["result"]
    assert result["figure"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert (result["samples"], result["worst_sample"]) == (6, np.argmax(losses))
    assert "averaged over 6 samples" in str(report).splitlines()[0]
    np.testing.assert_array_equal(report.findings[0].inputs["x"], SAMPLES[np.argmax(losses)]["x"])


def test_a_metric_that_does_not_move_gets_no_advice_and_the_outputs_error_is_told():
    model = with_weights(
        "net (float[N, 16] x) => (float[N, 10] y) { [only] z = MatMul(x, w)  y = Add(z, lead) }",
        w=normal(16, 10, seed=12),
        lead=np.eye(10)[0] * 100,
    )
    pair = model, convert.dynamic(model, reduce_range=True)
    error = np.mean([relative(*(run_plainly(one, x)["y"] for one in pair)) for x in SAMPLES])

    report = compare_models(*pair, samples=SAMPLES, metric="top1")

    (finding,) = report.findings
    told = re.search(r"does not move .*, but changes the outputs by (.*)%, ", finding.message)
    assert float(told[1]) == pytest.approx(100 * error, rel=0.01)
    assert "nodes_to_exclude" not in str(report)
    assert "nothing needs to be kept in float" in str(report)
    assert "nodes_to_exclude" in str(compare_models(*pair, samples=SAMPLES))


def test_a_stream_is_read_once_with_progress_and_is_not_kept_in_memory(pair):
    alive, counted = [], []

    def stream():
        for seed in range(40):
            assert sum(ref() is not None for ref in alive) <= 2
            alive.append(weakref.ref(x := normal(2, 16, seed=seed)))
            yield {"x": x}

    compare_models(*pair, samples=stream(), progress=lambda *told: counted.append(told))

    assert ("Running the samples", 39, 40) in counted


def test_the_command_line_takes_a_folder_files_or_a_stack(pair, tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.onnx", "b.onnx")]
    for model, path in zip(pair, paths, strict=True):
        onnx.save(model, path)
    (tmp_path / "data").mkdir()
    files = [tmp_path / "data" / f"{7 + number}.npz" for number in range(6)]
    for file, sample in zip(files, SAMPLES, strict=True):
        np.savez(file, **sample)
    np.savez(tmp_path / "stack.npz", x=np.stack([sample["x"] for sample in SAMPLES]))
    expected = compare_models(*pair, samples=convert.Samples(*SAMPLES), metric="kl").to_dict()

    for given in ([tmp_path / "data"], files, [tmp_path / "stack.npz"]):
        options = ["--json", "--metric", "kl", "--samples", *map(str, given)]
        assert main(["compare-models", *paths, *options]) == 1
        assert json.loads(capsys.readouterr().out)["result"] == expected["result"]


@pytest.mark.parametrize("side", ["baseline", "candidate"])
def test_a_sample_on_which_a_model_fails_is_the_one_that_is_examined(side):
    text = "net (float[N] x) => (float[?] y) <int64[1] s = {{{}}}> {{ [fit] y = Reshape(x, s) }}"
    good, bad = (with_weights(text.format(size)) for size in (-1, 4))
    samples = [normal(4), normal(4), normal(5)]

    report = compare_models(*((bad, good) if side == "baseline" else (good, bad)), samples=samples)

    assert f"In the {side}" in report.findings[0].message
    assert "sample 2" in str(report)


def test_a_sample_on_which_both_models_give_nan_is_told_of():
    text = "net (float[N] x) => (float[N] y) {{ r = Sqrt(x)  y = {}(r) }}"
    samples = [np.abs(normal(4)), -np.abs(normal(4))]

    report = compare_models(
        *(with_weights(text.format(op)) for op in ("Tanh", "Erf")), samples=samples
    )

    assert "baseline itself gives NaN on 1 of the samples, first on sample 1" in str(report)


@pytest.mark.parametrize(
    ("node", "told"), [("Sqrt(t)", "by NaN or Inf"), ("Concat<axis = 0>(t, t)", "in shape")]
)
def test_an_error_without_a_figure_is_said_to_be_of_shape_or_of_nan(node, told):
    text = "net (float[N] x) => (float[?] y) {{ t = Tanh(x)  [last] y = {} }}"
    pair = (with_weights(text.format(one)) for one in ("Abs(t)", node))

    report = compare_models(*pair, samples=[normal(8), normal(8, seed=1)])

    assert str(report).startswith(f'The output "y" differs {told}.')
    assert f"alone makes the outputs differ {told}." in report.findings[0].message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": []}, "There are no samples"),
        ({"samples": SAMPLES[0]}, "Give a single sample as inputs"),
        ({"samples": 3}, "a list or a generator"),
        ({"samples": SAMPLES, "inputs": SAMPLES[0]}, "not both"),
        ({"samples": [SAMPLES[0], {"z": 1}]}, 'Sample 1: The model has no input "z"'),
        ({"samples": [None]}, "Sample 0 is None"),
        ({"samples": "nowhere"}, "Cannot read"),
        ({"metric": "top-1"}, 'Did you mean "top1"'),
        ({"metric": lambda a, b: a["z"]}, "The metric raised KeyError"),
        ({"metric": lambda a, b: a["y"]}, "must give one number"),
        ({"metric": lambda a, b: -1}, "0 at best"),
    ],
)
def test_bad_samples_and_metrics_are_refused(pair, options, message):
    with pytest.raises(OnnxDbgError, match=message):
        compare_models(*pair, **options)


@pytest.mark.parametrize(
    ("tail", "axis"),
    [
        ("y = Identity(c)", 1),
        ("s = Softmax<axis = 1>(c)  y = Resize(s, , twice)", 1),
        ("t = Transpose<perm = [0, 2, 3, 1]>(c)  y = Sigmoid(t)", 3),
        ("y = LogSoftmax<axis = 2>(c)", 2),
        ("y = MatMul(c, v)", 3),
        ("y = GlobalMaxPool(c)", 1),
    ],
)
def test_the_classes_are_on_the_axis_that_the_graph_gives_them(tail, axis):
    text = f"""net (float[8, 3, 6, 7] x) => (float[N, A, B, C] y)
        <float[4] twice = {{1, 1, 2, 2}}> {{ c = Conv(x, w)  {tail} }}"""
    w, v, inputs = normal(4, 3, 1, 1, seed=1), normal(7, 5, seed=2), {"x": normal(8, 3, 6, 7)}
    pair = [with_weights(text, w=w + k * normal(4, 3, 1, 1, seed=3), v=v) for k in (0, 0.5)]
    a, b = (run_plainly(model, inputs)["y"] for model in pair)

    report = compare_models(*pair, inputs, metric="top1")

    changed = np.mean(a.argmax(axis) != b.argmax(axis))
    assert report.to_dict()["result"]["figure"] == pytest.approx(changed)
    assert f'The classes are taken from axis {axis} of "y"' in str(report)
