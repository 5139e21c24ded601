"""What a pipeline relies on: a report that cannot pass by mistake, and options as flags."""

import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._api.view import unwrap
from onnxdbg._ui import arguments, cli
from tests.support import case, parse
from tests.ui.test_cli import arguments as command_line

ONE_OF_FOUR_UNCHECKED = """m (float[4] x) => (float[4] y) {
    n = RandomNormalLike(x)  a = Add(x, n)  b = Neg(a)  y = Tanh(b) }"""


def test_min_checked_fails_a_report_that_is_ok_but_checked_too_little():
    report = onnxdbg.compare(parse(ONE_OF_FOUR_UNCHECKED))
    report.raise_if_failed(min_checked=0.75)
    with pytest.raises(AssertionError, match=r"(?s)Only 3 of 4 nodes .* 75%.* 76%.*is random"):
        report.raise_if_failed(min_checked=0.76)


@pytest.mark.parametrize("wrong", [95, -0.1, float("nan"), "0.9", None, True])
def test_min_checked_is_a_share(wrong):
    report = onnxdbg.compare(parse(ONE_OF_FOUR_UNCHECKED))
    with pytest.raises(OnnxDbgError, match="a share from 0 to 1"):
        report.raise_if_failed(min_checked=wrong)


def test_the_command_line_exits_2_where_too_little_was_checked(tmp_path, capsys):
    path = tmp_path / "model.onnx"
    path.write_bytes(parse(ONE_OF_FOUR_UNCHECKED).SerializeToString())

    assert cli.main(["diagnose", str(path), "--min-checked", "0.75"]) == 0
    assert cli.main(["compare", str(path), "--min-checked", "0.9"]) == 2
    assert "Only 3 of 4 nodes" in capsys.readouterr().err
    assert cli.main(["compare", str(path), "--min-checked", "90"]) == 2
    assert "a share from 0 to 1" in capsys.readouterr().err


def test_asserting_a_report_warns_at_the_callers_line():
    report = onnxdbg.diagnose(*case("mod_zero"))
    with pytest.warns(UserWarning, match=r"Use report\.ok") as caught:
        assert report
    assert caught[0].filename == __file__


def test_the_command_line_probes():
    assert cli.main(command_line("diagnose", "batch_loop_unrolled")) == 0
    assert cli.main(command_line("diagnose", "batch_loop_unrolled", "--probe")) == 1


def parsed(*words):
    return arguments.run_options(cli.make_parser().parse_args(["diagnose", "m.onnx", *words]))


def test_the_command_line_gives_each_option_to_the_runtime_that_has_it():
    given = ["threads=2", "disabled_optimizers=A,B", "disabled_optimizers=C", "config.a.b=x=y"]
    options = parsed(*(f"--option={one}" for one in [*given, "corrections=false"]))

    assert unwrap(options["against"]).options == {
        "threads": 2,
        "disabled_optimizers": ["A", "B", "C"],
        "config": {"a.b": "x=y"},
    }
    assert "corrections=False" in repr(options["runtime"])


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("thread=1", 'not an option of onnxruntime or reference. Did you mean "threads"'),
        ("threads=many", "threads is a whole number"),
        ("config=1", "config.KEY=VALUE"),
    ],
)
def test_a_wrong_option_on_the_command_line_is_refused(option, said):
    with pytest.raises(OnnxDbgError, match=said):
        parsed("--option", option)


def test_the_command_line_disables_a_pass():
    model, inputs = map(str, case("integer_div_mul_fusion"))
    option = "--option=disabled_optimizers=DivMulFusion"
    assert cli.main(["diagnose", model, "--inputs", inputs, option]) == 0
