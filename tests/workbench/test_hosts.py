"""The places where the workbench is shown, and what happens when they go away."""

import importlib.util
import re
from contextlib import closing
from http.client import HTTPConnection

import nbformat
import numpy as np
import onnx
import psutil
import pytest
from playwright.sync_api import expect

import onnxdbg
from onnxdbg._runtimes.worker.pool import SHARED_WORKERS
from tests.support import case, parse, unavailable
from tests.workbench.jupyter import Notebook, Workbench, serving, watched_page
from tests.workbench.models import CHAIN_INPUTS, HOSTILE, chain, hostile

DEMO = "import onnxdbg\nfrom onnxdbg._ui.demo import demo\nonnxdbg.debug(*demo())"
KERNELS = """async (name) => {
    const { sessions } = window.jupyterapp.serviceManager;
    await sessions.refreshRunning();
    return [...sessions.running()].filter((session) => session.name === name).length;
}"""


def test_two_widgets_on_a_page_keep_apart(debug):
    first = debug(chain(), CHAIN_INPUTS)
    second = debug(*case("maxpool_valid_ceil"), cell=1)
    second.press("Step")
    expect(second.status).to_contain_text("Paused before n1")
    expect(first.status).to_contain_text("At the start, before double")
    first.press("Continue")
    expect(first.status).to_contain_text("At the end")
    expect(second.status).to_contain_text("Paused before n1")


def test_running_a_cell_again_lets_go_of_its_old_session(debug, notebook):
    debug(chain(), CHAIN_INPUTS)
    notebook.evaluate("(old := __import__('weakref').ref(session))")
    debug(chain(), CHAIN_INPUTS).press("Step")
    assert notebook.evaluate("__import__('gc').collect() and None or old()") == "None"


def test_a_reload_finds_the_session_and_a_restart_or_a_crash_says_that_it_is_gone(page, server):
    notebook = Notebook(page, server, "lifetime")
    bench = notebook.debug(DEMO)
    bench.press("Step")
    expect(bench.status).to_contain_text("/stem/Relu")
    notebook.command("docmanager:save")
    assert notebook.path.stat().st_size < 10_000
    saved = nbformat.read(notebook.path, 4).cells[0].outputs[0].data
    assert "/stem/Conv" in saved["text/html"]

    page.reload()
    notebook.wait_for_kernel()
    bench.drawn().press("Step")
    expect(bench.status).to_contain_text("/stem/MaxPool")

    notebook.restart_kernel()
    expect(bench.alert).to_contain_text("The kernel was restarted")
    expect(bench.button("Step")).to_be_disabled()

    page.reload()
    notebook.wait_for_kernel()
    expect(page.locator(".onnxdbg-summary")).to_contain_text("/stem/Conv")
    expect(notebook.debug(DEMO).status).to_contain_text("At the start")

    notebook.run("import os\nos._exit(1)", cell=1)
    expect(bench.alert).to_contain_text("has ended")
    notebook.shut_down()


def test_the_widget_works_in_notebook_7(page, server):
    if importlib.util.find_spec("notebook") is None:
        unavailable("Notebook 7 is not installed: pip install notebook.")
    notebook = Notebook(page, server, "seven", app="notebooks")
    bench = notebook.debug(DEMO)
    bench.press("Step")
    expect(bench.status).to_contain_text("/stem/Relu")
    notebook.shut_down()


def test_a_double_click_opens_a_model_in_a_tab_with_a_kernel_of_its_own(page, server):
    folder = server.root / "models"
    folder.mkdir()
    onnx.save(parse("m (float[n, 3] x) => (y) { [flip] y = Neg(x) }"), folder / "a model.onnx")
    np.savez(folder / "good.npz", x=np.ones((7, 3), np.float32))
    np.savez(folder / "wrong.npz", z=np.ones(1))
    downloads = []
    page.on(
        "request",
        lambda r: re.search(r"onnx\?.*content=1|/files/", r.url) and downloads.append(r.url),
    )

    page.goto(server.url("lab/tree/models?reset"))
    page.get_by_role("region", name="File Browser Section").get_by_text("a model.onnx").dblclick()
    bench = Workbench(page.locator(".onnxdbg")).drawn()
    expect(bench.status).to_contain_text("At the start, before flip")

    bench.control("n").fill("5")
    bench.press("Restart")
    expect(bench.panel).to_contain_text("float32[5, 3]")
    bench.choose("Inputs", "wrong.npz")
    bench.press("Restart")
    expect(bench.alert).to_contain_text('The model has no input "z"')
    bench.choose("Inputs", "good.npz")
    bench.press("Restart")
    expect(bench.panel).to_contain_text("float32[7, 3]")
    onnx.save(parse("m (float[n, 3] x) => (y) { [grow] y = Exp(x) }"), folder / "a model.onnx")
    bench.press("Restart")
    expect(bench.node("grow")).to_be_visible()
    bench.press("Step")
    expect(bench.status).to_contain_text("At the end")

    page.goto(server.url("lab/tree/models/a model.onnx"))
    expect(bench.status).to_contain_text("At the end")
    assert page.evaluate(KERNELS, "a model.onnx") == 1
    with page.expect_response(lambda r: r.request.method == "DELETE" and "/sessions/" in r.url):
        page.get_by_role("tab", name="a model.onnx").locator(".lm-TabBar-tabCloseIcon").click()
    assert page.evaluate(KERNELS, "a model.onnx") == 0
    assert downloads == []
    assert sorted(file.name for file in folder.rglob("*")) == [
        "a model.onnx",
        "good.npz",
        "wrong.npz",
    ]


def test_onnxdbg_lab_goes_straight_to_the_tab_and_says_why_a_model_is_unreadable(browser, tmp_path):
    model = tmp_path / "broken.onnx"
    model.write_text("version https://git-lfs.github.com/spec/v1")
    with (
        serving(tmp_path / "home", tmp_path, ("onnxdbg", "lab", model.name)) as server,
        watched_page(browser, server.origin) as page,
    ):
        page.goto(server.first_page)
        bench = Workbench(page.locator(".onnxdbg"))
        expect(bench.alert).to_contain_text("Git LFS pointer")
        onnx.save(chain(), model)
        bench.press("Restart")
        expect(bench.drawn().status).to_contain_text("double")


def test_onnxdbg_demo_opens_a_tour_whose_first_cell_shows_the_debugger(browser, tmp_path):
    with (
        serving(tmp_path / "home", tmp_path, ("onnxdbg", "demo")) as server,
        watched_page(browser, server.origin) as page,
    ):
        assert server.origin.startswith("http://127.0.0.1:")
        page.goto(server.first_page)
        expect(page.get_by_text(re.compile(r"Python 3.*\| Idle"))).to_be_visible()
        page.get_by_text("%onnx_debug model inputs").click()
        page.keyboard.press("Shift+Enter")
        bench = Workbench(page.locator(".onnxdbg")).drawn()
        bench.press("Compare")
        expect(bench.findings).to_contain_text("/stem/MaxPool")


@pytest.fixture
def saved_report(browser, tmp_path):
    with watched_page(browser, "file:", offline=True) as page:

        def show(report):
            report.to_html(tmp_path / "report.html")
            page.goto((tmp_path / "report.html").as_uri())
            return Workbench(page.locator(".onnxdbg")).drawn()

        yield show


def test_a_saved_report_has_graph_findings_tensors_and_table_without_a_network(saved_report):
    bench = saved_report(onnxdbg.diagnose(*case("nan_in_loop_branch_function")))
    expect(bench.findings).to_contain_text("n9")
    expect(bench.button("Step")).to_have_count(0)
    bench.press("Show tensors")
    expect(bench.control("Heatmap of reference")).to_be_visible()
    expect(bench.control("Elements")).to_contain_text("nan")

    bench.press("main")
    expect(bench.node("n1")).to_have_class(re.compile("faulty"))
    expect(bench.open("Profile").locator("tbody tr")).to_have_count(3)
    bench.find("n7")
    bench.panel.get_by_text("Documentation").click()
    expect(bench.panel).to_contain_text("Identity operator")


def test_a_report_on_two_models_opens_in_the_widget(notebook):
    model, inputs = map(str, case("softmax_opset11"))
    bench = notebook.debug(
        "import onnx, pathlib\n"
        f"text = pathlib.Path({model!r}).read_text().replace('Atan', 'Tanh')\n"
        f"report = onnxdbg.compare_models({model!r}, onnx.parser.parse_model(text), {inputs!r})\n"
        "%onnx_debug report"
    )
    expect(bench.findings).to_contain_text("n7")
    bench.press("Show tensors")
    expect(bench.control("Heatmap of baseline")).to_be_visible()
    expect(bench.control("Rows")).to_be_visible()
    bench.screenshot("two-models")


def test_a_saved_report_keeps_a_model_s_text_as_text(saved_report):
    bench = saved_report(onnxdbg.compare(hostile()))
    expect(bench.findings).to_contain_text(HOSTILE[0])
    expect(bench.root.page).to_have_title(re.compile(re.escape(HOSTILE[0])))
    assert bench.root.page.evaluate("window.hacked") is None


def test_onnxdbg_lab_listens_on_loopback_only_and_asks_for_its_token(tmp_path):
    (tmp_path / "m.onnx").touch()
    SHARED_WORKERS.end_idle()  # or one might end while the children are listed
    with serving(tmp_path / "home", tmp_path, ("onnxdbg", "lab", "m.onnx")) as server:
        (process,) = (p for p in psutil.Process().children() if "m.onnx" in p.cmdline())
        listening = set()
        while not listening:  # it prints its address before it listens
            sockets = process.net_connections()
            listening = {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}
            assert process.status() != psutil.STATUS_ZOMBIE
        statuses = []
        for query in ("", f"?token={server.token}"):
            with closing(HTTPConnection(server.origin.removeprefix("http://"))) as connection:
                connection.request("GET", f"/api/contents{query}")
                statuses.append(connection.getresponse().status)

    assert (listening, statuses) == ({"127.0.0.1"}, [403, 200])
