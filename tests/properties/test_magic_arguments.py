import io
import shlex
import shutil

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from onnxdbg._ui.magic import MagicError, split_line
from tests.properties.seeded import seeded
from tests.ui.test_magic import INPUTS, MODEL, shell  # noqa: F401

AWKWARD = st.text(" '\"\\#$%{}~*?!;=-éß模\u00a0ab.", min_size=1, max_size=8)


@seeded(100)
@given(st.lists(AWKWARD | st.text(), max_size=4))
@example(["#"])
def test_quoted_words_come_back_as_they_were(words):
    assert split_line(shlex.join(words)) == words


@seeded(50)
@given(st.lists(st.text("\\:/é模.$ab", min_size=1), max_size=4))
def test_words_without_spaces_or_quotes_need_no_quoting(words):
    assert split_line("  ".join(words) + " # it's a comment") == words


def run(shell, monkeypatch, line):  # noqa: F811
    monkeypatch.setattr("sys.stdin", io.StringIO("quit\n"))
    shell.run_line_magic("onnx_debug", f"-o s {line}")
    return shell.user_ns.pop("s", None)


@seeded(40)
@given(AWKWARD)
def test_files_open_whatever_they_are_called(shell, monkeypatch, tmp_path, stem):  # noqa: F811
    paths = [shutil.copy(file, tmp_path / f"{stem}a{file.suffix}") for file in (MODEL, INPUTS)]
    with run(shell, monkeypatch, shlex.join(map(str, paths))) as session:
        np.testing.assert_array_equal(session["x"], shell.user_ns["feed"]["x"])


OPTIONS = ["-b", "--watch", "--dim", "--seed", "--rtol", "--atol", "--runtime", "--against", "-o"]
VALUES = [
    *("model", "feed", "$model", "{feed}", "In", "exit", "n3", "#2", "nan", "inf", "reference"),
    *("S=3", "S=0", "S=٣", f"S={10**15}", f"S={10**30}", "=", "-1", "0", "1e999", "--", "-h"),
    *("''", ".", "~nobody-at-all/m.onnx", "a\0b", "x" * 5000, "\ud800", "'a\nb'"),
]
WORDS = st.sampled_from(VALUES) | AWKWARD
PHRASES = WORDS | st.builds("{} {}".format, st.sampled_from(OPTIONS), WORDS)


@seeded(150)
@given(st.just("model") | WORDS, st.lists(PHRASES, max_size=2))
@example("~nobody-at-all/m.onnx", [])
@example("model", ["--against a\0b"])
@example("model", ["x" * 5000])
def test_any_line_opens_a_session_or_is_refused_in_words(shell, monkeypatch, first, rest):  # noqa: F811
    monkeypatch.chdir(shell.ipython_dir)
    try:
        run(shell, monkeypatch, " ".join([first, *rest]))
    except MagicError as error:
        (shown,) = error._render_traceback_()
        assert shown.removeprefix("OnnxDbgError: ").strip()
        assert shown.replace("\n", "").isprintable()
