"""The places where the workbench is shown, and what happens when they go away."""

import importlib.util
import re
import subprocess
import sys

import nbformat
from playwright.sync_api import expect

import onnxdbg
from tests.support import case, unavailable
from tests.workbench.jupyter import Notebook, Workbench, serving, watched_page
from tests.workbench.models import CHAIN_INPUTS, DEMO, HOSTILE, chain, hostile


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
    expect(page.locator(".onnxdbg-summary")).to_contain_text("/stem/Relu")
    notebook.command("docmanager:save")
    assert notebook.path.stat().st_size < 10_000
    saved = nbformat.read(notebook.path, 4).cells[0].outputs[0].data
    assert "/stem/Relu" in saved["text/html"]
    expect(page.locator(".onnxdbg-summary")).to_be_hidden()

    page.reload()
    notebook.wait_for_kernel()
    bench.drawn().press("Step")
    expect(bench.status).to_contain_text("/stem/MaxPool")

    expect(page.locator(".onnxdbg-summary")).to_contain_text("/stem/MaxPool")
    notebook.command("docmanager:save")

    notebook.restart_kernel()
    expect(bench.alert).to_contain_text("The kernel was restarted")
    expect(bench.button("Step")).to_be_disabled()

    page.reload()
    notebook.wait_for_kernel()
    expect(page.get_by_text('Paused before MaxPool "/stem/MaxPool"')).to_be_visible()
    expect(page.get_by_text("Run the cell to open the debugger")).to_be_visible()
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


def test_onnxdbg_demo_opens_a_tour_that_can_be_followed_word_for_word(browser, tmp_path):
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
        steps = page.locator(".jp-RenderedMarkdown ol > li")
        outcomes = [
            (bench.panel, "float32[1, 8, 33, 33]"),
            (bench.status, "Paused before /head/Flatten"),
            (bench.panel, "float32[1, 8, 17, 17] in onnxruntime"),
            (bench.findings, "suspect: onnxruntime"),
        ]
        expect(steps).to_have_count(len(outcomes))
        for step, (part, outcome) in zip(steps.all(), outcomes, strict=True):
            follow(bench, step)
            expect(part).to_contain_text(outcome)
        bench.screenshot("tour")


def follow(bench, step):
    """Does what a step of the tour says, in its order: bold words are controls, and code a node."""
    for word in step.locator("strong, code").all():
        name, after = word.inner_text(), word.evaluate("word => word.nextSibling.textContent")
        if after.startswith(" node"):
            bench.settled().root.locator("[data-node]", has_text=name).click()
        elif after.startswith(" tab"):
            bench.open(name)
        else:
            bench.press(*[name] * (2 if after.startswith(" twice") else 1))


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


def test_the_notebook_s_own_keys_work_from_inside_the_workbench(debug, notebook):
    bench, keys = debug(chain(), CHAIN_INPUTS), notebook.page.keyboard
    bench.press("Step")
    with notebook.page.expect_response(lambda r: r.request.method == "PUT" and ".ipynb" in r.url):
        keys.press("Control+s")

    bench.control("Find node").click()
    keys.press("Escape")
    expect(bench.root).to_be_focused()
    keys.press("Escape")
    expect(notebook.page.locator(".jp-Cell").first).to_be_focused()

    expect(bench.status).to_contain_text("Paused before negate")
    bench.root.focus()
    keys.press("Shift+Enter")
    expect(bench.status).to_contain_text("At the start")


def test_a_progress_bar_leaves_nothing_behind(notebook):
    model, inputs = map(str, case("softmax_opset11"))
    compare = f"report = onnxdbg.compare({model!r}, {inputs!r}, progress=True)"
    output = notebook.run(compare)
    assert notebook.evaluate("report.ok") == "True"

    expect(output.locator(".jp-OutputArea-child")).to_have_count(0)

    lines = ["print('before', flush=True)", compare, "later = display(1, display_id=True)"]
    output = notebook.run("\n".join([*lines, compare, "later.update(2)"]), cell=1)
    expect(output.locator(".jp-OutputArea-output")).to_have_text(["before", "2"])
    notebook.command("docmanager:save")
    alone, among = (cell.outputs for cell in nbformat.read(notebook.path, 4).cells[:2])
    assert alone == []
    assert [one.get("text") or one.data for one in among] == ["before\n", {"text/plain": "2"}]


def test_an_executed_notebook_shows_where_the_session_ended_without_a_network(browser, tmp_path):
    sources = [DEMO, "session.goto('/head/Gemm');", "session.diagnose();"]
    cells = list(map(nbformat.v4.new_code_cell, sources))
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "run.ipynb")
    convert = [sys.executable, "-m", "nbconvert", "--execute", "--to=html", "run.ipynb"]
    subprocess.run(convert, cwd=tmp_path, check=True, capture_output=True)

    with browser.new_context(offline=True) as context:
        context.route(re.compile("^(?!file:)"), lambda route: route.abort())
        page = context.new_page()
        page.goto((tmp_path / "run.html").as_uri())
        expect(page.get_by_text('Paused before Gemm "/head/Gemm"').first).to_be_visible()
        expect(page.get_by_label("Findings")).to_contain_text("MaxPool")
