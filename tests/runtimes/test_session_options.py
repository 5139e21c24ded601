import json
import pickle
import subprocess
import sys

import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._api.view import unwrap
from tests.support import case


def onnxruntime(**options):
    return onnxdbg.runtime("onnxruntime", **options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"disabled_optimizers": "DivMulFusion"}, r"a list of names, such as \['DivMulFusion'\]"),
        ({"disabled_optimizers": [3]}, "the names of passes"),
        ({"disabled_optimizers": None}, "the names of passes"),
        ({"config": ["a=1"]}, "takes a mapping"),
        ({"config": {"": "1"}}, "the name of an entry"),
        ({"config": {"a": 0.5}}, r"config\['a'\] is a whole number, or text"),
        *(({"threads": wrong}, "threads is a whole number") for wrong in (0, -1, 1.5, True, "2")),
    ],
)
def test_a_wrong_option_is_refused(options, said):
    with pytest.raises(OnnxDbgError, match=said):
        onnxruntime(**options)


def test_a_runtime_shows_its_options_and_can_be_sent_to_a_sweeps_workers():
    runtime = onnxruntime(threads=2, config={"a": True}, disabled_optimizers=("A", "A"))
    expected = {"disabled_optimizers": ["A"], "config": {"a": "1"}, "threads": 2}

    assert pickle.loads(pickle.dumps(unwrap(runtime))).options == expected
    assert "disabled_optimizers=['A'], config={'a': '1'}, threads=2" in repr(runtime)


def test_a_disabled_pass_breaks_neither_a_diagnosis_nor_a_sweep():
    model, inputs = case("integer_div_mul_fusion")
    cured = onnxruntime(disabled_optimizers=["DivMulFusion"])

    assert onnxdbg.diagnose(model, inputs, against=cured).ok
    assert onnxdbg.sweep(model, [inputs], against=cured)["verdict"].tolist() == ["ok"]


def test_a_misspelt_pass_is_not_ignored_without_a_word():
    names = ["ConstantFoldng", "ConstantSharing", "GeluFusionL2", "DivMulFusion"]
    report = onnxdbg.compare(
        *case("softmax_opset11"), against=onnxruntime(disabled_optimizers=names)
    )
    (note,) = report.notes
    assert note.startswith('"ConstantFoldng" in disabled_optimizers is no pass')
    assert 'Did you mean "ConstantFolding"' in note


def test_a_config_entry_reaches_the_whole_model():
    cured = onnxruntime(config={"session.disable_double_qdq_remover": "1"})
    assert onnxdbg.diagnose(*case("double_qdq"), against=cured).ok


def test_two_sets_of_options_are_each_run_whole():
    cured = onnxruntime(disabled_optimizers=["DivMulFusion"])
    report = onnxdbg.compare(*case("integer_div_mul_fusion"), runtime="onnxruntime", against=cured)

    assert [finding.optimizer for finding in report.findings] == ["DivMulFusion"]
    assert "Each set of options was compared on the whole model." in report.notes


def test_a_reproducer_runs_with_the_options(tmp_path):
    options = {"disabled_optimizers": ["ConstantFolding"], "config": {"a": "b"}, "threads": 1}
    report = onnxdbg.diagnose(*case("integer_div_mul_fusion"), against=onnxruntime(**options))
    folder = report.findings[0].reproduce(tmp_path / "bug")
    settings = json.loads((folder / "settings.json").read_text())
    assert options.items() <= settings.items()

    settings["disabled_optimizers"].append("DivMulFusion")
    (folder / "settings.json").write_text(json.dumps(settings))
    assert subprocess.run([sys.executable, folder / "reproduce.py"]).returncode == 0
