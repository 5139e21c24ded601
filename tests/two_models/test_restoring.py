"""`repair(target=...)`: the candidate with as little as possible of the baseline put back."""

import numpy as np
import onnx
import onnx.reference
import pytest

from onnxdbg import OnnxDbgError, compare_models
from onnxdbg._analysis.grafting.workshop import Workshop
from onnxdbg._ui.cli import main
from tests.support import names, normal
from tests.two_models import converting as convert
from tests.two_models.models import convnet, error_of, uneven, with_weights

MODEL, SEEN, UNSEEN = uneven()
CONVERTERS = {
    "dynamic": lambda model: convert.dynamic(model, reduce_range=True),
    "QDQ": lambda model: convert.static(model, SEEN, reduce_range=True),
    "QOperator": lambda model: convert.static(model, SEEN, "QOperator", reduce_range=True),
    "4 bits": convert.four_bits,
}


@pytest.mark.parametrize(
    ("method", "rename", "worst", "sound"),
    [
        ("dynamic", False, "expand", {"embed", "head"}),
        ("QDQ", True, "expand", {"embed", "head"}),
        ("QOperator", False, "expand", {"embed", "head"}),
        ("4 bits", True, "project", {"expand"}),
    ],
)
def test_a_repair_meets_its_target_on_other_samples_and_leaves_sound_layers(
    method, rename, worst, sound
):
    candidate = CONVERTERS[method](MODEL)
    target = error_of(MODEL, candidate, SEEN) / 2
    baseline = convert.renamed(MODEL) if rename else MODEL
    samples = [list(sample.values()) for sample in SEEN]

    repair = compare_models(baseline, candidate, samples=samples).repair(target=target)

    onnx.checker.check_model(repair.model, full_check=True)
    assert error_of(MODEL, repair.model, UNSEEN) <= target
    assert worst in repair.keep_in_float
    assert sound.isdisjoint(repair.keep_in_float)
    weights = [t for t in repair.model.graph.initializer if np.prod(t.dims) >= 160]
    assert sum(t.data_type != t.FLOAT for t in weights) >= len(sound)
    figure = repair.report.to_dict()["result"]["figure"]
    assert figure == pytest.approx(error_of(MODEL, repair.model, SEEN), rel=1e-3)


@pytest.mark.parametrize("method", ["dynamic", "QDQ"])
def test_the_quantiser_meets_the_target_when_it_is_given_keep_in_float(method):
    repair = compare_models(MODEL, CONVERTERS[method](MODEL), samples=SEEN).repair(target=0.1)

    options = {"nodes_to_exclude": repair.keep_in_float, "reduce_range": True}
    again = (convert.dynamic, lambda model, **o: convert.static(model, SEEN, **o))[method == "QDQ"]
    assert error_of(MODEL, again(MODEL, **options), UNSEEN) <= 0.1


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_stricter_target_restores_more_of_a_convnet_and_zero_restores_all(form):
    model, inputs = convnet()
    report = compare_models(model, convert.static(model, inputs, form, reduce_range=True), inputs)
    figure = report.to_dict()["result"]["figure"]

    targets = figure, figure / 2, 0
    repairs = [report.repair(target=target) for target in targets]

    for repair, target in zip(repairs, targets, strict=True):
        assert error_of(model, repair.model, [inputs]) <= target + 1e-6
    assert 0 == len(repairs[0].changes) < len(repairs[1].keep_in_float)
    assert len(repairs[1].keep_in_float) < len(repairs[2].keep_in_float)
    assert "Nothing of the conversion is left" in str(repairs[2])


def test_a_metric_is_the_figure_that_the_target_is_for():
    report = compare_models(MODEL, CONVERTERS["QDQ"](MODEL), samples=SEEN, metric="top1")

    repair = report.repair(target=0.1)

    assert report.to_dict()["result"]["figure"] > 0.2
    assert repair.report.to_dict()["result"]["figure"] <= 0.1
    assert "top-1" in repair.changes[1]
    assert 'aria-label="Error against what is restored"' in repair._repr_html_()
    assert 'aria-label="Error by layer"' in report._repr_html_()


def test_a_repair_that_meets_its_target_still_reports_what_is_left_in_integers():
    repair = compare_models(MODEL, CONVERTERS["dynamic"](MODEL), samples=SEEN).repair(target=0.1)

    assert str(repair).splitlines()[0].endswith("The target is met.")
    assert repair.report.to_dict()["result"]["figure"] <= 0.1
    assert {finding.kind for finding in repair.report.findings} == {"drift"}


def overflowing():
    return with_weights(
        """net (float[N, 16] x) => (float[N, 16] y) <float k = {4000}> {
            [first] a = MatMul(x, w)  [grow] b = Mul(a, k)  [square] c = Mul(b, b)
            [root] d = Sqrt(c)  [shrink] e = Div(d, k)  [last] y = MatMul(e, v) }""",
        w=normal(16, 16, seed=1) / 4,
        v=normal(16, 16, seed=2),
    )


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_an_overflow_that_a_cpu_hides_is_repaired_for_real_float16(keep_io_types):
    model, samples = overflowing(), [{"x": normal(4, 16, seed=seed)} for seed in range(4)]
    half = convert.half(model, keep_io_types=keep_io_types)

    repair = compare_models(model, half, samples=samples[:3]).repair(target=0.01)

    assert repair.keep_in_float == ["square", "root"]
    fed = {"x": samples[3]["x"].astype(np.float32 if keep_io_types else np.float16)}
    # onnx.reference computes each node in its own type.
    want, got = (
        onnx.reference.ReferenceEvaluator(one).run(None, x)[0]
        for one, x in ((model, samples[3]), (repair.model, fed))
    )
    assert np.linalg.norm(got - want) < 0.01 * np.linalg.norm(want)


def test_a_stretch_that_overflows_twice_is_one_finding():
    model = with_weights(
        """net (float[N, 16] x) => (float[N, 16] y) <float k = {300}> {
            [grow] a = Mul(x, k)  [square] b = Mul(a, a)  [double] c = Add(b, b)
            [root] y = Sqrt(c) }"""
    )

    report = compare_models(model, convert.half(model), normal(8, 16))

    assert [names(finding) for finding in report.findings] == [["square", "double"]]
    assert report.repair(target=0.01).keep_in_float == ["square", "double", "root"]


def test_a_target_that_float16_outputs_cannot_meet_is_said_to_be_unmet():
    model = overflowing()

    repair = compare_models(model, convert.half(model), normal(4, 16)).repair(target=1e-6)

    assert "The target is not met" in str(repair).splitlines()[0]
    assert "keep their narrower types" in repair.changes[-1]
    assert 1e-6 < repair.report.to_dict()["result"]["figure"] < 0.01


def test_findings_are_ranked_over_all_samples_and_not_by_the_worst_one():
    model = with_weights(
        """net (float[1, 8] x, float[1, 8] z) => (float[1, 8] y) {
            [often] a = MatMul(x, w)  [rarely] b = MatMul(z, v)  y = Add(a, b) }""",
        w=normal(8, 8, seed=1),
        v=normal(8, 8, seed=2),
    )
    changed = convert.scaled(convert.scaled(model, "w", 1.1), "v", 1.3)
    samples = [
        {"x": normal(1, 8, seed=n), "z": normal(1, 8) * (5 if n == 4 else 0)} for n in range(10)
    ]

    report = compare_models(model, changed, samples=samples)

    assert report.to_dict()["result"]["worst_sample"] == 4
    assert [names(finding) for finding in report.findings] == [["often"], ["rarely"]]
    alone = error_of(model, convert.scaled(model, "v", 1.3), samples)
    assert report.findings[1].effect == pytest.approx(alone, rel=1e-3)


def test_the_command_line_writes_a_repair_with_external_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, model in (("a", convert.scaled(MODEL, "w1", 1)), ("b", CONVERTERS["QDQ"](MODEL))):
        onnx.save(model, f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
    np.savez("samples.npz", x=np.stack([sample["x"] for sample in SEEN]))
    command = ["compare-models", "a.onnx", "b.onnx", "--samples", "samples.npz", "--target", "0.1"]

    assert main([*command, "--repair", "fixed.onnx"]) == 1
    assert "The target is met" in capsys.readouterr().out
    assert error_of(MODEL, "fixed.onnx", UNSEEN) <= 0.1
    for more in ([], *(["--repair", file] for file in ("a.onnx", "b.onnx", "samples.npz"))):
        assert main([*command, *more]) == 2
    assert error_of(MODEL, "a.onnx", UNSEEN) == 0


@pytest.mark.parametrize("target", [-1, float("nan"), "5%", True])
def test_a_target_that_is_no_figure_is_refused(target):
    with pytest.raises(OnnxDbgError, match="target is a number from 0"):
        compare_models(MODEL, MODEL, SEEN[0]).repair(target=target)


def test_trials_that_do_not_run_are_not_passed_off_as_too_inexact(monkeypatch):
    built = Workshop.built

    def broken(workshop, restored):
        model = built(workshop, restored)
        model.graph.node[-1].op_type = "Unheard"
        return model

    monkeypatch.setattr(Workshop, "built", broken)
    repair = compare_models(MODEL, CONVERTERS["dynamic"](MODEL), SEEN[0]).repair()

    assert "did not run" in repair.changes[-1]
    assert "Unheard" in repair.changes[-1]
