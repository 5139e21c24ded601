import io
import shutil

import numpy as np
import onnx
import pytest
from IPython.core.interactiveshell import InteractiveShell

from onnxdbg import OnnxDbgError
from onnxdbg._ui.magic import split_line
from tests.support import case

MODEL, INPUTS = case("reshape_baked_length")


@pytest.fixture
def shell(monkeypatch, tmp_path):
    """A terminal's IPython, in which the magic opens the console."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setattr("sys.stdin", io.StringIO("step\nquit\n"))
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "onnxdbg")
    shell.user_ns.update(
        model=onnx.parser.parse_model(MODEL.read_text()), feed=dict(np.load(INPUTS))
    )
    yield shell
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("words", ["model feed", "{model} $feed  # a comment"])
def test_it_takes_variables_and_falls_back_to_the_console(shell, words, capsys):
    shell.run_line_magic("onnx_debug", f"-o s {words}")
    assert shell.user_ns["s"].stop.node.name == "n1"
    assert "(onnxdbg)" in capsys.readouterr().out


def test_it_takes_paths_and_runs_to_a_breakpoint(shell, tmp_path):
    path = shutil.copy(MODEL, tmp_path / "my modèle.onnxtxt")
    shell.run_line_magic("onnx_debug", f'"{path}" -b #3 "{INPUTS}" -o s')
    assert shell.user_ns["s"].stop.node.name == "n4"


def test_it_takes_paths_in_the_home_folder(shell, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    shutil.copy(MODEL, tmp_path / "m.onnxtxt")
    shutil.copy(INPUTS, tmp_path / "entrées à moi.npz")
    shell.run_line_magic("onnx_debug", "~/m.onnxtxt '~/entrées à moi.npz' -o s")
    np.testing.assert_array_equal(shell.user_ns["s"]["x"], shell.user_ns["feed"]["x"])


def test_it_generates_inputs_of_the_given_size(shell):
    shell.run_line_magic("onnx_debug", "model --dim S=7 --watch nan -o s")
    assert shell.user_ns["s"]["y"].shape == (2, 7, 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "MODEL"),
        ("modle", 'Did you mean "model"'),
        ("model feed -b n66", 'Did you mean "n6"'),
        ("model --dim 7", "batch=2"),
        ("model -o 1x", "variable"),
        ("'model", "quotation"),
    ],
)
def test_misuse_is_one_line_without_a_traceback(shell, line, message, capsys):
    error = shell.run_cell(f"%onnx_debug {line}").error_in_exec
    printed = capsys.readouterr()

    assert isinstance(error, OnnxDbgError)
    assert message in printed.out
    assert len(printed.out.strip().splitlines()) == 1


def test_it_has_help(shell):
    assert "--watch COND" in shell.object_inspect("%onnx_debug")["docstring"]


def test_a_windows_path_keeps_its_backslashes():
    assert split_line(r'C:\models\new.onnx "D:\my data\in.npz"') == [
        *(r"C:\models\new.onnx", r"D:\my data\in.npz")
    ]
