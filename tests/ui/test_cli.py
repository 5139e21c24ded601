import json
import os
import subprocess
import sys

import onnx
import pytest

from onnxdbg._ui.cli import main
from tests.support import LFS_POINTER, case, parse


def arguments(command, name, *more):
    model, inputs = case(name)
    return [command, str(model), "--inputs", str(inputs), *map(str, more)]


def test_a_disagreement_exits_1_and_names_the_node():
    command = [sys.executable, "-m", "onnxdbg", *arguments("compare", "maxpool_valid_ceil")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert 'MaxPool "n4"' in done.stdout


def test_agreement_exits_0_and_json_is_all_that_is_printed(capsys):
    assert main(arguments("compare", "softmax_opset11", "--json")) == 0
    assert json.loads(capsys.readouterr().out)["counts"] == {
        "agree": 10,
        "differ": 0,
        "unchecked": 0,
    }


def test_diagnose_writes_a_reproducer_and_a_page(tmp_path, capsys):
    more = ["--json", "--reproduce", tmp_path / "bug", "--html", tmp_path / "report.html"]
    assert main(arguments("diagnose", "softmax_masked_row", *more)) == 1

    assert json.loads(capsys.readouterr().out)["findings"][0]["kind"] == "nonfinite"
    assert (tmp_path / "bug" / "reproduce.py").is_file()
    assert "Softmax" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_two_models_are_compared(tmp_path, capsys):
    model, inputs = map(str, case("softmax_opset11"))
    changed = tmp_path / "changed.onnxtxt"
    changed.write_text(case("softmax_opset11")[0].read_text().replace("Atan", "Tanh"))

    assert main(["compare-models", model, model, "--inputs", inputs]) == 0
    capsys.readouterr()
    assert main(["compare-models", model, str(changed), "--inputs", inputs, "--json"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["kind"], finding["nodes"][0]["name"]) == ("drift", "n7")


def test_generated_inputs_take_dimensions(capsys):
    model = str(case("reshape_baked_length")[0])
    assert main(["diagnose", model, "--dim", "S=7"]) == 0
    assert "float32[7, 1, 4]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["compare", "nowhere.onnx"], "nowhere.onnx"),
        (arguments("compare", "mod_zero", "--against", "tensorrt"), "no runtime"),
        (["compare", str(case("mod_zero")[0]), "--inputs", str(case("scan_reverse")[1])], '"z"'),
    ],
)
def test_what_cannot_run_exits_2_with_one_line(argv, message, capsys):
    assert main(argv) == 2
    printed = capsys.readouterr()
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert message in printed.err


def test_checking_nothing_is_not_a_pass(capsys):
    assert main(arguments("compare", "softmax_opset11", "--against", "reference")) == 2
    assert "Nothing could be checked" in capsys.readouterr().out


@pytest.mark.parametrize(
    "command", ["debug", "compare", "diagnose", "record -o t", "compare-models"]
)
def test_every_command_exits_2_on_a_file_that_is_no_model(command, tmp_path, capsys):
    (path := tmp_path / "m.onnx").write_bytes(LFS_POINTER)
    models = [str(path)] * (2 if command == "compare-models" else 1)

    assert main([*command.split(), *models]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "m.onnx" in line
    assert "LFS" in line


def test_a_name_that_the_output_cannot_encode_is_escaped(tmp_path):
    model = parse("m (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "输入"
    onnx.save(model, tmp_path / "m.onnx")
    command = [sys.executable, "-m", "onnxdbg", "record", "m.onnx", "-o", "t"]
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True)

    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"\u8f93\u5165" in done.stdout


def test_a_closed_pipe_loses_no_file_and_no_exit_status(tmp_path):
    model, _ = case("maxpool_valid_ceil")
    command = [sys.executable, "-m", "onnxdbg", "compare", model, "--html", tmp_path / "page.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)
    assert (tmp_path / "page.html").exists()
