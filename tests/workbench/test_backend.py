"""The kernel's side of the workbench, driven by the messages that the browser sends."""

import itertools
import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import Queue

import numpy as np
import pytest

import onnxdbg
from onnxdbg._api.view import unwrap
from onnxdbg._engine.sums import multiply_adds
from onnxdbg._ui.workbench.backend import Backend
from onnxdbg._ui.workbench.queries import Queries
from tests.support import case, normal, parse
from tests.workbench.jupyter import CHECKOUT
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

    lines = browser.ask("values", graph="", frame="", filter="y")["lines"]
    assert lines[0]["summary"] == "= [-1.0, -5.0, -5.0]"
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


def test_the_typescript_of_the_protocol_is_up_to_date():
    script = runpy.run_path(CHECKOUT / "extension/scripts/protocol.py")

    assert script["TARGET"].read_text(encoding="utf-8") == script["typescript"]()


def test_each_execution_is_found_with_its_own_values_in_nested_loops(connect):
    model = parse("""m (float[1] x) => (y) <int64 n = {3}> {
        y = Loop(n, "", x) <body = outer (int64 i, bool on, float[1] a) => (bool on, float[1] b) {
            b = Loop(i, "", a) <body = inner (int64 j, bool go, float[1] c) =>
                (bool go, float[1] d) { d = Add(c, x) }> }> }""")
    browser = connect(model, {"x": [1.0]})
    browser.ask("resume")

    def output(outer, inner):
        frame = f"#0/body[{outer}]/#0/body[{inner}]/"
        return browser.ask("node", graph="#0/body/#0/body", index=0, frame=frame)["outputs"][0]

    shown = [output(*at)["summary"] for at in [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1), (3, 0)]]
    none = "not computed"
    assert shown == [none, "= [2.0]", none, "= [3.0]", "= [4.0]", none]


def test_a_loop_has_its_trip_count_of_iterations_until_a_run_has_ended_it(connect):
    model = parse("""m (float[1] x) => (y) <int64 n = {9}, int64 two = {2}, bool yes = {1}> {
        y = Loop(n, yes, x) <body = outer (int64 i, bool on, float[1] a) => (bool up, float[1] b) {
            b = Loop(i, "", a) <body = inner (int64 j, bool go, float[1] c) =>
                (bool go, float[1] d) { d = Add(c, x) }>
            up = Less(i, two) }> }""")

    def counts(browser):
        inner = [("#0/body", f"#0/body[{outer}]/") for outer in range(3)]
        return [browser.ask("iterations", graph=g, index=0, frame=f) for g, f in [("", ""), *inner]]

    stepped, compared = (connect(model, {"x": [1.0]}) for _ in range(2))
    assert counts(stepped) == [9, None, None, None]
    for browser, command in [(stepped, "resume"), (stepped, "resume_back"), (compared, "compare")]:
        browser.ask(command)
        assert counts(browser) == [3, 0, 1, 2]
    assert connect(endless_loop()).ask("iterations", graph="", index=0, frame="") is None


def test_a_finding_in_an_unsorted_model_is_at_its_node_in_the_file(connect):
    model = parse("m (float[1] x) => (y) { [root] y = Sqrt(a)  [flip] a = Neg(x) }")
    browser = connect(model, {"x": [4.0]})
    browser.ask("diagnose")

    (finding,) = browser.ask("report")["findings"]
    assert (finding["nodes"][0]["name"], finding["nodes"][0]["index"]) == ("root", 0)
    assert browser.ask("node", graph="", index=0, frame="")["inputs"][0]["summary"] == "= [-4.0]"


def test_the_worst_element_lies_outside_the_padding():
    baseline = parse("m (float[1, 3, 2] x) => (y) { y = Mul(x, x) }")
    candidate = parse("m (float[1, 3, 2] x) => (y) { y = Add(x, x) }")
    x = np.array([[[2, 2], [2, 3], [50, 50]]], np.float32)
    report = onnxdbg.compare_models(baseline, candidate, {"x": x}, mask=np.array([[1, 1, 0]]))
    queries = Queries(unwrap(report))

    shown = queries.summary(queries.report()["findings"][0]["tensor"], 0)
    assert shown["content"]["worst"]["index"] == [0, 1, 1]


def test_an_edit_that_a_later_iteration_reads_stays_where_it_is(connect):
    browser = connect(*case("nan_in_loop_branch_function"))
    browser.ask("goto", graph="#1/body", index=2, frame="#1/body[1]/")
    edit = {"point": [], "scope": "all", "text": "0"}

    assert "already read by" in browser.ask("fork", source=source("one"), **edit)["remark"]
    assert browser.ask("state")["stop"]["node"]["address"] == "#1/body[1]/#2"
    assert "went back to Loop" in browser.ask("fork", source=source("h"), **edit)["remark"]
    assert browser.ask("state")["stop"]["node"]["address"] == "#1"


def test_a_command_from_python_pauses_the_workbench_s_run_and_not_the_reverse(connect):
    browser = connect(endless_loop())
    browser.send("resume")
    browser.wait_for(lambda message: message.get("state", {}).get("busy"))
    assert browser.session.step().reason == "step"
    stepped = browser.ask("state")["serial"]

    def is_running(message):
        state = message.get("state", {})
        return state.get("busy") and state["busy"]["from_python"] and state["serial"] > stepped

    with ThreadPoolExecutor(1) as cell:
        stop = cell.submit(browser.session.resume)
        browser.wait_for(is_running)
        refusal = browser.reply("step")
        browser.ask("pause")
        assert "busy with another command" in refusal["error"]
        assert stop.result().reason == "paused"


def test_a_run_from_python_is_shown_and_paused_while_a_fork_is_on_show(connect):
    browser = connect(endless_loop())
    browser.ask("fork", source=source("x"), point=[0], scope="all", text="2")

    def is_running(message):
        busy = message.get("state", {}).get("busy")
        return busy and busy["from_python"] and busy["label"] == "Running the original session"

    with ThreadPoolExecutor(1) as cell:
        stop = cell.submit(browser.session.resume)
        browser.wait_for(is_running)
        browser.ask("pause")
        assert stop.result().reason == "paused"
    assert browser.ask("state")["busy"] is None
    browser.ask("step")
    assert browser.ask("state")["stop"]["reason"] == "step"


def test_a_value_that_a_function_hides_says_why_it_has_no_editor(connect):
    browser = connect(*case("nan_in_loop_branch_function"))
    before = browser.ask("summary", source=source("x"), start=0)
    browser.session.watch("nan")
    browser.ask("resume")
    inside = browser.ask("summary", source=source("x"), start=0)

    assert (before["editable"], before["notes"], inside["editable"]) == (True, [], False)
    assert "in a function, which cannot see this value" in inside["notes"][0]


def test_a_repaired_candidate_keeps_its_name():
    baseline, candidate = (
        parse(f"m (float[2] x) => (y) <float k = {{{k}}}> {{ a = Mul(x, k)  y = Neg(a) }}")
        for k in (2, 3)
    )
    browser = Browser(onnxdbg.compare_models(baseline, candidate, {"x": [1.0, 2.0]}))
    with closing(browser.backend):
        browser.ask("restore", target="1%")
        sides = browser.ask("summary", source=source("y"), start=0)["content"]["sides"]

    assert [side["label"] for side in sides] == ["candidate", "baseline", "difference"]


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
