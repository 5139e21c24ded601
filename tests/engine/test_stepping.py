import threading

import numpy as np
import pytest
from onnx.reference.op_run import OpRun

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._api.view import unwrap
from tests.support import case, floats, parse

X = {"x": floats(1, -2, 3)}


def test_a_session_rests_before_each_node_in_turn(chain):
    session = onnxdbg.debug(chain, X)
    assert (session.stop.reason, session.stop.node.name) == ("start", "scale")

    stops = [session.step() for _ in range(5)]

    assert [stop.reason for stop in stops] == ["step", "step", "step", "end", "end"]
    assert [stop.node and stop.node.name for stop in stops[:4]] == [
        *("block_relu", "block_neg", "last", None)
    ]
    assert session["y"].tolist() == [-1, -2, -3]


def test_a_value_that_is_not_computed_yet_names_its_node(chain):
    session = onnxdbg.debug(chain, X)
    with pytest.raises(OnnxDbgError, match=r'not computed yet: Relu "block_relu"'):
        session["positive"]
    with pytest.raises(KeyError, match=r'Did you mean "positive"'):
        session["postive"]


def test_values_are_read_only_and_apart_from_the_callers(chain):
    x = floats(1, 2, 3)
    session = onnxdbg.debug(chain, {"x": x})
    x[:] = 0
    session.step()

    assert session["doubled"].tolist() == [2, 4, 6]
    for name in ("x", "two", "doubled"):
        assert not session[name].flags.writeable


def test_a_trace_holds_steps_and_outputs_in_the_models_order(chain):
    trace = onnxdbg.record(chain, X)

    assert list(trace.outputs) == ["y", "doubled"]
    assert trace.error is None
    assert (list(trace[0].inputs), list(trace[0].outputs)) == (["x", "two"], ["doubled"])
    assert trace.value("positive").tolist() == [2, 0, 6]
    table = trace.to_pandas()
    assert table["op_type"].tolist() == ["Mul", "Relu", "Neg", "Add"]
    assert table["bytes"].tolist() == [12] * 4


@pytest.mark.parametrize("runtime", ["reference", "onnxruntime"])
def test_a_node_that_raises_stops_the_session_with_its_inputs_readable(runtime):
    with onnxdbg.debug(*case("reshape_baked_length"), runtime=runtime) as session:
        stop = session.resume()

        assert (stop.reason, stop.node.name) == ("error", "n6")
        assert "20" in str(stop.error) or "5,1,4" in str(stop.error)
        assert session["t5"].shape == (5, 1, 4)
        assert session.step() == stop
        assert session.trace.error is stop.error
        assert session.back().node.name == "n5"


def test_the_real_cause_is_shown_and_not_upstreams_wrapper():
    model = parse("m (float[?] a, float[?] b) => (float[?] y) { y = Add(a, b) }")
    error = onnxdbg.record(model, {"a": floats(1, 2), "b": floats(1, 2, 3)}).error

    assert "could not be broadcast" in str(error)
    assert isinstance(error.__cause__, ValueError)


def test_step_enters_a_loop_and_next_passes_over_it(counting_loop):
    inputs = {"trips": np.array(2)}
    entering = onnxdbg.debug(counting_loop, inputs)
    addresses = [entering.step().node.address for _ in range(7)]

    assert addresses == [*(f"#0/body[{i}]/#{n}" for i in (0, 1) for n in (0, 1, 2)), "#1"]
    assert onnxdbg.debug(counting_loop, inputs).next().node.name == "done"


def test_finish_leaves_the_loop(counting_loop):
    session = onnxdbg.debug(counting_loop, {"trips": np.array(4)})
    session.step()

    assert session.finish().node.name == "done"
    assert session["sum"] == 6
    assert session.finish().reason == "end"


def test_next_stops_at_a_breakpoint_inside_the_body(counting_loop):
    session = onnxdbg.debug(counting_loop, {"trips": np.array(4)})
    session.break_at("add", iteration=2)

    assert session.next().node.address == "#0/body[2]/#1"
    assert [(frame.name, frame.iteration) for frame in session.stack] == [
        *(("main", None), ("Loop[2]", 2))
    ]


@pytest.mark.parametrize(
    ("call", "opset"),
    [
        ("Gelu(x)", 20),
        ("LayerNormalization(x, scale)", 17),
        ("Attention(x, x, x)", 23),
        ("Softmax(x)", 13),
    ],
)
def test_expand_enters_a_schema_function(call, opset):
    text = f"m (float[1,1,2,4] x, float[4] scale) => (float[?,?,?,?] y) {{ h = {call} y = Neg(h) }}"
    model = parse(text, opset)
    session = onnxdbg.debug(model)

    assert session.step(expand=True).node.address == "#0/function/#0"
    assert session.stack[-1].name == call.partition("(")[0]
    assert session.finish().node.address == "#1"
    np.testing.assert_allclose(session["h"], onnxdbg.record(model).value("h"), atol=1e-5)


def test_expand_works_after_going_back_and_plain_steps_then_pass_over_it():
    session = onnxdbg.debug(parse("m (float[4] x) => (float[4] y) { h = Gelu(x) y = Neg(h) }"))
    session.resume()
    session.goto("#0")

    assert session.step(expand=True).node.address == "#0/function/#0"
    session.resume()
    session.goto("#0")
    assert session.step().node.address == "#1"
    assert session.compare().ok


def test_pause_stops_a_run_on_another_thread():
    entered, release = threading.Event(), threading.Event()

    class Neg(OpRun):
        def _run(self, x):
            entered.set()
            release.wait()
            return (-x,)

    model = parse("m (float[1] x) => (float[1] y) { a = Neg(x) [after] y = Abs(a) }")
    session = onnxdbg.debug(model, runtime=onnxdbg.runtime("reference", new_ops=[Neg]))
    thread = threading.Thread(target=session.resume)
    thread.start()
    entered.wait()
    unwrap(session).debugger.pause()
    release.set()
    thread.join()

    assert (session.stop.reason, session.stop.node.name) == ("paused", "after")
    assert session.resume().reason == "end"


def test_a_closed_session_can_be_read_but_not_run(chain):
    with onnxdbg.debug(chain, X) as session:
        session.step()

    assert session["doubled"].tolist() == [2, -4, 6]
    with pytest.raises(OnnxDbgError, match="closed"):
        session.step()


def test_long_work_reports_progress(chain):
    calls = []
    onnxdbg.compare(chain, X, progress=lambda *call: calls.append(call))

    assert ("Running reference", 4, 4) in calls
    assert ("Comparing with onnxruntime", 3, 4) in calls


def test_progress_can_be_a_bar(chain, capsys):
    onnxdbg.record(chain, X, progress=True)
    assert "Running reference" in capsys.readouterr().err
