"""The kernel's side of the workbench, driven by the messages that the browser sends."""

import itertools
import json
from queue import Queue

import numpy as np
import pytest

import onnxdbg
from onnxdbg._api.view import unwrap
from onnxdbg._engine.sums import multiply_adds
from onnxdbg._ui.workbench.backend import Backend
from tests.support import case, normal, parse
from tests.workbench.models import CHAIN_INPUTS, chain, endless_loop


class Browser:
    def __init__(self, session):
        self.session = session
        self._inbox = Queue()
        self._ids = itertools.count()
        self.backend = Backend(unwrap(session), self._receive)

    def _receive(self, message, buffers):
        self._inbox.put(json.loads(json.dumps(message, allow_nan=False)))

    def send(self, method, **params):
        self.backend.receive(
            {"id": (number := next(self._ids)), "method": method, "params": params}
        )
        return number

    def wait_for(self, test):
        return next(filter(test, iter(lambda: self._inbox.get(timeout=120), None)))

    def reply(self, method, **params):
        number = self.send(method, **params)
        return self.wait_for(lambda message: message.get("id") == number)

    def ask(self, method, **params):
        reply = self.reply(method, **params)
        assert "error" not in reply
        return reply["result"]


@pytest.fixture
def connect():
    browsers = []

    def connected(*arguments):
        browsers.append(Browser(onnxdbg.debug(*arguments)))
        return browsers[-1]

    yield connected
    for browser in browsers:
        browser.backend.close()
        browser.session.close()


def source(name, index=None, graph="", frame="", view="identical"):
    return {"graph": graph, "frame": frame, "index": index, "name": name, "path": [], "view": view}


def test_questions_are_answered_during_a_run_and_pause_drops_what_waits(connect):
    browser = connect(endless_loop())
    browser.send("resume")
    waiting = browser.send("resume")
    browser.wait_for(lambda message: message.get("state", {}).get("busy"))
    assert browser.ask("state")["busy"]["label"] == "Running"

    browser.send("pause")
    browser.wait_for(lambda message: message.get("id") == waiting)

    assert browser.ask("state")["stop"]["reason"] == "paused"
    browser.ask("step")
    assert browser.session.stop.reason == "step"


@pytest.mark.parametrize(
    ("method", "params", "error"),
    [
        ("release", {}, 'There is no request "release"'),
        ("asset", {"name": "../assets.py"}, "There is no script"),
        ("node", {"graph": "", "index": 99, "frame": ""}, "IndexError"),
        ("summary", {"source": source("y"), "start": 0}, '"y" is not computed yet'),
        ("report", {}, "There is no report yet"),
    ],
)
def test_a_failure_comes_back_as_the_reply(connect, method, params, error):
    assert error in connect(chain(), CHAIN_INPUTS).reply(method, **params)["error"]


def test_a_value_that_its_type_cannot_hold_is_refused(connect):
    browser = connect(parse("m (uint8[2] x) => (y) { y = Identity(x) }"))
    edit = {"source": source("x"), "point": [0], "scope": "all"}

    for text, error in (("300", "cannot hold"), ("0.5", "cannot hold"), ("many", "not a number")):
        assert error in browser.reply("fork", **edit, text=text)["error"]
    assert browser.ask("state")["changes"] == []


def test_nan_is_replaced_in_a_fork_which_leaves_the_rest(connect):
    browser = connect(parse("m (float[3] x) => (y) { y = Neg(x) }"), {"x": [1, np.nan, np.inf]})

    browser.ask("fork", source=source("x"), point=[0], scope="nonfinite", text="5")
    browser.ask("resume")

    assert (
        browser.ask("values", graph="", frame="", filter="y")["lines"][0]["summary"]
        == "= [-1.0, -5.0, -5.0]"
    )
    assert browser.session.stop.reason == "start"


def test_a_node_in_a_loop_shows_the_iteration_at_which_the_session_rests(connect):
    browser = connect(*case("nan_in_loop_branch_function"))
    first = browser.session["x"][0]
    browser.ask("compare")

    for iteration in (2, 0):
        frame = f"#1/body[{iteration}]/"
        browser.ask("goto", graph="#1/body", index=2, frame=frame)
        plane = {"axes": [None, 0], "point": [0]}
        shown = browser.ask("cells", source=source("less", 1, "#1/body", frame), plane=plane)
        numbers = [float(side["rows"][0][0]) for side in shown["sides"]]
        assert numbers == [first - iteration - 1, first - iteration - 1, 0]


def test_toggling_marks_one_node_where_names_repeat(connect):
    browser = connect(parse("m (float[1] x) => (y) { [same] a = Neg(x) [same] y = Neg(a) }"))

    browser.ask("toggle_breakpoint", graph="", index=1)
    assert browser.ask("state")["breakpoints"][0]["spots"] == [{"graph": "", "index": 1}]
    browser.ask("toggle_breakpoint", graph="", index=1)
    assert browser.session.breakpoints == []


@pytest.mark.parametrize(
    ("node", "a", "b", "expected"),
    [
        ("MatMul(a, b)", (2, 3, 4), (4, 5), 2 * 3 * 4 * 5),
        ("Gemm<transA = 1>(a, b)", (4, 3), (4, 5), 3 * 4 * 5),
        ("Conv<group = 2>(a, b)", (1, 4, 5, 5), (6, 2, 3, 3), 6 * 3 * 3 * 2 * 3 * 3),
        ("ConvTranspose(a, b)", (1, 2, 4, 4), (2, 3, 2, 2), 2 * 4 * 4 * 3 * 2 * 2),
        ("RNN<hidden_size = 3>(a, b, b)", (5, 2, 3), (1, 3, 3), 5 * 2 * (9 + 9)),
        ("Add(a, b)", (3,), (3,), 0),
    ],
)
def test_multiply_adds(node, a, b, expected):
    model = parse(f"m (float{list(a)} a, float{list(b)} b) => (y) {{ y = {node} }}")

    (step,) = onnxdbg.record(model, {"a": normal(*a), "b": normal(*b)})

    assert multiply_adds(unwrap(step)) == expected
