import subprocess
import sys

import pytest

import onnxdbg
from onnxdbg._ui.console import Console
from tests.support import case

MODEL, INPUTS = case("nan_in_loop_branch_function")


@pytest.fixture
def console():
    with onnxdbg.debug(MODEL, INPUTS) as session:
        yield Console(session)


def test_a_whole_session_from_the_command_line():
    script = [
        "where",
        "p root",
        "goto #1/body[3]/#3",
        "fork less=50",
        "c",
        "p y",
        "unfork",
        "diagnose",
    ]
    command = [
        sys.executable,
        "-m",
        "onnxdbg",
        "debug",
        MODEL,
        "--inputs",
        INPUTS,
        "--watch",
        "nan",
    ]
    done = subprocess.run(command, input="\n".join(script), capture_output=True, text=True)
    replies = done.stdout.split("(onnxdbg) ")

    assert (done.returncode, done.stderr) == (0, "")
    assert 'Paused by a watch, after Sqrt "n9"' in replies[0]
    assert [line.split(":")[0] for line in replies[1].splitlines()] == [
        *("main", "Loop[3]", "then_branch", "Scale")
    ]
    assert "1 NaN" in replies[2]
    assert "At the end" in replies[5]
    assert "[1. 1. 1. 1.]" in replies[6]
    assert "[nonfinite]" in replies[8]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (["s", "s", ""], 'Paused before Sub "n3" at #1/body[0]/#1'),
        (["n", "n", "back"], "at #1/body[5]/#3/then_branch/#0/function/#1"),
        (["s", "s", "finish"], 'Paused before Tanh "n8"'),
        (["b n3 iteration=2", "c"], 'Paused at breakpoint: Sub "n3" at #1/body[2]/#1'),
        (["b Sub", "n", "n", "clear 1", "c", "rb"], "At the start"),
        (["b n3", "disable 1"], "1 <Breakpoint n3, disabled>"),
        (["goto n3", "values"], "captured:\n  one  float32[] = 1.0\n  two  int64[] = 2"),
        (["list"], "-> #0 n0: h = Relu(x)"),
        (["s", "node"], "body = a graph"),
        (["x"], "x  float32[4]  min"),
        (["help"], "goto WHERE"),
        (["help b"], "a glob"),
        (["stpe"], 'Did you mean "step"'),
        (["p y"], "not computed yet"),
        (["fork x=oops("], "*** fork takes"),
        (["clear 7"], "*** There is no breakpoint"),
    ],
)
def test_commands(script, expected, capsys):
    with onnxdbg.debug(MODEL, INPUTS) as session:
        console = Console(session)
        for line in script:
            capsys.readouterr()
            console.onecmd(line)
    assert expected in capsys.readouterr().out


def test_completion_offers_commands_places_and_values(console):
    assert console.completenames("res") == ["resume_back"]
    assert console.completedefault("S", "b S", 2, 3) == ["Scale", "Sqrt", "Sub"]
    assert console.completedefault("t", "p t", 2, 3) == ["trips", "two"]
