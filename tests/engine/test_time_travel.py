import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._engine import debugger
from tests.support import case, floats, parse


def test_back_returns_to_the_previous_iteration(counting_loop):
    session = onnxdbg.debug(counting_loop, {"trips": np.array(3)})
    session.break_at("add")
    session.resume()
    session.resume()

    assert session.resume_back().node.address == "#0/body[0]/#1"
    assert session["total"] == 0
    assert "next" not in session


def test_a_nan_is_watched_revisited_and_mended_in_a_fork():
    session = onnxdbg.debug(*case("nan_in_loop_branch_function"))
    session.watch("nan")
    stop = session.resume()

    assert (stop.reason, stop.node.name) == ("watch", "n9")
    assert [frame.name for frame in session.stack] == ["main", "Loop[3]", "then_branch", "Scale"]
    assert list(session.stack[2].captured) == ["less"]
    assert list(session.stack[3].values) == ["v", "root"]

    assert session.goto("#1/body[3]/#3").node.name == "n5"
    less = session["less"]
    fork = session.fork({"less": np.abs(less) + 9})

    assert fork.resume().reason == "end"
    assert np.isfinite(fork["y"]).all()
    assert session["less"] is less
    assert session.resume().node.name == "n9"
    assert session.resume().reason == "end"
    assert np.isnan(session["y"]).any()


def test_a_fork_can_replace_inputs_weights_and_captured_values(chain):
    session = onnxdbg.debug(chain, {"x": floats(1, 2, 3)})
    fork = session.fork({"x": [1, 1, 1], "two": 5})
    fork.resume()

    assert fork["y"].tolist() == [-4, -4, -4]
    assert fork["y"].dtype == np.float32
    assert session["two"] == 2


def test_a_fork_says_when_nothing_is_left_to_read_its_value(chain):
    session = onnxdbg.debug(chain, {"x": floats(1, 2, 3)})
    session.goto("last")

    assert "No node will read the new two" in repr(session.fork({"two": 0})).replace('"', "")
    assert "No node will" not in repr(session.fork({"negative": 0}))


def test_a_fork_keeps_its_change_when_it_goes_back_and_forth(chain):
    session = onnxdbg.debug(chain, {"x": floats(1, 2, 3)})
    session.goto("last")
    fork = session.fork({"negative": 0})
    fork.resume_back()
    fork.resume()

    assert fork["y"].tolist() == [1, 2, 3]
    report = fork.compare()
    assert report.ok
    assert any("fork" in note for note in report.notes)


def test_expanding_an_earlier_node_keeps_what_a_fork_changed():
    model = parse("m (float[2] x) => (float[2] y) { h = Gelu(x)  w = Abs(h)  y = Neg(w) }")
    session = onnxdbg.debug(model)
    session.goto("#2")
    fork = session.fork({"w": 9})
    fork.goto("#0")

    assert fork.step(expand=True).node.address == "#0/function/#0"
    assert fork.resume().reason == "end"
    assert fork["y"].tolist() == [-9, -9]


def test_a_fork_gets_past_an_error():
    session = onnxdbg.debug(*case("reshape_baked_length"))
    session.resume()
    assert session.fork({"c1": [5, 2, 2]}).resume().reason == "end"


def test_a_fork_refuses_what_it_cannot_replace(counting_loop):
    session = onnxdbg.debug(counting_loop, {"trips": np.array(3)})
    with pytest.raises(OnnxDbgError, match="not computed yet"):
        session.fork({"sum": 1})
    with pytest.raises(OnnxDbgError, match=r"0\.5"):
        session.fork({"trips": 0.5})


def test_goto_runs_ahead_past_breakpoints_and_refuses_what_never_runs(counting_loop):
    session = onnxdbg.debug(counting_loop, {"trips": np.array(3)})
    session.break_at("keep")

    assert session.goto("#0/body[2]/#1").node.name == "add"
    with pytest.raises(OnnxDbgError, match="never reaches"):
        session.goto("#0/body[7]/#1")
    assert session["i"] == 2


def test_random_values_do_not_change_on_replay():
    model = parse("m () => (float[4] y) { r = RandomNormal<shape = [4]>() y = Neg(r) }")
    session = onnxdbg.debug(model)
    session.resume()
    first = session["y"]
    session.resume_back()
    session.resume()
    assert session["y"] is first


def interrupted(command, after_lines):
    """Raises KeyboardInterrupt at some line of whatever the debugger runs, as Ctrl-C would."""
    remaining = after_lines

    def tracer(frame, event, argument):
        nonlocal remaining
        remaining -= event == "line"
        if remaining == 0:
            remaining = -1
            raise KeyboardInterrupt
        return tracer

    def inside_debugger(frame, event, argument):
        caller = frame
        while caller and caller.f_code.co_filename != debugger.__file__:
            caller = caller.f_back
        return tracer if caller and "onnxdbg" in frame.f_code.co_filename else None

    previous = sys.gettrace()
    sys.settrace(inside_debugger)
    try:
        command()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(previous)


COMMANDS = ["step", "next", "finish", "resume", "back", "resume_back"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(COMMANDS), st.integers(0, 900)), max_size=20))
def test_any_steps_backs_and_interrupts_end_as_a_straight_run_does(script):
    model, inputs = case("nan_in_loop_branch_function")
    straight = onnxdbg.record(model, inputs)
    session = onnxdbg.debug(model, inputs)
    point = session.break_at("n4")
    for name, lines in script:
        interrupted(getattr(session, name), lines or -1)
    point.remove()

    assert session.resume().reason == "end"
    np.testing.assert_array_equal(session["y"], straight.outputs["y"])
    assert [s.node.address for s in session.trace] == [s.node.address for s in straight]
